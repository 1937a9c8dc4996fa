import json
import resource
import signal
import threading

from harness import PATIENCE, background, billing, wait_until
from harness.billing import note, read
from operations.scrape import total


def probes(keyleash, path):
    return {
        keyleash.http.get(url + path).status_code for url in (keyleash.gateway, keyleash.console)
    }


def test_json_logs_are_an_object_a_line(keyleash, api):
    keyleash.env["KEYLEASH_LOG_FORMAT"] = "json"
    keyleash.serve(billing.policy(api))
    keyleash.write_policy("[broken")
    keyleash.process.send_signal(signal.SIGHUP)
    wait_until(lambda: total(keyleash, "events_total", kind="reload", refused="true"))
    keyleash.stop()
    lines = [json.loads(line) for line in keyleash.log.splitlines()]
    assert all(line["timestamp"] and line["message"] for line in lines)
    assert {line["level"] for line in lines} >= {"INFO", "ERROR"}


def test_a_bad_variable_is_named_and_not_quoted(keyleash):
    for name, value in [
        ("LOG", "chatty"),
        ("LOG_FORMAT", "xml"),
        ("DRAIN", "soon"),
        ("GRACE", "-1s"),
        ("METRICS_KEY", "hunter2"),
        ("TRACES_URL", "https://user:hunter2@collector.test"),
        ("TRACES_HEADERS", "Bearer hunter2"),
        ("TRACES_SAMPLE", "NaN"),
    ]:
        message = keyleash.fails("serve", env={f"KEYLEASH_{name}": value})
        assert f"KEYLEASH_{name}:" in message and "hunter2" not in message


def test_a_full_disk_makes_a_node_unready_but_not_unhealthy(keyleash, agent):
    assert probes(keyleash, "/readyz") == {200}
    usual = resource.prlimit(keyleash.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(keyleash.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
    note(agent)
    assert probes(keyleash, "/readyz") == {503} and probes(keyleash, "/healthz") == {200}
    assert total(keyleash, "ready") == 0
    resource.prlimit(keyleash.process.pid, resource.RLIMIT_FSIZE, usual)
    wait_until(lambda: probes(keyleash, "/readyz") == {200})


def test_a_draining_node_is_unready_and_serves_until_a_second_signal(keyleash, api):
    keyleash.env["KEYLEASH_DRAIN"] = "1h"
    keyleash.serve(billing.policy(api))
    keyleash.process.send_signal(signal.SIGTERM)
    wait_until(lambda: probes(keyleash, "/readyz") == {503})
    assert read(keyleash.task("support")).ok
    assert keyleash.stop() == 0


def test_after_the_drain_calls_under_way_get_their_grace(keyleash, api):
    release = threading.Event()
    api.route("POST *")(lambda exchange: (release.wait(PATIENCE), exchange.json("done")))
    keyleash.env |= {"KEYLEASH_DRAIN": "1s", "KEYLEASH_GRACE": "1h"}
    keyleash.serve(billing.policy(api))
    agent = keyleash.task("support")
    slow = background(lambda: note(agent))
    wait_until(lambda: api.requests)
    stopping = background(keyleash.stop)
    wait_until(lambda: not (keyleash.home / "running.json").exists())
    release.set()
    assert slow.result(PATIENCE).json() == "done" and stopping.result(PATIENCE) == 0
