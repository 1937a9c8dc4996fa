import signal

import pytest

from harness import PATIENCE, background, billing, refusal, wait_until
from harness.billing import URL, ask, refund
from harness.wire import Wire

PENDING = (403, "approval_pending")


def test_a_held_call_runs_when_a_person_approves(keyleash, agent, api):
    held = background(lambda: agent.post(f"{URL}/v1/refunds", json={"amount": 9000}))
    approval = keyleash.pending()[0]
    assert api.connections == [] and not held.done()
    keyleash.run("approve", approval["id"])
    assert held.result(PATIENCE).status_code == 200
    assert [request.json() for request in api.requests] == [{"amount": 9000}]


def test_an_approval_is_used_up(keyleash, agent, api):
    first = ask(agent)
    keyleash.run("approve", first)
    assert refund(agent).status_code == 200
    assert ask(agent) != first
    assert keyleash.pending()[0]["ran_before"]
    assert len(api.requests) == 1


@pytest.mark.parametrize("approved_first", [True, False])
def test_of_ten_parallel_retries_one_runs(keyleash, agent, api, approved_first):
    def holds():
        return keyleash.json("task", "list")[0]["tokens"][0]["open"]["holds"]

    approval = ask(agent)
    if approved_first:
        keyleash.run("approve", approval)
    retries = [
        background(lambda: refund(agent, wait=0 if approved_first else 5)) for _ in range(10)
    ]
    if not approved_first:
        wait_until(lambda: holds() == 10)
        keyleash.run("approve", approval)
    assert sorted(retry.result(PATIENCE).status_code for retry in retries) == [200] + [403] * 9
    assert len(api.requests) == 1


def test_any_change_is_another_request(keyleash, agent, api):
    def delete(caller=agent, path="/v1/invoices/in_1?why=a", body=b'{"all": false}', **headers):
        fields = {"prefer": "wait=0", "content-type": "application/json", "account": "a"}
        return caller.delete(URL + path, data=body, headers=fields | headers)

    approval = delete().json()["approval_id"]
    keyleash.run("approve", approval)
    for change in [
        {"path": "/v1/invoices/in_2?why=a"},
        {"path": "/v1/invoices/in_1?why=b"},
        {"body": b'{"all": true}'},
        {"body": b""},
        {"account": "b"},
        {"extra": "1"},
        {"caller": agent.delegate()},
        {"caller": keyleash.task("support")},
    ]:
        reply = delete(**change)
        assert refusal(reply) == PENDING and reply.json()["approval_id"] != approval, change
    assert api.requests == []
    assert delete().status_code == 200
    assert api.requests[0].body == b'{"all": false}'


def test_an_approval_does_not_follow_a_service_to_another_credential(keyleash, agent, api):
    keyleash.run("approve", ask(agent))
    keyleash.secret("live-key", "another-secret-0123456789")
    keyleash.reload(billing.policy(api).replace("billing-key", "live-key"))
    assert refusal(refund(agent)) == PENDING
    assert api.requests == []


def test_retries_that_differ_only_as_clients_vary_them_join_one_approval(keyleash, agent, api):
    def attempt(number):
        headers = {
            "prefer": "wait=0",
            "x-stainless-retry-count": str(number),
            "x-amz-date": f"20270101T00000{number}Z",
            "idempotency-key": f"key-{number}",
            "traceparent": f"00-{number + 1:032x}-{number + 1:016x}-01",
        }
        return agent.post(f"{URL}/v1/refunds", json={"amount": 9000}, headers=headers)

    replies = [attempt(number) for number in range(3)]
    assert {reply.headers["x-should-retry"] for reply in replies} == {"false"}
    (approval,) = keyleash.json("approvals")
    assert {reply.json()["approval_id"] for reply in replies} == {approval["id"]}
    keyleash.run("approve", approval["id"])
    assert attempt(3).status_code == 200
    assert len(api.requests) == 1


def test_nothing_runs_for_a_caller_that_has_left(keyleash, agent, api):
    def holds():
        return keyleash.json("task", "list")[0]["tokens"][0]["open"]["holds"]

    with Wire(agent) as wire:
        wire.tunnel(api.host).send("DELETE /v1/invoices/in_1", f"Host: {api.host}")
        approval = keyleash.pending()[0]["id"]
        wait_until(lambda: holds() == 1)
    wait_until(lambda: holds() == 0)
    keyleash.run("approve", approval)
    assert agent.direct("GET", f"/v1/approvals/{approval}").json()["state"] == "approved"
    assert api.connections == []


def test_a_rule_added_during_the_hold_still_denies(keyleash, agent, api):
    held = background(lambda: refund(agent, wait=25))
    approval = keyleash.pending()[0]["id"]
    keyleash.reload(billing.policy(api).replace("deny = [", 'deny = ["billing:refunds.create", '))
    keyleash.run("approve", approval, check=False)
    assert refusal(held.result(PATIENCE)) == (403, "not_granted")
    assert api.connections == []


def test_a_crash_does_not_give_an_approval_back(keyleash, agent, api):
    keyleash.run("approve", ask(agent))
    api.route("POST *")(lambda _: keyleash.process.send_signal(signal.SIGKILL))
    with pytest.raises(OSError):
        refund(agent)
    keyleash.restart(signal.SIGKILL)
    assert refusal(refund(agent)) == PENDING
    assert len(api.requests) == 1


def test_no_agent_can_approve(keyleash, agent, api):
    approval = ask(agent)
    client_secret = keyleash.json("agent", "key", "support")["client_secret"]
    path = f"/v1/approvals/{approval}/approve"
    for key in (agent.token, client_secret):
        keyleash.fails("approve", approval, env={"KEYLEASH_KEY": key})
    assert keyleash.http.post(keyleash.console + path, json={}).status_code == 401
    assert not agent.direct("POST", path, json={}).ok
    as_admin = {"authorization": f"Bearer {keyleash.admin_key}"}
    assert refusal(agent.post(keyleash.console + path, json={}, headers=as_admin))[0] == 403
    assert ask(agent) == approval
    assert api.connections == []
