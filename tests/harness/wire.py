"""Talking to the gateway byte by byte, for what no ordinary client would send."""

import base64
import http.client
import socket
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

import requests
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

from .clients import Agent, strict_tls
from .exchange import Headers
from .waiting import PATIENCE


def proxy_login(agent: Agent) -> str:
    basic = base64.b64encode(f"agent:{agent.token}".encode()).decode()
    return f"Proxy-Authorization: Basic {basic}"


class Wire:
    """One connection to the agent's gateway."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        gateway = urlsplit(agent.keyleash.gateway)
        self.sock = socket.create_connection((gateway.hostname, gateway.port or 0), PATIENCE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sock.close()

    def send(self, line: str, *fields: str, body: bytes = b"") -> None:
        head = "\r\n".join([f"{line} HTTP/1.1", *fields, "", ""])
        self.sock.sendall(head.encode("latin-1") + body)

    def reply(self, head_only: bool = False) -> requests.Response:
        with http.client.HTTPResponse(self.sock) as raw:
            raw.begin()
            reply = requests.Response()
            reply.status_code = raw.status
            reply.headers.update(raw.headers.items())
            reply._content = b"" if head_only and raw.status == 200 else raw.read()
            return reply

    def call(self, line: str, *fields: str, body: bytes = b"") -> requests.Response:
        self.send(line, *fields, body=body)
        return self.reply(head_only=line.startswith("CONNECT"))

    def connect(self, authority: str) -> requests.Response:
        return self.call(f"CONNECT {authority}", f"Host: {authority}", proxy_login(self.agent))

    def tunnel(self, host: str, port: int = 443, sni: str = "", alpn: str = "http/1.1") -> Self:
        reply = self.connect(f"{host}:{port}")
        assert reply.status_code == 200, reply.text
        context = strict_tls(self.agent.keyleash.ca_file)
        context.set_alpn_protocols([alpn])
        self.sock = context.wrap_socket(self.sock, server_hostname=sni or host.rstrip("."))
        return self

    def drain(self) -> bytes:
        """Reads until the gateway closes the connection; raises if it stays open."""
        received = b""
        try:
            while data := self.sock.recv(1 << 16):
                received += data
        except TimeoutError:
            raise
        except OSError:
            pass
        return received


@dataclass
class Http2Reply:
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    trailers: dict[str, str] = field(default_factory=dict)
    ended: bool = False
    reset: bool = False


class Http2Tunnel(Wire):
    """A tunnel in which the client offers only HTTP/2."""

    def __init__(self, agent: Agent, host: str) -> None:
        super().__init__(agent)
        self.tunnel(host, alpn="h2")
        self._host = host
        self._replies: dict[int, Http2Reply] = {}
        self._peer = H2Connection(H2Configuration(header_encoding="latin-1"))
        self._peer.initiate_connection()

    def start(
        self, line: str, headers: Headers | None = None, body: bytes = b"", **trailers: str
    ) -> Http2Reply:
        """Sends a request whose body fits one frame. `finish` fills in the reply."""
        method, path = line.split()
        pseudo = {":method": method, ":scheme": "https", ":authority": self._host, ":path": path}
        stream = self._peer.get_next_available_stream_id()
        fields = list({**pseudo, **(headers or {})}.items())
        self._peer.send_headers(stream, fields, end_stream=not body)
        if body:
            self._peer.send_data(stream, body, end_stream=not trailers)
        if trailers:
            self._peer.send_headers(stream, list(trailers.items()), end_stream=True)
        self.sock.sendall(self._peer.data_to_send())
        return self._replies.setdefault(stream, Http2Reply())

    def finish(self, reply: Http2Reply) -> Http2Reply:
        while not (reply.ended or reply.reset):
            data = self.sock.recv(1 << 16)
            assert data, "the gateway closed the tunnel"
            for event in self._peer.receive_data(data):
                self._note(event)
            self.sock.sendall(self._peer.data_to_send())
        return reply

    def _note(self, event: events.Event) -> None:
        reply = self._replies.get(getattr(event, "stream_id", 0), Http2Reply())
        if isinstance(event, events.ResponseReceived):
            reply.headers = {str(name): str(value) for name, value in event.headers}
        elif isinstance(event, events.TrailersReceived):
            reply.trailers = {str(name): str(value) for name, value in event.headers}
        elif isinstance(event, events.DataReceived):
            reply.body += event.data
            self._peer.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        reply.ended |= isinstance(event, events.StreamEnded)
        reply.reset |= isinstance(event, events.StreamReset)
