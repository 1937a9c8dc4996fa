"""Git in the sandbox, against `git http-backend`."""

import os
import subprocess

import pytest

from harness import billing

POLICY = """
[services.code]
{keys}
protocol = "git"
credential = {{ type = "basic", user = "git", secret = "billing-key" }}
[agents.coder]
owner = "platform-team"
allow = ["code:git.fetch", "code:git.push"]
"""
COMMIT = "git commit --quiet --allow-empty --message"


@pytest.fixture
def remote(any_desk, serve, stand_in, tmp_path):
    """The server's repository, which has the branches main and other."""
    repository = tmp_path / "acme/app.git"
    identity = "git config user.name seed; git config user.email seed@acme.test"
    seed = f"git init -q -b main seed; cd seed; {identity}; {COMMIT} one"
    script = f"{seed}; git branch other; git clone -q --bare . {repository}"
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    server = stand_in("code.test")

    @server.route("*")
    def backend(exchange):
        request = exchange.request
        env = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in request.fields}
        env |= {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(tmp_path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "git",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.target.partition("?")[2],
            "CONTENT_TYPE": request.headers.get("content-type", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], env=env, input=request.body, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.lower().split(": ", 1) for line in head.decode().splitlines())
        exchange.reply(int(headers.pop("status", "200").split()[0]), body, headers)

    serve(POLICY.format(keys=server.toml()))
    if any_desk.uid:
        key = any_desk.keyleash.json("agent", "key", "coder")
        any_desk.env["KEYLEASH_AGENT_SECRET"] = key["client_secret"]
    (any_desk.home / ".gitconfig").write_text(
        "[user]\nname = The Developer\nemail = dev@acme.test\n"
    )
    return repository


def test_clone_by_an_ssh_address_then_push_and_track(any_desk, keyleash, remote):
    cloned = any_desk.run("git clone --quiet git@code.test:acme/app.git .", agent="coder")
    assert cloned.stderr == ""

    work = f"git switch -q -c feature; {COMMIT} two; git push -q -u origin feature"
    done = any_desk.run(f"{work}; {COMMIT} three; git push -q; git status -sb", agent="coder")
    assert (done.stdout, done.stderr) == ("## feature...origin/feature\n", "")
    assert any_desk.outside("git rev-parse --abbrev-ref @{upstream}") == "origin/feature\n"
    log = ["git", "-C", remote, "log", "-1", "--format=%s by %an <%ae>", "feature"]
    assert subprocess.check_output(log, text=True) == "three by The Developer <dev@acme.test>\n"
    for operation in ("git.fetch", "git.push"):
        assert keyleash.recorded(agent="coder", operation=operation, decision="allow")
    assert billing.SECRET not in (any_desk.folder / ".git/config").read_text()


def test_branches_can_be_followed_renamed_and_deleted(any_desk, remote):
    any_desk.run("git clone --quiet https://code.test/acme/app.git .", agent="coder")
    script = """
        git checkout -q other; git branch -m renamed; git status -sb; git branch -q -D main
        touch new; git stash -q -u; touch stray; git clean -q -fd; git add -A; git status -s
        git config core.pager less 2>/dev/null || echo read-only
    """
    done = any_desk.run(script, agent="coder")
    assert (done.stdout, done.stderr) == ("## renamed...origin/other\nread-only\n", "")
    assert any_desk.outside("git config --local --name-only --get-regexp ^branch").split() == [
        "branch.renamed.merge",
        "branch.renamed.remote",
    ]


def test_an_upstream_must_be_a_known_remote(any_desk, remote):
    any_desk.run("git clone --quiet https://code.test/acme/app.git .", agent="coder")
    before = (any_desk.folder / ".git/config").read_text()
    done = any_desk.run("git init -q --bare /tmp/own; git push -q -u /tmp/own main", agent="coder")
    assert "upstream was not saved" in done.stderr
    assert (any_desk.folder / ".git/config").read_text() == before


def test_a_linked_worktree_can_commit_but_not_change_its_repository_s_hooks(any_desk, remote):
    any_desk.outside(f"git init -q; {COMMIT} one; git worktree add -q ../tree")
    script = f"{COMMIT} two; ! touch ../project/.git/hooks/post-commit; touch ../project/file"
    any_desk.run(script, agent="coder", cwd=any_desk.home / "tree")
    assert (
        any_desk.outside("git log -1 --format=%s tree; ls; ls .git/hooks | grep -v sample || :")
        == "two\n"
    )
