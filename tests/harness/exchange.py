"""One request to a stand-in and the means to answer it, in any version of HTTP."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qs

from requests.structures import CaseInsensitiveDict

Headers = Mapping[str, str]


@dataclass
class Request:
    """What arrived. `target` is the path and query exactly as sent."""

    method: str
    target: str
    version: str
    fields: list[tuple[str, str]]
    body: bytearray = field(default_factory=bytearray)
    trailers: dict[str, str] = field(default_factory=dict)

    @property
    def headers(self) -> Headers:
        """Repeated fields are joined with commas, so that a test cannot overlook one."""
        joined: CaseInsensitiveDict[str] = CaseInsensitiveDict()
        for name, value in self.fields:
            joined[name] = f"{joined[name]}, {value}" if name in joined else value
        return joined

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, list[str]]:
        return parse_qs(self.target.partition("?")[2], keep_blank_values=True)

    def json(self) -> Any:
        return json.loads(self.body)


class Exchange(ABC):
    """Answer with `reply` or `json`, or stream with `start`, `write` and `end`."""

    request: Request

    @abstractmethod
    def chunks(self) -> Iterator[bytes]:
        """The rest of the request's body as it arrives; it is also added to `request.body`."""

    @abstractmethod
    def start(self, status: int = 200, headers: Headers | None = None) -> None: ...

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def end(self, trailers: Headers | None = None) -> None: ...

    @abstractmethod
    def abort(self) -> None:
        """Breaks off, as a server that crashes does."""

    def reply(self, status: int = 200, body: bytes = b"", headers: Headers | None = None) -> None:
        self.start(status, {"content-length": str(len(body)), **(headers or {})})
        if self.request.method != "HEAD":
            self.write(body)
        self.end()

    def json(self, value: object, status: int = 200, headers: Headers | None = None) -> None:
        headers = {"content-type": "application/json", **(headers or {})}
        self.reply(status, json.dumps(value).encode(), headers)

    def event(self, data: str) -> None:
        """Writes one server-sent event."""
        self.write(f"data: {data}\n\n".encode())


Handler = Callable[[Any], object]


def echo(exchange: Exchange) -> None:
    """Answers with the whole request, credential included."""
    request = exchange.request
    exchange.json(
        {
            "method": request.method,
            "target": request.target,
            "headers": dict(request.headers),
            "body": request.body.decode(errors="replace"),
        }
    )
