"""A token that is kept fresh until it ends."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable

from ._gateway import Form, Gateway, Minted
from .errors import KeyleashError, NotFound, TokenRefused, TokenRevoked

ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
SHORTEST_PAUSE = 0.2
LONGEST_PAUSE = 10.0

log = logging.getLogger("keyleash")


class Lease:
    """Renews on a thread, which a blocked event loop cannot hold up."""

    def __init__(
        self,
        gateway: Gateway,
        first: Minted,
        renew: Callable[[], Minted],
        parent: "Lease | None" = None,
    ) -> None:
        self.gateway = gateway
        self.task_id, self.token_id = first.task_id, first.token_id
        self.on_renewal: Callable[[str], None] | None = None
        self.on_close = contextlib.ExitStack()
        self._renew, self._parent = renew, parent
        self._children: set[Lease] = set()
        self._renewing = threading.Lock()
        self._closed = threading.Event()
        self._adopt(first)
        if parent:
            parent._children.add(self)
        threading.Thread(target=self._keep, name="keyleash-renewal", daemon=True).start()

    def token(self) -> str:
        """Renews first if the thread has fallen behind, as it does while a laptop sleeps."""
        held = self.held
        if time.time() >= self._lapses and not self._closed.is_set():
            self.replace(held)
        return self.held

    def replace(self, stale: str) -> None:
        """Renews, unless another thread has already replaced `stale`."""
        with self._renewing:
            if self.held != stale:
                return
            try:
                self._adopt(self._renew())
            except NotFound as error:
                detail = "the token was killed, or its task has ended"
                raise TokenRevoked({"code": "token_revoked", "detail": detail}) from error
            if self.on_renewal:
                self.on_renewal(self.held)

    def delegate(self, options: Form, actor: str | None) -> "Lease":
        def exchange(fields: Form) -> Minted:
            subject = {"subject_token": self.token(), "subject_token_type": ACCESS_TOKEN}
            return self.gateway.mint({"grant_type": TOKEN_EXCHANGE, **subject, **fields})

        consent = {"actor_token": actor, "actor_token_type": ACCESS_TOKEN} if actor else {}
        first = exchange({**options, **consent})
        return Lease(self.gateway, first, lambda: exchange({"token_id": first.token_id}), self)

    def end(self) -> None:
        try:
            # A token that cannot be renewed may still have a moment to live.
            with contextlib.suppress(KeyleashError):
                self.token()
            self.gateway.revoke(self.held)
        finally:
            self.close()

    def close(self) -> None:
        self._closed.set()
        for child in list(self._children):
            child.close()
        if self._parent:
            self._parent._children.discard(self)
        self.on_close.close()

    def _adopt(self, minted: Minted) -> None:
        # Tokens expire on whole seconds, so up to one of `expires_in` is already gone.
        life = minted.expires_in - 1
        self.held = minted.access_token
        self._lapses = time.time() + life
        self._pause = max(life / 2, SHORTEST_PAUSE)

    def _keep(self) -> None:
        pause, backoff = self._pause, SHORTEST_PAUSE
        while not self._closed.wait(pause):
            try:
                self.replace(self.held)
                pause, backoff = self._pause, SHORTEST_PAUSE
            except Exception as error:  # An identity of the caller's can raise anything.
                if isinstance(error, TokenRefused):
                    log.info("stopped renewing %s: %s", self.token_id, error)
                    return
                log.warning("cannot renew %s yet: %s", self.token_id, error)
                pause, backoff = backoff, min(2 * backoff, LONGEST_PAUSE, self._pause)
