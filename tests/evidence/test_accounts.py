"""`trace`, `report`, `receipt` and trace context."""

import json
import re
from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from evidence.logs import public_key
from harness import billing
from harness.billing import SECRET, ask, note, read, refund
from harness.exchange import echo


@pytest.fixture
def story(keyleash, api, agent):
    """A task that reads, is refused, delegates twice, has a refund approved, and is killed."""
    api.route("POST /v1/refunds")(lambda exchange: exchange.json({}, 201, {"request-id": "req_7"}))
    for number in range(9):
        read(agent, f"in_{number}")
    read(agent, "internal-1")
    child = agent.delegate(scope="billing:@read", purpose="look\x1b[2J\nup")
    other = child.delegate(actor_token=keyleash.task("reader").token)
    other.get(f"{api.url}/v1/files/secret.pdf")
    keyleash.run("approve", ask(agent))
    assert refund(agent).status_code == 201
    keyleash.run("kill", "--agent", "support", "--reason", "runaway")
    return agent, child, other


def test_trace_draws_the_whole_path(keyleash, story):
    agent, child, other = story
    [root] = keyleash.json("trace", agent.task_id)["tokens"]
    [below] = root["children"]
    [lowest] = below["children"]
    assert [token["token_id"] for token in (root, below, lowest)] == [it.token_id for it in story]
    calls = [event["record"] for event in lowest["events"] if event["record"]["kind"] == "call"]
    assert [call["path"] for call in calls] == ["/v1/files/secret.pdf"]
    reads = [event for event in root["events"] if event["record"]["status"] == 200]
    assert sum(1 + event["more"] for event in reads) == 9 > len(reads)

    text = keyleash.run("trace", agent.task_id).stdout
    steps = ["not_granted", child.token_id, other.token_id, "approve ", "refunds  201", "killed"]
    assert sorted(steps, key=text.index) == steps
    assert "\x1b" not in text and "\nup" not in text and "└─" in text
    assert "no task" in keyleash.fails("trace", "tsk_absent")


def test_a_report_has_what_an_incident_needs(keyleash, story):
    report = keyleash.json("report", "--agent", "support", "--since", "1h")
    [change] = report["changes"]
    assert (change["summary"], change["approved_by"]) == ("Refund 9000 on in_1", ["admin"])
    assert (change["status"], change["request_id"]) == (201, "req_7")
    reads = report["operations"]["billing:invoices.get"]
    assert (reads["calls"], reads["bytes_received"]) == (9, 9 * len('{"ok": true}'))
    assert report["delegates"] == ["reader"] and "billing:files.get" in report["operations"]
    assert report["secrets"]["billing-key"]["calls"] == 11
    assert [record["kind"] for record in report["approvals"]] == ["ask", "approve"]
    assert [record["reason"] for record in report["stops"]] == ["runaway"]
    assert report["refusals"]["not_granted"]["count"] == 1 and report["log_begins"] is None

    text = keyleash.run("report", "--agent", "support").stdout
    assert all(fact in text for fact in ("req_7", "billing-key", "secret.pdf", "runaway"))
    later = datetime.now(UTC).isoformat()
    assert keyleash.json("report", "--agent", "support", "--since", later)["changes"] == []
    assert "suport" in keyleash.fails("report", "--agent", "suport")


def test_a_report_names_the_secret_of_the_time(keyleash, api, agent):
    api.route("GET /v1/invoices/echo")(echo)
    read(agent, "echo")
    keyleash.secret("newer-key", SECRET[::-1])
    keyleash.reload(billing.policy(api, credential='{ secret = "newer-key" }'))
    note(keyleash.task("support"))
    keyleash.run("kill", "--all")
    report = keyleash.json("report", "--agent", "support")
    used = {name: (use["calls"], use["echoes"]) for name, use in report["secrets"].items()}
    assert used == {"billing-key": (1, 1), "newer-key": (1, 0)}
    assert len(report["tasks"]) == 2 and [stop["target"] for stop in report["stops"]] == ["all"]


def test_a_report_has_data_classes_and_detections(keyleash, api):
    agents = '[agents.clerk]\nowner = "team"\nallow = ["billing:@read"]\ndata = ["pii"]'
    keyleash.serve(billing.policy(api, agents, keys='data = ["pii"]'))
    agent = keyleash.task("clerk")
    read(agent)
    read(agent, keyleash.json("canary", "new")["value"])
    keyleash.recorded(kind="kill")
    report = keyleash.json("report", "--agent", "clerk")
    assert report["operations"]["billing:invoices.get"]["data"] == ["pii"]
    assert "canary" in [record["detection"] for record in report["detections"]]
    assert [stop["task_id"] for stop in report["stops"]] == [agent.task_id]


def test_a_receipt_is_signed_and_shows_every_token_dead(keyleash, story, tmp_path):
    signed, key = keyleash.json("receipt", story[0].task_id), public_key(keyleash)
    receipt = signed["receipt"]
    assert receipt["policy"] == keyleash.json("check")["policy"]
    assert receipt["grants"] == story[0].minted["scope"].split()
    assert receipt["destinations"] == {"billing.test:443": 11}
    assert receipt["beyond_grants"] == [] and list(receipt["refusals"]) == ["not_granted"]
    assert receipt["all_tokens_dead"] and set(receipt["tokens"]) == {it.token_id for it in story}
    assert all(it["dead"] and it["ended"]["by"] == "admin" for it in receipt["tokens"].values())

    compact = json.dumps(receipt, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    checker = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
    checker.verify(bytes.fromhex(signed["signature"]), f"keyleash receipt\n{compact}".encode())

    saved = tmp_path / "receipt.json"
    check = ["receipt", "--check", str(saved), "--key"]
    saved.write_text(json.dumps(signed))
    assert "Every token is dead" in keyleash.run(*check, key).stdout
    assert "not signed by this key" in keyleash.fails(*check, "11" * 32)
    saved.write_text(json.dumps(signed | {"receipt": receipt | {"refusals": {}}}))
    assert "was changed" in keyleash.fails(*check, key)


def test_a_receipt_holds_a_task_to_its_first_grants(keyleash, api, agent):
    reader = keyleash.task("reader")
    child = reader.delegate()
    keyleash.oauth("revoke", token=child.token)
    wider = billing.AGENTS.replace('["billing:@read"]', '["billing:@read", "billing:@write"]')
    keyleash.reload(billing.policy(api, wider))
    assert note(reader).ok
    receipt = keyleash.json("receipt", reader.task_id)["receipt"]
    assert receipt["grants"] == ["billing:@read"]
    assert receipt["beyond_grants"] == ["billing:invoices.note"]
    assert receipt["later_policies"] == [keyleash.json("check")["policy"]]
    dead = {token: state["dead"] for token, state in receipt["tokens"].items()}
    assert dead == {reader.token_id: False, child.token_id: True}
    assert "NOT ended" in keyleash.run("receipt", reader.task_id).stdout
    assert "tsk_absent" in keyleash.fails("receipt", "tsk_absent")


def test_trace_context_goes_only_where_a_service_opts_in(keyleash, api, agent):
    own = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "tracestate": "agent=1"}
    read(agent)
    read(agent, headers=own)
    keyleash.reload(billing.policy(api, keys="trace_context = true"))
    read(agent, "traced", headers=own)
    plain, untouched, traced = (seen.headers for seen in api.requests)
    assert "traceparent" not in plain and own.items() <= dict(untouched).items()
    trace, parent = re.fullmatch(
        r"00-([\da-f]{32})-([\da-f]{16})-01", traced["traceparent"]
    ).groups()
    assert trace == keyleash.json("trace", agent.task_id)["trace_id"] and "tracestate" not in traced
    assert keyleash.recorded(seq=int(parent, 16))[0]["path"] == "/v1/invoices/traced"
