"""The ways in which an agent proves who it is."""

import os
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import httpx2

from .errors import KeyleashError, Unreachable

JWT_BEARER = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
ASSERTION_SECONDS = 60


class Identity(Protocol):
    def proof(self, agent: str, gateway: str) -> dict[str, str]:
        """The fields that authenticate one token request."""


@dataclass(frozen=True)
class Secret:
    """A client secret, from `keyleash agent key`."""

    secret: str = field(repr=False)

    def proof(self, agent: str, gateway: str) -> dict[str, str]:
        return {"client_secret": self.secret}


@dataclass(frozen=True)
class Jwt:
    """A platform's JWT, from a file or a function. Platforms rotate it, so it is never kept."""

    source: Path | Callable[[], str]

    def proof(self, agent: str, gateway: str) -> dict[str, str]:
        return _assertion(self.source() if callable(self.source) else read_text(self.source))


@dataclass(frozen=True)
class GitHubActions:
    """The OIDC token of a job that has the permission `id-token: write`."""

    audience: str = "keyleash"

    def proof(self, agent: str, gateway: str) -> dict[str, str]:
        url = httpx2.URL(required("ACTIONS_ID_TOKEN_REQUEST_URL"))
        headers = {"authorization": f"Bearer {required('ACTIONS_ID_TOKEN_REQUEST_TOKEN')}"}
        try:
            reply = httpx2.get(url.copy_add_param("audience", self.audience), headers=headers)
            return _assertion(reply.raise_for_status().json()["value"])
        except (httpx2.HTTPError, ValueError, KeyError) as error:
            raise Unreachable(f"GitHub Actions gave no OIDC token: {error}") from error


@dataclass(frozen=True)
class PrivateKey:
    """`private_key_jwt`, with a P-256 or RSA key in PEM. Needs `keyleash[private-key]`."""

    file: Path
    audience: str | None = None

    def proof(self, agent: str, gateway: str) -> dict[str, str]:
        import jwt
        from cryptography.hazmat.primitives.asymmetric import ec, rsa
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        try:
            key = load_pem_private_key(read_text(self.file).encode(), None)
        except (ValueError, TypeError):
            key = None
        if isinstance(key, rsa.RSAPrivateKey):
            algorithm = "RS256"
        elif isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1):
            algorithm = "ES256"
        else:
            raise KeyleashError(f"{self.file} is not an unencrypted P-256 or RSA key in PEM")
        now = int(time.time())
        claims = {"iss": agent, "sub": agent, "aud": self.audience or gateway, "iat": now}
        once = {"exp": now + ASSERTION_SECONDS, "jti": uuid.uuid4().hex}
        return _assertion(jwt.encode(claims | once, key, algorithm))


def from_env() -> Identity:
    audience = os.environ.get("KEYLEASH_AUDIENCE") or None
    if secret := os.environ.get("KEYLEASH_AGENT_SECRET"):
        return Secret(secret.strip())
    if path := os.environ.get("KEYLEASH_AGENT_JWT_FILE"):
        return Jwt(Path(path))
    if path := os.environ.get("KEYLEASH_AGENT_KEY_FILE"):
        return PrivateKey(Path(path), audience)
    if os.environ.get("ACTIONS_ID_TOKEN_REQUEST_URL"):
        return GitHubActions(audience or GitHubActions.audience)
    raise KeyleashError(
        "set KEYLEASH_AGENT_SECRET, KEYLEASH_AGENT_JWT_FILE or KEYLEASH_AGENT_KEY_FILE"
    )


def required(variable: str) -> str:
    if value := os.environ.get(variable, "").strip():
        return value
    raise KeyleashError(f"{variable} is not set")


def read_text(path: Path) -> str:
    try:
        return Path(path).read_text("utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise KeyleashError(f"cannot read {path}: {error}") from error


def _assertion(jwt: str) -> dict[str, str]:
    return {"client_assertion_type": JWT_BEARER, "client_assertion": jwt}
