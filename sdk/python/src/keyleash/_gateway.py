"""The gateway's own API."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx2

from .errors import KeyleashError, Refused, Unreachable

DEFAULT_URL = "http://127.0.0.1:7700"
CODE_HEADER = "keyleash-code"
PATIENCE = 30.0

Form = Mapping[str, str | int | list[str] | None]


@dataclass(frozen=True)
class Minted:
    access_token: str = field(repr=False)
    expires_in: int
    task_id: str
    token_id: str


class Gateway:
    def __init__(self, url: str | None) -> None:
        self.url = (url or os.environ.get("KEYLEASH_GATEWAY") or DEFAULT_URL).strip().rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise KeyleashError(f"the gateway `{self.url}` is not an http:// or https:// URL")
        self.address = httpx2.URL(self.url)
        self.tls = httpx2.create_ssl_context()

    def mint(self, form: Form) -> Minted:
        fields = {name: value for name, value in form.items() if value is not None}
        reply = self._send("POST", "/oauth/token", data=fields).json()
        return Minted(*(reply[name] for name in Minted.__dataclass_fields__))

    def revoke(self, token: str) -> None:
        self._send("POST", "/oauth/revoke", data={"token": token})

    def describe(self, token: str) -> dict[str, Any]:
        headers = {"authorization": f"Bearer {token}"}
        return dict(self._send("GET", "/v1/self", headers=headers).json())

    def ca(self) -> str:
        return self._send("GET", "/ca.pem").text

    def _send(self, method: str, path: str, **options: Any) -> httpx2.Response:
        # These calls are minutes apart, so no connection is kept; and never through a proxy.
        try:
            with httpx2.Client(verify=self.tls, trust_env=False, timeout=PATIENCE) as client:
                reply = client.request(method, self.url + path, **options)
        except httpx2.TransportError as error:
            raise Unreachable(f"cannot reach {self.url}: {error}") from error
        if not reply.is_success:
            raise failure(reply)
        return reply


def expect_permit(reply: httpx2.Response) -> None:
    if reply.status_code != httpx2.codes.NO_CONTENT:
        raise failure(reply)


def failure(reply: httpx2.Response) -> KeyleashError:
    if not reply.content and (code := reply.headers.get(CODE_HEADER)):
        return Refused.of({"code": code, "detail": code})  # The reply to a HEAD has no body.
    try:
        return Refused.of(reply.json())
    except (ValueError, KeyError, TypeError):
        return Unreachable(f"the gateway's address answered {reply.status_code}, not as Keyleash")
