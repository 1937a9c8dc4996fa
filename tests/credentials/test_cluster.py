"""Derived credentials on several nodes that share one Redis."""

import signal

import pytest

from cluster.nodes import Cluster, on
from credentials.github import CREDENTIAL, GitHub
from credentials.issuer import FIRST, Issuer
from credentials.support import URL, echoing, policy, token_used
from harness import background, wait_until


@pytest.fixture
def cluster(tmp_path, stand_in):
    instance = Cluster(tmp_path, stand_in("billing.test"))
    yield instance
    instance.close()


@pytest.fixture
def grant(cluster, stand_in):
    """One task at two nodes, its service, and the issuer of that service's rotating tokens."""
    api, issuer = echoing(stand_in), Issuer(stand_in("login.test"))
    cluster.policy = policy(api, issuer.credential)
    nodes = cluster.start(2)
    nodes[0].secret("grant", FIRST)
    task = nodes[0].task("worker")
    return [on(node, task) for node in nodes], api, issuer


def test_nodes_take_turns_to_refresh(grant):
    agents, api, issuer = grant
    issuer.open.clear()
    calls = [background(lambda agent=agent: agent.get(URL)) for agent in agents * 10]
    wait_until(lambda: issuer.forms)
    issuer.open.set()
    assert {call.result().status_code for call in calls} == {200}
    assert len({token_used(agent, api) for agent in agents * 2}) == 2
    assert issuer.presented() == [FIRST, "refresh-token-number-1"]


def test_a_successor_is_kept_when_redis_fails_during_the_refresh(cluster, grant):
    (first, _), api, issuer = grant
    issuer.open.clear()
    call = background(lambda: first.get(URL))
    wait_until(lambda: issuer.forms)
    wire = cluster.wire(first.keyleash)
    wire.is_cut = True
    issuer.open.set()
    assert not call.result().ok and not api.requests

    wire.lead_to(cluster.redis)
    wait_until(lambda: first.direct("GET", "/s/api/v1/thing").ok)
    assert issuer.presented() == [FIRST, "refresh-token-number-1"]


def test_any_node_masks_and_revokes_anothers_token(cluster, stand_in, rsa_key, rsa_pem):
    github = GitHub(stand_in("api.test"), rsa_key.public_key())
    cluster.policy = policy(github.server, CREDENTIAL)
    first, second = cluster.start(2)
    first.secret("app-key", rsa_pem("TraditionalOpenSSL"))
    killed, lapsed = first.task("worker"), first.task("worker")
    assert killed.get(URL).ok and lapsed.get(URL).ok
    [(token, _), (other, _)] = github.minted
    github.server.route("GET /log")(lambda exchange: exchange.json(other))
    assert on(second, killed).get("https://api.test/log").json() == "*" * len(other)

    receipt = second.json("kill", "--task", killed.task_id)
    assert [entry["refused"] for entry in receipt["upstream_tokens"]] == [True, True]
    assert token not in github.live and github.live == {other}

    github.revocation = "fails"
    first.run("kill", "--task", lapsed.task_id)
    first.stop(signal.SIGKILL)
    github.revocation = "works"
    wait_until(lambda: not github.live)
