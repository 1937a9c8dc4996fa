import base64
import contextlib
import gzip
import random
import signal

import pytest
import requests
from websockets.exceptions import ConnectionClosed

from containment.policies import alerts, start
from harness import PATIENCE, refusal, wait_until
from harness.billing import URL, note, read, refund
from harness.streams import echo_messages, open_socket

STOPPED = (403, "canary")
ALERT_ONLY = '[detections]\ncanary = "alert"'


def plant(keyleash, *flags):
    return keyleash.run("canary", "new", *flags).stdout.strip()


def test_by_default_it_kills_the_task(agent, keyleash, api):
    value = plant(keyleash, "planted", "--prefix", "sk_live_", "--note", "in the wiki")
    assert value.startswith("sk_live_")
    child, other = agent.delegate(), keyleash.task("support")
    assert refusal(note(child, data={"key": value})) == STOPPED
    assert refusal(agent.direct("GET", "/v1/self")) == (401, "token_revoked")
    assert api.requests == [] and read(other).ok
    keyleash.recorded(kind="call", decision="deny", code="canary", token_id=child.token_id)
    keyleash.recorded(kind="kill", user="detection:canary", task_id=agent.task_id)
    [alert] = alerts(keyleash, "canary")
    assert (alert["action"], alert["owner"]) == ("kill", "payments-team")
    assert alert["details"] == ["the body held the canary `planted` (in the wiki)"]
    assert refusal(read(other, value)) == STOPPED
    assert refusal(other.direct("GET", "/v1/self")) == (401, "token_revoked")


def test_it_is_found_wherever_a_request_carries_it(keyleash, api):
    agent = start(keyleash, api, tables=ALERT_ONLY)
    value = plant(keyleash)
    keyleash.restart(signal.SIGKILL)
    raw, packed = value.encode(), {"content-encoding": "gzip"}
    replies = [
        read(agent, value),
        read(agent, params={"q": value.upper()}),
        read(agent, headers={"x-note": f"see {value}"}),
        read(agent, headers={value: "1"}),
        read(agent, auth=("user", value)),
        refund(agent, memo=value),
        note(agent, data=gzip.compress(b"x" * 3_000_000 + raw), headers=packed),
        agent.post(f"{URL}/not/granted", data=raw),
        agent.post("http://elsewhere.test/", params={"q": value}),
        agent.direct("POST", "/s/billing/v1/invoices/1/notes", data=raw),
        *(note(agent, data=base64.b64encode(b"x" * lead + raw)) for lead in range(3)),
    ]
    assert [refusal(reply) for reply in replies] == [STOPPED] * len(replies)
    escaped = "".join(f"%{byte:02x}" for byte in raw)
    assert b'"canary"' in agent.curl(f"{URL}/v1/invoices/1?q={escaped}").stdout
    assert b"403" in agent.curl(f"https://{value}.test/").stderr
    assert api.requests == [] and keyleash.json("approvals") == []
    assert alerts(keyleash, "canary")[0]["count"] == len(replies) + 2


@pytest.mark.parametrize("step", [1, 23, 100])
def test_a_stream_is_cut_before_half_of_it_has_left(keyleash, api, step):
    agent = start(keyleash, api, tables=ALERT_ONLY)
    value = plant(keyleash).encode()
    pieces = [b"x" * 70_000, *(value[at : at + step] for at in range(0, len(value), step))]
    with contextlib.suppress(requests.ConnectionError):
        assert refusal(agent.put(f"{URL}/v1/files/a", data=iter(pieces))) == STOPPED
    keyleash.recorded(code="canary")
    assert not any(value[:24] in seen.body for seen in api.requests)


def test_a_websocket_message_is_stopped(agent, keyleash, api):
    value, heard = plant(keyleash), []

    @api.route("GET /v1/socket")
    def listen(exchange):
        heard.extend(exchange.websocket(greeting="hello"))

    with open_socket(agent, api) as socket, pytest.raises(ConnectionClosed):
        socket.recv(PATIENCE)
        socket.send([value[:10], value[10:30], value[30:]])
        socket.recv(PATIENCE)
    wait_until(lambda: alerts(keyleash, "canary"))
    assert heard == []


def test_other_work_passes_unchanged_and_a_reply_may_hold_it(agent, keyleash, api):
    value = plant(keyleash, "planted")
    api.route("GET /v1/invoices/*")(lambda exchange: exchange.json({"key": value}))
    api.route("GET /v1/socket")(echo_messages)
    assert read(agent).json() == {"key": value}
    small, large = random.Random(1).randbytes(900_000), random.Random(2).randbytes(3 << 20)
    for sent, body, headers in [
        (small, small, {}),
        (large, large, {}),
        (small, iter([small[:9], small[9:]]), {}),
        (small, small, {"content-encoding": "aws-chunked"}),
        (
            gzip.compress(small, mtime=0),
            gzip.compress(small, mtime=0),
            {"content-encoding": "gzip"},
        ),
    ]:
        assert agent.put(f"{URL}/v1/files/a", data=body, headers=headers).ok
        assert api.requests[-1].body == sent
    assert refund(agent, 10).ok
    with open_socket(agent, api) as socket:
        socket.send(small)
        assert [socket.recv(PATIENCE) for _ in range(2)] == ["hello", small]
    keyleash.run("canary", "rm", "planted")
    assert note(agent, data=value).ok and keyleash.json("canary", "list") == []


def test_who_may_make_one_and_what_it_may_be(keyleash):
    plant(keyleash, "planted")
    assert "already" in keyleash.fails("canary", "new", "planted")
    assert "prefix" in keyleash.fails("canary", "new", "--prefix", "a b")
    assert "no canary" in keyleash.fails("canary", "rm", "other")
    assert "security" in keyleash.fails("canary", "list", env=keyleash.user("approver", "approver"))
