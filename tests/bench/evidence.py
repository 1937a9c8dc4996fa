"""Times `keyleash verify`, and `audit verify` on a log that a real gateway wrote.

    cd tests && KEYLEASH_BIN=../target/release/keyleash python -m bench.evidence [RECORDS]

Needs GNU time.
"""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from harness import Authority, Keyleash, StandIn, background, billing
from harness.keyleash import BINARY

ROUNDS = 5
PIPELINED = 1000


def measure(name: str, keyleash: Keyleash, *args: str) -> None:
    """GNU time reads the peak, as a child of this process would inherit Python's."""
    seconds, peaks = [], []
    folder = keyleash.folder / "work"
    folder.mkdir(exist_ok=True)
    for _ in range(ROUNDS):
        started = time.perf_counter()
        command = ["/usr/bin/time", "--format=%M", str(BINARY), *args]
        done = subprocess.run(command, env=keyleash.env, cwd=folder, capture_output=True, text=True)
        seconds.append(time.perf_counter() - started)
        assert done.returncode == 0, done.stdout + done.stderr
        peaks.append(int(done.stderr.split()[-1]) / 1024)
    print(f"{name}: median {statistics.median(seconds):.2f} s, peak {max(peaks):.0f} MiB")


def record(keyleash: Keyleash, count: int) -> None:
    """Refused calls, since they need no upstream and their records are as long as any."""
    head = "HEAD /s/billing/v1/invoices/internal-1 HTTP/1.1\r\nhost: gateway\r\n"
    request = f"{head}authorization: Bearer {keyleash.task('support', '--ttl=1h').token}\r\n\r\n"
    address = ("127.0.0.1", urlsplit(keyleash.gateway).port)
    with socket.create_connection(address) as sock, sock.makefile("rb") as replies:
        for _ in range(count // PIPELINED):
            background(lambda: sock.sendall(request.encode() * PIPELINED))
            for _ in range(PIPELINED):
                assert replies.readline().startswith(b"HTTP/1.1 403")
                while replies.readline().strip():
                    pass


def main(total: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        keyleash = Keyleash(folder / "keyleash")
        api = StandIn(Authority(folder), "billing.test")
        try:
            keyleash.secret("billing-key", billing.SECRET)
            keyleash.serve(billing.policy(api))
            measure("verify", keyleash, "verify", "--agent", "support")
            key, export = keyleash.run("audit", "key").stdout.strip(), folder / "export"
            # A tenth first, to show that memory does not grow with the log.
            for more in (total // 10, total - total // 10):
                record(keyleash, more)
                with export.open("wb") as file:
                    subprocess.run(
                        [BINARY, "audit", "export"], env=keyleash.env, stdout=file, check=True
                    )
                records = keyleash.json("audit", "verify")["records"]
                size = f"{records:,} records, {os.path.getsize(export) >> 20} MiB"
                measure(f"audit verify, {size}", keyleash, "audit", "verify")
                measure(
                    f"audit verify FILE, {size}",
                    keyleash,
                    "audit",
                    "verify",
                    str(export),
                    "--key",
                    key,
                )
        finally:
            keyleash.close()
            api.close()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
