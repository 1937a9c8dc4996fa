"""The real binary in a throwaway home."""

import json
import os
import signal
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import requests

from .clients import Agent, Session, clean_env
from .waiting import PATIENCE, wait_until

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("KEYLEASH_BIN", ROOT / "target/debug/keyleash")).resolve()

Record = dict[str, Any]


class Keyleash:
    """An initialised home whose listeners take free ports. `serve` starts the gateway."""

    def __init__(
        self, folder: Path, listener_ca: Path | None = None, env: dict[str, str] | None = None
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.home = folder / "home"
        self.policy_file = self.home / "keyleash.toml"
        self.log_file = folder / "serve.log"
        self.env = clean_env(KEYLEASH_HOME=str(self.home), NO_COLOR="1") | (env or {})
        self.process: subprocess.Popen[bytes] | None = None
        self.gateway = self.console = ""
        # Lines for the policy's `[server]` table.
        self.server = {"gateway": '"127.0.0.1:0"', "console": '"127.0.0.1:0"'}
        self._listener_ca = [listener_ca] if listener_ca else []
        self._sessions: list[Session] = [Session(*self._listener_ca)]
        self._children: list[subprocess.Popen[str]] = []
        self.run("init")
        self.write_policy("")

    def run(
        self, *args: str, stdin: str = "", check: bool = True, env: dict[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [BINARY, *args],
            env=self.env | (env or {}),
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )
        assert not check or done.returncode == 0, f"keyleash {' '.join(args)}: {done.stderr}"
        return done

    def json(self, *args: str, env: dict[str, str] | None = None) -> Any:
        return json.loads(self.run(*args, "--json", env=env).stdout)

    def fails(self, *args: str, stdin: str = "", env: dict[str, str] | None = None) -> str:
        """Runs a command that must fail, and returns its message."""
        done = self.run(*args, stdin=stdin, check=False, env=env)
        assert done.returncode > 0 and done.stderr, f"keyleash {' '.join(args)}: {done}"
        assert "panicked" not in done.stderr, done.stderr
        return done.stderr

    def spawn(self, *args: str, **options: Any) -> subprocess.Popen[str]:
        """Starts a command that runs until the test ends, with pipes for input and output."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        options = {"env": self.env, "cwd": self.folder, **pipes, **options}
        self._children.append(subprocess.Popen([BINARY, *args], text=True, **options))
        return self._children[-1]

    def write_policy(self, tables: str) -> None:
        """Writes `tables` below the version and the `[server]` table."""
        server = "".join(f"{key} = {value}\n" for key, value in self.server.items())
        self.policy_file.write_text(f"version = 1\n\n[server]\n{server}\n{tables}")

    def serve(self, tables: str | None = None, launcher: Sequence[str] = ()) -> None:
        assert self.process is None, "already serving"
        if tables is not None:
            self.write_policy(tables)
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*launcher, BINARY, "serve"], env=self.env, cwd=self.folder, stdout=log, stderr=log
            )
        running = wait_until(self._running, "the gateway to listen")
        self.gateway, self.console = (running[name].rstrip("/") for name in ("gateway", "console"))

    def reload(self, tables: str) -> None:
        self.write_policy(tables)
        self.run("reload")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        assert self.process, "not serving"
        self.process.send_signal(how)
        status = self.process.wait(PATIENCE)
        self.process = None
        return status

    def restart(self, how: signal.Signals = signal.SIGTERM) -> None:
        """The ports change; an `Agent` follows them."""
        self.stop(how)
        self.serve()

    def close(self) -> None:
        for process in filter(None, [*self._children, self.process]):
            with process:
                process.kill()
        for session in self._sessions:
            session.close()

    @property
    def http(self) -> Session:
        """A client with no proxy and no token."""
        return self._sessions[0]

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    @property
    def admin_key(self) -> str:
        return (self.home / "admin.key").read_text().strip()

    @cached_property
    def ca_file(self) -> Path:
        path = self.folder / "keyleash-ca.pem"
        path.write_text(self.run("ca").stdout)
        return path

    @property
    def trusted(self) -> list[Path]:
        return [self.ca_file, *self._listener_ca]

    def secret(self, name: str, value: str) -> None:
        self.run("secret", "set", name, stdin=value)

    def user(self, name: str, *roles: str) -> dict[str, str]:
        """Adds a user, and returns the `env` that makes a command theirs."""
        flags = [f"--role={role}" for role in roles]
        return {"KEYLEASH_KEY": self.json("user", "add", name, *flags)["key"]}

    def task(self, agent: str, *flags: str) -> Agent:
        return self.agent(self.json("task", "start", "--agent", agent, *flags))

    def agent(self, minted: Record) -> Agent:
        agent = Agent(self, minted)
        self._sessions.append(agent)
        return agent

    def oauth(self, endpoint: str, auth: Any = None, **fields: object) -> requests.Response:
        return self.http.post(f"{self.gateway}/oauth/{endpoint}", data=fields, auth=auth)

    def pending(self, count: int = 1) -> list[Record]:
        """Waits for at least `count` pending approvals."""

        def enough() -> list[Record] | None:
            approvals = self.json("approvals")
            return approvals if len(approvals) >= count else None

        return wait_until(enough, f"{count} pending approvals")

    def audit(self, *filters: str) -> list[Record]:
        return list(map(json.loads, self.run("audit", "--json", *filters).stdout.splitlines()))

    def recorded(self, count: int = 1, **fields: object) -> list[Record]:
        """Waits for at least `count` audit records that have these fields."""

        def enough() -> list[Record] | None:
            records = [record for record in self.audit() if fields.items() <= record.items()]
            return records if len(records) >= count else None

        return wait_until(enough, f"{count} audit records with {fields}")

    def _running(self) -> Record | None:
        assert self.process and self.process.poll() is None, f"serve exited:\n{self.log}"
        try:
            running: Record = json.loads((self.home / "running.json").read_text())
        except (FileNotFoundError, json.JSONDecodeError):
            return None
        return running if running["pid"] == self.process.pid else None
