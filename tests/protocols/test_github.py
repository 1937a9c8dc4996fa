"""Real gh and git, with the github preset, against a stand-in for GitHub."""

import re
import subprocess

import pytest

from harness import refusal
from protocols.forge import IDENTITY, TOKEN, Forge, basic, git

POLICY = """
[approvals]
hold = "0s"

[services.github]
preset = "github"
connect_to = "{address}"
ca_file = "{ca_file}"
credential = {{ secret = "github-token" }}

[agents.coder]
owner = "platform"
allow = ["github:@read,owner=acme", "github:@write,owner=acme,repo=app"]
"""

CREATE = "mutation($input: CreatePullRequestInput!) { createPullRequest(input: $input) { id } }"


def graphql(exchange):
    assert exchange.request.headers["authorization"] == f"Bearer {TOKEN}"
    body = exchange.request.json()
    query, variables = body["query"], body.get("variables") or {}
    name = variables.get("name") or variables.get("repo")
    if "createPullRequest" in query:
        made = {"id": "PR_1", "url": "https://github.com/acme/app/pull/1"}
        data = {"createPullRequest": {"pullRequest": made}}
    elif "addComment" in query:
        data = {"addComment": {"commentEdge": {"node": {"url": "https://github.com/comment"}}}}
    elif "issueOrPullRequest" in query:
        issue = {"__typename": "Issue", "id": f"I_{name}", "number": 7}
        data = {"repository": {"hasIssuesEnabled": True, "issue": issue}}
    elif "pullRequests(" in query:
        data = {"repository": {"pullRequests": {"nodes": []}}}
    else:
        repository = {"id": f"R_{name}", "name": name, "owner": {"login": "acme"}}
        data = {"repository": repository | {"defaultBranchRef": {"name": "main"}}}
    exchange.json({"data": data})


@pytest.fixture
def github(keyleash, stand_in, authority):
    service = stand_in("api.github.com")
    service.tls.load_cert_chain(*authority.issue("api.github.com", "github.com"))
    service.route("POST /graphql")(graphql)
    keyleash.secret("github-token", TOKEN)
    keyleash.serve(POLICY.format(address=service.address, ca_file=service.ca_file))
    return service


@pytest.fixture
def gh(keyleash, github, tmp_path):
    quiet = {"GH_CONFIG_DIR": str(tmp_path / "gh"), "GH_NO_UPDATE_NOTIFIER": "1"}
    env = keyleash.task("coder").env(GH_TOKEN="placeholder", **quiet, **IDENTITY)
    git(tmp_path, "init")

    def run(*args):
        return subprocess.run(["gh", *args], env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


def mutations(github):
    queries = [request.json() for request in github.requests if request.path == "/graphql"]
    return [
        body["variables"]["input"] for body in queries if re.match(r"\s*mutation", body["query"])
    ]


def test_gh_opens_a_pull_request_only_in_the_pinned_repository(keyleash, github, gh):
    create = ["pr", "create", "--head=fix", "--base=main", "--title=Fix", "--body=Details"]
    done = gh(*create, "--repo=acme/app")
    assert done.stdout.strip() == "https://github.com/acme/app/pull/1", done.stderr
    [record] = keyleash.recorded(operation="pulls.create", decision="allow")
    assert record["params"] == {"owner": "acme", "repo": "app"}

    for other in ["acme/vault", "elsewhere/app"]:
        done = gh(*create, f"--repo={other}")
        assert done.returncode != 0 and "is not granted" in done.stderr, done.stderr
    assert [sent["repositoryId"] for sent in mutations(github)] == ["R_app"]


def test_gh_comments_only_in_the_pinned_repository(github, gh):
    for repo in ["app", "vault"]:
        done = gh("issue", "comment", "7", "--body=Done", f"--repo=acme/{repo}")
        assert (done.returncode == 0) == (repo == "app"), done.stderr
    assert [sent["subjectId"] for sent in mutations(github)] == ["I_app"]


def test_gh_api_reaches_only_granted_operations(gh):
    assert gh("api", "repos/acme/vault/issues").returncode == 0
    assert "not_granted" in gh("api", "repos/acme/app/keys", "-f", "key=ssh-ed25519").stdout


def test_an_id_counts_only_in_the_task_that_read_it(keyleash, github):
    url = "https://api.github.com/graphql"
    create = {"query": CREATE, "variables": {"input": {"repositoryId": "R_app"}}}
    read = 'query($name: String!) { repository(owner: "acme", name: $name) { id } }'
    reader, other = keyleash.task("coder"), keyleash.task("coder")
    assert refusal(reader.post(url, json=create)) == (403, "not_granted")
    reader.post(url, json={"query": read, "variables": {"name": "app"}}).raise_for_status()
    assert reader.post(url, json=create).status_code == 200
    assert refusal(other.post(url, json=create)) == (403, "not_granted")


def test_the_same_secret_serves_git(keyleash, github, tmp_path):
    forge = Forge(github, tmp_path / "forge", basic("x-access-token"))
    env = keyleash.task("coder").env()
    git(tmp_path, "clone", "https://github.com/acme/app", env=env)
    git(tmp_path / "app", "push", "origin", "HEAD:refs/heads/fix", env=env)
    assert "refs/heads/fix" in forge.refs()
