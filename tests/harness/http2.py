"""The HTTP/2 side of a stand-in: one thread moves bytes, and each stream has its own."""

import queue
import select
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError

from .exchange import Exchange, Headers, Request


class Http2Server:
    def __init__(self, sock: ssl.SSLSocket, handle: Callable[[Exchange], None]) -> None:
        self._sock = sock
        self._handle = handle
        self._peer = H2Connection(H2Configuration(client_side=False, header_encoding="latin-1"))
        self._streams: dict[int, Http2Exchange] = {}
        self._waker, self._woken = socket.socketpair()
        self._open = True
        self.changed = threading.Condition()

    def serve(self) -> None:
        self._peer.initiate_connection()
        try:
            while self._step():
                pass
        finally:
            with self.changed:
                self._open = False
                self.changed.notify_all()
            for stream in self._streams.values():
                stream.incoming.put(ConnectionError("the peer closed the connection"))
            self._waker.close()
            self._woken.close()

    @contextmanager
    def sending(self) -> Iterator[H2Connection]:
        with self.changed:
            if not self._open:
                raise ConnectionError("the peer closed the connection")
            try:
                yield self._peer
            except ProtocolError as error:
                raise ConnectionError(error) from error
        self._waker.send(b".")

    def _step(self) -> bool:
        with self.changed:
            outgoing = self._peer.data_to_send()
        self._sock.sendall(outgoing)
        ready = select.select([self._sock, self._woken], [], [])[0]
        if self._woken in ready:
            self._woken.recv(4096)
        if self._sock not in ready:
            return True
        data = self._sock.recv(1 << 16)
        with self.changed:
            for event in self._peer.receive_data(data):
                self._dispatch(event)
            self.changed.notify_all()
        return bool(data)

    def _dispatch(self, event: Any) -> None:
        if isinstance(event, events.RequestReceived):
            stream = self._streams[event.stream_id] = Http2Exchange(self, event)
            threading.Thread(target=self._handle, args=[stream], daemon=True).start()
        elif isinstance(event, events.DataReceived):
            self._peer.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            self._streams[event.stream_id].incoming.put(event.data)
        elif isinstance(event, events.TrailersReceived):
            self._streams[event.stream_id].request.trailers = _fields(event)
        elif isinstance(event, events.StreamEnded):
            self._streams[event.stream_id].incoming.put(None)
        elif isinstance(event, events.StreamReset):
            self._streams[event.stream_id].incoming.put(ConnectionError("the stream was reset"))


class Http2Exchange(Exchange):
    def __init__(self, server: Http2Server, head: Any) -> None:
        self._server = server
        self._id = head.stream_id
        named = _fields(head)
        fields = [field for field in head.headers if not field[0].startswith(":")]
        if "host" not in named:
            fields.append(("host", named[":authority"]))
        self.request = Request(named[":method"], named[":path"], "HTTP/2", fields)
        self.incoming: queue.Queue[bytes | ConnectionError | None] = queue.Queue()

    def chunks(self) -> Iterator[bytes]:
        while (data := self.incoming.get()) is not None:
            if isinstance(data, ConnectionError):
                raise data
            self.request.body += data
            yield data
        self.incoming.put(None)

    def start(self, status: int = 200, headers: Headers | None = None) -> None:
        with self._server.sending() as peer:
            peer.send_headers(self._id, [(":status", str(status)), *(headers or {}).items()])

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            with self._server.sending() as peer:
                room = min(peer.local_flow_control_window(self._id), peer.max_outbound_frame_size)
                if room > 0:
                    peer.send_data(self._id, bytes(rest[:room]))
                    rest = rest[room:]
                else:
                    self._server.changed.wait()

    def end(self, trailers: Headers | None = None) -> None:
        with self._server.sending() as peer:
            if trailers:
                peer.send_headers(self._id, list(trailers.items()), end_stream=True)
            else:
                peer.end_stream(self._id)

    def abort(self) -> None:
        with self._server.sending() as peer:
            peer.reset_stream(self._id, error_code=2)


def _fields(event: Any) -> dict[str, str]:
    return dict(event.headers)
