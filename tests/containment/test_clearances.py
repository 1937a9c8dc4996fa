import signal
from datetime import UTC, datetime, timedelta

import pytest
from websockets.exceptions import ConnectionClosed

from containment.policies import NOT_GRANTED, PENDING, policy, start
from harness import PATIENCE, billing, refusal, wait_until
from harness.billing import URL, note, read
from harness.streams import echo_messages, open_socket

NOW = {"prefer": "wait=0"}


def test_an_agent_reaches_only_what_it_is_cleared_for(agent, keyleash, api):
    for service, clearance, passes in [
        ('environment = "staging"', "", True),
        ('environment = "Production"', "", False),
        ('environment = "eu-prod"', 'environments = ["staging"]', False),
        ('environment = "production"', 'environments = ["PRODUCTION"]', True),
        ('environment = "staging"', 'environments = ["production"]', False),
        ('data = ["customer", "cards"]', 'data = ["customer"]', False),
        ('data = ["customer"]', 'data = ["customer", "cards"]', True),
    ]:
        keyleash.reload(policy(api, agent=clearance, service=service))
        assert read(agent).ok == passes, (service, clearance)
        warnings = keyleash.json("check")["warnings"]
        assert any("support is not cleared" in warning for warning in warnings) != passes


def test_delegation_lends_no_clearance(keyleash, api):
    lines = {"service": 'environment = "production"', "agent": 'environments = ["production"]'}
    agent = start(keyleash, api, **lines)
    reader = keyleash.task("reader")
    assert refusal(read(agent.delegate(actor_token=reader.token))) == NOT_GRANTED
    assert refusal(read(reader.delegate(actor_token=agent.token))) == NOT_GRANTED


@pytest.fixture
def chat(keyleash, api, stand_in):
    """`billing` holds customer data, `model` may be sent it, and `chat` may not."""
    chat = stand_in("chat.test")
    keyleash.serve(
        billing.service(api, keys='data = ["customer"]\nenvironment = "staging"')
        + billing.service(chat, "chat")
        + billing.service(stand_in("model.test"), "model", keys='cleared_for = ["customer"]')
        + '[agents.support]\nowner = "o"\ndata = ["customer"]\n'
        + 'allow = ["billing:@read", "chat:@read", "chat:@write", "model:@write"]'
    )
    return chat


def test_once_any_token_has_read_a_class_other_services_need_approval(keyleash, chat):
    root, bystander = keyleash.task("support"), keyleash.task("support")
    sibling, url = root.delegate(), f"{chat.url}/v1/files/a"
    assert sibling.put(url, data=b"before").ok
    assert read(root.delegate()).ok
    keyleash.restart(signal.SIGKILL)

    assert refusal(root.get(url, headers=NOW)) == PENDING
    reply = sibling.put(url, data=b"after", headers=NOW)
    assert refusal(reply) == PENDING and "has read customer" in reply.json()["rule"]
    assert read(root).ok and root.put("https://model.test/v1/files/a").ok and bystander.put(url).ok
    keyleash.run("approve", reply.json()["approval_id"])
    assert sibling.put(url, data=b"after", headers=NOW).ok
    assert refusal(sibling.put(url, data=b"after", headers=NOW)) == PENDING
    assert refusal(root.delete(f"{chat.url}/v1/invoices/1")) == NOT_GRANTED


def test_a_socket_opened_beforehand_is_no_way_out(keyleash, chat):
    chat.route("GET /v1/socket")(echo_messages)
    agent = keyleash.task("support")
    with open_socket(agent, chat) as socket:
        socket.recv(PATIENCE)
        assert read(agent).ok
        with pytest.raises(ConnectionClosed):
            socket.send("customer data")
            socket.recv(PATIENCE)


def test_records_carry_classes_and_bytes(keyleash, chat):
    size = len(read(keyleash.task("support")).content)
    keyleash.recorded(kind="call", data=["customer"], environment="staging")
    keyleash.recorded(bytes_received=size)


def soon(**delta):
    return (datetime.now(UTC) + timedelta(**delta)).isoformat()


def test_an_agent_expires_under_a_live_token(agent, keyleash, api):
    keyleash.reload(policy(api, agent=f"expires = {soon(days=400)}"))
    assert read(agent).ok and keyleash.json("check")["warnings"] == []
    keyleash.reload(policy(api, agent=f"expires = {soon(days=3)}"))
    assert read(agent).ok and "`support` expires at" in keyleash.run("check").stdout
    keyleash.reload(policy(api, agent=f"expires = {soon(seconds=2)}"))
    wait_until(lambda: not read(agent).ok)
    assert read(agent).json()["rule"] == "agents.support.expires"
    assert "expired" in keyleash.fails("task", "start", "--agent", "support")
    assert "expired" in keyleash.fails("task", "renew", agent.task_id)
    assert not agent.exchange().ok


def test_an_expired_grant_denies_and_an_expired_ask_loosens_nothing(keyleash, api):
    agents = """
        [agents.support]
        owner = "o"
        allow = [
          { grant = "billing:invoices.get", expires = 2020-01-01 },
          { grant = "billing:files.get", expires = "2999-01-01" },
          "billing:invoices.get,id=public",
          "billing:invoices.note",
        ]
        ask = [{ grant = "billing:invoices.note,id=big", expires = 2020-01-01 }]
    """
    keyleash.serve(billing.policy(api, agents))
    agent = keyleash.task("support")
    for reply in (read(agent), note(agent, "big")):
        assert refusal(reply) == NOT_GRANTED and "expired at 2020" in reply.json()["detail"]
    assert read(agent, "public").ok and note(agent).ok and agent.get(f"{URL}/v1/files/a").ok
    assert "billing:invoices.get" not in agent.direct("GET", "/v1/self").json()["grants"]
    assert len(keyleash.json("check")["warnings"]) == 2
    explained = keyleash.run(
        "explain", "--agent=support", "GET", f"{URL}/v1/invoices/1", check=False
    )
    assert "expired" in explained.stdout


def test_mistakes_in_the_file_are_named(keyleash, api):
    hours = '[windows.w]\nfrom = "09:00"\nuntil = "10:00"\n'
    for lines, message in [
        ({"agent": "daily = { bytes_ot = 1 }"}, "did you mean `bytes_out`"),
        ({"agent": 'budget = { calls = "1KB" }'}, "whole number"),
        ({"agent": 'expires = "soon"'}, "not a date"),
        ({"tables": '[sums.calls]\n"billing:refunds.create" = "1"'}, "built-in"),
        ({"tables": '[sums.s]\n"billing:refund.create" = "1"'}, "did you mean `refunds.create`"),
        ({"tables": '[windows.w]\nfrom = "Fri 17:00"\nuntil = "08:00"'}, "not of one form"),
        ({"tables": "[windows.w]\nfrom = 2027-02-01\nuntil = 2027-01-01"}, "must come after"),
        ({"tables": hours + 'zone = "Mars/Base"'}, "no time zone"),
        ({"tables": hours + 'services = ["biling"]'}, "did you mean `billing`"),
        ({"tables": '[detections]\ncanery = "kill"'}, "did you mean `canary`"),
        ({"tables": '[detections]\ncanary = "kil"'}, "did you mean `kill`"),
        ({"tables": "[detections]\ncanary = { count = 2 }"}, "acts the first time"),
        ({"tables": '[detections]\nnotify = ["pager"]'}, "unknown channel"),
        (
            {"tables": '[agents.a]\nowner = "o"\ndeny = [{ grant = "*", expires = 2999-01-01 }]'},
            "cannot expire",
        ),
    ]:
        keyleash.write_policy(policy(api, **lines))
        assert message in keyleash.fails("check"), lines
