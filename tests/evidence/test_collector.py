import json
import signal

import pytest

from evidence.logs import public_key, records, verified
from harness import billing, wait_until
from harness.billing import note

TOKEN = "collector-token-7Qm2Vx9Lr4"


def received(collector):
    return b"".join(seen.body for seen in collector.requests).decode().splitlines()


def test_https_gets_every_record_across_an_outage_and_a_crash(keyleash, api, stand_in):
    collector, status = stand_in("logs.test"), [200]
    collector.route("POST /")(lambda exchange: exchange.reply(status[0]))
    keyleash.secret("log-token", TOKEN)
    table = f'[audit.collector]\n{collector.toml()}token = {{ secret = "log-token" }}\n'
    keyleash.serve(billing.policy(api) + table)
    agent = keyleash.task("support")
    note(agent, "before")
    wait_until(lambda: "before" in "".join(received(collector)))
    note(agent, "acknowledged")
    wait_until(lambda: "acknowledged" in "".join(received(collector)))

    # It keeps what it is sent and still answers 503, so stretches arrive twice.
    status[0] = 503
    assert note(agent, "during").ok
    assert "503" in keyleash.recorded(kind="collector")[0]["detail"]
    wait_until(lambda: "collector_down" in [it["detection"] for it in keyleash.json("alerts")])
    keyleash.restart(signal.SIGKILL)
    status[0] = 200
    note(agent, "after")
    wait_until(lambda: "/after" in "".join(received(collector)))

    lines = received(collector)
    assert sum("/before" in line for line in lines) == 1 < sum("/during" in line for line in lines)
    assert verified(keyleash, lines, public_key(keyleash))["records"] == len(set(records(lines)))
    assert {seen.headers["authorization"] for seen in collector.requests} == {f"Bearer {TOKEN}"}


def test_a_file_is_mended_after_a_torn_write(keyleash, api, tmp_path):
    copy = tmp_path / "copy.jsonl"
    keyleash.serve(billing.policy(api) + f'[audit]\ncollector = {{ file = "{copy}" }}')
    note(keyleash.task("support"))
    keyleash.stop()
    last = keyleash.audit()[-1]
    assert last["kind"] == "stop" and json.loads(copy.read_text().splitlines()[-2]) == last

    keyleash.secret("another", "written while no gateway runs")
    with copy.open("a") as file:
        file.write(f'{{"seq":{last["seq"] + 1},"ti')
    keyleash.serve()
    keyleash.stop()
    lines = copy.read_text().splitlines()
    assert verified(keyleash, lines, public_key(keyleash))["records"] == len(keyleash.audit())
    assert keyleash.json("audit", "verify", "--checkpoint", str(copy))["checkpoints"] >= 2


def test_retention_waits_for_the_collector(keyleash, api, tmp_path):
    copy = tmp_path / "absent" / "copy.jsonl"
    table = f'[audit]\nretention = "1s"\ncollector = {{ file = "{copy}" }}'
    keyleash.serve(billing.policy(api) + table)
    keyleash.recorded(kind="collector")
    assert keyleash.json("audit", "verify")["pruned"] == 0
    copy.parent.mkdir()
    wait_until(lambda: keyleash.json("audit", "verify")["pruned"])
    keyleash.stop()
    assert verified(keyleash, copy.read_text().splitlines(), public_key(keyleash))["pruned"] == 0
    assert "up to date again" in copy.read_text()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('collector = { url = "http://logs.test" }', "https://"),
        ('collector = { url = "https://logs.test", file = "copy" }', "either"),
        ('collector = { fiel = "copy" }', "did you mean `file`"),
        ('collector = { url = "https://logs.test", ca_file = "absent.pem" }', "ca_file"),
        ('retention = "0s"', "for ever"),
    ],
)
def test_bad_settings(keyleash, keys, message):
    keyleash.write_policy(f"[audit]\n{keys}")
    assert message in keyleash.fails("check")
