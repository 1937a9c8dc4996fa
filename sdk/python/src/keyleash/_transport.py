"""Sends an httpx client's calls through the gateway, and waits for approvals.

Requests go in absolute form, so the gateway intercepts no TLS and its CA need not be trusted.
"""

import inspect
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any

import anyio
import anyio.to_thread
import httpx2

from ._gateway import CODE_HEADER, PATIENCE, failure
from ._lease import Lease
from .errors import ApprovalPending, ApprovalRejected, KeyleashError, TokenExpired

LONGEST_POLL = 25
RETRY_PAUSE = 0.25
# The gateway shows no larger body to an approver.
KEPT_BODY_BYTES = 1 << 20
# All calls share one origin, the gateway, so a cap would make streams starve other calls.
LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20)


@dataclass(frozen=True)
class Behaviour:
    approval_timeout: float | None = None
    on_approval: Callable[[ApprovalPending], object] | None = None
    raise_refusals: bool = True


class Transport(httpx2.BaseTransport):
    def __init__(self, lease: Lease, behaviour: Behaviour) -> None:
        self._lease, self._behaviour = lease, behaviour
        self._pool = httpx2.HTTPTransport(verify=lease.gateway.tls, limits=LIMITS)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        call = _Call(self._lease, self._behaviour, request)
        while True:
            reply = self._pool.handle_request(call.attempt())
            if CODE_HEADER not in reply.headers:
                return reply
            reply.read()
            try:
                refusal = call.recoverable(reply)
                if isinstance(refusal, ApprovalPending):
                    self._wait(call, refusal)
                else:
                    self._lease.replace(call.token)
            except KeyleashError:
                if self._behaviour.raise_refusals:
                    raise
                return reply

    def close(self) -> None:
        self._pool.close()

    def _wait(self, call: "_Call", pending: ApprovalPending) -> None:
        call.announce(pending)
        while True:
            try:
                reply = self._pool.handle_request(call.poll(pending))
                reply.read()
            except httpx2.TransportError:
                reply = None
            if call.is_decided(pending, reply):
                return
            time.sleep(RETRY_PAUSE)


class AsyncTransport(httpx2.AsyncBaseTransport):
    def __init__(self, lease: Lease, behaviour: Behaviour) -> None:
        self._lease, self._behaviour = lease, behaviour
        self._pool = httpx2.AsyncHTTPTransport(verify=lease.gateway.tls, limits=LIMITS)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        call = _Call(self._lease, self._behaviour, request)
        while True:
            reply = await self._pool.handle_async_request(call.attempt())
            if CODE_HEADER not in reply.headers:
                return reply
            await reply.aread()
            try:
                refusal = call.recoverable(reply)
                if isinstance(refusal, ApprovalPending):
                    await self._wait(call, refusal)
                else:
                    await anyio.to_thread.run_sync(self._lease.replace, call.token)
            except KeyleashError:
                if self._behaviour.raise_refusals:
                    raise
                return reply

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _wait(self, call: "_Call", pending: ApprovalPending) -> None:
        if inspect.isawaitable(announced := call.announce(pending)):
            await announced
        while True:
            try:
                reply = await self._pool.handle_async_request(call.poll(pending))
                await reply.aread()
            except httpx2.TransportError:
                reply = None
            if call.is_decided(pending, reply):
                return
            await anyio.sleep(RETRY_PAUSE)


class _Call:
    """What to send next for one request. It does no I/O, so both transports share it."""

    def __init__(self, lease: Lease, behaviour: Behaviour, request: httpx2.Request) -> None:
        self._lease, self._behaviour, self._request = lease, behaviour, request
        stream = request.stream
        self._body = stream if isinstance(stream, httpx2.ByteStream) else _Recording(stream)
        self._renewed = False
        timeout = behaviour.approval_timeout
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout

    def attempt(self) -> httpx2.Request:
        request, gateway = self._request, self._lease.gateway.address
        url, self.token = request.url, self._lease.held
        netloc = url.netloc
        is_own = netloc == gateway.netloc
        target = url.raw_path if is_own else b"%b://%b%b" % (url.raw_scheme, netloc, url.raw_path)
        extensions = {**request.extensions, "target": target}
        # A copy, so that the token never shows in `response.request`.
        sent = httpx2.Request(
            request.method,
            gateway,
            headers=request.headers,
            stream=self._body,
            extensions=extensions,
        )
        sent.headers["authorization" if is_own else "proxy-authorization"] = f"Bearer {self.token}"
        sent.headers["keyleash-wait"] = "0"
        return sent

    def recoverable(self, reply: httpx2.Response) -> ApprovalPending | TokenExpired:
        """Raises the refusal, unless sending the request again can help."""
        refusal = failure(reply)
        if isinstance(self._body, _Recording) and not self._body.is_whole:
            raise refusal
        if isinstance(refusal, ApprovalPending):
            self._renewed = False
            return refusal
        if isinstance(refusal, TokenExpired) and not self._renewed:
            self._renewed = True
            return refusal
        raise refusal

    def announce(self, pending: ApprovalPending) -> object:
        return self._behaviour.on_approval and self._behaviour.on_approval(pending)

    def poll(self, pending: ApprovalPending) -> httpx2.Request:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise pending
        wait = int(min(left, LONGEST_POLL))
        return httpx2.Request(
            "GET",
            f"{self._lease.gateway.url}/v1/approvals/{pending.approval_id}?wait={wait}",
            headers={"authorization": f"Bearer {self._lease.held}"},
            extensions={"timeout": httpx2.Timeout(min(wait + PATIENCE, left + 1)).as_dict()},
        )

    def is_decided(self, pending: ApprovalPending, reply: httpx2.Response | None) -> bool:
        """An approval outlives a restart of the gateway, so the wait does too."""
        if reply is None or reply.status_code == 429 or reply.is_server_error:
            return False
        # After any other refusal, the request itself finds out how things stand.
        state = reply.json()["state"] if reply.is_success else None
        if state == "expired":
            detail = "nobody answered before the approval expired"
            problem = {"code": "approval_rejected", "detail": detail, "rule": pending.rule}
            raise ApprovalRejected(problem | {"approval_id": pending.approval_id})
        return state != "pending"


class _Recording(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Streams a body once, and keeps a small one to send again."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._kept = bytearray()
        self.is_whole = False

    def __iter__(self) -> Iterator[bytes]:
        if self.is_whole:
            yield bytes(self._kept)
            return
        yield from map(self._keep, self._source)
        self.is_whole = len(self._kept) <= KEPT_BODY_BYTES

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self.is_whole:
            yield bytes(self._kept)
            return
        async for chunk in self._source:
            yield self._keep(chunk)
        self.is_whole = len(self._kept) <= KEPT_BODY_BYTES

    def _keep(self, chunk: bytes) -> bytes:
        self._kept += chunk[: KEPT_BODY_BYTES + 1 - len(self._kept)]
        return chunk
