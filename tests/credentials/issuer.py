"""A token endpoint that the test steers. Its refresh tokens rotate."""

import threading
from urllib.parse import parse_qsl

from credentials.support import endpoint
from harness import PATIENCE

FIRST = "refresh-token-number-0"


class Issuer:
    def __init__(self, server):
        self.server = server
        self.token_url = endpoint(server.host, server.port, server.ca_file, "/token")
        keys = f'type = "oauth_user", client_id = "app", token_url = {self.token_url}'
        self.credential = f'credential = {{ {keys}, secret = "grant" }}'
        self.forms = []
        self.reply = {"expires_in": 3600}
        self.open = threading.Event()
        self.open.set()
        server.route("POST /token")(self.issue)

    def issue(self, exchange):
        self.forms.append(dict(parse_qsl(exchange.request.body.decode())))
        number = len(self.forms)
        self.open.wait(PATIENCE)
        tokens = {
            "access_token": f"access-token-number-{number}",
            "refresh_token": f"refresh-token-number-{number}",
        }
        exchange.json(tokens | self.reply, 400 if "error" in self.reply else 200)

    def presented(self):
        return [form["refresh_token"] for form in self.forms]
