from harness import wait_until


def settled(keyleash, **counts):
    """Waits until the only channel has nothing waiting and these counts, and returns its status."""

    def status():
        (channel,) = keyleash.json("notify", "list")
        return channel if (counts | {"waiting": 0}).items() <= channel.items() else None

    return wait_until(status, f"the channel to settle at {counts}")


def problem(keyleash):
    return wait_until(lambda: keyleash.json("notify", "list")[0]["problem"], "a problem")["cause"]
