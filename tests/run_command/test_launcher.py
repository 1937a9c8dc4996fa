"""The command behaves as if it ran by itself, and lives exactly as long as its task."""

import fcntl
import json
import os
import pty
import random
import signal
import struct
import subprocess
import termios

import pytest

from harness import billing, wait_until
from run_command.launching import CURL, INVOICE, processes_with, status_of

SCREEN = """
import fcntl, os, signal, sys, termios
def resized(*_):
    os.write(1, b"resized to %d\\n" % os.get_terminal_size().columns)
signal.signal(signal.SIGWINCH, resized)
try:
    fcntl.ioctl(0, termios.TIOCSTI, b"x")
except OSError:
    print("cannot type")
print("\\033[31mred", os.environ["TERM"], os.get_terminal_size().columns, open("/dev/tty").isatty())
try:
    print("read", input().upper())
    while True:
        signal.pause()
except KeyboardInterrupt:
    sys.exit(7)
"""
REFUND = f"""{CURL} -H 'prefer: wait=0' --json '{{"amount": 9000}}' {billing.URL}/v1/refunds"""


@pytest.fixture(params=[[], ["--no-sandbox"]], ids=["sandbox", "no sandbox"])
def mode(request, desk):
    if request.param:
        desk.go_remote()
    return request.param


def start_tree(desk, *flags):
    """A command with a child that has left its session and ignores signals."""
    marker = f"600.{random.getrandbits(40)}"
    script = f"""
        (trap '' TERM HUP; setsid sleep {marker} &)
        keyleash self --json | tr -d '\\n'; echo; sleep 600
    """
    running = desk.spawn(script, *flags)
    task = json.loads(running.stdout.readline())["task_id"]
    wait_until(lambda: processes_with(marker))
    return running, task, marker


def test_streams_and_status_pass_through(desk, mode):
    done = desk.run("cat; echo errors >&2; exit 42", *mode, stdin="input", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (42, "input", "errors\n")
    assert desk.run("kill -USR1 $$", *mode, check=False).returncode == 128 + signal.SIGUSR1
    missing = desk.call(desk.launch("no-such-program", flags=mode), check=False)
    assert missing.returncode == 127 and "no-such-program" in missing.stderr
    arguments = ["--json", "a b", "", "--", "é"]
    assert (
        desk.call(desk.launch("printf", "%s|", *arguments, flags=mode)).stdout
        == "--json|a b||--|é|"
    )
    assert desk.keyleash.json("task", "list", "--all") == []


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_pass_through(desk, mode, sent):
    running = desk.spawn(f"trap 'exit 9' {sent.name[3:]}; echo ready; sleep 60 & wait", *mode)
    running.stdout.readline()
    running.send_signal(sent)
    assert running.wait() == 9


@pytest.mark.parametrize("inner", [[], ["keyleash", "run", "--"]], ids=["command", "sub-agent"])
def test_a_terminal_passes_through_but_cannot_be_typed_into(any_desk, inner):
    keyboard, terminal = pty.openpty()
    before, shown = termios.tcgetattr(terminal), bytearray()

    def resize(columns):
        fcntl.ioctl(keyboard, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))

    def expect(text):
        while text not in shown:
            shown.extend(os.read(keyboard, 1024))

    resize(101)
    command = ["setsid", "--ctty", "--wait", *any_desk.launch(*inner, "python3", "-c", SCREEN)]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    running = any_desk.start(command, env={"TERM": "xterm-256color"}, **streams)
    expect(b"cannot type\r\n\x1b[31mred xterm-256color 101 True\r\n")
    os.write(keyboard, b"typed\r")
    expect(b"read TYPED\r\n")
    resize(55)
    expect(b"resized to 55")
    os.write(keyboard, b"\x03")
    assert running.wait() == 7
    assert termios.tcgetattr(keyboard) == before
    os.close(keyboard)
    os.close(terminal)


def test_a_short_token_lasts_as_long_as_the_command(any_desk, keyleash, api):
    calls = f"{CURL} --fail --rate 2/s '{billing.URL}/v1/invoices/[1-10]'"
    any_desk.run(f"{calls} & keyleash run -- {calls}; wait $!", "--ttl=2s")
    assert len(api.requests) == 20 and len(keyleash.recorded(kind="tunnel")) == 2


@pytest.mark.parametrize("target", ["--task", "--agent"])
def test_a_kill_stops_the_whole_tree(desk, keyleash, mode, target):
    running, task, marker = start_tree(desk, *mode)
    keyleash.run("kill", target, task if target == "--task" else "support")
    assert "stopped the command" in running.communicate()[1] and running.returncode == 137
    assert processes_with(marker) == []


def test_a_killed_launcher_takes_its_task_and_tree_along(desk, keyleash, mode):
    running, task, marker = start_tree(desk, *mode)
    running.kill()
    keyleash.recorded(kind="revoke", task_id=task)
    assert keyleash.json("task", "list", "--all") == []
    wait_until(lambda: not processes_with(marker))


def test_the_deadline_ends_the_command(desk, serve):
    serve('[agents.brief]\nowner = "platform-team"\nmax_task = "2s"\n')
    done = desk.run("sleep 60", agent="brief", check=False)
    assert done.returncode == 137 and "deadline" in done.stderr


def test_a_command_outlives_a_restart_of_the_gateway(desk, keyleash, serve):
    for name in ("gateway", "console"):
        keyleash.server[name] = json.dumps(getattr(keyleash, name).removeprefix("http://"))
    serve()
    running = desk.spawn(f"for n in 1 2 3; do {status_of(INVOICE)}; read go || :; done")
    statuses = [running.stdout.readline()]
    for change in (keyleash.stop, keyleash.serve):
        change()
        print(file=running.stdin, flush=True)
        statuses.append(running.stdout.readline())
    assert statuses == ["200\n", "502\n", "200\n"]


def test_run_starts_a_gateway_that_status_shows_and_stop_ends(desk, keyleash):
    keyleash.stop()
    assert keyleash.run("status", check=False).returncode == 3
    try:
        runs = [desk.spawn(status_of(INVOICE)) for _ in range(2)]
        outputs, errors = zip(*(running.communicate() for running in runs), strict=True)
        assert outputs == ("200\n", "200\n") and "".join(errors).count("started a gateway") == 1
        assert keyleash.json("status")["running"]
    finally:
        keyleash.run("stop")
    assert json.loads(keyleash.run("status", "--json", check=False).stdout) == {"running": False}

    keyleash.write_policy("[agents.support]\nowner = 7")
    assert "cannot start a gateway" in desk.run("true", check=False).stderr


def test_an_agent_sees_itself_and_waits_for_an_approval(desk, keyleash, api):
    assert "billing:@read" in desk.run("keyleash self", "--scope=billing:@read").stdout
    approval = 'sed -E \'s/.*"approval_id":"([^"]*)".*/\\1/\''
    script = f"""
        id=$({REFUND} | {approval}); keyleash wait $id --timeout 0 || echo asked
        keyleash wait $id; {REFUND}
    """

    def decided(*verdict):
        running = desk.spawn(script)
        assert running.stdout.readline() == "asked\n"
        keyleash.run(verdict[0], keyleash.pending()[0]["id"], *verdict[1:])
        return running.communicate()

    assert "too much" in decided("reject", "--reason", "too much")[1] and api.requests == []
    assert decided("approve")[0].endswith('{"ok": true}') and len(api.requests) == 1


def test_refusals_are_summed_up(any_desk):
    note = f"{CURL} -d x {INVOICE}/notes"
    script = f"{note}; {note}; {CURL} https://off-list.test/ || :"
    told = any_desk.run(script, "--scope=billing:@read").stderr
    assert "2 × not_granted: billing:invoices.note,id=in_1" in told  # noqa: RUF001
    assert "host_not_allowed: CONNECT off-list.test" in told
    assert "keyleash suggest --agent support --task" in told


def test_no_sandbox_refuses_while_the_home_is_readable(desk, keyleash):
    for _ in ("local", "remote"):
        done = desk.run(
            "echo ran", "--no-sandbox", check=False, env={"KEYLEASH_HOME": str(keyleash.home)}
        )
        assert (
            done.stdout == ""
            and str(keyleash.home) in done.stderr
            and "its own user" in done.stderr
        )
        desk.env.setdefault("KEYLEASH_HOME", "")
        desk.go_remote()


def test_without_a_sandbox_the_relay_answers_only_its_command(desk, keyleash, api):
    desk.go_remote()
    script = (
        f'echo $HTTPS_PROXY $SSL_CERT_FILE "$KEYLEASH_AGENT_SECRET"; read go; {status_of(INVOICE)}'
    )
    running = desk.spawn(script, "--no-sandbox")
    proxy, bundle = running.stdout.readline().split()
    stranger = status_of(INVOICE, f"--proxy {proxy} --cacert {bundle}")
    stranger += "; " + status_of(f"{proxy}/v1/self")
    assert desk.outside(stranger).split() == ["407", "401"] and api.requests == []
    assert running.communicate("\n")[0] == "200\n"
    assert keyleash.recorded(kind="mint", sandbox="none")


@pytest.mark.parametrize("flags", [[], ["--password"]])
def test_a_relay_holds_the_identity_for_its_neighbours(desk, keyleash, flags):
    desk.go_remote()
    command = [desk.binary, "relay", "--listen=127.0.0.1:0", "--dir=shared", *flags]
    relay = desk.start(command, env={"KEYLEASH_AGENT": "support"}, stdout=subprocess.DEVNULL)
    wait_until((desk.folder / "shared/env").exists)
    assert desk.env.pop("KEYLEASH_AGENT_SECRET") not in (desk.folder / "shared/env").read_text()

    bare = "$(echo $HTTPS_PROXY | sed 's|//.*@|//|')"
    calls = [
        status_of(INVOICE),
        status_of("$KEYLEASH_RELAY/v1/self"),
        status_of("$KEYLEASH_RELAY/v1/self", "-H 'origin: https://page.test'"),
        status_of(INVOICE, f"--proxy {bare}"),
        status_of(f"{bare}/v1/self"),
    ]
    statuses = desk.outside("\n".join([". shared/env", *calls])).split()
    assert statuses == ["200", "200", "401", *(["407", "401"] if flags else ["200", "200"])]
    assert keyleash.recorded(kind="mint", sandbox="relay")
    if flags:
        keyleash.run("kill", "--agent", "support")
    else:
        relay.terminate()
    assert relay.wait() == (1 if flags else 0) and keyleash.json("task", "list", "--all") == []
