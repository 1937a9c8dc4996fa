import json
import resource
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from harness import PATIENCE, background, billing, clean_env, refusal, wait_until
from harness.billing import SECRET, URL, note, read, refund
from harness.streams import open_stream
from harness.wire import Wire


def without_writes(api):
    return billing.policy(api).replace('"billing:@write",', "")


def test_a_reload_binds_the_next_request_in_an_open_tunnel(keyleash, agent, api):
    call = ("PUT /v1/files/a", "Host: billing.test", "Content-Length: 0")
    with Wire(agent) as wire:
        assert wire.tunnel(api.host).call(*call).ok
        keyleash.reload(without_writes(api))
        assert refusal(wire.call(*call)) == (403, "not_granted")
    before, after = keyleash.recorded(2, kind="call")
    assert before["policy"] != after["policy"]
    keyleash.recorded(kind="reload", policy=after["policy"])


def test_sighup_reloads(keyleash, agent, api):
    keyleash.write_policy(without_writes(api))
    keyleash.process.send_signal(signal.SIGHUP)
    keyleash.recorded(kind="reload")
    assert refusal(note(agent)) == (403, "not_granted")


def test_a_bad_reload_under_traffic_keeps_the_old_policy(keyleash, agent, api):
    traffic = background(lambda: {note(agent).status_code for _ in range(40)})
    keyleash.write_policy(without_writes(api).replace("deny =", "denny ="))
    keyleash.process.send_signal(signal.SIGHUP)
    assert "denny" in keyleash.fails("reload")
    assert traffic.result(PATIENCE) == {200} and note(agent).ok


def test_a_broken_policy_file_does_not_stand_in_the_way_of_a_kill(keyleash, agent):
    keyleash.policy_file.write_text("[broken")
    keyleash.run("kill", "--all")
    assert refusal(agent.direct("GET", "/v1/self")) == (401, "token_revoked")


def test_an_agent_removed_from_the_policy_loses_everything(keyleash, agent, api):
    keyleash.reload(billing.policy(api, agents=""))
    assert not agent.direct("GET", "/s/billing/v1/invoices/in_1").ok
    assert api.connections == []


def test_shutdown_finishes_calls_under_way_and_answers_held_ones(keyleash, agent, api):
    release = threading.Event()
    api.route("POST *")(lambda exchange: (release.wait(PATIENCE), exchange.json("done")))
    slow, held = background(lambda: note(agent)), background(lambda: refund(agent, wait=600))
    wait_until(lambda: api.requests)
    keyleash.pending()
    stopping = background(keyleash.stop)
    assert refusal(held.result(PATIENCE)) == (403, "approval_pending")
    release.set()
    assert slow.result(PATIENCE).json() == "done"
    assert stopping.result(PATIENCE) == 0
    keyleash.recorded(kind="result", status=200)
    assert not (keyleash.home / "running.json").exists()


def test_an_endless_stream_does_not_prevent_shutdown(keyleash, agent, api):
    stream = open_stream(agent, api)
    assert keyleash.stop() == 0
    assert background(lambda: list(stream)).exception(PATIENCE)


def test_the_gateway_outlives_running_out_of_descriptors(keyleash, agent):
    pid = keyleash.process.pid
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    # Fewer than it has open, since under a higher limit it closes strangers in time.
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (4, usual[1]))
    with ExitStack() as crowd:
        for _ in range(8):
            crowd.enter_context(Wire(agent))
        wait_until(lambda: "Too many open files" in keyleash.log)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    assert read(agent).ok
    for listener in (keyleash.gateway, keyleash.console):
        assert keyleash.http.get(f"{listener}/healthz").status_code == 200


def test_a_second_gateway_on_one_home_is_refused(keyleash, agent):
    assert "already" in keyleash.fails("serve")
    assert read(keyleash.task("support")).ok


def test_a_port_in_use_is_named(keyleash):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        keyleash.server["console"] = f'"{address}"'
        keyleash.write_policy("")
        assert address in keyleash.fails("serve")


def test_a_listener_off_loopback_needs_tls(keyleash):
    keyleash.server["gateway"] = '"0.0.0.0:0"'
    keyleash.write_policy("")
    assert "tls" in keyleash.fails("check").lower()


def test_init_again_loses_nothing(keyleash, api):
    keyleash.write_policy(billing.policy(api))
    kept = [keyleash.policy_file, *keyleash.home.glob("*.key")]
    before = [path.read_bytes() for path in kept]
    keyleash.run("init", check=False)
    assert [path.read_bytes() for path in kept] == before
    assert len(keyleash.json("secret", "list")) == 1


def test_a_missing_home_points_to_init(keyleash, tmp_path):
    assert "keyleash init" in keyleash.fails("serve", env={"KEYLEASH_HOME": str(tmp_path / "none")})


def test_the_policy_is_never_read_from_the_working_folder(keyleash):
    planted = keyleash.folder / "keyleash.toml"
    planted.write_text("[broken")
    keyleash.run("check")
    keyleash.fails("check", "--config", str(planted))


def test_check_shows_the_line_and_a_suggestion(keyleash, api):
    keyleash.write_policy(billing.policy(api).replace("deny =", "denny ="))
    lines = keyleash.policy_file.read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if text.startswith("denny"))
    for command in ("check", "serve"):
        message = keyleash.fails(command)
        assert f"keyleash.toml:{line}" in message and "`deny`" in message


def test_explain_gives_the_decision_and_dials_nothing(keyleash, api):
    keyleash.write_policy(billing.policy(api))
    for method, invoice, decision in [
        ("GET", "in_1", "allow"),
        ("DELETE", "in_1", "ask"),
        ("GET", "internal-1", "deny"),
    ]:
        command = ["explain", "--agent", "support", method, f"{URL}/v1/invoices/{invoice}"]
        explained = json.loads(keyleash.run(*command, "--json", check=False).stdout)
        assert explained["decision"] == decision and explained["rule"]
    assert api.connections == []


def test_task_start_prints_variables_ready_to_paste(keyleash, api):
    keyleash.serve(billing.policy(api, keys='env = "BILLING_API_KEY"'))
    pasted = keyleash.run("task", "start", "--agent", "support", "--purpose", "a\nexit 9").stdout
    call = f'curl -qsS -H "authorization: Bearer ${{BILLING_API_KEY:?}}" {URL}/v1/invoices/in_1'
    # Without a proxy variable, curl would look the name up.
    script = f': "${{HTTPS_PROXY:?}}"; {call}'
    output = subprocess.check_output(["sh", "-ec", f"{pasted}\n{script}"], env=clean_env())
    assert output == b'{"ok": true}' and SECRET not in pasted
    assert urlsplit(keyleash.gateway).netloc in pasted


def test_the_demo_tells_its_story_and_leaves_nothing_behind(keyleash, tmp_path):
    scratch, home = tmp_path / "scratch", tmp_path / "unused"
    scratch.mkdir()
    story = keyleash.run("demo", env={"TMPDIR": str(scratch), "KEYLEASH_HOME": str(home)}).stdout
    for outcome in ["host_not_allowed", "invalid_scope", "token_revoked"]:
        assert outcome in story
    assert len(story.splitlines()) <= 60
    assert not list(Path(scratch).iterdir()) and not home.exists()
