import base64

import pytest
from standardwebhooks import Webhook

from containment.policies import FROZEN, alerts, policy, start
from harness import billing, echo, refusal, streams, wait_until
from harness.billing import SECRET, URL, ask, note, read

KEY = "whsec_" + base64.b64encode(bytes(range(32))).decode()


def refuse(keyleash, api, agent):
    for _ in range(20):
        read(agent, "internal-1")


def use_first(keyleash, api, agent):
    read(agent)


def use_killed(keyleash, api, agent):
    child = agent.delegate()
    keyleash.run("kill", "--token", child.token_id)
    child.direct("GET", "/s/billing/v1/invoices/1")


def widen(keyleash, api, agent):
    agent.delegate(scope="billing:@read").exchange(scope="billing:@write")


def meet_401(keyleash, api, agent):
    api.route("GET *")(lambda exchange: exchange.json({}, 401))
    for _ in range(3):
        read(agent)


def carry_canary(keyleash, api, agent):
    read(agent, keyleash.json("canary", "new")["value"])


def hear_echo(keyleash, api, agent):
    api.route("GET *")(echo)
    read(agent)


def flood(keyleash, api, agent):
    for amount in range(20):
        agent.post(
            f"{URL}/v1/refunds", json={"amount": 9000 + amount}, headers={"prefer": "wait=0"}
        )


def change_policy(keyleash, api, agent):
    keyleash.reload(policy(api, tables='[detections]\npolicy_change = "off"'))


CAUSES = {
    "repeated_refusals": refuse,
    "first_use": use_first,
    "killed_token": use_killed,
    "wider_delegation": widen,
    "upstream_unauthorized": meet_401,
    "canary": carry_canary,
    "echoed_secret": hear_echo,
    "approval_flood": flood,
    "policy_change": change_policy,
}


@pytest.mark.parametrize("action", ["alert", "freeze", "kill"])
@pytest.mark.parametrize("detection", CAUSES)
def test_each_can_alert_freeze_or_kill(keyleash, api, detection, action):
    by_default = action == ("kill" if detection == "canary" else "alert")
    agent = start(
        keyleash, api, tables="" if by_default else f'[detections]\n{detection} = "{action}"'
    )
    CAUSES[detection](keyleash, api, agent)
    [alert] = wait_until(lambda: alerts(keyleash, detection))
    assert alert["action"] == action and SECRET not in str(alert)
    assert alert["agent"] == (None if detection == "policy_change" else "support")
    reply = agent.direct("POST", "/s/billing/v1/invoices/1/notes")
    expected = {"alert": None, "freeze": "frozen", "kill": "token_revoked"}[action]
    assert reply.json().get("code") == expected
    keyleash.recorded(kind="detection", detection=detection, action=action)


def test_ordinary_work_raises_nothing_but_its_first_use(agent, keyleash, api):
    for _ in range(25):
        assert read(agent).ok
        ask(agent)
    for _ in range(19):
        read(agent, "internal-1")
    keyleash.run("reload")
    keyleash.restart()
    assert read(keyleash.task("support")).ok
    [alert] = keyleash.json("alerts")
    assert alert["detection"] == "first_use"
    found = [record["detail"] for record in keyleash.recorded(kind="detection")]
    assert found == [
        "first_use: the operation billing:invoices.get",
        "first_use: the host billing.test",
    ]


def test_a_first_use_is_stopped_before_it_is_sent(keyleash, api):
    agent = start(keyleash, api, tables='[detections]\nfirst_use = "freeze"')
    assert refusal(note(agent)) == FROZEN and api.requests == []
    keyleash.run("thaw", "--agent", "support")
    assert note(agent).ok


def test_new_tasks_do_not_escape_a_threshold_and_the_worst_one_is_killed(keyleash, api):
    tables = '[detections]\nrepeated_refusals = { action = "kill", count = 3, within = "1h" }'
    noisy = start(keyleash, api, tables=tables)
    unlucky = keyleash.task("support")
    for agent in (noisy, noisy, unlucky):
        read(agent, "internal-1")
    assert noisy.direct("GET", "/v1/self").status_code == 401 and read(unlucky).ok


def test_a_token_used_after_its_task_is_dead_kills_the_agent(keyleash, api):
    agent = start(keyleash, api, tables='[detections]\nkilled_token = "kill"')
    keyleash.run("kill", "--task", agent.task_id)
    agent.direct("GET", "/s/billing/v1/invoices/1")
    assert "killed" in keyleash.fails("task", "start", "--agent", "support")


def test_a_change_made_while_the_gateway_was_down_is_noticed(agent, keyleash, api):
    keyleash.stop()
    keyleash.serve(policy(api, agent="max_depth = 5"))
    assert len(alerts(keyleash, "policy_change")) == 1


def hook(receiver, name):
    keys = receiver.toml().replace(receiver.url, f"{receiver.url}/{name}")
    return f'[notify.{name}]\ntype = "webhook"\nkey = {{ secret = "hook-key" }}\n{keys}'


def test_the_owner_hears_once_and_then_a_summary(keyleash, api, stand_in):
    receiver = stand_in("hooks.test")
    keyleash.secret("hook-key", KEY)
    tables = hook(receiver, "payments") + hook(receiver, "security")
    routing = 'notify = ["security"]\nowners = { payments-team = ["payments"] }\n'
    agent = start(keyleash, api, tables=f"{tables}[detections]\n{routing}")
    for _ in range(30):
        widen(keyleash, api, agent)
    wait_until(lambda: receiver.requests)
    keyleash.reload(policy(api, tables=f'{tables}[detections]\n{routing}quiet = "1s"'))
    wait_until(lambda: len(receiver.requests) >= 3 and all(seen.body for seen in receiver.requests))

    events = [
        (seen.path, Webhook(KEY).verify(bytes(seen.body), dict(seen.headers)))
        for seen in receiver.requests
    ]
    assert sorted((path, event["type"], event["data"]["count"]) for path, event in events) == [
        ("/payments", "alert.wider_delegation", 1),
        ("/payments", "alert.wider_delegation", 30),
        ("/security", "alert.policy_change", 1),
    ]
    keyleash.restart()
    assert alerts(keyleash, "wider_delegation")[0]["count"] == 30


def test_a_secret_echoed_in_a_websocket_message_is_detected(keyleash, api, agent):
    api.route("GET /v1/socket")(streams.echo_messages)
    with streams.open_socket(agent, api) as socket:
        assert socket.recv() == "hello"
        socket.send(billing.SECRET)
        assert socket.recv() == "*" * len(billing.SECRET)
    wait_until(lambda: "echoed_secret" in keyleash.run("audit").stdout)
