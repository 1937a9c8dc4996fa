import json
import subprocess

from harness import PATIENCE, background, refusal
from harness.billing import ask, refund


def until(watcher, words):
    """All that it prints up to the line that holds `words`."""

    def read():
        lines = []
        for line in watcher.stdout:
            lines.append(line)
            if words in line:
                return "".join(lines)
        raise AssertionError(f"it ended without {words!r}: {lines}")

    return background(read).result(PATIENCE)


def enter(watcher, line):
    watcher.stdin.write(f"{line}\n")
    watcher.stdin.flush()


def watch(keyleash, *flags):
    watcher = keyleash.spawn("approvals", "--watch", *flags, stderr=subprocess.STDOUT)
    until(watcher, "Watching")
    return watcher


def test_requests_appear_whole_and_are_answered_by_number(keyleash, agent):
    ask(agent, 6000)
    watcher = watch(keyleash)
    assert '"amount": 6000' in until(watcher, "`a 1`")
    ask(agent, 7000, invoice="in_\x1b[2J")
    assert "\x1b" not in until(watcher, "`a 2`")
    enter(watcher, "r 2 ask the customer")
    until(watcher, "Rejected")
    enter(watcher, "A 1\r")
    until(watcher, "Approved")
    assert refund(agent, 6000).status_code == 200
    assert "ask the customer" in refund(agent, 7000, invoice="in_\x1b[2J").text


def test_a_late_or_vague_answer_never_falls_on_another_request(keyleash, agent):
    watcher = watch(keyleash)
    first = ask(agent, 6000)
    until(watcher, "`a 1`")
    keyleash.run("reject", first)
    until(watcher, f"{first}  rejected")
    ask(agent, 7000)
    until(watcher, "`a 2`")
    for line, complaint in [
        ("a 1", "no longer pending"),
        ("y", "type `a NUMBER`"),
        ("a", "type `a NUMBER`"),
        ("a 2 3", "type `a NUMBER`"),
        ("a 0", "no request"),
        ("a 3", "no request"),
    ]:
        enter(watcher, line)
        until(watcher, complaint)
    assert refusal(refund(agent, 7000)) == (403, "approval_pending")


def test_it_carries_on_without_input_and_across_a_restart(keyleash, agent):
    watcher = watch(keyleash, "--json")
    watcher.stdin.close()
    keyleash.restart()
    approval = ask(agent)
    assert json.loads(until(watcher, approval).splitlines()[-1])["state"] == "pending"
    keyleash.run("approve", approval)
    assert json.loads(until(watcher, approval))["state"] == "approved"


def test_it_needs_an_approver(keyleash, agent):
    officer = keyleash.user("officer", "security")
    assert "approver" in keyleash.fails("approvals", "--watch", env=officer)
