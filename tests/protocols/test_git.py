"""Real git, through the gateway, against `git http-backend`."""

import gzip
import random
import re
from pathlib import Path

import pytest

from harness import background, refusal
from protocols.forge import TOKEN, Forge, basic, git

POLICY = """
[approvals]
hold = "{hold}"

[services.forge]
{place}
protocol = "git"
credential = {{ type = "basic", user = "bot", secret = "forge-token" }}

[agents.coder]
owner = "platform"
allow = ["forge:git.fetch,repo=app", "forge:git.push,repo=app,ref=refs/heads/agent/*"]
ask = ["forge:git.push_protected,repo=app,ref=refs/tags/*", "forge:git.delete,repo=app"]
budget = {{ irreversible = 2 }}
"""


@pytest.fixture
def forge(keyleash, stand_in, tmp_path):
    keyleash.secret("forge-token", TOKEN)
    return Forge(stand_in("forge.test"), tmp_path / "forge", basic("bot"))


class Clone:
    def __init__(self, keyleash, forge, folder, hold="0s"):
        keyleash.serve(POLICY.format(place=forge.service.toml(), hold=hold))
        self.agent = keyleash.task("coder")
        self.folder = folder / "clone"
        git(folder, "clone", "https://forge.test/acme/app.git", "clone", env=self.agent.env())
        self.commit()

    def git(self, *args, check=True):
        return git(self.folder, *args, env=self.agent.env(), check=check)

    def commit(self, megabytes=0):
        with (self.folder / "data").open("wb") as data:
            for index in range(megabytes):
                data.write(random.Random(index).randbytes(1 << 20))
        self.git("config", "core.compression", "0")
        self.git("add", "data")
        self.git("commit", "--allow-empty", "--message=Work")
        self.head = self.git("rev-parse", "HEAD").stdout.strip()

    def refused(self, *args):
        done = self.git(*args, check=False)
        assert done.returncode != 0, done.stderr
        return done.stderr


@pytest.fixture
def clone(keyleash, forge, tmp_path):
    return Clone(keyleash, forge, tmp_path)


def test_a_granted_branch_is_pushed_and_recorded(keyleash, forge, clone):
    clone.git("push", "origin", "HEAD:refs/heads/agent/fix")
    assert forge.refs()["refs/heads/agent/fix"] == clone.head
    [record] = keyleash.recorded(operation="git.push", decision="allow")
    assert (record["params"]["ref"], record["params"]["new"]) == (
        "refs/heads/agent/fix",
        clone.head,
    )


@pytest.mark.parametrize("megabytes", [0, 3])
def test_a_push_that_also_names_main_is_refused_whole(forge, clone, megabytes):
    clone.commit(megabytes)
    before = forge.refs()
    output = clone.refused("push", "origin", "HEAD:refs/heads/agent/fix", "HEAD:main")
    assert "[remote rejected] HEAD -> main (Keyleash: not_granted)" in output
    assert "[remote rejected] HEAD -> agent/fix" in output
    assert forge.refs() == before


def test_git_prints_which_branches_are_granted(clone):
    output = clone.refused("push", "origin", "HEAD:refs/heads/feature")
    assert re.search(r"remote: Next step: .*ref=refs/heads/agent/\*", output)


def test_another_repository_is_refused_in_gits_output(forge, clone):
    for command in [["fetch"], ["push", "--all"]]:
        output = clone.refused(*command, "https://forge.test/acme/vault.git")
        assert "remote: Keyleash: not_granted" in output
    assert not any("vault" in request.path for request in forge.service.requests)


def test_a_push_option_needs_a_grant(clone):
    output = clone.refused("push", "--push-option=ci.skip", "origin", "HEAD:refs/heads/agent/fix")
    assert "git.push_option" in output


def test_an_approval_shows_the_commit_and_covers_only_it(keyleash, forge, clone):
    clone.commit(megabytes=3)
    approved = clone.head
    output = clone.refused("push", "origin", "HEAD:refs/tags/v1")
    [approval] = keyleash.pending()
    assert f"approval_pending {approval['id']}" in output
    assert "refs/tags/v1" in approval["summary"] and approved in approval["summary"]
    assert len(approval["request"]["body"]) < 1000
    keyleash.run("approve", approval["id"])

    clone.commit()
    assert "approval_pending" in clone.refused("push", "origin", "HEAD:refs/tags/v1")
    clone.git("push", "origin", f"{approved}:refs/tags/v1")
    assert forge.refs()["refs/tags/v1"] == approved


def test_a_held_push_goes_on_when_approved(keyleash, forge, tmp_path):
    clone = Clone(keyleash, forge, tmp_path, hold="60s")
    clone.commit(megabytes=20)
    pushing = background(lambda: clone.git("push", "origin", "HEAD:refs/tags/v1"))
    keyleash.run("approve", keyleash.pending()[0]["id"])
    pushing.result()
    assert forge.refs()["refs/tags/v1"] == clone.head


def test_a_large_push_ends_when_the_upstream_breaks_off(forge, clone):
    @forge.service.route("POST */git-receive-pack", streaming=True)
    def break_off(exchange):
        if next(exchange.chunks()) == b"0000":
            return exchange.reply(200)
        exchange.abort()

    clone.commit(megabytes=20)
    assert "RPC failed" in clone.refused("push", "origin", "HEAD:refs/heads/agent/fix")


def test_each_irreversible_ref_counts_against_the_budget(clone):
    tags = [f"HEAD:refs/tags/v{number}" for number in range(3)]
    assert "budget_exhausted" in clone.refused("push", "origin", *tags)


def test_a_compressed_push_is_judged_too(clone):
    command = f"{'0' * 40} {clone.head} refs/heads/main"
    reply = clone.agent.post(
        "https://forge.test/acme/app.git/git-receive-pack",
        data=gzip.compress(f"{len(command) + 4:04x}{command}0000".encode()),
        headers={
            "content-type": "application/x-git-receive-pack-request",
            "content-encoding": "gzip",
        },
    )
    assert refusal(reply) == (403, "not_granted")


def test_a_push_of_200_mb_streams_in_flat_memory(keyleash, forge, clone):
    def peak_megabytes():
        status = Path(f"/proc/{keyleash.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024

    clone.commit(megabytes=200)
    before = peak_megabytes()
    clone.git("-c", "core.bigFileThreshold=1m", "push", "origin", "HEAD:refs/heads/agent/large")
    assert forge.refs()["refs/heads/agent/large"] == clone.head
    assert len(forge.service.requests[-1].body) > 200 << 20
    assert peak_megabytes() - before < 20
