"""A stand-in for Slack's Web API and Socket Mode, which checks messages with Slack's own SDK."""

import json
import uuid

from slack_sdk.models.blocks import Block
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse

from harness import wait_until

BOT_TOKEN = "xoxb-stand-in-0123456789"
APP_TOKEN = "xapp-stand-in-0123456789"
WORKSPACE = "T0HOME"
CHANNEL = "C0APPROVALS"


class Slack:
    def __init__(self, server):
        self.server = server
        self.messages = {}
        self.whispers = []
        self.sockets = []
        self.acknowledged = []
        server.route("POST /api/*")(self._call)
        server.route("GET /link/")(self._connect)

    def toml(self, users='{ U0APPROVER = "approver" }'):
        buttons = f'app_token = {{ secret = "slack-app" }}\nusers = {users}\n' if users else ""
        return (
            '[notify.chat]\ntype = "slack"\nchannel = "#approvals"\n'
            f'bot_token = {{ secret = "slack-bot" }}\n{buttons}'
            + self.server.toml().replace(self.server.url, f"{self.server.url}/api")
        )

    def text(self, ts):
        return "".join(part["text"] for part in parts(self.messages[ts], "text"))

    def buttons(self, ts):
        return {part["action_id"]: part for part in parts(self.messages[ts], "button")}

    def shows(self, ts, words):
        wait_until(lambda: words in self.text(ts), f"the message to say {words!r}")

    def click(self, ts, button, member="U0APPROVER", workspace=WORKSPACE, socket=-1):
        wait_until(lambda: self.sockets, "Socket Mode to connect")
        payload = {
            "type": "block_actions",
            "team": {"id": WORKSPACE},
            "user": {"id": member, "team_id": workspace},
            "container": {"type": "message", "channel_id": CHANNEL, "message_ts": ts},
            "actions": [button],
        }
        envelope = SocketModeRequest("interactive", str(uuid.uuid4()), payload)
        self.sockets[socket].send(json.dumps({"type": envelope.type, **envelope.to_dict()}))
        receipt = SocketModeResponse(envelope.envelope_id).to_dict()
        wait_until(lambda: receipt in self.acknowledged, "the click to be acknowledged")

    def refused(self, *click, **who):
        """Makes a click that must not count, and returns what its maker is told."""
        before = len(self.whispers)
        self.click(*click, **who)
        return wait_until(lambda: self.whispers[before:], "an explanation")[0]["text"]

    def _call(self, exchange):
        method, body = exchange.request.path.removeprefix("/api/"), exchange.request.json()
        token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        if exchange.request.headers["authorization"] != f"Bearer {token}":
            exchange.json({"ok": False, "error": "invalid_auth"})
        else:
            exchange.json({"ok": True, **getattr(self, f"_{method.replace('.', '_')}")(body)})

    def _auth_test(self, _):
        return {"team_id": WORKSPACE}

    def _apps_connections_open(self, _):
        return {"url": f"wss://{self.server.host}/link/?ticket={uuid.uuid4()}"}

    def _chat_postMessage(self, body):
        assert (body["channel"], body["unfurl_links"]) == ("#approvals", False)
        return self._keep(f"1700000000.{len(self.messages):06}", body)

    def _chat_update(self, body):
        assert body["channel"] == CHANNEL and body["ts"] in self.messages
        return self._keep(body["ts"], body)

    def _chat_postEphemeral(self, body):
        self.whispers.append(body)
        return {}

    def _keep(self, ts, body):
        assert [block.to_dict() for block in Block.parse_all(body["blocks"])] == body["blocks"]
        assert all(0 < len(part["text"]) <= 3000 for part in parts(body, "text"))
        self.messages[ts] = body
        return {"channel": CHANNEL, "ts": ts}

    def _connect(self, exchange):
        assert exchange.request.query["ticket"]
        socket = exchange.websocket(greeting='{"type": "hello", "num_connections": 1}')
        self.sockets.append(socket)
        for message in socket:
            self.acknowledged.append(json.loads(message))


def parts(node, kind):
    if node.get("type") == kind:
        yield node
    for child in node.get("blocks", node.get("elements", [])):
        yield from parts(child, kind)
