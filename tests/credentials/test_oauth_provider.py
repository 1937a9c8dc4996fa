"""OAuth against a real provider, which revokes a grant whose old refresh token is used again."""

import re
import signal
import subprocess
from pathlib import Path
from urllib.parse import urljoin

import pytest

from credentials.support import URL, assert_nowhere, echoing, endpoint, policy, token_used
from harness import PATIENCE, background, refusal
from harness.clients import Session

MACHINE_SECRET = "machine secret: 100% +odd"


class Provider:
    def __init__(self, port, ca_file):
        self.url = f"https://127.0.0.1:{port}"
        self.ca_file = ca_file
        self.token_url = endpoint("login.test", port, ca_file, "/token")

    def introspect(self, token):
        client = {"client_id": "confidential", "client_secret": "confidential-client-secret"}
        with Session(self.ca_file) as http:
            return http.post(f"{self.url}/token/introspection", {"token": token, **client}).json()

    def consent(self, url, *, agree=True):
        """Does what a person does in a browser, and returns where the provider sends them."""
        prompts = iter(["login", "consent"])
        with Session(self.ca_file) as browser:
            for _ in range(10):
                if "/interaction/" not in url:
                    reply = browser.get(url)
                elif agree:
                    reply = browser.post(url, {"prompt": next(prompts), "login": "owner"})
                else:
                    reply = browser.get(f"{url}/abort")
                assert reply.is_redirect, reply.text
                url = urljoin(url, reply.headers["location"])
                if not url.startswith(self.url):
                    return url
        raise AssertionError("the provider never sent the browser back")


@pytest.fixture(scope="module")
def provider(real_server, authority):
    script = Path(__file__).with_name("provider.js")
    started = real_server("node", script, *authority.issue("login.test", "127.0.0.1"))
    return Provider(started["port"], authority.ca_file)


def user_credential(provider, client='client_id = "public"'):
    return f"""
[services.api.credential]
type = "oauth_user"
authorize_url = "{provider.url}/auth"
token_url = {provider.token_url}
scope = "openid offline_access mail"
params = {{ prompt = "consent" }}
secret = "api-grant"
{client}
"""


def start_connecting(keyleash):
    connect = keyleash.spawn("connect", "api", "--port=0", stderr=subprocess.PIPE)
    lines = iter(connect.stderr.readline, "")
    return connect, next(filter(None, (re.search(r"https://\S+", line) for line in lines)))[0]


def test_client_credentials(keyleash, stand_in, provider):
    api = echoing(stand_in)
    keys = f'type = "oauth_client", client_id = "machine", token_url = {provider.token_url}'
    keyleash.serve(policy(api, f'credential = {{ {keys}, scope = "mail", secret = "client" }}'))
    agent = keyleash.task("worker")

    keyleash.secret("client", "a mistyped client secret")
    reply = agent.get(URL)
    assert refusal(reply)[1] == "credential_unavailable" and "invalid_client" in reply.text
    assert not api.requests

    keyleash.secret("client", MACHINE_SECRET)
    token = token_used(agent, api)
    assert token_used(agent, api) == token
    assert {"active": True, "scope": "mail"}.items() <= provider.introspect(token).items()
    assert_nowhere(keyleash, token, MACHINE_SECRET)


@pytest.mark.parametrize(
    "client",
    [
        'client_id = "public"',
        'client_id = "confidential"\nclient_secret = "client"\nclient_auth = "body"',
    ],
)
def test_a_connected_grant_survives_crashes_and_parallel_calls(
    keyleash, stand_in, provider, client
):
    api = echoing(stand_in)
    keyleash.secret("client", "confidential-client-secret")
    keyleash.serve(policy(api, user_credential(provider, client)))
    agent = keyleash.task("worker")
    assert "keyleash connect api" in agent.get(URL).json()["next_step"]

    connect, url = start_connecting(keyleash)
    callback = provider.consent(url)
    forged = keyleash.http.get(re.sub("state=", "state=x", callback))
    assert forged.status_code == 400
    assert keyleash.http.get(callback).status_code == 200
    assert connect.wait(PATIENCE) == 0

    tokens = set()
    for _ in range(3):
        calls = [background(lambda: agent.get(URL)) for _ in range(20)]
        assert {call.result().status_code for call in calls} == {200}
        tokens.add(token := token_used(agent, api))
        assert {"active": True, "sub": "owner"}.items() <= provider.introspect(token).items()
        keyleash.restart(signal.SIGKILL)
    assert len(tokens) == len({request.headers["authorization"] for request in api.requests}) == 3
    assert_nowhere(keyleash, *tokens)


def test_the_address_can_be_pasted_when_the_browser_is_elsewhere(keyleash, stand_in, provider):
    api = echoing(stand_in)
    keyleash.serve(policy(api, user_credential(provider)))
    connect, url = start_connecting(keyleash)
    connect.communicate(f"{provider.consent(url)}\r\n", PATIENCE)
    assert connect.returncode == 0
    assert provider.introspect(token_used(keyleash.task("worker"), api))["active"]
    keyleash.recorded(kind="secret_set", name="api-grant")


def test_a_refused_consent_is_named(keyleash, stand_in, provider):
    keyleash.serve(policy(echoing(stand_in), user_credential(provider)))
    connect, url = start_connecting(keyleash)
    keyleash.http.get(provider.consent(url, agree=False))
    assert "access_denied" in connect.communicate(timeout=PATIENCE)[1]
    assert connect.returncode == 1 and keyleash.json("secret", "list") == []


def test_only_an_admin_connects(keyleash, stand_in, provider):
    keyleash.serve(policy(echoing(stand_in), user_credential(provider)))
    approver = keyleash.user("approver", "approver")
    assert "admin" in keyleash.fails("connect", "api", "--port=0", env=approver)
