import base64
import gzip
import json
import os
import zlib
from urllib.parse import quote

import pytest
import zstandard

from harness import PATIENCE, background, billing, echo, refusal
from harness.billing import SECRET, URL, ask, read, refund
from harness.streams import open_socket
from harness.wire import Http2Tunnel, Wire

CANARY = SECRET.encode()


def spellings(secret):
    """Pieces that give `secret` away, in the encodings that APIs use."""
    raw = secret.encode()
    shifted = [base64.b64encode(b"\0" * shift + raw)[4:-4] for shift in range(3)]
    url_safe = [form.replace(b"+", b"-").replace(b"/", b"_") for form in shifted]
    escaped = [quote(secret, safe="").encode(), secret.replace("/", "\\/").encode()]
    return [raw, raw[-12:], *shifted, *url_safe, *escaped]


def leaks(data, secret=SECRET):
    return [form for form in spellings(secret) if form in data]


def whole(reply):
    return repr(reply.headers).encode() + reply.content


def test_the_upstream_gets_the_secret_and_an_echo_of_it_is_masked(agent, api):
    api.route("GET /v1/invoices/*")(echo)
    reply = read(agent)
    assert api.requests[0].headers["authorization"] == f"Bearer {SECRET}"
    assert len(reply.json()["headers"]["authorization"]) == len(f"Bearer {SECRET}")
    assert not leaks(whole(reply))


def test_it_is_masked_in_headers_and_the_reason_phrase(agent, api):
    head = b"HTTP/1.1 401 Bad key %b\r\nx-seen: key=%b;\r\ncontent-length: 0\r\n\r\n"
    api.route("GET *")(lambda exchange: exchange.raw(head % (CANARY, CANARY)))
    output = agent.curl("--include", f"{URL}/v1/invoices/in_1").stdout
    assert b"401" in output and b"x-seen: key=" in output
    assert not leaks(output)


def test_it_is_masked_in_every_encoding(agent, api):
    forms = [
        CANARY,
        quote(SECRET, safe="").encode(),
        json.dumps(SECRET).replace("/", "\\/").encode(),
        *(base64.b64encode(user + CANARY) for user in (b"", b"u:", b"me:", b"api:")),
    ]
    body = b"<" + b"> <".join(forms) + b">"
    api.route("GET *")(lambda exchange: exchange.reply(body=body))
    received = read(agent).content
    assert len(received) == len(body)
    assert not leaks(received)


def test_it_is_masked_wherever_the_stream_is_cut(agent, api):
    @api.route("GET *")
    def cut(exchange):
        exchange.start()
        for at in range(1, len(CANARY)):
            exchange.write(b"<" + CANARY[:at])
            api.closed.wait(0.003)
            exchange.write(CANARY[at:] + b">")
        exchange.end()

    received = read(agent).content
    assert len(received) == (len(CANARY) + 2) * (len(CANARY) - 1)
    assert not leaks(received)


@pytest.mark.parametrize("media_type", ["application/json", "text/html"])
def test_a_password_is_masked_whole_whatever_it_holds(keyleash, agent, api, media_type):
    password = b'Qx7]vm2 Kp"9>Tz4}Lr'
    keyleash.secret("billing-key", password.decode())

    @api.route("GET *")
    def trickle(exchange):
        exchange.start(headers={"content-type": media_type})
        for byte in password:
            exchange.write(bytes([byte]))
            api.closed.wait(0.003)
        exchange.end()

    assert read(agent).content == b"*" * len(password)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstandard.compress)],
)
def test_it_is_masked_in_a_compressed_reply(agent, api, encoding, compress):
    body = b'{"key": "%b", "padding": "%b"}' % (CANARY, b"x " * 500)
    packed = {"content-encoding": encoding}
    api.route("GET *")(lambda exchange: exchange.reply(200, compress(body), packed))
    received = agent.curl("--compressed", "--fail", f"{URL}/v1/invoices/in_1").stdout
    assert len(received) == len(body) and json.loads(received)["padding"] == "x " * 500
    assert not leaks(received)


def test_a_reply_that_cannot_be_read_is_not_passed_on(agent, api):
    api.route("GET *")(lambda exchange: exchange.reply(200, CANARY, {"content-encoding": "exotic"}))
    reply = read(agent, headers={"accept-encoding": "exotic, gzip"})
    assert "exotic" not in api.requests[0].headers.get("accept-encoding", "")
    assert refusal(reply) == (502, "upstream_unreadable")


def test_a_range_cannot_fetch_it_in_pieces(agent, api):
    for name in ["range", "request-range", "x-ms-range"]:
        assert refusal(read(agent, headers={name: "bytes=0-5"})) == (403, "not_granted"), name
    assert api.requests == []


def test_it_is_masked_in_websocket_messages_even_across_frames(agent, api):
    @api.route("GET /v1/socket")
    def tell(exchange):
        socket = exchange.websocket({"set-cookie": "login=fresh", "x-seen": SECRET}, SECRET)
        socket.send(CANARY[:9], finished=False)
        socket.send(CANARY[9:])
        list(socket)

    with open_socket(agent, api) as socket:
        text, binary = socket.recv(PATIENCE), socket.recv(PATIENCE)
        assert "set-cookie" not in socket.response.headers
        assert not leaks(socket.response.headers["x-seen"].encode() + text.encode() + binary)
    assert len(text) == len(binary) == len(SECRET)


@pytest.mark.parametrize("http2", [False, True])
def test_trailers_are_masked_and_cookies_dropped(keyleash, api, stand_in, http2):
    api = stand_in("billing.test", http2=http2)

    @api.route("GET *")
    def answer(exchange):
        exchange.start(headers={"set-cookie": "login=fresh", "trailer": "x-seen, set-cookie"})
        exchange.write(b"done")
        exchange.end({"x-seen": SECRET, "set-cookie": "login=fresh"})

    keyleash.serve(billing.policy(api))
    with Http2Tunnel(keyleash.task("support"), api.host) as tunnel:
        reply = tunnel.finish(tunnel.start("GET /v1/invoices/in_1", {"te": "trailers"}))
    assert len(reply.trailers["x-seen"]) == len(SECRET)
    assert not leaks(repr(reply).encode())
    assert "login=fresh" not in repr(reply)


def test_a_redirect_is_passed_on_and_never_followed(agent, api, stand_in):
    elsewhere = stand_in("elsewhere.test")
    target = f"https://{elsewhere.address}/next?key="
    moved = {"location": target + quote(SECRET, safe="")}
    api.route("GET *")(lambda exchange: exchange.reply(302, headers=moved))
    reply = read(agent)
    assert reply.status_code == 302 and reply.headers["location"].startswith(target)
    assert not leaks(whole(reply))
    assert elsewhere.connections == []


def test_canaries_appear_in_no_reply_log_file_or_record(keyleash, stand_in):
    credentials = {
        "billing": billing.BEARER,
        "header": '{ type = "header", name = "x-api-key", secret = "header-key" }',
        "basic": '{ type = "basic", user = "robot", secret = "basic-key" }',
        "query": '{ type = "query", name = "key", secret = "query-key" }',
    }
    canaries = {name: f"canary/{name}+{os.urandom(12).hex()}" for name in credentials}
    apis = {name: stand_in(f"{name}.test") for name in credentials}
    seen = []
    for name, canary in canaries.items():
        seen.append(repr(keyleash.run("secret", "set", f"{name}-key", stdin=canary)).encode())
    services = "".join(billing.service(apis[name], name, credentials[name]) for name in apis)
    keyleash.env |= {"KEYLEASH_LOG": "trace", "RUST_LOG": "trace"}
    keyleash.serve(
        f"""{services}
        [agents.support]
        owner = "payments-team"
        allow = {json.dumps([f"{name}:@read" for name in apis])}
        ask = ["billing:refunds.create"]
        """
    )
    agent = keyleash.task("support")

    for name, api in apis.items():
        told = {"x-request-id": canaries[name], "request-id": canaries[name]}
        api.route("*")(echo)
        api.route("GET /v1/files/error")(lambda exchange, told=told: exchange.json(told, 500, told))
        api.route("GET /v1/files/crash")(lambda exchange: exchange.abort())
        api.route("GET /v1/files/garbage")(
            lambda exchange, told=told: exchange.raw(f"{told}\r\n\r\n".encode())
        )
        for path in ["files/echo", "files/error", "files/crash", "files/garbage", "unknown"]:
            seen.append(whole(agent.get(f"{api.url}/v1/{path}")))
            seen.append(whole(agent.direct("GET", f"/s/{name}/v1/{path}")))
        assert leaks(repr(api.requests[0]).encode(), canaries[name])

    held = background(lambda: refund(agent, wait=25))
    approval = keyleash.pending()[0]
    keyleash.run("approve", approval["id"])
    assert held.result(PATIENCE).status_code == 200
    seen += [whole(held.result()), json.dumps(approval).encode()]
    ask(agent)
    apis["query"].close()
    seen.append(whole(agent.get("https://query.test/v1/files/gone")))
    seen.append(whole(agent.direct("GET", "/v1/self")))
    with Wire(agent) as wire:
        seen.append(whole(wire.tunnel("billing.test").call("TRACE /", "Host: billing.test")))

    commands = [
        "secret list",
        "approvals",
        "task list",
        "task start --agent support",
        "explain --agent support GET https://query.test/v1/files/a",
        "kill --all",
        "audit",
    ]
    for command in commands:
        for style in ([], ["--json"]):
            seen.append(repr(keyleash.run(*command.split(), *style, check=False)).encode())
    assert keyleash.audit("--agent", "support")

    def files():
        return [path.read_bytes() for path in keyleash.folder.rglob("*") if path.is_file()]

    seen += files()
    keyleash.stop()
    everything = b"\n".join(seen + files())
    assert {name: found for name in canaries if (found := leaks(everything, canaries[name]))} == {}
