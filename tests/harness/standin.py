"""A service on loopback that records what it receives."""

import contextlib
import fnmatch
import socket
import ssl
import threading
from collections.abc import Callable

from .certs import Authority
from .exchange import Exchange, Handler, Request
from .http1 import serve_http1
from .http2 import Http2Server


class StandIn:
    """Answers 200 `{"ok": true}` to whatever has no route.

    `host` may carry a port. No test resolves it: `toml()` makes the gateway dial `address`.
    """

    def __init__(
        self, authority: Authority, host: str, *, http2: bool = False, tls: bool = True
    ) -> None:
        self.host = host
        self.url = f"{'https' if tls else 'http'}://{host}"
        self.ca_file = authority.ca_file
        self.requests: list[Request] = []
        self.connections: list[socket.socket] = []
        self.faults: list[Exception] = []
        self.closed = threading.Event()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if tls else None
        if self.tls:
            self.tls.load_cert_chain(*authority.issue(host.partition(":")[0], "127.0.0.1"))
            self.tls.set_alpn_protocols(["h2" if http2 else "http/1.1"])
        self._routes: list[tuple[str, Handler, bool]] = []
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port: int = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def toml(self) -> str:
        """The keys of a policy table that lead to this stand-in."""
        trust = f'ca_file = "{self.ca_file}"\n' if self.tls else ""
        return f'url = "{self.url}"\nconnect_to = "{self.address}"\n{trust}'

    def route(self, pattern: str, *, streaming: bool = False) -> Callable[[Handler], Handler]:
        """Decorates the handler for a glob such as `GET /v1/*`; the newest match wins.

        The body is read before the handler runs, unless `streaming`.
        """

        def add(handler: Handler) -> Handler:
            self._routes.insert(0, (pattern, handler, streaming))
            return handler

        return add

    def close(self) -> None:
        self.closed.set()
        _hang_up(self._listener)
        self.drop_connections()

    def drop_connections(self) -> None:
        for sock in list(self.connections):
            _hang_up(sock)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                sock = self._listener.accept()[0]
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.connections.append(sock.dup())
                ends = [sock, self.connections[-1]]
                threading.Thread(target=self._serve, args=ends, daemon=True).start()

    def _serve(self, sock: socket.socket, twin: socket.socket) -> None:
        with contextlib.suppress(OSError), twin:
            if self.tls:
                sock = self.tls.wrap_socket(sock, server_side=True)
            with sock:
                if isinstance(sock, ssl.SSLSocket) and sock.selected_alpn_protocol() == "h2":
                    Http2Server(sock, self._handle).serve()
                else:
                    serve_http1(sock, self._handle)

    def _handle(self, exchange: Exchange) -> None:
        self.requests.append(exchange.request)
        line = f"{exchange.request.method} {exchange.request.path}"
        matches = (route for route in self._routes if fnmatch.fnmatchcase(line, route[0]))
        _, handler, streaming = next(matches, ("*", _ok, False))
        try:
            if not streaming:
                for _chunk in exchange.chunks():
                    pass
            handler(exchange)
        except OSError:
            pass  # Tests cut connections on purpose.
        except Exception as fault:
            self.faults.append(fault)
            exchange.abort()


def _hang_up(sock: socket.socket) -> None:
    with contextlib.suppress(OSError), sock:
        sock.shutdown(socket.SHUT_RDWR)


def _ok(exchange: Exchange) -> None:
    exchange.json({"ok": True})
