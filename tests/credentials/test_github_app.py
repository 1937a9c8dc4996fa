"""GitHub App tokens, against a stand-in that follows GitHub's published API description."""

import base64
import secrets
import signal
import threading
from datetime import UTC, datetime, timedelta

import jwt
import pytest

from credentials.support import assert_nowhere, bearer
from harness import PATIENCE, background, refusal, wait_until

INSTALLED = {"contents": "read", "issues": "write", "metadata": "read", "secrets": "write"}
ISSUE = "https://api.github.test/repos/acme/helpdesk/issues/1"


class GitHub:
    def __init__(self, server, public_key):
        self.server, self.public_key = server, public_key
        self.minted, self.live = [], set()
        self.revocation = "works"
        self.minting = threading.Event()
        self.minting.set()
        server.route("*")(self.resource)
        server.route("GET /app/installations/77")(self.installation)
        server.route("POST /app/installations/77/access_tokens")(self.mint)
        server.route("DELETE /installation/token")(self.revoke)

    def check_app(self, request):
        claims = jwt.decode(bearer(request), self.public_key, ["RS256"], issuer="12")
        assert claims["exp"] - datetime.now(UTC).timestamp() <= 600
        assert request.headers["user-agent"]

    def installation(self, exchange):
        self.check_app(exchange.request)
        exchange.json({"account": {"login": "Acme"}, "permissions": INSTALLED})

    def mint(self, exchange):
        self.check_app(exchange.request)
        asked, token = exchange.request.json(), f"ghs_{secrets.token_hex(18)}"
        for name, level in asked["permissions"].items():
            assert INSTALLED[name] in (level, "write")
        self.minted.append((token, asked))
        self.live.add(token)
        self.minting.wait(PATIENCE)
        expires = (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
        exchange.json({"token": token, "expires_at": expires}, 201)

    def revoke(self, exchange):
        if self.revocation == "hangs":
            self.server.closed.wait(PATIENCE)
            return
        if self.revocation == "works":
            self.live.discard(bearer(exchange.request))
        exchange.start(503 if self.revocation == "fails" else 204, {"content-length": "0"})
        exchange.end()

    def resource(self, exchange):
        sent = exchange.request.headers["authorization"]
        token = bearer(exchange.request)
        if sent.startswith("Basic "):
            token = base64.b64decode(sent[6:]).decode().removeprefix("x-access-token:")
        exchange.json({"sent": sent}, 200 if token in self.live else 401)


def operation(name, method, path, permission):
    match, tier = f"{method} /repos/{{owner}}/{{repo}}/{path}", permission.partition(":")[2]
    return f'{name} = {{ match = "{match}", tier = "{tier}", permission = "{permission}" }}'


@pytest.fixture
def github(keyleash, stand_in, rsa_key, rsa_pem):
    github = GitHub(stand_in("api.github.test"), rsa_key.public_key())
    keyleash.secret("app-key", rsa_pem("TraditionalOpenSSL"))
    keyleash.serve(f"""
[services.github]
{github.server.toml()}
credential = {{ type = "github_app", app_id = 12, installation_id = 77, secret = "app-key" }}

[services.github.operations]
search = {{ match = "GET /search", tier = "read" }}
{operation("issue", "GET", "issues/{n}", "issues:read")}
{operation("edit", "PATCH", "issues/{n}", "issues:write")}
{operation("runs", "GET", "runs", "actions:read")}
{operation("file", "PUT", "file", "contents:write")}

[agents.coder]
owner = "platform"
allow = ["github:@read", "github:@write"]
""")
    return github


def task(keyleash, *scopes):
    return keyleash.task("coder", *(f"--scope=github:{scope}" for scope in scopes))


@pytest.mark.parametrize(
    ("scopes", "repositories", "permissions"),
    [
        (["issue,owner=acme,repo=helpdesk", "search"], ["helpdesk"], {"issues": "read"}),
        (
            [
                "@read,owner=acme,repo=helpdesk",
                "edit,owner=acme,repo=docs",
                "file,owner=other,repo=x",
            ],
            ["docs", "helpdesk"],
            {"issues": "write"},
        ),
        (["issue,owner=acme,repo=helpdesk", "runs,owner=acme"], None, {"issues": "read"}),
        (["issue,repo=help*"], None, {"issues": "read"}),
        ([], None, {"issues": "write", "contents": "read"}),
    ],
)
def test_a_token_is_narrowed_to_its_task(keyleash, github, scopes, repositories, permissions):
    assert task(keyleash, *scopes).get(ISSUE).ok
    [(_, asked)] = github.minted
    assert asked.get("repositories") == repositories
    assert asked["permissions"] == permissions | {"metadata": "read"}


def test_a_task_pinned_to_another_owner_gets_no_token(keyleash, github):
    reply = task(keyleash, "issue,owner=other,repo=x").get(
        ISSUE.replace("acme/helpdesk", "other/x")
    )
    assert refusal(reply)[1] == "credential_unavailable" and "Acme" in reply.text
    assert not github.minted


def test_each_task_has_its_own_token_and_a_kill_revokes_just_that(keyleash, github):
    first, second = task(keyleash), task(keyleash)
    child = first.delegate()
    for agent in [first, second, child, second]:
        assert agent.get(ISSUE).json() == {"sent": "Bearer " + "*" * 40}
    [(doomed, _), (spared, _)] = github.minted

    assert keyleash.json("kill", "--token", child.token_id)["upstream_tokens"] == []
    [entry] = keyleash.json("kill", "--task", first.task_id)["upstream_tokens"]
    assert (entry["service"], entry["task_id"], entry["refused"]) == ("github", first.task_id, True)
    assert github.live == {spared} and second.get(ISSUE).ok
    keyleash.recorded(kind="upstream_revoke", task_id=first.task_id)

    assert "github" in keyleash.run("task", "end", second.task_id).stdout
    assert not github.live
    assert_nowhere(keyleash, doomed, spared)


@pytest.mark.parametrize("revocation", ["fails", "hangs", "is ignored"])
def test_a_failed_revocation_is_reported_and_retried_after_a_crash(keyleash, github, revocation):
    agent = task(keyleash)
    assert agent.get(ISSUE).ok
    github.revocation = revocation
    [entry] = keyleash.json("kill", "--agent", "coder")["upstream_tokens"]
    assert not entry["refused"] and github.live
    assert refusal(agent.direct("GET", "/v1/self"))[1] == "token_revoked"

    keyleash.stop(signal.SIGKILL)
    github.revocation = "works"
    keyleash.serve("")
    wait_until(lambda: not github.live)


def test_a_token_from_before_a_restart_is_revoked_with_its_task(keyleash, github):
    agent = task(keyleash)
    assert agent.get(ISSUE).ok
    keyleash.restart(signal.SIGKILL)
    assert agent.get(ISSUE).ok
    receipt = keyleash.json("kill", "--all")
    assert [entry["refused"] for entry in receipt["upstream_tokens"]] == [True, True]
    assert not github.live


def test_a_token_minted_during_a_kill_is_revoked_unused(keyleash, github):
    github.minting.clear()
    agent = task(keyleash)
    call = background(lambda: agent.direct("GET", "/s/github/search"))
    wait_until(lambda: github.minted)
    keyleash.run("kill", "--task", agent.task_id)
    github.minting.set()
    assert refusal(call.result())[1] == "token_revoked"
    wait_until(lambda: not github.live)
    assert "/search" not in [request.path for request in github.server.requests]


def test_a_task_that_lapses_has_its_token_revoked(keyleash, github):
    assert keyleash.task("coder", "--ttl=3s").get(ISSUE).ok
    wait_until(lambda: not github.live)
