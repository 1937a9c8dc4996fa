"""GitHub App tokens, against a stand-in."""

import signal

import pytest

from credentials.github import CREDENTIAL, GitHub
from credentials.support import assert_nowhere
from harness import background, refusal, wait_until

ISSUE = "https://api.github.test/repos/acme/helpdesk/issues/1"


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
{CREDENTIAL}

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


@pytest.mark.parametrize(
    ("host", "git_host", "api"),
    [("api.github.com", "github.com", ""), ("github.corp.test", "github.corp.test", "/api/v3")],
)
def test_the_preset_sends_the_token_to_git_as_a_password(
    keyleash, stand_in, authority, rsa_key, rsa_pem, host, git_host, api
):
    server = stand_in(host)
    server.tls.load_cert_chain(*authority.issue(host, git_host))
    github = GitHub(server, rsa_key.public_key(), api)
    route = server.toml().replace('url = "https://api.github.com"', "")
    keyleash.secret("app-key", rsa_pem("TraditionalOpenSSL"))
    keyleash.serve(f"""
[services.github]
preset = "github"
{route}
{CREDENTIAL}

[agents.coder]
owner = "platform"
allow = ["github:@read,owner=acme,repo=app"]
""")
    reply = task(keyleash).get(f"https://{git_host}/acme/app.git/info/refs?service=git-upload-pack")
    assert reply.ok and reply.json()["sent"].startswith("Basic ") and "*" * 50 in reply.text
    permissions = {"contents": "read", "issues": "read", "metadata": "read"}
    assert github.minted[0][1] == {"repositories": ["app"], "permissions": permissions}
    assert keyleash.json("kill", "--all")["upstream_tokens"][0]["refused"]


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
