"""A stand-in for the endpoints of GitHub's API that an app uses."""

import base64
import secrets
import threading
from datetime import UTC, datetime, timedelta

import jwt

from credentials.support import bearer
from harness import PATIENCE

INSTALLED = {"contents": "read", "issues": "write", "metadata": "read", "secrets": "write"}
CREDENTIAL = """
credential = { type = "github_app", app_id = 12, installation_id = 77, secret = "app-key" }
"""


class GitHub:
    def __init__(self, server, public_key, api=""):
        self.server, self.public_key = server, public_key
        self.minted, self.live = [], set()
        self.revocation = "works"
        self.minting = threading.Event()
        self.minting.set()
        server.route("*")(self.resource)
        server.route(f"GET {api}/app/installations/77")(self.installation)
        server.route(f"POST {api}/app/installations/77/access_tokens")(self.mint)
        server.route(f"DELETE {api}/installation/token")(self.revoke)

    def check_app(self, request):
        claims = jwt.decode(bearer(request), self.public_key, ["RS256"], issuer="12")
        assert claims["exp"] - datetime.now(UTC).timestamp() <= 600
        assert request.headers["user-agent"]

    def installation(self, exchange):
        self.check_app(exchange.request)
        exchange.json({"account": {"login": "Acme"}, "permissions": INSTALLED})

    def mint(self, exchange):
        self.check_app(exchange.request)
        asked, token = exchange.request.json(), f"ghs_{secrets.token_hex(18)}"
        for name, level in asked["permissions"].items():
            assert INSTALLED[name] in (level, "write")
        self.minted.append((token, asked))
        self.live.add(token)
        self.minting.wait(PATIENCE)
        expires = (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
        exchange.json({"token": token, "expires_at": expires}, 201)

    def revoke(self, exchange):
        if self.revocation == "hangs":
            self.server.closed.wait(PATIENCE)
            return
        if self.revocation == "works":
            self.live.discard(bearer(exchange.request))
        exchange.start(503 if self.revocation == "fails" else 204, {"content-length": "0"})
        exchange.end()

    def resource(self, exchange):
        sent = exchange.request.headers["authorization"]
        token = bearer(exchange.request)
        if sent.startswith("Basic "):
            token = base64.b64decode(sent[6:]).decode().removeprefix("x-access-token:")
        exchange.json({"sent": sent}, 200 if token in self.live else 401)
