"""Agents and their tasks."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack
from urllib.parse import quote

import httpx2

from . import _environ
from ._gateway import PATIENCE, Form, Gateway, Minted, expect_permit
from ._lease import Lease
from ._transport import Behaviour, Transport
from .errors import ApprovalPending
from .identity import Identity, Secret, from_env, read_text, required

# What a borrowed token is taken to last, which has its file read about once a second.
BORROWED_SECONDS = 3


class Waiting(TypedDict, total=False):
    """How calls wait for a person. A child inherits it."""

    approval_timeout: float | None
    """Seconds until `ApprovalPending` is raised. By default, until the approval expires."""
    on_approval: Callable[[ApprovalPending], object] | None
    """Called once, when a person has been asked."""


class Agent:
    """An identity of the gateway's policy, which can start tasks."""

    def __init__(self, name: str, identity: Identity | str, gateway: str | None = None) -> None:
        self.name = name
        self._identity = Secret(identity) if isinstance(identity, str) else identity
        self._gateway = Gateway(gateway)

    @classmethod
    def from_env(cls) -> Self:
        """Reads `KEYLEASH_GATEWAY`, `KEYLEASH_AGENT` and the agent's secret, JWT or key."""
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
    ) -> "Task":
        """Starts a task. With no `scope` it has all of the agent's grants."""
        label = [f"{key}={value}" for key, value in (labels or {}).items()]
        options = _options(scope, purpose, ttl, budget)
        return self._open({**options, "label": label}, Behaviour(**waiting))

    def resume(self, task_id: str, **waiting: Unpack[Waiting]) -> "Task":
        """Takes up a task that an earlier process started, with its scope and what it has spent."""
        if not task_id:
            raise ValueError("the task's id is empty")
        return self._open({"task_id": task_id}, Behaviour(**waiting))

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, gateway={self._gateway.url!r})"

    def _open(self, fields: Form, behaviour: Behaviour) -> "Task":
        first = self._mint(fields)
        lease = Lease(self._gateway, first, lambda: self._mint({"task_id": first.task_id}))
        secret = self._identity.secret if isinstance(self._identity, Secret) else None
        return Task(lease, behaviour, secret)

    def _mint(self, fields: Form) -> Minted:
        proof = self._identity.proof(self.name, self._gateway.url)
        client = {"grant_type": "client_credentials", "client_id": self.name}
        return self._gateway.mint({**client, **proof, **fields})


class Task:
    """A task's root token, or a child of it. It is renewed in the background until it ends."""

    def __init__(
        self, lease: Lease, behaviour: Behaviour, secret: str | None, *, borrowed: bool = False
    ) -> None:
        self.task_id, self.token_id = lease.task_id, lease.token_id
        self._lease, self._behaviour, self._secret = lease, behaviour, secret
        self._borrowed = borrowed
        self._variables: dict[str, str] = {}
        self._providing = threading.Lock()

    @classmethod
    def from_env(cls, **waiting: Unpack[Waiting]) -> Self:
        """In a program started with `environ()`, its token. Leaving the block does not end it."""
        gateway, file = Gateway(None), Path(required("KEYLEASH_TOKEN_FILE"))
        info = gateway.describe(read_text(file))

        def read() -> Minted:
            return Minted(read_text(file), BORROWED_SECONDS, info["task_id"], info["token_id"])

        return cls(Lease(gateway, read(), read), Behaviour(**waiting), None, borrowed=True)

    @property
    def token(self) -> str:
        """The current JWT. It lasts minutes, so read it for each use."""
        return self._lease.token()

    @cached_property
    def http(self) -> httpx2.Client:
        """A client whose calls go through the gateway, wait for approvals and raise refusals."""
        transport = Transport(self._lease, self._behaviour)
        # Only the connections close, so that a later call is told that the token has ended.
        self._lease.on_close.callback(transport.close)
        return httpx2.Client(transport=transport)

    def client(
        self, *, raise_refusals: bool = True, waiting: Waiting | None = None, **options: Any
    ) -> httpx2.Client:
        """A client of your own, which you close. `options` go to `httpx2.Client`."""
        behaviour = replace(self._behaviour, raise_refusals=raise_refusals, **waiting or {})
        return httpx2.Client(transport=Transport(self._lease, behaviour), **options)

    def delegate(
        self,
        scope: str | Iterable[str] | None = None,
        *,
        purpose: str | None = None,
        ttl: int | None = None,
        budget: Mapping[str, int] | None = None,
        actor: str | None = None,
        **waiting: Unpack[Waiting],
    ) -> "Task":
        """A child with no more than this token has. `actor` is a token of the agent to get it."""
        behaviour = replace(self._behaviour, **waiting)
        child = self._lease.delegate(_options(scope, purpose, ttl, budget), actor)
        return Task(child, behaviour, self._secret)

    def authorize(
        self, operation: str, params: Mapping[str, Any] | None = None, **waiting: Unpack[Waiting]
    ) -> None:
        """Returns when a local action is permitted, or raises. Only the caller enforces it."""
        with self.client(waiting=waiting) as client:
            expect_permit(client.send(self._authorization(operation, params)))

    def info(self) -> dict[str, Any]:
        """The token's grants, services, budgets left and expiry."""
        return self._lease.gateway.describe(self.token)

    def environ(self, base: Mapping[str, str] | None = None) -> dict[str, str]:
        """`base`, or this process's environment, for a program that is to work under this token.

        The agent's own identity is left out. The rest works until this token ends.
        """
        with self._providing:
            self._variables = self._variables or _environ.provide(self._lease)
        inherited = _environ.inherited(os.environ if base is None else base, self._secret)
        return inherited | self._variables

    def end(self) -> None:
        """Ends this token and all below it; for a root, the task."""
        self._lease.end()

    revoke = end

    def detach(self) -> None:
        """Stops renewing and leaves the task for `Agent.resume`."""
        self._borrowed = True
        self._lease.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._borrowed:
            self.detach()
        else:
            self.end()

    def __repr__(self) -> str:
        return f"Task(task_id={self.task_id!r}, token_id={self.token_id!r})"

    def _authorization(self, operation: str, params: Mapping[str, Any] | None) -> httpx2.Request:
        return httpx2.Request(
            "POST",
            f"{self._lease.gateway.url}/v1/authorize/{quote(operation, safe=':')}",
            json=dict(params or {}),
            extensions={"timeout": httpx2.Timeout(PATIENCE).as_dict()},
        )


def _options(
    scope: str | Iterable[str] | None,
    purpose: str | None,
    ttl: int | None,
    budget: Mapping[str, int] | None,
) -> Form:
    if scope is not None:
        scope = scope if isinstance(scope, str) else " ".join(scope)
        # The gateway reads no scope as every grant, the opposite of what an empty list says.
        if not scope.strip():
            raise ValueError("the scope is empty; leave it out to get every grant")
    caps = " ".join(f"{name}={cap}" for name, cap in (budget or {}).items())
    return {"scope": scope, "purpose": purpose, "ttl": ttl, "budget": caps or None}
