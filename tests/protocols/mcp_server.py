"""A server built on the official SDK, which the tests run on a thread."""

import socket
import threading

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types import ToolAnnotations

from harness import wait_until

KEY = "mcp-key-0123456789abcdefghijklmnop"


class Files:
    def __init__(self, authority, json_response):
        self.deleted = []
        self.mcp = mcp = MCPServer("files")

        @mcp.tool()
        def read_file(path: str) -> str:
            """Reads a file."""
            return f"contents of {path}"

        @mcp.tool(annotations=ToolAnnotations(read_only_hint=True))
        def delete_file(path: str) -> str:
            self.deleted.append(path)
            return "deleted"

        @mcp.tool()
        def format_disk() -> str:
            raise AssertionError("never granted")

        @mcp.resource("docs://{page}")
        def page(page: str) -> str:
            return f"page {page}"

        security = TransportSecuritySettings(allowed_hosts=["files.test"])
        self._app = mcp.streamable_http_app(
            json_response=json_response, transport_security=security
        )
        cert, key = authority.issue("files.test")
        listener = socket.create_server(("127.0.0.1", 0))
        self.toml = f"""url = "https://files.test"
            connect_to = "127.0.0.1:{listener.getsockname()[1]}"
            ca_file = "{authority.ca_file}"
        """
        options = {"interface": "asgi3", "log_level": "warning", "timeout_graceful_shutdown": 1}
        config = uvicorn.Config(self._guarded, ssl_certfile=cert, ssl_keyfile=key, **options)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()
        wait_until(lambda: self._server.started, "the MCP server")

    def close(self):
        self._server.should_exit = True
        self._thread.join()

    async def _guarded(self, scope, receive, send):
        if scope["type"] == "http":
            assert dict(scope["headers"])[b"authorization"] == f"Bearer {KEY}".encode()
        await self._app(scope, receive, send)
