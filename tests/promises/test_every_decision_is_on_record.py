import json
import resource
import signal

import pytest

from harness import billing, refusal, wait_until
from harness.billing import ask, note, read, refund
from harness.wire import Wire


def test_a_call_is_recorded_with_all_that_an_incident_report_needs(keyleash, agent, api):
    api.route("GET *")(lambda exchange: exchange.json({}, 203, {"x-request-id": "req_77"}))
    labelled = keyleash.task("support", "--label", "ticket=T-12")
    read(labelled)
    (record,) = keyleash.recorded(kind="call")
    expected = {
        "agent": "support",
        "task_id": labelled.task_id,
        "token_id": labelled.token_id,
        "method": "GET",
        "host": "billing.test",
        "path": "/v1/invoices/in_1",
        "operation": "invoices.get",
        "decision": "allow",
        "params": {"id": "in_1"},
        "labels": {"ticket": "T-12"},
    }
    assert {name: record.get(name) for name in expected} == expected
    assert record["policy"] and record["time"] and "127.0.0.1" in json.dumps(record)
    assert "req_77" in json.dumps(keyleash.recorded(status=203))


def test_every_kind_of_refusal_is_recorded(keyleash, agent, api, stand_in):
    read(agent, "internal-1")
    read(agent, headers={"x-http-method-override": "DELETE"})
    with Wire(agent) as wire:
        wire.connect(stand_in("unlisted.test").address)
    agent.direct("GET", "/s/billing/v1/invoices/in_1", headers={"authorization": "Bearer forged"})
    keyleash.run("reject", ask(agent))
    refund(agent)
    api.close()
    read(agent)
    for code in [
        "not_granted",
        "request_ambiguous",
        "host_not_allowed",
        "approval_pending",
        "approval_rejected",
        "upstream_unreachable",
    ]:
        keyleash.recorded(code=code, agent="support", task_id=agent.task_id)
    keyleash.recorded(code="token_invalid")


def test_an_approved_call_names_its_approver_and_outcome(keyleash, agent):
    approver = keyleash.user("approver", "approver")
    approval = ask(agent, memo="a private remark")
    keyleash.run("approve", approval, env=approver)
    refund(agent, memo="a private remark")
    keyleash.recorded(approval_id=approval, user="approver")
    (call,) = keyleash.recorded(kind="call", approval_id=approval, decision="allow")
    assert call["summary"] == "Refund 9000 on in_1" and "approver" in json.dumps(call)
    keyleash.recorded(kind="result", call=call["seq"], status=200)
    assert "a private remark" not in json.dumps(keyleash.audit())


def test_every_change_is_recorded_with_who_made_it(keyleash, agent, api):
    officer = keyleash.user("officer", "admin", "security")
    keyleash.write_policy(billing.policy(api, hold="1s"))
    for command in [
        "secret set spare",
        "secret rm spare",
        "agent key support",
        "user add oncall --role approver",
        "task start --agent reader",
        "reload",
        f"task end {agent.task_id}",
        "kill --agent reader",
        "revive --agent reader",
    ]:
        before = keyleash.audit()[-1]["seq"]
        keyleash.run(*command.split(), stdin="a-spare-secret", env=officer)
        added = [record for record in keyleash.audit() if record["seq"] > before]
        assert "officer" in [record.get("user") for record in added], command


def test_mints_are_recorded_without_the_token(keyleash, agent):
    child = agent.delegate(scope="billing:@read")
    (record,) = keyleash.recorded(token_id=child.token_id)
    assert agent.token_id in json.dumps(record) and "billing:@read" in json.dumps(record)
    assert child.token not in json.dumps(keyleash.audit())


def test_a_write_is_on_disk_before_it_is_sent(keyleash, agent, api):
    api.route("POST *")(lambda _: keyleash.process.send_signal(signal.SIGKILL))
    with pytest.raises(OSError):
        note(agent)
    keyleash.stop(signal.SIGKILL)
    keyleash.recorded(kind="call", operation="invoices.note", decision="allow")


def test_numbering_has_no_gap_across_restarts_and_crashes(keyleash, agent):
    for how in (signal.SIGTERM, signal.SIGKILL):
        read(agent)
        note(agent)
        keyleash.restart(how)
    assert len(keyleash.recorded(operation="invoices.get", kind="call")) == 2
    numbers = [record["seq"] for record in keyleash.audit()]
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def test_calls_are_refused_while_the_log_cannot_be_written_but_a_kill_works(keyleash, agent, api):
    def limit_files(size):
        resource.prlimit(
            keyleash.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
        )

    doomed = keyleash.task("reader")
    limit_files(0)
    assert refusal(note(agent)) == (503, "store_unavailable")
    assert refusal(read(agent)) == (503, "store_unavailable")
    assert api.requests == []
    for _ in range(2):
        assert "cannot be written" in keyleash.fails("kill", "--task", doomed.task_id)
    assert refusal(doomed.direct("GET", "/v1/self")) == (401, "token_revoked")

    limit_files(resource.RLIM_INFINITY)
    wait_until(lambda: note(agent).ok, "calls to pass again")
    keyleash.restart(signal.SIGKILL)
    assert refusal(doomed.direct("GET", "/v1/self")) == (401, "token_revoked")
