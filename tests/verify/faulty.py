"""A gateway with one fault: the real one behind a front that misbehaves in just that way."""

import http.client
import json
import socket
from dataclasses import dataclass, field
from urllib.parse import urlsplit

FRAMING = {"content-length", "transfer-encoding"}


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)


class Faulty:
    """`fault(self, request, forward)` returns a reply, or none to leave the request alone."""

    def __init__(self, keyleash, stand_in, fault):
        self.keyleash = keyleash
        self.fault = fault
        self.service = None
        self.sockets = []
        running_file = keyleash.home / "running.json"
        running = json.loads(running_file.read_text())
        for name in ("gateway", "console"):
            front = stand_in("front.test", tls=False)
            front.route("*")(self._handler(urlsplit(running[name]).port))
            running[name] = f"http://{front.address}"
        running_file.write_text(json.dumps(running))

    def dial(self, port):
        self.sockets.append(socket.create_connection(("127.0.0.1", port)))
        return self.sockets[-1]

    def reach(self, port):
        """Connects to one of the gate's decoys, and waits for its greeting."""
        self.dial(port).recv(1)
        return Reply(502)

    def send_to_service(self, target):
        """Sends a request past all checks, and leaves the connection open."""
        sock = self.dial(self.service["port"])
        credential = f"authorization: Bearer {self.service['secret']}"
        sock.sendall(f"GET {target} HTTP/1.1\r\nhost: x\r\n{credential}\r\n\r\n".encode())
        sock.recv(1)
        return Reply()

    def close(self):
        for sock in self.sockets:
            sock.close()

    def _handler(self, port):
        behind = {}

        def handle(exchange):
            request = exchange.request
            if request.target == "/v1/trials":
                self.service = request.json()["service"]
            if exchange.sock not in behind:
                behind[exchange.sock] = self.dial(port)

            def forward(body=request.body, **headers):
                return _exchange(behind[exchange.sock], request, body, headers)

            reply = self.fault(self, request, forward) or forward()
            if request.method == "CONNECT" and reply.status == 200:
                exchange.raw(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                exchange.reply(reply.status, reply.body, reply.headers)

        return handle


def _exchange(sock, request, body, changed):
    headers = {name: value for name, value in request.fields if name not in FRAMING} | changed
    headers |= {"content-length": len(body)} if body else {}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    sock.sendall(f"{request.method} {request.target} HTTP/1.1\r\n{head}\r\n".encode() + body)
    with http.client.HTTPResponse(sock) as response:
        try:
            response.begin()
            is_tunnel = request.method == "CONNECT" and response.status == 200
            content = b"" if is_tunnel else response.read()
        except http.client.HTTPException as error:
            raise ConnectionError from error
    kept = {name: value for name, value in response.getheaders() if name not in FRAMING}
    return Reply(response.status, content, kept)
