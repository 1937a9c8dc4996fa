import json
import signal

from harness import PATIENCE, background, billing, refusal, wait_until
from harness.billing import URL, ask, refund


def state(agent, approval, wait=0):
    return agent.direct("GET", f"/v1/approvals/{approval}?wait={wait}").json()["state"]


def test_an_undecided_call_gets_approval_pending_after_the_hold(keyleash, api):
    keyleash.serve(billing.policy(api, hold="1s"))
    reply = keyleash.task("support").delete(f"{URL}/v1/invoices/in_1")
    assert refusal(reply) == (403, "approval_pending") and reply.json()["next_step"]
    assert [approval["id"] for approval in keyleash.pending()] == [reply.json()["approval_id"]]


def test_prefer_wait_outlasts_the_hold(keyleash, api):
    keyleash.serve(billing.policy(api, hold="0s"))
    agent = keyleash.task("support")
    held = background(lambda: refund(agent, wait=600))
    keyleash.run("approve", keyleash.pending()[0]["id"])
    assert held.result(PATIENCE).status_code == 200


def test_a_rejection_reaches_the_agent_with_its_reason(keyleash, agent, api):
    held = background(lambda: refund(agent, wait=25))
    keyleash.run("reject", keyleash.pending()[0]["id"], "--reason", "ask the customer first")
    for reply in (held.result(PATIENCE), refund(agent)):
        assert refusal(reply) == (403, "approval_rejected")
        assert "ask the customer first" in reply.text
    assert keyleash.json("approvals") == [] and api.connections == []


def test_the_first_answer_wins(keyleash, agent):
    rejected, approved = ask(agent, 6000), ask(agent, 7000)
    keyleash.run("reject", rejected)
    keyleash.run("approve", approved)
    assert "rejected" in keyleash.fails("approve", rejected)
    assert "approved" in keyleash.fails("reject", approved)
    assert "no-such-id" in keyleash.fails("approve", "no-such-id")
    assert not refund(agent, 6000).ok and refund(agent, 7000).ok


def test_undecided_and_unused_approvals_expire(keyleash, api):
    keyleash.serve(billing.policy(api, hold="0s").replace("hold =", 'expires = "3s"\nhold ='))
    agent = keyleash.task("support")
    undecided, unused = ask(agent, 6000), ask(agent, 7000)
    keyleash.run("approve", unused)
    assert state(agent, undecided, wait=25) == "expired"
    assert "expired" in keyleash.fails("approve", undecided)
    wait_until(lambda: state(agent, unused) == "unused")
    assert ask(agent, 7000) != unused and api.connections == []


def test_an_agent_can_wait_for_its_own_approvals_only(keyleash, agent):
    approval = ask(agent)
    waiting = background(lambda: state(agent, approval, wait=25))
    assert keyleash.task("support").direct("GET", f"/v1/approvals/{approval}").status_code == 404
    keyleash.run("approve", approval)
    assert waiting.result(PATIENCE) == "approved"
    refund(agent)
    assert state(agent, approval) == "ran"


def test_pending_and_approved_requests_survive_a_crash(keyleash, agent, api):
    pending, approved = ask(agent, 6000), ask(agent, 7000)
    keyleash.run("approve", approved)
    keyleash.restart(signal.SIGKILL)
    assert ask(agent, 6000) == pending
    keyleash.run("approve", pending)
    assert refund(agent, 6000).ok and refund(agent, 7000).ok
    assert len(api.requests) == 2


def test_the_approver_sees_the_whole_request(keyleash, agent):
    body = json.dumps({"invoice": "in_1", "amount": 9000, "memo": "x " * 2500, "to": "acct_last"})
    headers = {"content-type": "application/json", "x-account": "acct_head", "prefer": "wait=0"}
    agent.post(f"{URL}/v1/refunds?notify=no", body, headers=headers)
    (approval,) = keyleash.pending()
    assert (approval["summary"], approval["request"]["body"]) == ("Refund 9000 on in_1", body)
    assert agent.token not in json.dumps(approval)
    shown = keyleash.run("approvals").stdout
    for part in [
        approval["id"],
        "payments-team",
        f"POST {URL}/v1/refunds?notify=no",
        "acct_head",
        "acct_last",
    ]:
        assert part in shown


def test_an_agents_text_cannot_steer_the_terminal(keyleash, agent):
    hostile = "a\x1b[2J\x9b\r\u202eb"
    caller = agent.delegate(purpose=hostile)
    body = json.dumps({"invoice": hostile, "amount": 9000, hostile: 1}, ensure_ascii=False)
    headers = {"content-type": "application/json", "prefer": "wait=0"}
    approval = caller.post(f"{URL}/v1/refunds", body.encode(), headers=headers).json()
    for command in (["approvals"], ["approve", approval["approval_id"]], ["audit"]):
        assert not set("\x1b\x9b\u202e") & set(keyleash.run(*command).stdout), command
