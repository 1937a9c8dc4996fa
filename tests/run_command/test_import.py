"""`keyleash import`."""

import json

import pytest

from harness import billing
from run_command.launching import CURL, INVOICE

OPENAI, OTHER = "sk-proj-0123456789abcdef", "acme-0123456789abcdef"
FILE = f"""# Keys
export OPENAI_API_KEY="{OPENAI}"  # live
ACME_TOKEN = {OTHER}
SESSION_SECRET=signs-our-own-cookies
PORT=3000
"""
IMPORTED = FILE.replace(OPENAI, "sk-keyleash-placeholder").replace(
    OTHER, "keyleash-placeholder-acme-token"
)


def names(keyleash):
    return [secret["name"] for secret in keyleash.json("secret", "list")]


@pytest.fixture
def file(keyleash):
    path = keyleash.folder / ".env"
    path.write_text(FILE)
    return path


@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["clean", "windows"]
)
def test_keys_move_and_every_other_byte_stays(keyleash, file, saved):
    file.write_bytes(saved(FILE).encode())
    file.chmod(0o640)
    keyleash.policy_file.write_bytes(saved("version = 1 # ours\n").encode())
    shown = keyleash.run("import", ".env", stdin="y\n").stdout
    assert "OPENAI_API_KEY" in shown and "SESSION_SECRET" in shown and OPENAI not in shown

    assert file.read_bytes() == saved(IMPORTED).encode() and file.stat().st_mode & 0o777 == 0o640
    assert names(keyleash) == ["acme-token", "openai-api-key"]
    service = '[services.openai]\npreset = "openai"\ncredential = { secret = "openai-api-key" }\n'
    assert keyleash.policy_file.read_bytes() == saved(f"version = 1 # ours\n\n{service}").encode()
    assert keyleash.json("import", ".env")["moves"] == []


@pytest.mark.parametrize("flags,answer", [(["--dry-run"], "y\n"), ([], "n\n"), ([], "")])
def test_nothing_changes_without_a_yes(keyleash, file, flags, answer):
    policy = keyleash.policy_file.read_text()
    assert "ACME_TOKEN" in keyleash.run("import", ".env", *flags, stdin=answer, check=False).stdout
    assert (file.read_text(), names(keyleash), keyleash.policy_file.read_text()) == (
        FILE,
        [],
        policy,
    )


def test_an_interrupted_import_loses_nothing_and_can_be_run_again(keyleash, file):
    importing = keyleash.spawn("import", ".env")
    importing.stdout.readline()
    # It stores the keys and adds the service, and then cannot replace the file.
    file.write_text(FILE + "ADDED=meanwhile\n")
    importing.communicate("y\n")
    assert importing.returncode == 1 and file.read_text() == FILE + "ADDED=meanwhile\n"

    keyleash.run("import", ".env", "--yes")
    assert file.read_text() == IMPORTED + "ADDED=meanwhile\n"
    assert names(keyleash) == ["acme-token", "openai-api-key"]


def test_a_stored_secret_is_never_overwritten(keyleash, file):
    keyleash.secret("acme-token", "the-one-that-was-there")
    flags = ["--yes", "--also=SESSION_SECRET", "--skip=OPENAI_API_KEY"]
    moves = keyleash.json("import", ".env", *flags)["moves"]
    assert [move["secret"] for move in moves] == ["acme-token-2", "session-secret"]
    assert OPENAI in file.read_text()


@pytest.mark.parametrize(
    "content,cause",
    [
        (b"A_TOKEN=abc$def0123456789", "line 1: the value of A_TOKEN is ambiguous"),
        (b"A_TOKEN=abc0123456789\nA_TOKEN=def0123456789", "line 2: A_TOKEN is set twice"),
        (b"\nA_TOKEN='abc0123456789", "line 2: a quote is never closed"),
        ("A_TOKEN=abc0123456789".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(keyleash, file, content, cause):
    file.write_bytes(content)
    message = keyleash.fails("import", ".env", "--yes")
    assert cause in message and "0123456789" not in message
    assert file.read_bytes() == content and names(keyleash) == []


def test_an_imported_key_is_the_one_that_its_service_sends(desk, keyleash, api):
    keyleash.run("secret", "rm", "billing-key")
    file = desk.write(".env", f"BILLING_API_KEY={billing.SECRET}\n")
    assert keyleash.json("import", file, "--yes")["moves"][0]["service"] == "billing"
    done = desk.run(f'. ./.env; {CURL} -H "authorization: Bearer $BILLING_API_KEY" {INVOICE}')
    assert json.loads(done.stdout) == {"ok": True}
    assert api.requests[0].headers["authorization"] == f"Bearer {billing.SECRET}"
