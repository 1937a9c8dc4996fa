"""Times a call through the gateway with each SDK, against its plain HTTP client.

    cargo build --release --workspace --bins --examples
    cd tests && KEYLEASH_BIN=../target/release/keyleash python -m bench.sdk_overhead

Needs nginx. The two clients take turns, call by call, on connections that stay open. The plain
ones are httpx2 and Node's fetch with the gateway as their proxy, and hyper's client. The service
is plain HTTP, so no TLS weighs on either. Exits 1 if the target is missed.
"""

import argparse
import contextlib
import statistics
import sys

from bench.rig import Rig
from harness import billing, clean_env
from sdk.driving import SDKS, Driver, Packages

TARGET_PERCENT = 10
URL = "http://billing.test/v1/invoices/in_1"


def measure(driver, calls):
    """The median microseconds of a plain call and of the SDK's."""
    task = driver.start()
    task.do("time", url=URL, count=calls // 5, patience=600)
    seconds = task.do("time", url=URL, count=calls, patience=600)
    return [statistics.median(seconds[client]) * 1e6 for client in ("plain", "sdk")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=5000)
    calls = parser.parse_args().calls
    with Rig(tls=False) as rig:
        folder, keyleash = rig.folder, rig.keyleash(billing.policy(rig), core=[])
        packages = Packages(folder)
        env = clean_env(
            KEYLEASH_GATEWAY=keyleash.gateway,
            KEYLEASH_AGENT="support",
            KEYLEASH_AGENT_SECRET=keyleash.json("agent", "key", "support")["client_secret"],
            **packages.env,
        )
        print(f"{'median of ' + str(calls):<16}{'plain µs':>10}{'SDK µs':>10}{'added':>9}")
        added = []
        for sdk in SDKS:
            with contextlib.closing(Driver(packages.driver(sdk), env, folder / "log")) as driver:
                plain, own = measure(driver, calls)
            added.append((own / plain - 1) * 100)
            print(f"{sdk:<16}{plain:>10.0f}{own:>10.0f}{added[-1]:>8.1f}%")
    return max(added) >= TARGET_PERCENT


if __name__ == "__main__":
    sys.exit(main())
