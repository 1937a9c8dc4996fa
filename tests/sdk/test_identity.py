"""Agents that prove who they are with no stored secret. The platforms are stand-ins."""

import base64
import json
import signal
import time
import uuid

import jwt
import pytest

from harness import PATIENCE, background, billing, wait_until
from sdk.issuers import SUBJECT, Key, Platform, mint, policy


@pytest.fixture
def platform(stand_in):
    return Platform(stand_in("issuer.test"))


def why(reply):
    assert (reply.status_code, reply.json().get("error")) == (401, "invalid_client"), reply.text
    return reply.json()["error_description"]


def own_jwt(keyleash, key, **claims):
    usual = {"iss": "support", "sub": "support", "aud": keyleash.gateway, "jti": uuid.uuid4().hex}
    return key.sign(**usual | claims)


def test_only_the_pinned_issuer_audience_and_claims_are_accepted(keyleash, api, platform):
    claims = (
        '{ sub = "system:serviceaccount:agents:*", "/kubernetes.io/pod/name" = "web", run = "7" }'
    )
    keyleash.serve(policy(api, platform.toml(claims)))
    good, now = {"kubernetes.io": {"pod": {"name": "web"}}, "run": 7}, int(time.time())

    assert why(mint(keyleash, "not.a.jwt")) == "`client_assertion` is not a JWT"
    assert "`iss`" in why(mint(keyleash, platform.token(iss="https://other.test", **good)))
    assert platform.server.requests == []
    assert billing.read(keyleash.agent(mint(keyleash, platform.token(**good)).json())).ok
    for cause, change in [
        ("`iss`", {"iss": None}),
        ("`aud`", {"aud": "vault"}),
        ("`aud`", {"aud": None}),
        ("`sub`", {"sub": "system:serviceaccount:agents-evil:support"}),
        ("`sub`", {"sub": [SUBJECT]}),
        ("`run`", {"run": 8}),
        ("/kubernetes.io/pod/name", {"kubernetes.io": {"pod": {"name": "WEB"}}}),
        ("expired", {"exp": now - 60}),
        ("`exp`", {"exp": None}),
        ("not valid yet", {"nbf": now + 300}),
        ("not signed", {"key": Key("first", "RS256")}),
        ("not signed", {"key": Key("first")}),
    ]:
        assert cause in why(mint(keyleash, platform.token(**good | change))), change
    assert "no agent" in why(mint(keyleash, platform.token(**good), client_id="reader"))

    assert [seen.path for seen in platform.server.requests] == [
        "/.well-known/openid-configuration",
        "/keys",
    ]
    keyleash.recorded(kind="identity", agent="support", subject=SUBJECT, detail=None)
    keyleash.recorded(kind="identity", code="unauthenticated", issuer="https://other.test")


def test_no_shared_secret_or_missing_signature_is_accepted(keyleash, api, platform):
    secret = b"published for all the world to read"
    platform.published.append(
        {"kty": "oct", "kid": "mac", "k": base64.urlsafe_b64encode(secret).decode().rstrip("=")}
    )
    keyleash.serve(policy(api, platform.toml()))
    claims = jwt.decode(platform.token(), options={"verify_signature": False})
    for kid in ["mac", "first"]:
        why(mint(keyleash, jwt.encode(claims, secret, "HS256", {"kid": kid})))
    why(mint(keyleash, jwt.encode(claims, None, "none")))
    assert mint(keyleash, platform.token()).ok


def test_keys_are_rotated_and_outlast_an_outage(keyleash, api, platform):
    keyleash.serve(policy(api, platform.toml()))
    assert mint(keyleash, platform.token()).ok

    second = Key("second")
    platform.published = [second.jwk()]
    wait_until(lambda: mint(keyleash, platform.token(second)).ok, "the new key to be fetched")
    why(mint(keyleash, platform.token()))

    platform.server.route("GET *")(lambda exchange: exchange.reply(500))
    started, before = time.monotonic(), len(platform.server.requests)
    wait_until(lambda: mint(keyleash, platform.token(Key("unknown"))).status_code == 503)
    assert len(platform.server.requests) - before <= 1 + (time.monotonic() - started) / 2
    assert mint(keyleash, platform.token(second)).ok


def test_discovery_must_name_the_same_issuer(keyleash, api, platform):
    platform.discovery["issuer"] = "https://other.test"
    keyleash.serve(policy(api, platform.toml()))
    assert mint(keyleash, platform.token()).status_code == 503
    assert "names another issuer" in keyleash.log


def test_a_spiffe_bundle_in_a_file(keyleash, api, tmp_path):
    svid, x509, spiffe_id = Key("svid"), Key("x509"), "spiffe://example.test/support"
    bundle = tmp_path / "bundle.json"
    keys = [x509.jwk("x509-svid"), {"kty": "unheard of"}, svid.jwk("jwt-svid")]
    bundle.write_text(json.dumps({"keys": keys, "spiffe_sequence": 1}), "utf-8-sig")
    pins = f'audience = "keyleash"\nclaims = {{ sub = "{spiffe_id}" }}'
    keyleash.serve(policy(api, f'jwks_file = "{bundle}"\n{pins}'))
    assert mint(keyleash, svid.sign(sub=spiffe_id, aud="keyleash", iat=None)).ok
    why(mint(keyleash, x509.sign(sub=spiffe_id, aud="keyleash")))


def test_a_kill_cancels_the_jwts_issued_before_it(keyleash, api, platform):
    keyleash.serve(policy(api, platform.toml()))
    stolen = platform.token(iat=int(time.time()) - 5)
    assert mint(keyleash, stolen).ok
    keyleash.run("kill", "--agent", "support")
    assert mint(keyleash, platform.token()).json()["error"] == "unauthorized_client"
    keyleash.run("revive", "--agent", "support")
    keyleash.restart()
    assert "last killed" in why(mint(keyleash, stolen))
    assert mint(keyleash, platform.token()).ok


def test_a_private_key_jwt_is_good_once(keyleash, api, serve, tmp_path):
    old, key = Key("old"), Key("agent")
    serve(policy(api, *(f'public_key = "{each.write(tmp_path)[1]}"' for each in (old, key))))
    assertion = own_jwt(keyleash, key)

    attempts = [background(lambda: mint(keyleash, assertion, client_id=None)) for _ in range(8)]
    assert sorted(attempt.result(PATIENCE).status_code for attempt in attempts) == [200] + [401] * 7
    keyleash.restart(signal.SIGKILL)
    assert "used before" in why(mint(keyleash, assertion))

    assert mint(keyleash, own_jwt(keyleash, old)).ok
    for cause, change in [
        ("`jti`", {"jti": None}),
        ("`aud`", {"aud": "https://other.test"}),
        ("`aud`", {"aud": [keyleash.gateway, "https://other.test"]}),
        ("`iss`", {"iss": "reader"}),
        ("over an hour", {"exp": int(time.time()) + 86400}),
    ]:
        assert cause in why(mint(keyleash, own_jwt(keyleash, key, **change))), change
    assert "not signed" in why(mint(keyleash, own_jwt(keyleash, Key("agent"))))


def test_a_pin_that_admits_strangers_fails_to_load(keyleash, api, tmp_path):
    issuer, audience = 'issuer = "https://issuer.test"\n', 'audience = "keyleash"\n'
    github = 'issuer = "https://token.actions.githubusercontent.com"\n'
    private, _ = Key("agent").write(tmp_path)
    for cause, keys in [
        ("`audience`", issuer + 'claims = { sub = "a" }'),
        ("every workload", issuer + audience),
        ("longer names", issuer + audience + 'claims = { sub = "*" }'),
        ("longer names", issuer + audience + 'claims = { sub = "repo:acme*" }'),
        ("anybody's repository", github + audience + 'claims = { ref = "refs/heads/main" }'),
        ("anybody's repository", github + audience + 'claims = { sub = "repo:*" }'),
        ("in the clear", issuer.replace("https", "http") + audience + 'claims = { sub = "a" }'),
        ("`issuer`", 'jwks_file = "keys.json"\n' + audience + 'claims = { sub = "a" }'),
        ("missing.pem", 'public_key = "missing.pem"'),
        ("private key", f'public_key = "{private}"'),
        ("issuer", 'isuer = "https://issuer.test"'),
    ]:
        keyleash.write_policy(policy(api, keys))
        assert cause in keyleash.fails("check"), keys


@pytest.fixture
def identities(keyleash, api, platform, stand_in, serve, tmp_path):
    """The environment for each way in which `support` can do without its secret."""
    actions = stand_in("actions.test", tls=False)

    @actions.route("GET /token")
    def issue(exchange):
        request = exchange.request
        assert request.headers["authorization"] == "Bearer the-job's"
        assert request.query["api-version"] == ["2.0"]
        exchange.json({"value": platform.token(aud=request.query["audience"][0])})

    (tmp_path / "jwt").write_text(platform.token() + "\r\n")
    pairs = [Key(algorithm, algorithm).write(tmp_path) for algorithm in ("ES256", "RS256")]
    env = serve(policy(api, platform.toml(), *(f'public_key = "{public}"' for _, public in pairs)))
    del env["KEYLEASH_AGENT_SECRET"]
    return [
        env | {"KEYLEASH_AGENT_JWT_FILE": str(tmp_path / "jwt")},
        *(env | {"KEYLEASH_AGENT_KEY_FILE": str(private)} for private, _ in pairs),
        env
        | {"ACTIONS_ID_TOKEN_REQUEST_URL": f"http://{actions.address}/token?api-version=2.0"}
        | {"ACTIONS_ID_TOKEN_REQUEST_TOKEN": "the-job's"},
    ]


def test_every_sdk_starts_and_renews_with_every_identity(
    drive, identities, keyleash, platform, tmp_path
):
    tasks = [drive(env).start(ttl=3) for env in identities]
    rotated = tmp_path / "rotated"
    rotated.write_text(platform.token(sub="no longer the agent"))
    for task in tasks:
        keyleash.recorded(kind="renew", task_id=task.task_id)
        assert task.read() == 200
    assert not [name for name in tasks[-1].do("environ") if name.startswith("ACTIONS_")]
    rotated.replace(tmp_path / "jwt")
    keyleash.recorded(kind="identity", subject="no longer the agent")


def test_run_takes_every_identity(identities, keyleash, api, tmp_path):
    for env in identities:
        script = f"env; curl --silent --fail {billing.URL}/v1/invoices/in_1"
        remote = env | {"KEYLEASH_HOME": str(tmp_path / "elsewhere")}
        done = keyleash.run("run", "--no-sandbox", "--", "sh", "-c", script, env=remote)
        assert "ACTIONS_ID_TOKEN" not in done.stdout and "KEYLEASH_AGENT_" not in done.stdout
    assert len(api.requests) == len(identities)
