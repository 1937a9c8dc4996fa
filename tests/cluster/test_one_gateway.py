"""With Redis healthy, the nodes act as one gateway."""

import base64
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from cluster.nodes import on, outcome
from harness import background, billing, refusal, wait_until
from harness.streams import open_stream
from harness.waiting import free_port


def test_a_token_works_at_once_on_every_node_with_the_first_nodes_secret_and_ca(cluster):
    first, second, third = cluster.start(3)
    for _ in range(10):
        root = second.task("support")
        child = on(third, root).delegate(scope="billing:invoices.get")
        assert billing.read(on(first, child)).status_code == 200
    assert cluster.api.requests[0].headers["authorization"] == f"Bearer {billing.SECRET}"
    assert first.run("ca").stdout == third.run("ca").stdout


def test_secrets_users_and_client_secrets_are_shared(cluster):
    first, second = cluster.start(2)
    second.secret("billing-key", "sk_second_0123456789abcdef")
    key = second.json("agent", "key", "support")
    minted = first.oauth("token", tuple(key.values()), grant_type="client_credentials").json()
    billing.read(first.agent(minted))
    assert cluster.api.requests[-1].headers["authorization"] == "Bearer sk_second_0123456789abcdef"

    oncall = first.user("oncall", "security")
    second.run("audit", env=oncall)
    second.run("user", "rm", "oncall")
    assert "key" in first.fails("audit", env=oncall)


def test_a_renewal_on_one_node_counts_on_another(cluster):
    first, second = cluster.start(2)
    task = first.task("support", "--ttl", "3s")
    renewed = second.agent(second.json("task", "renew", task.task_id, "--ttl", "5m"))
    wait_until(lambda: outcome(first, task) == "token_expired")
    assert outcome(first, renewed) == "ok"


def test_an_approval_given_anywhere_runs_once_in_all(cluster):
    nodes = cluster.start(3)
    agent = nodes[0].task("support")
    everywhere = [on(node, agent) for node in nodes * 3]
    with ThreadPoolExecutor(9) as pool:
        (approval,) = set(pool.map(billing.ask, everywhere))
        nodes[2].run("approve", approval)
        statuses = [reply.status_code for reply in pool.map(billing.refund, everywhere)]
    assert sorted(statuses) == [200] + [403] * 8
    assert len(cluster.api.requests) == 1


def test_a_held_call_resumes_on_an_answer_from_another_node(cluster):
    first, second = cluster.start(2)
    agent = first.task("support")
    held = background(lambda: billing.refund(agent, wait=20))
    second.run("approve", second.pending()[0]["id"])
    assert held.result().status_code == 200


def test_the_first_answer_wins_across_nodes(cluster):
    first, second = cluster.start(2)
    agent = first.task("support")
    for amount in range(6000, 6005):
        approval = billing.ask(agent, amount)
        answers = [first.spawn("approve", approval), second.spawn("reject", approval)]
        approved, rejected = (answer.wait() == 0 for answer in answers)
        assert approved != rejected
        assert billing.refund(agent, amount).ok == approved


def test_a_budget_is_shared_by_the_nodes(cluster):
    cluster.policy += "budget = { calls = 12 }\n"
    nodes = cluster.start(3)
    agent = nodes[0].task("reader")
    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(lambda node: outcome(node, agent), nodes * 8))
    assert sorted(outcomes) == ["budget_exhausted"] * 12 + ["ok"] * 12


def test_a_kill_has_ended_the_tree_on_every_node_when_it_returns(cluster):
    nodes = cluster.start(3)
    root = nodes[0].task("support")
    child = on(nodes[1], root).delegate()
    stream = open_stream(on(nodes[2], child), cluster.api)
    bystander = nodes[1].task("reader")

    receipt = nodes[0].json("kill", "--agent", "support")
    assert [outcome(node, child) for node in nodes] == ["token_revoked"] * 3
    assert [outcome(node, bystander) for node in nodes] == ["ok"] * 3
    with pytest.raises(requests.RequestException):
        list(stream)
    names = [node["name"] for node in nodes[1].json("nodes")]
    assert receipt["nodes"] == [{"name": name, "applied": True} for name in names]
    assert len(names) == 3
    assert "killed" in nodes[2].fails("task", "start", "--agent", "support")


def test_reads_make_no_trip_to_redis(cluster):
    (node,) = cluster.start(1)
    agent = node.task("support")

    def commands():
        return int(cluster.redis.cli("INFO", "stats").split("commands_processed:")[1].split()[0])

    cluster.wire(node).is_cut = True
    before = commands()
    assert outcome(node, agent) == "ok"
    assert commands() - before < 20


def test_redis_holds_no_secret_key_or_request_in_the_clear(cluster):
    (node,) = cluster.start(1)
    agent = node.task("support")
    billing.ask(agent, memo="a-body-that-an-approver-sees")
    node.stop()
    stored = b"".join(file.read_bytes() for file in cluster.redis.folder.rglob("*.aof"))
    assert b"secrets/billing-key" in stored
    for text in billing.SECRET, "PRIVATE KEY", "a-body-that-an-approver-sees", "/v1/refunds":
        assert text.encode() not in stored


def test_a_node_with_another_master_key_does_not_join(cluster):
    cluster.start(1)
    stranger = cluster.home(KEYLEASH_MASTER_KEY=base64.b64encode(os.urandom(32)).decode())
    assert "the same KEYLEASH_MASTER_KEY" in stranger.fails("serve")


def test_a_node_never_falls_back_on_its_embedded_store(cluster):
    (node,) = cluster.start(1)
    node.stop()
    del node.server["store"]
    node.write_policy(cluster.policy)
    for command in ["serve"], ["kill", "--all"]:
        assert "node of a cluster" in node.fails(*command)


def test_a_home_with_no_gateway_can_kill_in_the_cluster(cluster):
    (node,) = cluster.start(1)
    agent = node.task("support")
    cluster.home().run("kill", "--task", agent.task_id)
    assert refusal(agent.direct("GET", "/v1/self")) == (401, "token_revoked")


def test_different_policies_are_reported(cluster):
    first, second = cluster.start(2)
    assert len(first.json("nodes")) == 2 and "policy_change" not in second.run("audit").stdout
    second.reload(cluster.policy + "max_depth = 1\n")
    wait_until(lambda: first.run("nodes", check=False).returncode)
    assert "different policies" in first.fails("nodes")
    wait_until(lambda: "different policies" in first.log)


def test_each_node_shows_the_whole_clusters_history_and_keeps_its_own_chain(cluster):
    first, second = cluster.start(2)
    agent = first.task("support")
    billing.read(agent, "at-first")
    billing.read(on(second, agent), "at-second")
    for node in first, second:
        calls = node.recorded(2, kind="call", task_id=agent.task_id)
        assert len({call["node"] for call in calls}) == 2
        assert "at-second" in node.run("trace", agent.task_id).stdout
        node.run("audit", "verify")
    own = [record.get("path") for record in second.audit("--local", "--kind", "call")]
    assert own == ["/v1/invoices/at-second"]


def test_redis_with_tls_and_a_password(cluster, authority):
    port, (certificate, key) = free_port(), authority.issue("localhost")
    tls = [f"tls-port {port}", f"tls-cert-file {certificate}", f"tls-key-file {key}"]
    cluster.new_redis(*tls, "tls-auth-clients no", "requirepass pass-word")
    url = f"rediss://:pass-word@localhost:{port}"
    (node,) = cluster.start(1, KEYLEASH_STORE=url, SSL_CERT_FILE=str(authority.ca_file))
    assert outcome(node, node.task("support")) == "ok"
    assert "pass-word" not in node.log + cluster.home(KEYLEASH_STORE=url).fails("serve")
