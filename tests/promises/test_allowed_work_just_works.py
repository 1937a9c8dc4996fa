import gzip
import hashlib
import json
import random
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import requests

from harness import PATIENCE, billing, wait_until
from harness.billing import SECRET, URL, read
from harness.streams import echo_messages, open_socket
from harness.wire import Wire


@pytest.fixture(params=["HTTP/1.1", "HTTP/2"])
def upstream(request, keyleash, api, stand_in):
    """The billing service in each version of HTTP, served under the shared policy."""
    upstream = stand_in("billing.test", http2=request.param == "HTTP/2")
    keyleash.serve(billing.policy(upstream))
    yield upstream
    assert {seen.version for seen in upstream.requests} == {request.param}


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_curl(keyleash, upstream, version):
    done = keyleash.task("support").curl(version, "-w", "%{http_version}", f"{URL}/v1/invoices/1")
    assert done.stdout == b'{"ok": true}' + version.removeprefix("--http").encode(), done.stderr
    assert upstream.requests[0].headers["authorization"] == f"Bearer {SECRET}"


def test_a_python_program_that_knows_only_its_environment(agent):
    program = f"import requests; print(requests.get('{URL}/v1/invoices/in_1').json()['ok'])"
    output = subprocess.check_output([sys.executable, "-c", program], env=agent.env(), text=True)
    assert output == "True\n"


def test_request_and_reply_pass_unchanged(keyleash, upstream):
    sent, answered = random.Random(1).randbytes(300_000), random.Random(2).randbytes(300_000)
    upstream.route("PUT *")(lambda exchange: exchange.reply(418, answered, {"etag": '"v1"'}))
    headers = {"content-type": "image/png", "x-custom": "a,  b", "user-agent": "tool/1"}
    reply = keyleash.task("support").put(f"{URL}/v1/files/a.png", sent, headers=headers)
    assert (reply.status_code, reply.content, reply.headers["etag"]) == (418, answered, '"v1"')
    (seen,) = upstream.requests
    assert seen.body == sent and seen.headers["host"] == "billing.test"
    assert {name: seen.headers[name] for name in headers} == headers
    assert not [name for name in seen.headers if re.match("proxy-|via|forwarded|x-forw", name)]


def test_replies_without_a_body(keyleash, upstream):
    agent = keyleash.task("support")
    head = agent.head(f"{URL}/v1/invoices/in_1")
    assert (head.status_code, head.headers["content-length"], head.content) == (200, "12", b"")
    for status in (204, 304):
        upstream.route("GET *")(lambda exchange, status=status: exchange.reply(status))
        assert read(agent).status_code == status


def test_a_compressed_reply_is_labelled_as_it_is_sent(agent, api):
    document = {"rows": list(range(20_000))}
    packed = gzip.compress(json.dumps(document).encode())
    api.route("GET *")(lambda exchange: exchange.reply(200, packed, {"content-encoding": "gzip"}))
    assert read(agent).json() == document


@pytest.mark.parametrize("headers", [{"content-type": "text/event-stream"}, {}])
def test_each_event_arrives_before_the_next_is_sent(keyleash, upstream, headers):
    received = threading.Semaphore(0)

    @upstream.route("GET *")
    def events(exchange):
        exchange.start(headers=headers)
        for number in range(3):
            exchange.event(f"event_{number}")
            assert received.acquire(timeout=PATIENCE)
        exchange.end()

    text = b""
    for chunk in read(keyleash.task("support"), stream=True).iter_content(None):
        text += chunk
        if text.endswith(b"\n\n"):
            received.release()
    assert text == b"data: event_0\n\ndata: event_1\n\ndata: event_2\n\n"


def test_an_upload_arrives_while_it_is_being_sent(keyleash, upstream):
    def body():
        yield b"first"
        wait_until(lambda: upstream.requests and upstream.requests[0].body == b"first")
        yield b" second"

    assert keyleash.task("support").put(f"{URL}/v1/files/a", body()).status_code == 200
    assert upstream.requests[0].body == b"first second"


def test_150_megabytes_each_way_in_flat_memory(keyleash, agent, api):
    def peak_megabytes():
        status = Path(f"/proc/{keyleash.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    block = random.Random(3).randbytes(1 << 20)
    api.route("GET /v1/files/*")(lambda exchange: exchange.reply(body=api.requests[1].body))
    read(agent)
    before = peak_megabytes()
    sent, received = hashlib.sha256(), hashlib.sha256()

    def blocks():
        for number in range(150):
            sent.update(numbered := b"%d" % number + block)
            yield numbered

    assert agent.put(f"{URL}/v1/files/big", blocks()).status_code == 200
    for chunk in agent.get(f"{URL}/v1/files/big", stream=True).iter_content(1 << 20):
        received.update(chunk)
    assert received.digest() == sent.digest()
    assert peak_megabytes() - before < 30


def test_a_reply_may_take_longer_than_half_a_minute_to_begin(agent, api):
    @api.route("GET *")
    def think(exchange):
        api.closed.wait(32)
        exchange.json("answer")

    assert read(agent, timeout=32 + PATIENCE).json() == "answer"


@pytest.mark.parametrize("headers", [{}, {"content-length": "1000"}])
def test_an_upstream_that_dies_mid_body_never_looks_complete(keyleash, upstream, headers):
    begun = threading.Event()

    @upstream.route("GET *")
    def die(exchange):
        exchange.start(headers=headers)
        exchange.write(b"half of it\n")
        begun.wait(PATIENCE)
        exchange.abort()

    reply = read(keyleash.task("support"), stream=True)
    begun.set()
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        list(reply.iter_content(100))
    keyleash.recorded(cut="upstream_failed")


def test_a_websocket_on_an_odd_port_loses_no_frame(keyleash, api, stand_in):
    api = stand_in("billing.test:8443")
    api.route("GET /v1/socket")(echo_messages)
    keyleash.serve(billing.policy(api))
    with open_socket(keyleash.task("support"), api) as socket:
        assert socket.recv(PATIENCE) == "hello"
        for message in ["key_like_ending", "", "naïve 請求", random.Random(4).randbytes(2 << 20)]:
            socket.send(message)
            assert socket.recv(PATIENCE) == message
        assert socket.ping().wait(PATIENCE)
    assert api.requests[0].headers["host"] == "billing.test:8443"
    assert api.requests[0].headers["authorization"] == f"Bearer {SECRET}"


def test_an_upload_that_waits_for_100_continue(agent, api):
    with Wire(agent) as wire:
        fields = ["Host: billing.test", "Content-Length: 4", "Expect: 100-continue"]
        wire.tunnel(api.host).send("PUT /v1/files/a", *fields)
        assert wire.sock.recv(1000).startswith(b"HTTP/1.1 100")
        wire.sock.sendall(b"data")
        assert wire.reply().status_code == 200
    assert api.requests[0].body == b"data"
