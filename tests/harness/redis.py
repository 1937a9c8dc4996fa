"""A real redis-server on loopback, and a link to it that can be cut."""

import contextlib
import signal
import socket
import subprocess
import threading
from pathlib import Path

from .waiting import PATIENCE, free_port, wait_until


class Redis:
    """Keeps its data in an append-only file, unless `settings` say otherwise."""

    def __init__(self, folder: Path, *settings: str, sentinel: bool = False) -> None:
        folder.mkdir(parents=True)
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        durable = [] if sentinel else ['save ""', "appendonly yes", "repl-diskless-sync-delay 0"]
        lines = ["bind 127.0.0.1", f"port {self.port}", f"dir {folder}", *durable, *settings]
        (folder / "redis.conf").write_text("\n".join(lines) + "\n")
        self._command = ["redis-server", str(folder / "redis.conf"), *["--sentinel"] * sentinel]
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_until(lambda: self.cli("PING").startswith(("PONG", "NOAUTH")), "Redis to start")

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        self.process.send_signal(how)
        self.process.wait(PATIENCE)

    def cli(self, *command: str) -> str:
        arguments = ["redis-cli", "-p", str(self.port), "--raw", *command]
        done = subprocess.run(arguments, capture_output=True, timeout=PATIENCE)
        return done.stdout.decode(errors="replace")

    def copy(self, master: "Redis") -> None:
        """Becomes a replica of `master`, and returns once it has caught up."""
        self.cli("REPLICAOF", "127.0.0.1", str(master.port))
        wait_until(lambda: "master_link_status:up" in self.cli("INFO", "replication"), "a replica")


class Wire:
    """Forwards a port to a Redis. Cut, it swallows everything, as a partition does."""

    def __init__(self, redis: Redis) -> None:
        self.redis = redis
        self.is_cut = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets: list[socket.socket] = []
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def lead_to(self, redis: Redis) -> None:
        """Drops every connection, and mends the wire."""
        self.redis = redis
        sockets, self._sockets = self._sockets, []
        for end in sockets:
            _hang_up(end)
        self.is_cut = False

    def close(self) -> None:
        _hang_up(self._listener)
        self.lead_to(self.redis)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket()
                if far.connect_ex(("127.0.0.1", self.redis.port)) != 0:
                    near.close()
                    far.close()
                    continue
                for pair in (near, far), (far, near):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(pair[0])
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if not self.is_cut:
                    sink.sendall(data)
        _hang_up(sink)


def _hang_up(end: socket.socket) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
