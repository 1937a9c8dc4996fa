"""The same model for asyncio and Trio. Calls are native; minting and ending use a thread."""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, Unpack

import anyio
import httpx2
from anyio.to_thread import run_sync

from ._gateway import expect_permit
from ._transport import AsyncTransport
from .identity import Identity, from_env, required
from .task import Agent, Task, Waiting


class Opening:
    """A task on its way: await it, or enter it with `async with`."""

    def __init__(self, open_task: Callable[[], Task], parent: "AsyncTask | None" = None) -> None:
        self._open_task, self._parent = open_task, parent

    def __await__(self) -> Generator[Any, None, "AsyncTask"]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> "AsyncTask":
        self._task = AsyncTask(await run_sync(self._open_task), self._parent)
        return self._task

    async def __aexit__(self, *_: object) -> None:
        await self._task.__aexit__()


class AsyncAgent:
    """See `Agent`."""

    def __init__(self, name: str, identity: Identity | str, gateway: str | None = None) -> None:
        self.name = name
        self._agent = Agent(name, identity, gateway)

    @classmethod
    def from_env(cls) -> Self:
        return cls(required("KEYLEASH_AGENT"), from_env())

    def task(
        self,
        scope: str | Iterable[str] | None = None,
        *,
        purpose: str | None = None,
        ttl: int | None = None,
        budget: Mapping[str, int] | None = None,
        labels: Mapping[str, str] | None = None,
        **waiting: Unpack[Waiting],
    ) -> Opening:
        start = partial(self._agent.task, scope, purpose=purpose, ttl=ttl, budget=budget)
        return Opening(partial(start, labels=labels, **waiting))

    def resume(self, task_id: str, **waiting: Unpack[Waiting]) -> Opening:
        return Opening(lambda: self._agent.resume(task_id, **waiting))

    def __repr__(self) -> str:
        return f"Async{self._agent!r}"


class AsyncTask:
    """See `Task`. Here `on_approval` may be a coroutine function."""

    def __init__(self, task: Task, parent: "AsyncTask | None" = None) -> None:
        self.task_id, self.token_id = task.task_id, task.token_id
        self._task = task
        self._transport: AsyncTransport | None = None
        self._children: set[AsyncTask] = set()
        self._siblings: set[AsyncTask] = parent._children if parent else set()
        self._siblings.add(self)

    @staticmethod
    def from_env(**waiting: Unpack[Waiting]) -> Opening:
        return Opening(lambda: Task.from_env(**waiting))

    @property
    def token(self) -> str:
        return self._task.token

    @cached_property
    def http(self) -> httpx2.AsyncClient:
        self._transport = AsyncTransport(self._task._lease, self._task._behaviour)
        return httpx2.AsyncClient(transport=self._transport)

    def client(
        self, *, raise_refusals: bool = True, waiting: Waiting | None = None, **options: Any
    ) -> httpx2.AsyncClient:
        behaviour = replace(self._task._behaviour, raise_refusals=raise_refusals, **waiting or {})
        return httpx2.AsyncClient(transport=AsyncTransport(self._task._lease, behaviour), **options)

    def delegate(
        self,
        scope: str | Iterable[str] | None = None,
        *,
        purpose: str | None = None,
        ttl: int | None = None,
        budget: Mapping[str, int] | None = None,
        actor: str | None = None,
        **waiting: Unpack[Waiting],
    ) -> Opening:
        mint = partial(self._task.delegate, scope, purpose=purpose, ttl=ttl, budget=budget)
        return Opening(partial(mint, actor=actor, **waiting), self)

    async def authorize(
        self, operation: str, params: Mapping[str, Any] | None = None, **waiting: Unpack[Waiting]
    ) -> None:
        async with self.client(waiting=waiting) as client:
            expect_permit(await client.send(self._task._authorization(operation, params)))

    async def info(self) -> dict[str, Any]:
        return await run_sync(self._task.info)

    async def environ(self, base: Mapping[str, str] | None = None) -> dict[str, str]:
        return await run_sync(self._task.environ, base)

    async def end(self) -> None:
        await self._finish(self._task.end)

    revoke = end

    async def detach(self) -> None:
        await self._finish(self._task.detach)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._finish(self._task.__exit__)

    def __repr__(self) -> str:
        return f"Async{self._task!r}"

    async def _finish(self, finish: Callable[[], None]) -> None:
        # A block that is cancelled must still end its task.
        with anyio.CancelScope(shield=True):
            try:
                await run_sync(finish)
            finally:
                await self._close_connections()

    async def _close_connections(self) -> None:
        self._siblings.discard(self)
        for child in list(self._children):
            await child._close_connections()
        if self._transport:
            await self._transport.aclose()
