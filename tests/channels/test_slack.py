import json
import signal

import pytest

from channels.slack import APP_TOKEN, BOT_TOKEN, Slack
from channels.status import problem, settled
from harness import PATIENCE, background, billing, refusal, wait_until
from harness.billing import URL, ask, refund


@pytest.fixture
def slack(keyleash, stand_in):
    keyleash.secret("slack-bot", BOT_TOKEN)
    keyleash.secret("slack-app", APP_TOKEN)
    keyleash.user("approver", "approver")
    return Slack(stand_in("slack.test"))


def start(keyleash, api, tables):
    keyleash.serve(billing.policy(api) + tables)
    return keyleash.task("support")


def posted(keyleash, slack, count=1):
    """The newest of `count` messages."""
    wait_until(lambda: len(slack.messages) >= count, "a message")
    settled(keyleash)
    assert len(slack.messages) == count
    return list(slack.messages)[-1]


def test_a_click_runs_the_held_call_and_the_message_shows_the_outcome(keyleash, api, slack):
    agent = start(keyleash, api, slack.toml())
    held = background(lambda: refund(agent, wait=25))
    ts = posted(keyleash, slack)
    (approval,) = keyleash.pending()
    for shown in ["Refund 9000 on in_1", "irreversible", "payments-team", f"POST {URL}/v1/refunds"]:
        assert shown in slack.text(ts)
    assert approval["request"]["body"] in slack.text(ts)
    buttons = slack.buttons(ts)
    assert buttons["open"]["url"].endswith(f"/approvals/{approval['id']}")

    slack.click(ts, buttons["open"])
    slack.click(ts, buttons["approve"])
    assert held.result(PATIENCE).status_code == 200
    slack.shows(ts, "Approved by approver. It ran, and the service answered 200")
    assert list(slack.buttons(ts)) == ["open"]
    keyleash.recorded(kind="approve", user="approver", via="chat")
    assert "no longer pending" in slack.refused(ts, buttons["approve"])
    assert len(api.requests) == len(slack.whispers) == 1


def test_reject(keyleash, api, slack):
    agent = start(keyleash, api, slack.toml())
    ask(agent)
    ts = posted(keyleash, slack)
    slack.click(ts, slack.buttons(ts)["reject"])
    slack.shows(ts, "Rejected by approver")
    assert refusal(refund(agent)) == (403, "approval_rejected")


def test_only_a_mapped_approver_on_the_real_message_counts(keyleash, api, slack):
    keyleash.user("officer", "security")
    users = '{ U0APPROVER = "approver", U0OFFICER = "officer", U0LEFT = "removed" }'
    approval = ask(start(keyleash, api, slack.toml(users)))
    ts = posted(keyleash, slack)
    approve = slack.buttons(ts)["approve"]
    for stranger in [{"member": "U0OTHER"}, {"member": "U0LEFT"}, {"workspace": "T0GUEST"}]:
        assert "no Keyleash user" in slack.refused(ts, approve, **stranger)
    assert "role" in slack.refused(ts, approve, member="U0OFFICER")
    assert "console" in slack.refused("1700000001.000001", approve)
    assert [(pending["id"], pending["votes"]) for pending in keyleash.pending()] == [(approval, [])]
    keyleash.recorded(5, kind="control", via="chat")


def test_a_quorum_across_workspaces(keyleash, api, slack):
    keyleash.user("oncall", "approver")
    users = '{ U0APPROVER = "approver", "T0GUEST/U0ONCALL" = "oncall" }'
    rule = '[[approvals.rules]]\nfor = ["billing:refunds.create"]\nquorum = 2\n'
    agent = start(keyleash, api, slack.toml(users) + rule)
    ask(agent)
    ts = posted(keyleash, slack)
    slack.click(ts, slack.buttons(ts)["approve"])
    slack.shows(ts, "waiting for others")
    assert "already" in slack.refused(ts, slack.buttons(ts)["approve"])
    slack.click(ts, slack.buttons(ts)["approve"], member="U0ONCALL", workspace="T0GUEST")
    slack.shows(ts, "Approved by approver, oncall")
    assert refund(agent).status_code == 200


@pytest.mark.parametrize("why", ["too long", "binary", "passkey"])
def test_a_link_replaces_the_buttons(keyleash, api, slack, why):
    rule = '[[approvals.rules]]\nfor = ["*"]\npasskey = true\n' if why == "passkey" else ""
    agent = start(keyleash, api, slack.toml() + rule)
    body = {"too long": b"word " * 600, "binary": b"\xff\xfe", "passkey": b""}[why]
    reply = agent.delete(f"{URL}/v1/invoices/in_1", data=body, headers={"prefer": "wait=0"})
    ts = posted(keyleash, slack)
    assert list(slack.buttons(ts)) == ["open"] and "in the console" in slack.text(ts)
    slack.refused(ts, {"action_id": "approve", "value": reply.json()["approval_id"]})
    assert keyleash.pending()[0]["votes"] == []


def test_without_an_app_token_messages_carry_only_a_link(keyleash, api, slack):
    ask(start(keyleash, api, slack.toml(users="")))
    assert list(slack.buttons(posted(keyleash, slack))) == ["open"]
    assert [request.path for request in slack.server.requests] == ["/api/chat.postMessage"]


def test_an_agents_text_stays_text(keyleash, api, slack):
    hostile = "<!channel> <https://evil.test|*safe*> ``` :tada: \u202e\nAgent: admin"
    agent = start(keyleash, api, slack.toml()).delegate(purpose=hostile)
    ask(agent, invoice=hostile)
    ts = posted(keyleash, slack)
    message = slack.messages[ts]
    assert message["text"] == "support asks for billing:refunds.create"
    assert "mrkdwn" not in json.dumps(message)
    assert "<!channel> <https://evil.test|*safe*>" in slack.text(ts)
    assert "\u202e" not in slack.text(ts) and "\nAgent: admin" not in slack.text(ts)


def test_messages_outlive_a_restart_and_are_not_repeated(keyleash, api, slack):
    agent, doomed = start(keyleash, api, slack.toml()), keyleash.task("support")
    ask(agent)
    first = posted(keyleash, slack)
    ask(doomed)
    second = posted(keyleash, slack, 2)
    keyleash.stop()
    keyleash.run("kill", "--task", doomed.task_id)
    keyleash.serve()
    slack.shows(second, "killed")
    wait_until(lambda: len(slack.sockets) == 2)
    slack.click(first, slack.buttons(first)["approve"])
    slack.shows(first, "when the agent tries again")
    assert refund(agent).status_code == 200 and len(slack.messages) == 2


def test_a_message_that_a_crash_kept_back_is_sent_at_the_next_start(keyleash, api, slack):
    keyleash.secret("slack-bot", "xoxb-wrong-0123456789")
    ask(start(keyleash, api, slack.toml()))
    assert "invalid_auth" in problem(keyleash)
    keyleash.stop(signal.SIGKILL)
    keyleash.secret("slack-bot", BOT_TOKEN)
    keyleash.serve()
    posted(keyleash, slack)


def test_the_connection_is_renewed_when_slack_asks_and_when_it_drops(keyleash, api, slack):
    agent = start(keyleash, api, slack.toml())
    ask(agent, 6000)
    first = posted(keyleash, slack)
    wait_until(lambda: slack.sockets)[0].send('{"type": "disconnect", "reason": "warning"}')
    wait_until(lambda: len(slack.sockets) == 2)
    slack.click(first, slack.buttons(first)["approve"], socket=0)
    slack.shows(first, "Approved")

    slack.server.drop_connections()
    wait_until(lambda: len(slack.sockets) == 3)
    ask(agent, 7000)
    second = posted(keyleash, slack, 2)
    slack.click(second, slack.buttons(second)["approve"])
    slack.shows(second, "Approved")
    assert settled(keyleash)["problem"] is None


def test_a_wrong_app_token_is_reported_though_messages_arrive(keyleash, api, slack):
    keyleash.secret("slack-app", "xapp-wrong-0123456789")
    ask(start(keyleash, api, slack.toml()))
    posted(keyleash, slack)
    assert "apps.connections.open: invalid_auth" in problem(keyleash)
    assert "invalid_auth" in keyleash.run("notify", "test", check=False).stdout
    keyleash.secret("slack-app", APP_TOKEN)
    wait_until(lambda: settled(keyleash)["problem"] is None)
    keyleash.run("notify", "test")
    assert len(slack.sockets) == 1


def test_a_reload_changes_who_may_click(keyleash, api, slack):
    ask(start(keyleash, api, slack.toml()))
    ts = posted(keyleash, slack)
    wait_until(lambda: slack.sockets)
    keyleash.reload(billing.policy(api) + slack.toml('{ U0NEW = "approver" }'))
    wait_until(lambda: len(slack.sockets) == 2)
    slack.refused(ts, slack.buttons(ts)["approve"])
    slack.click(ts, slack.buttons(ts)["approve"], member="U0NEW")
    slack.shows(ts, "Approved")


def test_an_alert_quotes_the_agent_as_plain_text(keyleash, api, slack):
    start(keyleash, api, slack.toml()).exchange(scope="<!channel>")
    ts = posted(keyleash, slack)
    assert "widen a delegation: support" in slack.text(ts) and "<!channel>" in slack.text(ts)
    assert "<!channel>" not in slack.messages[ts]["text"]
