"""The HTTP/1.1 and WebSocket side of a stand-in."""

import socket
from collections.abc import Callable, Iterator
from typing import Any

import h11
import wsproto
from wsproto import events

from .exchange import Exchange, Headers, Request


def serve_http1(sock: socket.socket, handle: Callable[[Exchange], None]) -> None:
    unread = b""
    while True:
        exchange = Http1Exchange(sock, unread)
        handle(exchange)
        for _ in exchange.chunks():
            pass
        unread = exchange.parser.trailing_data[0]


class Http1Exchange(Exchange):
    """Adds `raw`, for replies that no library would write, and `websocket`."""

    def __init__(self, sock: socket.socket, unread: bytes) -> None:
        self.sock = sock
        self.parser = h11.Connection(h11.SERVER, max_incomplete_event_size=1 << 20)
        if unread:
            self.parser.receive_data(unread)
        head = self._next_event()
        self.request = Request(
            head.method.decode(), head.target.decode(), "HTTP/1.1", _text(head.headers)
        )
        self._body_read = False
        self._chunked = False

    def chunks(self) -> Iterator[bytes]:
        if self.parser.they_are_waiting_for_100_continue:
            self.raw(b"HTTP/1.1 100 Continue\r\n\r\n")
        while not self._body_read:
            event = self._next_event()
            if isinstance(event, h11.Data):
                self.request.body += event.data
                yield bytes(event.data)
            else:
                self.request.trailers = dict(_text(event.headers))
                self._body_read = True

    def start(self, status: int = 200, headers: Headers | None = None) -> None:
        fields = {name.lower(): value for name, value in (headers or {}).items()}
        self._chunked = "content-length" not in fields
        if self._chunked:
            fields["transfer-encoding"] = "chunked"
        self.raw(b"HTTP/1.1 %d Stand-in\r\n%b" % (status, _block(fields)))

    def write(self, data: bytes) -> None:
        if data:
            self.raw(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)

    def end(self, trailers: Headers | None = None) -> None:
        if self._chunked:
            self.raw(b"0\r\n" + _block(trailers or {}))

    def abort(self) -> None:
        self.sock.shutdown(socket.SHUT_RDWR)

    def raw(self, data: bytes) -> None:
        self.sock.sendall(data)

    def websocket(self, headers: Headers | None = None, greeting: str = "") -> "WebSocket":
        """Accepts the upgrade. A greeting goes out in the same write as the 101."""
        peer = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
        peer.handshake.initiate_upgrade_connection(
            _bytes(self.request.headers), self.request.target
        )
        next(peer.events())
        accept = peer.send(events.AcceptConnection(extra_headers=_bytes(headers or {})))
        self.raw(accept + (peer.send(events.TextMessage(greeting)) if greeting else b""))
        return WebSocket(self.sock, peer)

    def _next_event(self) -> Any:
        try:
            while (event := self.parser.next_event()) is h11.NEED_DATA:
                self.parser.receive_data(_receive(self.sock))
        except h11.RemoteProtocolError as error:
            raise ConnectionError(error) from error
        return event


class WebSocket:
    """Iterate for the peer's messages."""

    def __init__(self, sock: socket.socket, peer: wsproto.WSConnection) -> None:
        self._sock = sock
        self._peer = peer

    def send(self, data: str | bytes, finished: bool = True) -> None:
        self.frame(events.Message(data, message_finished=finished))  # type: ignore[type-var]

    def frame(self, event: events.Event) -> None:
        self._sock.sendall(self._peer.send(event))

    def __iter__(self) -> Iterator[str | bytes]:
        parts: list[Any] = []
        while True:
            for event in self._peer.events():
                if isinstance(event, events.Message):
                    parts.append(event.data)
                    if event.message_finished:
                        yield ("" if isinstance(event.data, str) else b"").join(parts)
                        parts = []
                elif isinstance(event, events.Ping):
                    self.frame(event.response())
                elif isinstance(event, events.CloseConnection):
                    self.frame(event.response())
                    raise ConnectionError("the peer closed the WebSocket")
            self._peer.receive_data(_receive(self._sock))


def _receive(sock: socket.socket) -> bytes:
    if data := sock.recv(1 << 18):
        return data
    raise ConnectionError("the peer closed the connection")


def _text(fields: Any) -> list[tuple[str, str]]:
    return [(name.decode(), value.decode("latin-1")) for name, value in fields]


def _bytes(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]


def _block(headers: Headers) -> bytes:
    return b"".join(b"%b: %b\r\n" % field for field in _bytes(headers)) + b"\r\n"
