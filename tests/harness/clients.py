"""Real clients, set up as an agent's would be."""

import os
import re
import ssl
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Any

import requests
from requests.adapters import HTTPAdapter

from .waiting import PATIENCE

if TYPE_CHECKING:
    from .keyleash import Keyleash

TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
AMBIENT = re.compile(r"PROXY|CERT|SSL|CA_BUNDLE|CAINFO|CAFILE|^KEYLEASH_|^RUST_LOG", re.IGNORECASE)


def clean_env(**extra: str) -> dict[str, str]:
    """This environment without its proxies, trust stores and Keyleash settings."""
    return {name: value for name, value in os.environ.items() if not AMBIENT.search(name)} | extra


def strict_tls(*ca_files: Path) -> ssl.SSLContext:
    """Trusts only `ca_files`, with the checks that Python 3.13 turned on."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    for ca_file in ca_files:
        context.load_verify_locations(ca_file)
    return context


class Session(requests.Session):
    """Ignores the environment, follows no redirect and always has a timeout."""

    def __init__(self, *ca_files: Path) -> None:
        super().__init__()
        self.trust_env = False
        self.mount("https://", _StrictAdapter(strict_tls(*ca_files)))

    def request(self, *args: Any, **options: Any) -> requests.Response:
        return super().request(*args, **{"timeout": PATIENCE, **options, "allow_redirects": False})


class _StrictAdapter(HTTPAdapter):
    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__(pool_maxsize=64)
        self._context = context

    def build_connection_pool_key_attributes(self, *args: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **options)
        return host, {**pool, "ssl_context": self._context}

    def cert_verify(self, *args: Any, **options: Any) -> None:
        """Does nothing, since the original would add the public roots to the context."""


class Agent(Session):
    """The holder of one token: a `requests` session whose proxy is the gateway."""

    def __init__(self, keyleash: "Keyleash", minted: dict[str, Any]) -> None:
        super().__init__(*keyleash.trusted)
        self.keyleash = keyleash
        self.minted = minted
        self.token: str = minted["access_token"]
        self.task_id: str = minted["task_id"]
        self.token_id: str = minted["token_id"]

    @property
    def proxy(self) -> str:
        return self.keyleash.gateway.replace("://", f"://agent:{self.token}@")

    def request(self, *args: Any, **options: Any) -> requests.Response:
        return super().request(*args, **options, proxies={"http": self.proxy, "https": self.proxy})

    def direct(self, method: str, path: str, **options: Any) -> requests.Response:
        """Calls the gateway itself, as in `/s/billing/v1/invoices` or `/v1/self`."""
        headers = {"authorization": f"Bearer {self.token}", **options.pop("headers", {})}
        return self.keyleash.http.request(
            method, self.keyleash.gateway + path, headers=headers, **options
        )

    def env(self, **extra: str) -> dict[str, str]:
        """An environment that sends a program's HTTPS through the gateway."""
        names = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO"]
        trust = dict.fromkeys([*names, "NODE_EXTRA_CA_CERTS"], str(self.keyleash.ca_file))
        proxies = dict.fromkeys(["HTTPS_PROXY", "https_proxy", "http_proxy"], self.proxy)
        return clean_env(**trust, **proxies) | extra

    def curl(self, *args: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command = ["curl", "--disable", "--silent", "--show-error", *args]
        return subprocess.run(
            command, env=self.env(), input=stdin, capture_output=True, timeout=4 * PATIENCE
        )

    def exchange(self, **fields: object) -> requests.Response:
        """Asks for a child token, or with `token_id` for its renewal."""
        subject = {"subject_token": self.token, "subject_token_type": ACCESS_TOKEN}
        actor = {"actor_token_type": ACCESS_TOKEN} if "actor_token" in fields else {}
        return self.keyleash.oauth("token", grant_type=TOKEN_EXCHANGE, **subject, **actor, **fields)

    def delegate(self, **fields: object) -> "Agent":
        reply = self.exchange(**fields)
        assert reply.status_code == 200, reply.text
        return self.keyleash.agent(reply.json())


def refusal(reply: requests.Response) -> tuple[int, str]:
    """The status and code of a reply that must be a well-formed problem."""
    content_type = reply.headers.get("content-type")
    assert content_type == "application/problem+json", f"{reply.status_code} {reply.text[:500]}"
    problem = reply.json()
    assert problem["status"] == reply.status_code and problem["detail"], problem
    return reply.status_code, problem["code"]
