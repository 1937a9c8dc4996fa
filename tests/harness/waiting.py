"""Waiting for events, so that no test depends on the speed of the machine."""

import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

# Seconds. Only a failing test waits this long.
PATIENCE = 30.0


def wait_until(probe: Callable[[], T | None], what: str = "the condition") -> T:
    """Polls `probe` and returns its first true result."""
    deadline = time.monotonic() + PATIENCE
    pause = 0.005
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return found


def free_port() -> int:
    """For a server that cannot be told to pick its own port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def free_address() -> str:
    return f"127.0.0.1:{free_port()}"


def background(work: Callable[[], T]) -> Future[T]:
    """Runs `work` on a thread that cannot keep the test run alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
