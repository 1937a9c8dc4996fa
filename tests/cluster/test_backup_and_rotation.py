import base64
import os
import sqlite3

import pytest

from cluster.nodes import on, outcome
from harness import billing, refusal


def new_key():
    return base64.b64encode(os.urandom(32)).decode()


def test_a_restore_brings_back_secrets_and_users_but_no_token_or_killed_agent(keyleash, agent, api):
    oncall = keyleash.user("oncall", "security")
    client = tuple(keyleash.json("agent", "key", "reader").values())
    keyleash.run("backup", "saved")
    assert billing.SECRET.encode() not in (keyleash.folder / "saved").read_bytes()
    assert "exists" in keyleash.fails("backup", "saved")
    keyleash.run("kill", "--agent", "reader")
    keyleash.run("secret", "rm", "billing-key")
    keyleash.run("user", "rm", "oncall")
    assert "stop the gateway" in keyleash.fails("restore", "saved")

    keyleash.stop()
    keyleash.run("restore", "saved")
    keyleash.serve()
    assert refusal(agent.direct("GET", "/v1/self")) == (401, "token_revoked")
    assert billing.read(keyleash.task("support")).ok
    assert api.requests[-1].headers["authorization"] == f"Bearer {billing.SECRET}"
    assert "killed" in keyleash.fails("task", "start", "--agent", "reader")
    assert keyleash.oauth("token", client, grant_type="client_credentials").status_code == 401
    keyleash.run("audit", "verify", env=oncall)
    keyleash.recorded(kind="restore")


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b[:40] + b"x" + b[41:], lambda b: b""]
)
def test_a_damaged_backup_changes_nothing(keyleash, api, damage):
    keyleash.run("backup", "saved")
    file = keyleash.folder / "saved"
    file.write_bytes(damage(file.read_bytes()))
    assert "backup" in keyleash.fails("restore", "saved")
    assert [secret["name"] for secret in keyleash.json("secret", "list")] == ["billing-key"]


def test_a_backup_moves_an_embedded_home_into_redis_under_another_master_key(cluster, keyleash):
    keyleash.secret("billing-key", "sk_moved_0123456789abcdef")
    keyleash.run("backup", "saved")
    first, second = cluster.start(2)
    before = first.task("support")
    restore = ["restore", str(keyleash.folder / "saved")]
    with_key = [*restore, "--master-key-file", str(keyleash.home / "master.key")]
    first.stop()
    assert "--master-key-file" in first.fails(*restore)
    assert "stop every node" in first.fails(*with_key)

    second.stop()
    first.run(*with_key)
    second.serve()
    assert second.run("ca").stdout == keyleash.run("ca").stdout
    assert outcome(second, before) == "token_invalid"
    assert outcome(second, second.task("support")) == "ok"
    assert cluster.api.requests[-1].headers["authorization"] == "Bearer sk_moved_0123456789abcdef"


def test_a_new_signing_key_spares_old_tokens_unless_told_otherwise(cluster):
    first, second = cluster.start(2)

    def key_ids():
        return {key["kid"] for key in second.http.get(f"{second.gateway}/jwks.json").json()["keys"]}

    old, before = first.task("support"), key_ids()
    first.run("rotate", "signing-key")
    assert key_ids() > before
    assert outcome(second, old) == outcome(first, second.task("support")) == "ok"

    first.run("rotate", "signing-key", "--now")
    assert len(key_ids()) == 1 and outcome(second, old) == "token_invalid"
    assert outcome(second, first.agent(first.json("task", "renew", old.task_id))) == "ok"


def test_a_new_ca_is_used_by_every_node(cluster):
    first, second = cluster.start(2)
    agent, before = first.task("support"), first.run("ca").stdout
    first.run("rotate", "ca")
    assert second.run("ca").stdout != before
    assert billing.read(on(second, agent)).ok


def test_a_new_master_key_replaces_the_old_in_every_record(keyleash, agent):
    def sealed():
        with sqlite3.connect(keyleash.home / "store.db") as store:
            query = "SELECT value FROM records WHERE value LIKE '%sealed:%'"
            return {value.split("sealed:")[1].split('"')[0] for (value,) in store.execute(query)}

    old, before = (keyleash.home / "master.key").read_text(), sealed()
    assert "stop the gateway" in keyleash.fails("rotate", "master-key")
    keyleash.stop()
    keyleash.run("rotate", "master-key")
    assert len(sealed()) == len(before) >= 4 and not sealed() & before
    assert "master key" in keyleash.fails("serve", env={"KEYLEASH_MASTER_KEY": old})
    keyleash.serve()
    assert billing.read(agent).ok
    keyleash.run("audit", "verify")


def test_a_cluster_gets_a_new_master_key_node_by_node(cluster):
    nodes, key = cluster.start(2), new_key()
    for node in nodes:
        node.stop()
    assert "KEYLEASH_NEW_MASTER_KEY" in nodes[0].fails("rotate", "master-key")
    for node in nodes:
        node.run("rotate", "master-key", env={"KEYLEASH_NEW_MASTER_KEY": key})
    for node in nodes:
        node.env["KEYLEASH_MASTER_KEY"] = key
        node.serve()
    assert outcome(nodes[0], nodes[1].task("support")) == "ok"


def test_a_restore_lifts_no_freeze(keyleash, api):
    keyleash.write_policy(billing.policy(api))
    keyleash.run("backup", "saved")
    keyleash.run("freeze", "--service", "billing")
    keyleash.run("restore", "saved")
    keyleash.serve()
    assert refusal(billing.note(keyleash.task("support"))) == (403, "frozen")
