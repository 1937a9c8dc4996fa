"""Expiry, races and failures, against a token endpoint that the test steers."""

import json
import signal
import subprocess
import sys
import threading
import time

import jwt
import pytest
import requests

from credentials.issuer import FIRST, Issuer
from credentials.support import URL, assert_nowhere, bearer, echoing, policy, token_used
from harness import PATIENCE, background, refusal, wait_until


@pytest.fixture
def api(stand_in):
    return echoing(stand_in)


@pytest.fixture
def issuer(stand_in):
    return Issuer(stand_in("oauth2.googleapis.com"))


@pytest.fixture
def tables(api, issuer):
    return policy(api, issuer.credential)


@pytest.fixture
def agent(keyleash, tables):
    keyleash.secret("grant", FIRST)
    keyleash.serve(tables)
    return keyleash.task("worker")


def test_fifty_calls_at_expiry_cause_one_refresh(keyleash, agent, api, issuer):
    issuer.reply = {"expires_in": "1"}
    token_used(agent, api)
    issuer.reply = {"expires_in": 3600}
    time.sleep(1)
    calls = [background(lambda: agent.get(URL)) for _ in range(50)]
    assert {call.result().status_code for call in calls} == {200}
    assert {bearer(request) for request in api.requests[1:]} == {"access-token-number-2"}

    keyleash.restart(signal.SIGKILL)
    token_used(agent, api)
    assert issuer.presented() == [f"refresh-token-number-{number}" for number in range(3)]
    assert_nowhere(keyleash, "token-number")


def test_a_refresh_finishes_though_its_caller_leaves_and_the_policy_is_reloaded(
    keyleash, agent, api, issuer, tables
):
    issuer.open.clear()
    with pytest.raises(requests.ReadTimeout):
        agent.get(URL, timeout=(PATIENCE, 1))
    wait_until(lambda: issuer.forms)
    keyleash.reload(tables.replace('"app"', '"app", scope = "more"'))
    call = background(lambda: token_used(agent, api))
    time.sleep(0.2)
    issuer.open.set()
    call.result()
    assert issuer.presented() == [FIRST, "refresh-token-number-1"]


def test_a_stop_waits_for_a_refresh(keyleash, agent, api, issuer):
    issuer.open.clear()
    with pytest.raises(requests.ReadTimeout):
        agent.get(URL, timeout=(PATIENCE, 1))
    wait_until(lambda: issuer.forms)
    threading.Timer(0.5, issuer.open.set).start()
    keyleash.restart()
    token_used(agent, api)
    assert issuer.presented() == [FIRST, "refresh-token-number-1"]


def test_a_token_set_during_a_refresh_is_not_overwritten(keyleash, agent, api, issuer):
    issuer.open.clear()
    call = background(lambda: agent.get(URL))
    wait_until(lambda: issuer.forms)
    keyleash.secret("grant", "set-by-the-operator")
    issuer.open.set()
    call.result()
    token_used(agent, api)
    assert issuer.presented() == [FIRST, "set-by-the-operator"]


def test_a_rotated_token_is_kept_when_the_rest_of_the_reply_is_bad(keyleash, agent, api, issuer):
    issuer.reply = {"access_token": None}
    assert refusal(agent.get(URL))[1] == "credential_unavailable"
    issuer.reply = {}
    keyleash.restart()
    token_used(agent, api)
    assert issuer.presented() == [FIRST, "refresh-token-number-1"]


def test_a_failure_is_named_shared_and_leaks_nothing(keyleash, agent, api, issuer):
    issuer.reply = {"error": "invalid_grant", "error_description": f"{FIRST} is \x1b[31mrevoked"}
    issuer.open.clear()
    calls = [background(lambda: agent.get(URL)) for _ in range(20)]
    wait_until(lambda: issuer.forms)
    issuer.open.set()
    for reply in (call.result() for call in calls):
        assert refusal(reply)[1] == "credential_unavailable"
        assert "invalid_grant" in reply.text and FIRST not in reply.text
    assert len(issuer.forms) < 10 and not api.requests
    assert_nowhere(keyleash, FIRST, "\x1b[31m")

    issuer.reply = {}
    wait_until(lambda: agent.get(URL).ok)


def test_a_token_that_the_service_refuses_is_replaced(agent, api):
    @api.route("GET /*")
    def refuse_the_first(exchange):
        exchange.reply(401 if bearer(exchange.request).endswith("-1") else 200)

    assert agent.get(URL).status_code == 401
    wait_until(lambda: agent.get(URL).ok)
    assert bearer(api.requests[-1]) == "access-token-number-2"


def test_derived_tokens_are_masked_in_the_replies_of_other_services(
    keyleash, stand_in, agent, api, tables
):
    token_used(agent, api)
    logs = stand_in("logs.test")
    logs.route("*")(lambda exchange: exchange.json(["access-token-number-1", FIRST[:-1] + "1"]))
    keyleash.secret("logs-key", "the-key-of-the-logs")
    keyleash.reload(f"""{tables.replace('"api:@write"', '"logs:@read"')}
[services.logs]
{logs.toml()}
credential = {{ secret = "logs-key" }}
operations.get = {{ match = "GET /", tier = "read" }}
""")
    assert agent.get("https://logs.test/").json() == ["*" * 21, "*" * 22]


GOOGLE_CLIENT = """
import google.auth, google.auth.transport.requests as transport
credentials, _ = google.auth.default()
print(transport.AuthorizedSession(credentials).get("https://api.test/v1/thing").status_code)
print(credentials.token)
"""


def test_a_google_service_account_serves_an_sdk_that_refreshes_a_placeholder(
    keyleash, api, issuer, rsa_key, rsa_pem, tmp_path
):
    account = {
        "type": "service_account",
        "project_id": "a-project-with-a-long-name",
        "client_email": "robot@project.iam.example.test",
        "private_key_id": "key-1",
        "private_key": rsa_pem("PKCS8"),
    }
    keyleash.secret("account", "\ufeff" + json.dumps(account, indent=2))
    keys = 'type = "google", scope = "a b", subject = "owner@example.test", secret = "account"'
    outsider = '[agents.outsider]\nowner = "platform"'
    keyleash.serve(
        policy(api, f"credential = {{ {keys}, token_url = {issuer.token_url} }}", outsider)
    )
    agent = keyleash.task("worker")

    placeholder = dict.fromkeys(["client_id", "client_secret", "refresh_token"], "placeholder")
    (file := tmp_path / "google.json").write_text(
        json.dumps({"type": "authorized_user", **placeholder})
    )
    env = agent.env(GOOGLE_APPLICATION_CREDENTIALS=str(file), GOOGLE_CLOUD_PROJECT="project")
    printed = subprocess.check_output([sys.executable, "-c", GOOGLE_CLIENT], env=env, text=True)
    assert printed.split() == ["200", "keyleash-placeholder-api"]
    assert bearer(api.requests[0]) == "access-token-number-1"

    [form] = issuer.forms
    audience = "https://oauth2.googleapis.com/token"
    claims = jwt.decode(form["assertion"], rsa_key.public_key(), ["RS256"], audience=audience)
    assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
    assert jwt.get_unverified_header(form["assertion"])["kid"] == "key-1"
    assert (claims["iss"], claims["scope"]) == (account["client_email"], "a b")
    assert claims["sub"] == "owner@example.test" and claims["exp"] - claims["iat"] <= 3600

    echoed = agent.post(URL, data=account["project_id"] + account["private_key"]).json()["body"]
    assert echoed.startswith(account["project_id"])
    assert not any(line in echoed for line in account["private_key"].splitlines()[1:-1])

    assert refusal(agent.post(f"{audience}/other"))[0] == 403
    assert refusal(keyleash.task("outsider").direct("GET", "/s/api/v1/thing"))[0] == 403
    with pytest.raises(requests.exceptions.ProxyError, match="403"):
        keyleash.task("outsider").post(audience)
    assert len(issuer.server.requests) == 1
