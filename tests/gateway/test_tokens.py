import base64
import json
import signal
import time

import jwt
import pytest
from authlib.integrations.requests_client import OAuth2Session
from cryptography.hazmat.primitives.asymmetric import ec

from harness import Keyleash, billing, refusal, wait_until
from harness.billing import note, read
from harness.wire import Wire

CALL = ("GET /v1/invoices/in_1", "Host: billing.test")


def login(keyleash, name="support"):
    key = keyleash.json("agent", "key", name)
    return key["client_id"], key["client_secret"]


def start(keyleash, credentials, **fields):
    return keyleash.oauth("token", credentials, grant_type="client_credentials", **fields)


def whoami(agent):
    return agent.direct("GET", "/v1/self")


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_a_standard_client_discovers_mints_introspects_and_revokes(keyleash, agent, method):
    found = keyleash.http.get(f"{keyleash.gateway}/.well-known/oauth-authorization-server").json()
    assert found["issuer"] == keyleash.gateway
    with OAuth2Session(
        *login(keyleash), token_endpoint_auth_method=method, scope="billing:@read"
    ) as client:
        client.trust_env = False
        minted = client.fetch_token(found["token_endpoint"], grant_type="client_credentials")
        holder = keyleash.agent(dict(minted))
        assert read(holder).ok and refusal(note(holder)) == (403, "not_granted")

        def introspect():
            return client.introspect_token(found["introspection_endpoint"], holder.token).json()

        assert introspect()["active"] and introspect()["scope"] == "billing:@read"
        assert client.revoke_token(found["revocation_endpoint"], holder.token).status_code == 200
        assert introspect() == {"active": False}
    assert keyleash.oauth("revoke", token="unknown").status_code == 200
    assert keyleash.oauth("introspect", token=agent.token).status_code == 401


def test_a_token_is_a_standard_jwt_that_lasts_five_minutes(keyleash, agent):
    keys = jwt.PyJWKSet.from_dict(keyleash.http.get(f"{keyleash.gateway}/jwks.json").json())
    header = jwt.get_unverified_header(agent.token)
    checks = {"require": ["iss", "aud", "exp", "sub", "client_id", "iat", "jti"]}
    claims = jwt.decode(
        agent.token, keys[header["kid"]], ["ES256"], options=checks | {"verify_aud": False}
    )
    assert (header["typ"], claims["client_id"]) == ("at+jwt", "support")
    assert claims["exp"] - claims["iat"] in (300, 301)


def test_a_token_does_not_grow_with_depth_or_scope(keyleash, api):
    keyleash.serve(billing.policy(api, billing.AGENTS + "max_depth = 5"))
    holder = keyleash.task("reader")
    scope = " ".join(f"billing:invoices.get,id=in_{number}" for number in range(40))
    for _ in range(5):
        holder = holder.delegate(scope=scope, purpose="a long purpose " * 10)
    assert len(holder.token) <= 700 and read(holder).ok


def test_forged_and_mangled_tokens_are_invalid(keyleash, agent, api, tmp_path):
    head, payload, signature = agent.token.split(".")
    header = jwt.get_unverified_header(agent.token)
    claims = jwt.decode(agent.token, options={"verify_signature": False})
    longer = json.dumps(claims | {"exp": claims["exp"] + 9999}).encode()
    elsewhere = Keyleash(tmp_path / "elsewhere")
    elsewhere.write_policy(billing.policy(api))
    elsewhere.serve()
    foreign = elsewhere.task("support").token
    elsewhere.close()
    assert read(agent).ok
    for token in [
        "garbage",
        "a.b.c",
        "x" * 5000,
        f"{head}.{payload}.",
        f"{head}.{payload}.{signature[::-1]}",
        f"{head}.{base64.urlsafe_b64encode(longer).decode().rstrip('=')}.{signature}",
        jwt.encode(claims, None, "none", {"typ": "at+jwt"}),
        jwt.encode(claims, "k" * 32, "HS256", {"typ": "at+jwt"}),
        jwt.encode(claims, ec.generate_private_key(ec.SECP256R1()), "ES256", header),
        foreign,
        keyleash.admin_key,
    ]:
        forger = keyleash.agent(agent.minted | {"access_token": token})
        assert refusal(forger.direct("GET", "/s/billing/v1/files/a")) == (401, "token_invalid")
        with Wire(forger) as wire:
            assert refusal(wire.connect("billing.test:443")) == (407, "token_invalid")
    assert len(api.requests) == 1


def test_bad_token_requests_get_oauth_errors(keyleash, agent):
    credentials = login(keyleash)
    for reply, status, error in [
        (start(keyleash, ("support", "wrong")), 401, "invalid_client"),
        (start(keyleash, ("reader", credentials[1])), 401, "invalid_client"),
        (start(keyleash, None), 401, "invalid_client"),
        (keyleash.oauth("token", credentials, grant_type="pw"), 400, "unsupported_grant_type"),
        (keyleash.oauth("token", credentials, scope="a"), 400, "invalid_request"),
        (start(keyleash, credentials, scope="ledger:@read"), 400, "invalid_scope"),
        (start(keyleash, credentials, scope="billing:*"), 400, "invalid_scope"),
        (start(keyleash, credentials, scope="nonsense"), 400, "invalid_scope"),
        (start(keyleash, login(keyleash, "reader"), scope="billing:@write"), 400, "invalid_scope"),
        (start(keyleash, credentials, ttl="soon"), 400, "invalid_request"),
        (start(keyleash, credentials, ttl=0), 400, "invalid_request"),
        (start(keyleash, credentials, ttl=[5, 6]), 400, "invalid_request"),
    ]:
        assert (reply.status_code, reply.json()["error"]) == (status, error), reply.request.body
        assert reply.json()["error_description"]


def test_no_token_lasts_longer_than_an_hour(keyleash, agent):
    credentials = login(keyleash)
    for ttl in (3601, 2**63, 2**64 - 1):
        reply = start(keyleash, credentials, ttl=ttl)
        assert reply.status_code == 400 or reply.json()["expires_in"] <= 3600


def test_a_new_key_replaces_the_old(keyleash, agent):
    old, new = login(keyleash), login(keyleash)
    assert start(keyleash, old).status_code == 401
    reply = start(keyleash, new)
    assert reply.status_code == 200 and reply.headers["cache-control"] == "no-store"


def test_require_scope(keyleash, api):
    keyleash.serve(billing.policy(api, billing.AGENTS + "require_scope = true"))
    assert "scope" in keyleash.fails("task", "start", "--agent", "reader")
    assert read(keyleash.task("reader", "--scope", "billing:invoices.get")).ok


def test_renewal_keeps_a_tunnel_open_and_expiry_closes_it(keyleash, agent, api):
    credentials = login(keyleash)
    holder = keyleash.agent(start(keyleash, credentials, ttl=3).json())
    with Wire(holder) as wire:
        wire.tunnel(api.host)
        for _ in range(5):
            renewed = start(keyleash, credentials, task_id=holder.task_id, ttl=3).json()
            assert renewed["token_id"] == holder.token_id
            time.sleep(0.8)
            assert wire.call(*CALL).status_code == 200
        assert refusal(whoami(holder)) == (401, "token_expired")
        wait_until(lambda: not whoami(keyleash.agent(renewed)).ok)
        assert refusal(wire.call(*CALL)) == (407, "token_expired")
        assert wire.drain() == b""


def test_only_the_agent_renews_a_root_and_only_the_parent_a_child(keyleash, agent):
    child, sibling = agent.delegate(), agent.delegate()
    assert agent.delegate(token_id=child.token_id).token_id == child.token_id
    assert child.exchange(token_id=child.token_id).status_code == 400
    assert sibling.exchange(token_id=child.token_id).status_code == 400
    assert agent.exchange(token_id=agent.token_id).status_code == 400
    assert start(keyleash, login(keyleash, "reader"), task_id=agent.task_id).status_code == 400


def test_renewal_cannot_widen(keyleash, agent):
    credentials = login(keyleash)
    narrow = start(keyleash, credentials, scope="billing:@read").json()
    reply = start(keyleash, credentials, task_id=narrow["task_id"], scope="billing:@write")
    assert reply.status_code == 400 or not note(keyleash.agent(reply.json())).ok


def test_a_task_ends_at_its_deadline_and_is_cleared_away(keyleash, api):
    keyleash.serve(billing.policy(api, billing.AGENTS + 'max_task = "2s"'))
    credentials = login(keyleash, "reader")
    minted = start(keyleash, credentials).json()
    assert minted["expires_in"] <= 3
    wait_until(lambda: not whoami(keyleash.agent(minted)).ok)
    assert start(keyleash, credentials, task_id=minted["task_id"]).status_code == 400
    wait_until(lambda: keyleash.json("task", "list") == [])


def test_tasks_are_listed_and_ended(keyleash, agent):
    credentials = login(keyleash)
    task = keyleash.agent(start(keyleash, credentials, purpose="sort \x1b[2J mail").json())
    child = task.delegate()
    (listed,) = [info for info in keyleash.json("task", "list") if info["task_id"] == task.task_id]
    assert [token["token_id"] for token in listed["tokens"]] == [task.token_id, child.token_id]
    plain = keyleash.run("task", "list").stdout
    assert task.task_id in plain and "\x1b" not in plain
    keyleash.run("task", "end", task.task_id)
    assert refusal(whoami(child)) == (401, "token_revoked")
    assert start(keyleash, credentials, task_id=task.task_id).status_code == 400
    assert [info["task_id"] for info in keyleash.json("task", "list")] == [agent.task_id]


def test_tokens_and_their_scopes_survive_a_crash(keyleash, agent):
    child = agent.delegate(scope="billing:@read")
    keyleash.restart(signal.SIGKILL)
    assert note(agent).ok and read(child).ok
    assert refusal(note(child)) == (403, "not_granted")


def test_a_token_describes_itself(keyleash, api):
    keyleash.serve(billing.policy(api, billing.AGENTS + "budget = { calls = 10 }"))
    agent = keyleash.task("reader", "--purpose", "monthly report")
    read(agent)
    me = whoami(agent).json()
    assert (me["task_id"], me["purpose"]) == (agent.task_id, "monthly report")
    assert (me["grants"], me["budget"]["calls"]) == (["billing:@read"], 9)
    assert 0 < me["expires_in"] <= 300
