"""Secrets that are kept outside Keyleash."""

import json
import socket
import subprocess
import sys

import pytest

from credentials.support import URL, assert_nowhere, echoing, endpoint, policy, token_used
from harness import PATIENCE, background, clean_env, refusal, wait_until
from harness.clients import Session

OLD, NEW = "the-first-value-of-the-key", "the-second-value-of-the-key"


@pytest.fixture
def api(stand_in):
    return echoing(stand_in)


@pytest.fixture
def serve(keyleash, api):
    def start(source):
        keyleash.serve(policy(api, 'credential = { secret = "key" }', f"[secrets.key]\n{source}"))
        return keyleash.task("worker")

    return start


def failure(agent):
    reply = agent.get(URL)
    return not reply.ok and refusal(reply)[1] == "credential_unavailable" and reply.json()["detail"]


def python(code):
    return f"command = {json.dumps([sys.executable, '-c', code])}"


def test_environment(keyleash, serve, api):
    agent = serve('env = "API_KEY"')
    assert "API_KEY" in failure(agent)
    keyleash.env["API_KEY"] = OLD
    keyleash.restart()
    assert token_used(agent, api) == OLD
    assert "[secrets.key]" in keyleash.fails("secret", "set", "key", stdin=NEW)


@pytest.mark.parametrize("saved", ["{}", "{}\n", "\ufeff{}\r\n\r\n"])
def test_a_file_is_read_as_people_save_it(keyleash, serve, api, saved):
    (keyleash.home / "key.txt").write_bytes(saved.format(OLD).encode())
    assert token_used(serve('file = "key.txt"'), api) == OLD


def test_a_file_is_followed_and_old_values_stay_masked(serve, api, tmp_path):
    (file := tmp_path / "key").write_text(OLD)
    agent = serve(f'file = "{file}"')
    assert token_used(agent, api) == OLD
    (tmp_path / "next").write_text(NEW)
    (tmp_path / "next").replace(file)
    wait_until(lambda: token_used(agent, api) == NEW)
    assert agent.post(URL, data=OLD).json()["body"] == "*" * len(OLD)
    file.unlink()
    assert "No such file" in wait_until(lambda: failure(agent))


def test_a_command_runs_once_for_many_calls_and_without_the_master_key(keyleash, serve, api):
    keyleash.env["KEYLEASH_MASTER_KEY"] = (keyleash.home / "master.key").read_text()
    code = "import os; open('runs', 'a').write('x'); "
    code += "print(os.environ.get('KEYLEASH_MASTER_KEY', 'k' * 20))"
    agent = serve(python(code))
    calls = [background(lambda: agent.get(URL)) for _ in range(20)]
    assert {call.result().status_code for call in calls} == {200}
    assert token_used(agent, api) == "k" * 20
    assert (keyleash.home / "runs").read_text() == "x"


@pytest.mark.parametrize("right", ["allow", "ask"])
def test_a_call_that_waited_for_its_secret_is_judged_by_the_policy_then_in_force(
    keyleash, api, right
):
    code = "import os, time; open('begun', 'w')\n"
    code += "for _ in range(1000): os.path.exists('go') or time.sleep(0.02)\nprint('k' * 20)"
    tables = policy(api, 'credential = { secret = "key" }', f"[secrets.key]\n{python(code)}")
    keyleash.serve(tables.replace("allow =", f"{right} ="))
    agent = keyleash.task("worker")
    call = background(lambda: agent.get(URL, headers={"prefer": "wait=0"}))
    wait_until((keyleash.home / "begun").exists)
    keyleash.reload(tables.replace('"api:@read", ', ""))
    (keyleash.home / "go").touch()
    assert refusal(call.result(PATIENCE)) == (403, "not_granted")
    assert not api.requests


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (python("import sys; print('OUT' * 5); sys.exit('ERR' * 5)"), "exit status: 1"),
        (python("print()"), "empty"),
        (python("while True: print('x' * 1000)"), "larger than"),
        (python("print('two lines,\\nneither a header')"), "header"),
        ('command = ["/no/such/program"]', "No such file"),
        ('file = "/dev/zero"', "larger than"),
    ],
)
def test_a_failing_source_is_named_and_nothing_is_sent(keyleash, serve, api, source, cause):
    assert cause in failure(serve(source))
    assert not api.requests
    assert_nowhere(keyleash, "OUTOUT", "ERRERR")


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ('[secrets.key]\nenv = "A"\nfile = "b"', "exactly one"),
        ('[secrets.key]\ncomand = ["a"]', "command"),
        ("[secrets.key]\ncommand = []", "needs a program"),
        (
            '[secrets.key.vault]\nurl = "http://vault.test"\nmount = "m"\npath = "p"\nfield = "f"',
            "in the clear",
        ),
    ],
)
def test_mistakes_fail_to_load(keyleash, tables, message):
    keyleash.write_policy(tables)
    assert message in keyleash.fails("check")


class Vault:
    def __init__(self, port, ca_file):
        self.url = endpoint("vault.test", port, ca_file)
        self.base = f"https://127.0.0.1:{port}/v1"
        self.http = Session(ca_file)

    def call(self, method, path, **body):
        reply = self.http.request(method, f"{self.base}/{path}", json=body)
        assert reply.ok, reply.text
        return reply.json() if reply.content else None


@pytest.fixture
def vault(authority, tmp_path):
    """A real Vault, unsealed, with a KV version 2 engine at `kv`."""
    cert, key = authority.issue("vault.test", "127.0.0.1")
    # Given port 0, Vault does not say which one it took.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    listener = {
        "address": f"127.0.0.1:{port}",
        "tls_cert_file": str(cert),
        "tls_key_file": str(key),
    }
    config = {"storage": {"inmem": {}}, "listener": {"tcp": listener}, "disable_mlock": True}
    (tmp_path / "vault.json").write_text(json.dumps(config | {"disable_clustering": True}))
    command = ["vault", "server", "-config", tmp_path / "vault.json"]
    env = clean_env(HOME=str(tmp_path))
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("Vault server started" in line for line in process.stdout)
            vault = Vault(port, authority.ca_file)
            with vault.http:
                keys = vault.call("PUT", "sys/init", secret_shares=1, secret_threshold=1)
                vault.call("PUT", "sys/unseal", key=keys["keys"][0])
                vault.http.headers["x-vault-token"] = keys["root_token"]
                vault.call("POST", "sys/mounts/kv", type="kv", options={"version": "2"})
                wait_until(lambda: vault.http.get(f"{vault.base}/kv/config").ok)
                yield vault
        finally:
            process.kill()
            process.wait(PATIENCE)


def test_vault(keyleash, serve, api, vault):
    vault.call("PUT", "sys/policies/acl/read", policy='path "kv/*" { capabilities = ["read"] }')
    token = vault.call("POST", "auth/token/create", policies=["read"])["auth"]["client_token"]
    place = f'url = {vault.url}, mount = "kv", path = "team/api key", field = "value"'
    agent = serve(f'refresh = "1s"\nvault = {{ {place}, token = "vault-token" }}')
    assert "`vault-token` is not set" in failure(agent)

    keyleash.secret("vault-token", "not-a-token-of-this-vault")
    wait_until(lambda: "403" in failure(agent))
    keyleash.secret("vault-token", token)
    wait_until(lambda: "404" in failure(agent))
    vault.call("POST", "kv/data/team/api key", data={"other": OLD})
    wait_until(lambda: "`value`" in failure(agent))
    assert not api.requests

    vault.call("POST", "kv/data/team/api key", data={"value": OLD})
    wait_until(lambda: not failure(agent))
    assert token_used(agent, api) == OLD
    vault.call("POST", "kv/data/team/api key", data={"value": NEW})
    wait_until(lambda: token_used(agent, api) == NEW)

    vault.call("PUT", "sys/seal")
    assert "503" in wait_until(lambda: failure(agent))
    assert_nowhere(keyleash, OLD, NEW, token)
