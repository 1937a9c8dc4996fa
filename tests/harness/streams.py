"""Long-lived calls to the billing stand-in."""

from collections.abc import Iterator

from websockets.sync.client import ClientConnection, connect

from .clients import Agent, strict_tls
from .exchange import Exchange
from .http1 import Http1Exchange
from .standin import StandIn
from .waiting import PATIENCE


def open_stream(agent: Agent, api: StandIn) -> Iterator[bytes]:
    """An event stream that has begun, and stays silent until the test ends."""

    @api.route("GET /v1/files/feed")
    def feed(exchange: Exchange) -> None:
        exchange.start(headers={"content-type": "text/event-stream"})
        exchange.event("begun")
        api.closed.wait()

    chunks: Iterator[bytes] = agent.get(f"{api.url}/v1/files/feed", stream=True).iter_content(None)
    assert next(chunks).startswith(b"data: begun")
    return chunks


def echo_messages(exchange: Http1Exchange) -> None:
    socket = exchange.websocket(greeting="hello")
    for message in socket:
        socket.send(message)


def open_socket(agent: Agent, api: StandIn) -> ClientConnection:
    """A WebSocket to whatever serves `GET /v1/socket`."""
    return connect(
        f"wss://{api.host}/v1/socket",
        proxy=agent.proxy,
        ssl=strict_tls(agent.keyleash.ca_file),
        open_timeout=PATIENCE,
        close_timeout=1,
        max_size=None,
    )
