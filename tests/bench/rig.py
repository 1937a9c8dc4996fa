"""What the benchmarks share: the measured process has core 0, and its load and upstream core 1."""

import contextlib
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness import Authority, Keyleash, background, billing, wait_until
from harness.waiting import free_port

MEASURED, LOAD = ["taskset", "-c", "0"], ["taskset", "-c", "1"]
T = TypeVar("T")

NGINX = """
daemon off; master_process off; pid {port}.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
  keepalive_requests 1000000000; default_type application/json; ssl_protocols TLSv1.3;
  client_body_temp_path spool; proxy_temp_path spool; fastcgi_temp_path spool;
  uwsgi_temp_path spool; scgi_temp_path spool;
  ssl_certificate {cert}; ssl_certificate_key {key};
  {http}
  server {{ listen 127.0.0.1:{port} {ssl}; {server} }}
}}
"""

UPSTREAM = """
if ($http_authorization != "Bearer {secret}") {{ return 401; }}
location /v1/files/ {{ alias files/; }}
location / {{ return 200 '{{"memo":"{memo}"}}'; }}
"""


@dataclass
class Target:
    """A proxy: its process, what comes before `/v1/`, and the token that it wants."""

    pid: int
    base: str
    token: str = "none"


@dataclass
class Run:
    cpu_us: float
    calls_a_second: float
    median_us: float


class Rig(contextlib.ExitStack):
    """A folder, a CA, and nginx as the billing service, which answers with 1 KiB."""

    def __init__(self, tls: bool = True) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (self.folder / "files").mkdir()
        self.authority = Authority(self.folder)
        self.cert, self.key = self.authority.issue("billing.test", "127.0.0.1")
        server = UPSTREAM.format(secret=billing.SECRET, memo=("word " * 205)[:1013])
        _, self.upstream = self.nginx(LOAD, "access_log off;", server, tls)
        self.url = f"{'https' if tls else 'http'}://billing.test"

    def toml(self) -> str:
        """The upstream's part of a service table, as a stand-in gives it."""
        place = f'url = "{self.url}"\nconnect_to = "127.0.0.1:{self.upstream}"\n'
        return f'{place}ca_file = "{self.authority.ca_file}"\n'

    def start(self, command: Sequence[str], port: int) -> int:
        process = self.enter_context(subprocess.Popen(command, cwd=self.folder))
        self.callback(process.kill)
        wait_until(lambda: _listens(port), f"{command[3]} to listen")
        return process.pid

    def nginx(self, core: list[str], http: str, server: str, tls: bool = True) -> tuple[int, int]:
        """Returns its process and port."""
        port, keys = free_port(), {"cert": self.cert, "key": self.key, "ssl": "ssl" * tls}
        config = self.folder / f"{port}.conf"
        config.write_text(NGINX.format(port=port, http=http, server=server, **keys))
        command = [*core, "nginx", "-e", "stderr", "-p", str(self.folder), "-c", str(config)]
        return self.start(command, port), port

    def keyleash(
        self, policy: str, tls: bool = False, core: Sequence[str] = MEASURED, **env: str
    ) -> Keyleash:
        """A serving gateway that has the billing key."""
        folder, ca_file = Path(tempfile.mkdtemp(dir=self.folder)), self.authority.ca_file
        keyleash = Keyleash(folder, ca_file, {"SSL_CERT_FILE": str(ca_file), **env})
        self.callback(keyleash.close)
        if tls:
            keyleash.server["tls"] = f'{{ cert = "{self.cert}", key = "{self.key}" }}'
        keyleash.secret("billing-key", billing.SECRET)
        keyleash.serve(policy, launcher=core)
        return keyleash

    def wrk(
        self, target: Target, path: str, lua: str = "", connections: int = 32, seconds: int = 1
    ) -> Run:
        script = self.folder / f"wrk-{target.pid}.lua"
        script.write_text(lua)
        options = [f"-c{connections}", f"-d{seconds}s", "-t1", "--latency", "-s", str(script)]
        options += ["-H", f"authorization: Bearer {target.token}", target.base + path]
        before = cpu_ns(target.pid)
        report = subprocess.check_output([*LOAD, "wrk", *options], text=True)
        # Logs are written a little later, and count too.
        time.sleep(0.1)
        calls = re.search(r"(\d+) requests in", report)
        median = re.search(r"50%\s+([\d.]+)(us|ms|s)", report)
        assert calls and median and "Non-2xx" not in report, report
        return Run(
            cpu_us=(cpu_ns(target.pid) - before) / int(calls[1]) / 1000,
            calls_a_second=int(calls[1]) / seconds,
            median_us=float(median[1]) * {"us": 1, "ms": 1e3, "s": 1e6}[median[2]],
        )


def extra_cost(
    rig: Rig, base: Target, other: Target, call: tuple[str, str], rounds: int
) -> list[float]:
    """The quartiles of the CPU time that `other` needs beyond `base`, in percent.

    Both are loaded at once: a machine's speed drifts by more than the difference that is sought.
    """
    more = []
    for _ in range(rounds + 1):
        first = background(lambda: rig.wrk(base, *call))
        more.append((rig.wrk(other, *call).cpu_us / first.result().cpu_us - 1) * 100)
    return statistics.quantiles(more[1:])


def task_at(keyleash: Keyleash, agent: str = "support") -> Target:
    assert keyleash.process
    token = keyleash.json("task", "start", "--agent", agent, "--ttl", "1h")["access_token"]
    return Target(keyleash.process.pid, f"{keyleash.gateway}/s/billing", token)


def in_turns(
    contenders: dict[str, T], rounds: int, measure: Callable[[T], float]
) -> dict[str, float]:
    """The median of each. They take turns, so that a noisy minute weighs on all alike."""
    figures: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            figures[name].append(measure(contender))
    # The first round only warms up.
    return {name: statistics.median(values[1:]) for name, values in figures.items()}


def cpu_ns(pid: int) -> int:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads)


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
