import contextlib
import json
import sqlite3

import pytest

from evidence.logs import export, forge, public_key, records, rejected, verified
from harness import billing, wait_until
from harness.billing import note, read


@pytest.fixture
def log(keyleash, agent):
    """Each note is a commit of its own."""
    for invoice in ("first", "second", "third"):
        note(agent, invoice)
    keyleash.stop()
    return export(keyleash)


@contextlib.contextmanager
def database(keyleash):
    with contextlib.closing(sqlite3.connect(keyleash.home / "audit.db")) as connection, connection:
        yield connection


def test_an_export_verifies_with_only_the_public_key(keyleash, log):
    key = public_key(keyleash)
    assert verified(keyleash, log, key) == keyleash.json("audit", "verify")
    assert list(map(json.loads, records(log))) == keyleash.audit()
    forged, other_key = forge(log)
    assert records(forged) == records(log)
    assert "not signed by this key" in rejected(keyleash, log, other_key)
    assert "--key" in keyleash.fails("audit", "verify", "export.jsonl")


def test_an_export_survives_an_editor(keyleash, log, tmp_path):
    (tmp_path / "log").write_bytes(b"\xef\xbb\xbf" + "\r\n\r\n".join(log).encode())
    (tmp_path / "key").write_bytes(
        b"\xef\xbb\xbf" + public_key(keyleash).upper().encode() + b"\r\n"
    )
    saved = keyleash.json("audit", "verify", str(tmp_path / "log"), "--key", str(tmp_path / "key"))
    assert saved["records"] == len(records(log))


def test_tampering_is_found_and_placed(keyleash, log):
    key = public_key(keyleash)
    at = next(index for index, line in enumerate(log) if "second" in line)
    changed = [line.replace("second", "other") for line in log]
    for lines, message in [
        (changed, f"record {at + 1} was changed"),
        (log[:at] + log[at + 1 :], f"record {at + 1} is missing"),
        ([*log[:at], log[at + 1], log[at], *log[at + 2 :]], f"record {at + 1} is missing"),
        (log[1:], "record 1 is missing"),
        (log[:-1], "cut off"),
        (records(forge(changed)[0]) + log[-1:], "not those that were signed"),
        (forge(changed)[0], "not signed by this key"),
        ([*log[:at], "hello", *log[at:]], f"after record {at} is neither"),
        ([], "no records"),
    ]:
        assert message in rejected(keyleash, lines, key)


def test_a_change_on_disk_is_found(keyleash, log):
    with database(keyleash) as connection:
        connection.execute(
            "UPDATE chunks SET lines = CAST(replace(lines, 'first', 'other') AS BLOB)"
        )
    assert "was changed" in keyleash.fails("audit", "verify")


def test_only_a_kept_checkpoint_shows_a_cut_end(keyleash, log, tmp_path):
    kept = tmp_path / "kept"
    kept.write_text(keyleash.run("audit", "checkpoint").stdout)
    assert keyleash.json("audit", "verify", "--checkpoint", str(kept))["checkpoints"] == 1
    third = next(json.loads(line)["seq"] for line in log if "third" in line)
    with database(keyleash) as connection:
        connection.execute("DELETE FROM chunks WHERE last_seq >= ?", [third])
    assert keyleash.json("audit", "verify")["records"] < third
    assert "cut off" in keyleash.fails("audit", "verify", "--checkpoint", str(kept))

    keyleash.serve()
    agent = keyleash.task("support")
    for _ in log:
        read(agent)
    assert "rewritten" in keyleash.fails("audit", "verify", "--checkpoint", str(kept))
    kept.write_text("")
    assert "holds none" in keyleash.fails("audit", "verify", "--checkpoint", str(kept))


def test_a_log_of_many_stretches(keyleash, agent):
    agent.curl("https://billing.test/v1/invoices/internal-[1-2500]")
    lines = export(keyleash)
    assert len(lines) > len(records(lines)) + 1
    assert verified(keyleash, lines, public_key(keyleash))["records"] > 2500


def test_retention_keeps_the_rest_verifiable(keyleash, api, agent):
    agent.curl("https://billing.test/v1/invoices/internal-[1-600]")
    last = keyleash.recorded(600, kind="call")[-1]["seq"]
    keyleash.reload('[audit]\nretention = "2s"\n' + billing.policy(api))
    wait_until(lambda: note(agent).ok and keyleash.json("audit", "verify")["pruned"] >= last)
    keyleash.write_policy(billing.policy(api))
    keyleash.restart()
    note(keyleash.task("support"), "recent")

    lines, key = export(keyleash), public_key(keyleash)
    assert verified(keyleash, lines, key)["pruned"] >= last
    assert keyleash.audit("--decision", "deny") == [] and "recent" in "".join(lines)
    assert "INCOMPLETE" in keyleash.run("report", "--agent", "support").stdout
    assert "is missing" in rejected(keyleash, lines[1:], key)
    first = json.loads(lines[1])
    further = json.loads(lines[0]) | {"pruned": first["seq"], "hash": first["hash"]}
    moved = [json.dumps(further, separators=(",", ":")), *lines[2:]]
    assert "not signed by this key" in rejected(keyleash, moved, key)
    with database(keyleash) as connection:
        assert connection.execute("SELECT min(block) FROM terms").fetchone()[0] >= 2


def test_retention_does_not_erase_tampering(keyleash, api, log):
    with database(keyleash) as connection:
        connection.execute(
            "UPDATE chunks SET lines = CAST(replace(lines, 'first', 'other') AS BLOB)"
        )
    keyleash.serve('[audit]\nretention = "1s"\n' + billing.policy(api))
    wait_until(lambda: "not being pruned" in keyleash.log)
    assert "was changed" in keyleash.fails("audit", "verify")


def test_evidence_needs_the_security_role(keyleash, agent):
    approver = keyleash.user("approver", "approver")
    for command in [
        ("audit", "export"),
        ("audit", "checkpoint"),
        ("audit", "verify"),
        ("trace", agent.task_id),
        ("receipt", agent.task_id),
        ("report", "--agent", "support"),
        ("rollback",),
    ]:
        assert "role" in keyleash.fails(*command, env=approver)
