"""A parent proxy, and tunnels that the gateway does not look into."""

import base64
import contextlib
import json
import socket
import socketserver
import ssl
import threading

import pytest

from harness import PATIENCE, billing, refusal
from harness.clients import strict_tls
from run_command.launching import CURL, INVOICE

PASSWORD = "proxy-password-0123"
WHOLE = '[services.b]\nurl = "https://a.test"\nuninspected = true\n'
TUNNEL = """
[services.pinned]
url = "https://pinned.test"
connect_to = "{}"
uninspected = true
[agents.builder]
owner = "platform-team"
allow = ["pinned:tunnel", "billing:@read"]
[agents.asker]
owner = "platform-team"
ask = ["pinned:tunnel"]
"""


class ParentProxy(socketserver.ThreadingTCPServer):
    """Tunnels to the stand-ins in `known`, and to nothing else."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Tunnelling)
        self.known, self.asked = {}, []


class Tunnelling(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        target = head.split()[1].decode()
        if base64.b64encode(f"gateway:{PASSWORD}".encode()) not in head:
            return self.wfile.write(b"HTTP/1.1 407 Login\r\ncontent-length: 0\r\n\r\n")
        self.server.asked.append(target)
        with socket.create_connection(("127.0.0.1", self.server.known[target])) as upstream:
            self.wfile.write(b"HTTP/1.0 200 Connection established\r\n\r\n")
            threading.Thread(target=pump, args=(upstream, self.connection), daemon=True).start()
            pump(self.connection, upstream)


def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def parent():
    with ParentProxy() as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture
def pinned(stand_in):
    return stand_in("pinned.test")


def connect(agent):
    """Returns the status of a CONNECT to the pinned host, and the socket."""
    sock = socket.create_connection(
        ("127.0.0.1", int(agent.keyleash.gateway.rpartition(":")[2])), PATIENCE
    )
    login = f"proxy-authorization: Bearer {agent.token}"
    sock.sendall(f"CONNECT pinned.test:443 HTTP/1.1\r\n{login}\r\n\r\n".encode())
    return int(sock.recv(4096).split()[1]), sock


def test_all_traffic_goes_through_the_parent_proxy(keyleash, api, pinned, parent, authority):
    address = f"http://127.0.0.1:{parent.server_address[1]}"
    keyleash.server["parent_proxy"] = f'{{ url = "{address}", user = "gateway", secret = "proxy" }}'
    parent.known = {api.address: api.port, pinned.address: pinned.port}
    keyleash.serve(billing.policy(api) + TUNNEL.format(pinned.address))
    agent = keyleash.task("builder")
    assert "needs the secret `proxy`" in billing.read(agent).text
    keyleash.secret("proxy", "not-the-password")
    refused = billing.read(agent)
    assert refusal(refused) == (502, "upstream_unreachable") and "answered 407" in refused.text
    assert api.connections == []

    keyleash.secret("proxy", PASSWORD)
    assert billing.read(agent).status_code == 200
    done = agent.curl("--cacert", str(authority.ca_file), pinned.url)
    assert json.loads(done.stdout) == {"ok": True}
    assert parent.asked == [api.address, pinned.address]
    assert "proxy-authorization" not in api.requests[0].headers


def test_a_direct_host_skips_the_parent_proxy(keyleash, api, parent):
    address = f"http://127.0.0.1:{parent.server_address[1]}"
    keyleash.server["parent_proxy"] = f'{{ url = "{address}", direct = ["127.0.0.1"] }}'
    keyleash.serve(billing.policy(api))
    assert billing.read(keyleash.task("support")).status_code == 200 and parent.asked == []


def test_one_process_reaches_an_inspected_and_an_uninspected_host(
    desk, keyleash, serve, pinned, authority
):
    serve(TUNNEL.format(pinned.address))
    script = f"{CURL} {INVOICE} {pinned.url}/a; {CURL} --noproxy '*' {pinned.url}/b"
    done = desk.run(script, agent="builder", env={"SSL_CERT_FILE": str(authority.ca_file)})
    assert done.stdout == '{"ok": true}' * 3
    assert [(seen.path, "authorization" in seen.headers) for seen in pinned.requests] == [
        ("/a", False),
        ("/b", False),
    ]
    assert keyleash.recorded(
        2, agent="builder", host="pinned.test", operation="tunnel", decision="allow"
    )


def test_a_tunnel_needs_its_grant_and_its_own_name(keyleash, serve, pinned, authority):
    serve(TUNNEL.format(pinned.address))
    for refused in (
        keyleash.task("support"),
        keyleash.task("asker"),
        keyleash.task("builder", "--scope=billing:@read"),
    ):
        status, sock = connect(refused)
        sock.close()
        assert status == 403
    assert pinned.connections == []

    agent = keyleash.task("builder")
    assert refusal(agent.direct("GET", "/s/pinned/")) == (403, "not_granted")
    lax = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    lax.check_hostname, lax.verify_mode = False, ssl.CERT_NONE
    for name in ("other.test", None):
        with pytest.raises(OSError):
            lax.wrap_socket(connect(agent)[1], server_hostname=name)
    with connect(agent)[1] as sock:
        sock.sendall(b"SSH-2.0-client\r\n")
        assert sock.recv(1) == b""
    assert keyleash.recorded(3, code="request_ambiguous") and pinned.requests == []


@pytest.mark.parametrize("end", ["kill", "expiry"])
def test_a_tunnel_is_cut_when_its_token_dies(keyleash, serve, pinned, authority, end):
    serve(TUNNEL.format(pinned.address))
    agent = keyleash.task("builder", "--ttl=3s" if end == "expiry" else "--ttl=5m")
    with strict_tls(authority.ca_file).wrap_socket(
        connect(agent)[1], server_hostname="pinned.test"
    ) as tunnel:
        if end == "kill":
            keyleash.run("kill", "--task", agent.task_id)
        assert tunnel.recv(1) == b""


@pytest.mark.parametrize(
    "tables,cause",
    [
        (
            WHOLE + 'credential = { secret = "k" }',
            "no credential",
        ),
        ('[services.a]\nurl = "https://*.a.test"\nuninspected = true', "no pattern or path"),
        (
            WHOLE + '[services.c]\nurl = "https://a.test/v1"',
            "share a host",
        ),
        (
            WHOLE + '[services.a]\nurl = "https://a.test/v1"',
            "share a host",
        ),
        (
            '[services.a]\nurl = "https://a.test"\noperations.t.match = "tunnel"',
            "not a `match`",
        ),
        (
            'parent_proxy = { url = "http://user:password@proxy.test:3128" }',
            "user name or password",
        ),
        ('[agents.a]\nowner = "o"\nsandbox.read = ["$HOME/x"]', "nothing else is expanded"),
        ('[agents.a]\nowner = "o"\nsandbox.env = ["*"]', "environment variable"),
        ('[agents.a]\nowner = "o"\nsandbox.memroy = "1GiB"', "memory"),
    ],
)
def test_an_unsafe_or_unclear_table_does_not_load(keyleash, tables, cause):
    keyleash.write_policy(tables)
    assert cause in keyleash.fails("check")


def test_a_tunnel_is_held_to_the_byte_budget(keyleash, serve, pinned, authority):
    pinned.route("GET /*")(lambda exchange: exchange.reply(200, b"x" * (1 << 20)))
    serve(TUNNEL.format(pinned.address) + '[agents.builder.budget]\nbytes_in = "64KiB"\n')
    done = keyleash.task("builder").curl("--cacert", str(authority.ca_file), pinned.url)
    assert done.returncode != 0 and 0 < len(done.stdout) <= 64 << 10
