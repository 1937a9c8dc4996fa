import base64
import json

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from channels.status import problem, settled
from harness import billing, wait_until
from harness.billing import SECRET, URL, ask, refund

KEY = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@pytest.fixture
def receiver(keyleash, stand_in):
    keyleash.secret("hook-key", KEY)
    return stand_in("hooks.test")


def table(receiver, name="hook"):
    keys = receiver.toml().replace(receiver.url, f"{receiver.url}/in/{name}?code=private")
    return f'[notify.{name}]\ntype = "webhook"\nkey = {{ secret = "hook-key" }}\n{keys}'


def start(keyleash, api, tables):
    keyleash.serve(billing.policy(api) + tables)
    return keyleash.task("support")


def events(receiver, key=KEY):
    return [Webhook(key).verify(bytes(seen.body), dict(seen.headers)) for seen in receiver.requests]


def test_each_step_is_sent_signed_and_in_order(keyleash, api, receiver):
    agent = start(keyleash, api, table(receiver))
    approval = ask(agent, memo="a private remark")
    keyleash.run("approve", approval)
    refund(agent, memo="a private remark")
    keyleash.run("reject", ask(agent, 7000), "--reason", "too much")
    ask(agent, 8000)
    keyleash.run("kill", "--all")
    settled(keyleash, delivered=7)

    sent = events(receiver)
    steps = ["pending", "approved", "ran", "pending", "rejected", "pending", "killed"]
    assert [event["type"] for event in sent] == [f"approval.{step}" for step in steps]
    assert len({seen.headers["webhook-id"] for seen in receiver.requests}) == 7
    decided = sent[1]["data"]
    assert (decided["id"], decided["task_id"]) == (approval, agent.task_id)
    assert decided["votes"][0]["user"] == "admin"
    assert sent[4]["data"]["votes"][0]["reason"] == "too much"
    assert not [word for word in ["private remark", SECRET, KEY] if word in repr(receiver.requests)]
    with pytest.raises(WebhookVerificationError):
        events(receiver, "whsec_" + base64.b64encode(bytes(32)).decode())


@pytest.mark.parametrize(("status", "headers"), [(500, {}), (429, {"retry-after": "1"}), (302, {})])
def test_a_failure_is_shown_and_retried_under_the_same_id(keyleash, api, receiver, status, headers):
    receiver.route("*")(lambda exchange: exchange.reply(status, b"code=private", headers))
    ask(start(keyleash, api, table(receiver)))
    assert str(status) in problem(keyleash)
    assert "private" not in keyleash.run("notify", "list").stdout + keyleash.log
    receiver.route("*")(lambda exchange: exchange.reply(204))
    assert settled(keyleash, delivered=1, failed=0)["problem"] is None
    assert len(events(receiver)) > len({seen.headers["webhook-id"] for seen in receiver.requests})


def test_a_receiver_that_is_gone_is_given_up_on_and_the_approval_stays(keyleash, api, receiver):
    receiver.route("*")(lambda exchange: exchange.reply(410))
    approval = ask(start(keyleash, api, table(receiver)))
    assert "410" in settled(keyleash, failed=1)["last_failure"]["cause"]
    assert [pending["id"] for pending in keyleash.pending()] == [approval]
    assert len(receiver.requests) == 1 and api.requests == []


def test_a_hanging_channel_holds_up_neither_a_call_nor_another_channel(keyleash, api, receiver):
    receiver.route("POST /in/stuck")(lambda _: receiver.closed.wait())
    agent = start(keyleash, api, table(receiver, "stuck") + table(receiver))
    keyleash.run("approve", ask(agent))
    assert refund(agent).status_code == 200
    wait_until(lambda: keyleash.json("notify", "list")[0]["delivered"] == 3)
    assert keyleash.json("notify", "list")[1]["waiting"] == 3


def test_a_rule_chooses_its_channels(keyleash, api, receiver):
    rule = '[[approvals.rules]]\nfor = ["billing:refunds.create"]\nnotify = ["money"]\n'
    agent = start(keyleash, api, table(receiver) + table(receiver, "money") + rule)
    ask(agent)
    agent.delete(f"{URL}/v1/invoices/in_1", headers={"prefer": "wait=0"})
    wait_until(lambda: [c["delivered"] for c in keyleash.json("notify", "list")] == [1, 2])
    general = [seen.json() for seen in receiver.requests if seen.path == "/in/hook"]
    assert [event["data"]["operation"] for event in general] == ["invoices.delete"]


def test_a_channel_added_later_hears_of_what_is_open_and_one_removed_hears_nothing(
    keyleash, agent, api, receiver
):
    keyleash.run("reject", ask(agent, 6000))
    waiting = ask(agent, 7000)
    for _ in range(2):
        keyleash.reload(billing.policy(api) + table(receiver) + "[detections]\nnotify = []")
        wait_until(lambda: receiver.requests)
        settled(keyleash, delivered=1)
    keyleash.reload(billing.policy(api) + "[detections]\nnotify = []")
    wait_until(lambda: keyleash.json("notify", "list") == [])
    keyleash.run("approve", waiting)
    keyleash.stop()
    assert [event["data"]["id"] for event in events(receiver)] == [waiting]


def test_notify_test_reports_on_each_channel_without_a_gateway(keyleash, receiver):
    assert "[notify.NAME]" in keyleash.fails("notify", "test")
    receiver.route("POST /in/broken")(lambda exchange: exchange.reply(404))
    keyleash.write_policy(table(receiver) + table(receiver, "broken"))
    done = keyleash.run("notify", "test", "--json", check=False)
    errors = {test["name"]: test["error"] for test in json.loads(done.stdout)}
    assert done.returncode == 1 and errors["hook"] is None and "404" in errors["broken"]
    assert [event["type"] for event in events(receiver)] == ["test", "test"]
    assert "delivered" in keyleash.run("notify", "test", "hook").stdout
    assert "absent" in keyleash.fails("notify", "test", "absent")
    assert "admin" in keyleash.fails("notify", "test", env=keyleash.user("approver", "approver"))


def test_a_missing_or_weak_key_is_named_and_nothing_goes_unsigned(keyleash, receiver):
    keyleash.write_policy(table(receiver))
    for weak in ["not base64!", "whsec_c2hvcnQ="]:
        keyleash.secret("hook-key", weak)
        assert "24 bytes" in keyleash.run("notify", "test", check=False).stdout
    assert keyleash.json("secret", "rm", "hook-key")["used_by"] == ["notify.hook"]
    assert "`hook-key` is not set" in keyleash.run("notify", "test", check=False).stdout
    assert receiver.requests == []
