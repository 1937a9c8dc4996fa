"""`[[tests]]`, `diff` and `rollback`."""

import pytest

from harness import billing, refusal
from harness.billing import AGENTS, URL, note, read, refund

WIDER = AGENTS.replace('["billing:@read"]', '["billing:@read", "billing:invoices.note"]')
REFUND = f'agent = "support"\nrequest = "POST {URL}/v1/refunds"'


def entries(*tables):
    return "".join(f"\n[[tests]]\n{table}\n" for table in tables)


def test_check_runs_the_tests(keyleash, api):
    tables = entries(
        f'{REFUND}\nbody = {{ amount = 5000 }}\nexpect = "allow"',
        f'{REFUND}\nbody = \'{{"amount": 5001}}\'\nexpect = "ask"',
        f'{REFUND}\nbody = {{ amount = 1 }}\nscope = ["billing:@read"]\nexpect = "deny"',
        f'agent = "reader"\nrequest = "POST {URL}/v1/invoices/1/notes"\nexpect = "deny"',
        'name = "no writes"\nagent = "reader"\noperations = "billing:@write"\nexpect = "deny"',
    )
    keyleash.serve(billing.policy(api) + tables)
    assert keyleash.json("check")["tests"] == 5
    keyleash.write_policy(billing.policy(api, WIDER) + tables)
    message = keyleash.fails("check")
    assert "2 of 5" in message and "expected deny, but got allow" in message
    assert "no writes: expected deny, but billing:invoices.note gets allow" in message
    assert "no writes" in keyleash.run("reload").stdout
    assert api.requests == []


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('agent = "suport"\noperations = "billing:*"\nexpect = "deny"', "did you mean `support`"),
        ('agent = "reader"\noperations = "biling:*"\nexpect = "deny"', "did you mean `billing`"),
        ('agent = "reader"\nexpect = "deny"', "either a `request`"),
        (f'agent = "reader"\nrequest = "{URL}"\nexpect = "deny"', "a method and a URL"),
        (f'{REFUND}\nexpect = "alow"', "did you mean `allow`"),
        (f'{REFUND}\nexpect = "allow"\nprobe = true', "GET of a `read`"),
    ],
)
def test_a_test_that_cannot_be_run_is_an_error(keyleash, api, table, message):
    keyleash.write_policy(billing.policy(api) + entries(table))
    assert message in keyleash.fails("check")


def test_diff_says_who_gains_and_loses_and_replays_calls(keyleash, api, agent, tmp_path):
    reader, digest = keyleash.task("reader"), keyleash.json("check")["policy"]
    narrowed = reader.delegate(scope="billing:invoices.get")
    for caller in (reader, reader, narrowed):
        note(caller)
    read(agent, "in_1")
    read(agent, "vip-1")
    refund(agent, 10)
    old, new = tmp_path / "old.toml", tmp_path / "new.toml"
    old.write_text(keyleash.policy_file.read_text())
    agents = WIDER.replace("5000", "100").replace(
        "deny = [", 'deny = ["billing:invoices.get,id=vip-*", '
    )
    new.write_text(old.read_text().replace(AGENTS, agents).replace('"25s"', '"5s"'))

    diff = keyleash.json("diff", digest[:8], str(new))
    assert [(it["agent"], it["change"], it["operation"]) for it in diff["rights"]] == [
        ("reader", "gains", "billing:invoices.note"),
        ("support", "loses", "billing:invoices.get"),
        ("support", "changes", "billing:refunds.create"),
    ]
    assert {"key": "approvals.hold", "before": '"25s"', "after": '"5s"'} in diff["settings"]
    replayed = [
        (it["agent"], it["before"], it["after"], it["calls"])
        for it in diff["replay"]["differences"]
    ]
    assert replayed == [
        ("reader", "deny", "allow", 2),
        ("support", "allow", "deny", 1),
        ("support", None, None, 1),
    ]
    assert diff["replay"]["calls"] == 6 and len(api.requests) == 3
    assert "vip-1" in keyleash.run("diff", str(old), str(new)).stdout

    in_ci = {"KEYLEASH_HOME": str(tmp_path / "absent")}
    assert keyleash.json("diff", str(old), str(new), env=in_ci) == diff | {"replay": None}
    assert "gain 2 rights" in keyleash.fails(
        "diff", str(old), str(new), "--fail-on-gain", env=in_ci
    )
    new.write_bytes(b"\xef\xbb\xbf# a comment\r\n" + old.read_bytes().replace(b"\n", b"\r\n"))
    same = keyleash.json("diff", str(old), str(new), "--fail-on-gain")
    assert same["rights"] == same["settings"] == same["replay"]["differences"] == []
    assert "neither a file" in keyleash.fails("diff", "absent.toml", str(new))


def test_rollback_restores_the_file_and_loses_no_edit(keyleash, api, agent):
    first, digest = keyleash.policy_file.read_text(), keyleash.json("check")["policy"]
    reader = keyleash.task("reader")
    keyleash.reload(billing.policy(api, WIDER))
    wider = keyleash.json("check")["policy"]
    assert note(reader).ok
    assert [version["digest"] for version in keyleash.json("rollback")][:2] == [wider, digest]
    assert "role" in keyleash.fails("rollback", digest, env=keyleash.user("oncall", "security"))
    assert "too little" in keyleash.fails("rollback", digest[:2])
    assert "lists them" in keyleash.fails("rollback", "f" * 64)

    keyleash.policy_file.write_text("half an edit")
    assert keyleash.json("rollback", digest[:12])["policy"] == digest
    assert keyleash.policy_file.read_text() == first
    assert [file.read_text() for file in keyleash.home.glob("keyleash.toml.*")] == ["half an edit"]
    assert refusal(note(reader)) == (403, "not_granted")
    assert keyleash.recorded(kind="rollback", user="admin")[0]["previous"] == wider

    keyleash.stop()
    keyleash.run("rollback", wider)
    keyleash.serve()
    assert note(reader).ok


def test_clearance_and_expiry_count_as_rights(keyleash, api, tmp_path):
    files = []
    for keys in (
        "",
        'environments = ["production"]',
        'environments = ["production"]\nexpires = 2020-01-01',
    ):
        agent = f'[agents.clerk]\nowner = "team"\nallow = ["billing:files.get"]\n{keys}'
        keyleash.write_policy(billing.policy(api, agent, keys='environment = "production"'))
        files.append(str(keyleash.policy_file.rename(tmp_path / f"{len(files)}.toml")))
    for pair, change in [(files[:2], "gains"), (files[1:], "loses")]:
        [right] = keyleash.json("diff", *pair, "--no-replay")["rights"]
        assert (right["operation"], right["change"]) == ("billing:files.get", change)
