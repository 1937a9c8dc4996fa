import signal
from contextlib import closing

from channels.slack import APP_TOKEN, BOT_TOKEN, Slack
from channels.status import settled
from cluster.nodes import Cluster, on
from harness import wait_until
from harness.billing import ask, refund


def test_one_node_speaks_any_takes_a_click_and_another_takes_over(tmp_path, stand_in):
    slack = Slack(stand_in("slack.test"))

    def cards():
        """Alerts share the channel."""
        return [
            ts for ts, message in list(slack.messages.items()) if " asks for " in message["text"]
        ]

    with closing(Cluster(tmp_path, stand_in("billing.test"))) as cluster:
        cluster.policy += slack.toml('{ U0APPROVER = "admin" }')
        nodes = cluster.start(2)
        nodes[0].secret("slack-bot", BOT_TOKEN)
        nodes[0].secret("slack-app", APP_TOKEN)
        agent = nodes[0].task("support")
        for amount, node in enumerate(nodes * 2, 6000):
            ask(on(node, agent), amount)
        wait_until(lambda: len(slack.sockets) == 2 and len(cards()) >= 4)
        for node in nodes:
            settled(node)
        first, second, third, _ = cards()
        for socket, ts in enumerate([first, second]):
            slack.click(ts, slack.buttons(ts)["approve"], socket=socket)
            slack.shows(ts, "Approved by admin")

        survivor, speaker = sorted(nodes, key=lambda node: settled(node)["last_delivery"] or "")
        speaker.stop(signal.SIGKILL)
        survivor.run("reject", slack.buttons(third)["reject"]["value"])
        ask(on(survivor, agent), 7000)
        slack.shows(third, "Rejected by admin")
        wait_until(lambda: len(cards()) >= 5)
        assert refund(on(survivor, agent), 6000).ok and len(cards()) == 5


def test_a_card_is_closed_when_a_redis_restart_voids_its_approval(tmp_path, stand_in):
    slack = Slack(stand_in("slack.test"))
    with closing(Cluster(tmp_path, stand_in("billing.test"))) as cluster:
        cluster.policy += slack.toml('{ U0APPROVER = "admin" }')
        (node,) = cluster.start(1)
        node.secret("slack-bot", BOT_TOKEN)
        node.secret("slack-app", APP_TOKEN)
        ask(node.task("support"))
        (card,) = wait_until(
            lambda: [
                ts for ts, sent in list(slack.messages.items()) if " asks for " in sent["text"]
            ]
        )
        settled(node)
        cluster.redis.stop()
        cluster.redis.start()
        slack.shows(card, "It did not run")
