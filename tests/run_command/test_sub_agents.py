"""`keyleash run` inside a run."""

import json
import random

import pytest

from harness import wait_until
from run_command.launching import INVOICE, processes_with, status_of

READ, WRITE = status_of(INVOICE), status_of(f"{INVOICE}/notes", "-d x")


def test_a_sub_agent_has_its_own_token_sandbox_and_relay(any_desk, keyleash):
    parents_relay = status_of(f"{INVOICE}/notes", "-d x --proxy $PARENT_PROXY")
    sub_agent = f"""
        {READ}; {WRITE}; {parents_relay}
        ls -A /tmp/own 2>/dev/null; echo $SHARED; touch made; exit 5
    """
    any_desk.write("sub/agent.sh", sub_agent)
    script = f"""
        touch /tmp/own; export PARENT_PROXY=$HTTPS_PROXY SHARED=shared; cd sub
        keyleash run --scope billing:@read -- sh agent.sh || echo $?; {WRITE}
    """
    done = any_desk.run(script)
    assert done.stdout.split() == ["200", "403", "403", "shared", "5", "200"]
    assert (any_desk.folder / "sub/made").exists() and "refused 2 calls" in done.stderr
    root, child = keyleash.recorded(2, kind="mint", sandbox="bubblewrap")
    calls = keyleash.recorded(4, kind="call", task_id=root["task_id"])
    assert [call["token_id"] for call in calls] == [child["token_id"]] * 3 + [root["token_id"]]


@pytest.mark.parametrize(
    "command,cause",
    [
        ("--scope billing:@write --", "cannot be granted"),
        ("--agent reader --", "`support` too"),
        ("--no-sandbox --", "cannot leave"),
        ("--publish 8080 --", "only the user"),
        ("--forward 5432 --", "forwarded to its parent"),
        ("-- keyleash run -- keyleash run --", "depth"),
    ],
)
def test_a_sub_agent_gets_no_more_than_its_parent(desk, command, cause):
    done = desk.run(f"keyleash run {command} echo ran", "--scope=billing:@read", check=False)
    assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr


def test_a_sub_agent_s_request_chooses_no_mount(desk):
    tool = desk.write("../tools/bin/tool", "#!/bin/sh\necho ran\n", 0o755)
    script = f"PATH={tool.parent}:$PATH keyleash run -- {tool}"
    done = desk.run(script, check=False)
    assert (done.returncode, done.stdout) == (127, "")
    assert desk.call(desk.launch(tool)).stdout == "ran\n"


@pytest.mark.parametrize("ending", ["its token is killed", "its caller dies", "its parent ends"])
def test_a_sub_agent_ends_when(desk, keyleash, ending):
    marker = f"600.{random.getrandbits(40)}"
    desk.write("sub.sh", f"keyleash self --json | tr -d '\\n'; echo; exec sleep {marker}")
    then = {
        "its token is killed": "wait $! || echo $?",
        "its caller dies": "kill -9 $!",
        "its parent ends": "exit",
    }
    running = desk.spawn(f"keyleash run -- sh sub.sh & read go; {then[ending]}; read go; {READ}")
    token = json.loads(running.stdout.readline())["token_id"]
    wait_until(lambda: processes_with(marker))
    if ending == "its token is killed":
        keyleash.run("kill", "--token", token)
    print(file=running.stdin, flush=True)
    wait_until(lambda: not processes_with(marker))
    wait_until(lambda: token not in keyleash.run("task", "list", "--json").stdout)
    left = {"its token is killed": "137\n200\n", "its caller dies": "200\n", "its parent ends": ""}
    assert running.communicate("\n")[0] == left[ending]
