"""A proxy on loopback that swaps a fixed password for the current token.

A program's environment cannot be changed once it runs, and a token lasts minutes.
"""

import asyncio
import base64
import contextlib
import re
import secrets
import socket
import threading

from ._lease import Lease

CHALLENGE = (
    b"HTTP/1.1 407 Proxy Authentication Required\r\n"
    b'Proxy-Authenticate: Basic realm="keyleash"\r\nContent-Length: 0\r\n\r\n'
)
CONNECTION = re.compile(rb"\r\nconnection:[^\r]*", re.IGNORECASE)
LASTING = re.compile(rb"^CONNECT |\r\nupgrade: *websocket", re.IGNORECASE)


class Relay:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self.password = secrets.token_hex(16)
        listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        self._loop, self._closed = asyncio.new_event_loop(), asyncio.Event()
        threading.Thread(target=self._run, args=[listener], daemon=True).start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)

    def _run(self, listener: socket.socket) -> None:
        async def serve() -> None:
            server = await asyncio.start_server(self._carry, sock=listener)
            await self._closed.wait()
            server.close()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        broken = (OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError)
        with contextlib.suppress(*broken), contextlib.closing(writer):
            # git asks without the password first, and then again on the same connection.
            while not (head := self._with_token(await reader.readuntil(b"\r\n\r\n"))):
                writer.write(CHALLENGE)
                await writer.drain()
            gateway = self._lease.gateway
            tls = gateway.tls if gateway.address.scheme == "https" else None
            port = gateway.address.port or (443 if tls else 80)
            replies, onward = await asyncio.open_connection(gateway.address.host, port, ssl=tls)
            onward.write(head)
            await asyncio.gather(_copy(reader, onward), _copy(replies, writer))

    def _with_token(self, head: bytes) -> bytes | None:
        password, token = self.password.encode(), self._lease.held.encode()
        basic = [base64.b64encode(b"agent:" + secret) for secret in (password, token)]
        swapped = head.replace(basic[0], basic[1]).replace(password, token)
        if swapped == head:
            return None
        if LASTING.search(head):
            return swapped
        # Only a connection's first request is read here, so it must be the last.
        return CONNECTION.sub(b"", swapped)[:-2] + b"Connection: close\r\n\r\n"


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
