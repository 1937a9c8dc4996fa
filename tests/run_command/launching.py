"""`keyleash run`, started from a project's folder by one user."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from harness import PATIENCE, billing
from harness.keyleash import BINARY

NOBODY = 65534
INVOICE = f"{billing.URL}/v1/invoices/in_1"
CURL = "curl --silent --show-error --max-time 20"
TOOLS = [Path(sys.executable).parent, *(Path(shutil.which(t)).parent for t in ("node", "java"))]
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


class Desk:
    """A user's home and working folder. With `uid` it is another user."""

    def __init__(self, keyleash, uid=None):
        self.keyleash = keyleash
        self.place = Path(tempfile.mkdtemp(prefix="keyleash-desk-")).resolve()
        self.home, self.folder = self.place / "home", self.place / "home/project"
        self.folder.mkdir(parents=True)
        self.uid = uid
        self.binary = BINARY
        path = SYSTEM_PATH if uid else os.pathsep.join([*map(str, TOOLS), SYSTEM_PATH])
        self.env = {"HOME": str(self.home), "PATH": path, "KEYLEASH_HOME": str(keyleash.home)}
        self._children = []
        if uid:
            self.binary = Path(shutil.copy(BINARY, self.place))

    def go_remote(self, agent="support"):
        """From now on it knows the gateway only by its URL."""
        key = self.keyleash.json("agent", "key", agent)
        del self.env["KEYLEASH_HOME"]
        self.env["KEYLEASH_GATEWAY"] = self.keyleash.gateway
        self.env["KEYLEASH_AGENT_SECRET"] = key["client_secret"]

    def write(self, name, text="", mode=0o644):
        path = (self.folder / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def start(self, command, **options):
        """Starts any program as this user, with pipes."""
        as_user = {}
        if self.uid:
            subprocess.run(["chown", "-hR", f"{self.uid}:{self.uid}", self.place], check=True)
            as_user = {"user": self.uid, "group": self.uid, "extra_groups": []}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        options = {"cwd": self.folder, "text": True, **pipes, **as_user, **options}
        options["env"] = self.env | options.get("env", {})
        self._children.append(subprocess.Popen(command, **options))
        return self._children[-1]

    def call(self, command, check=True, stdin="", **options):
        process = self.start(command, **options)
        output, errors = process.communicate(stdin, timeout=3 * PATIENCE)
        assert "panicked" not in errors, errors
        assert not check or process.returncode == 0, f"{command}:\n{output}\n{errors}"
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def launch(self, *command, flags=(), agent="support"):
        return [self.binary, "run", "--agent", agent, *flags, "--", *command]

    def run(self, script, *flags, agent="support", **options):
        """Runs a shell script under `keyleash run`."""
        return self.call(self.launch("sh", "-ec", script, flags=flags, agent=agent), **options)

    def spawn(self, script, *flags, **options):
        return self.start(self.launch("sh", "-ec", script, flags=flags), **options)

    def outside(self, script):
        """Runs a shell script with no sandbox, and returns its output."""
        return self.call(["sh", "-ec", script]).stdout

    def close(self):
        for child in self._children:
            with child, contextlib.suppress(OSError):
                child.kill()
                child.communicate(timeout=PATIENCE)
        shutil.rmtree(self.place)


def status_of(url, options=""):
    """A shell command that prints the status of a call, or of the CONNECT that was refused."""
    both = "'%{http_connect} %{http_code}'"
    last = r"sed -E 's/.*([1-9][0-9][0-9]).*/\1/'"
    return f"{{ {CURL} -o /dev/null -w {both} {options} {url} || :; echo; }} 2>/dev/null | {last}"


def processes_with(marker):
    """The ids of processes that have `marker` as an argument."""
    found = []
    for command_line in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if marker.encode() in command_line.read_bytes().split(b"\0"):
                found.append(int(command_line.parent.name))
    return found


class Listener:
    """Greets each visitor, and counts them."""

    def __init__(self, family=socket.AF_INET, address=("127.0.0.1", 0)):
        self.socket = socket.create_server(address, family=family)
        self.address = self.socket.getsockname()
        self.visits = 0
        threading.Thread(target=self._greet, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def _greet(self):
        with contextlib.suppress(OSError):
            while True:
                with self.socket.accept()[0] as visitor:
                    self.visits += 1
                    visitor.sendall(b"hello\n")
