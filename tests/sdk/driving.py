"""Runs any of the SDKs as a process that takes commands, so that one test serves them all."""

import json
import queue
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

from harness import PATIENCE, background, billing
from harness.keyleash import BINARY, ROOT

SDKS = ["python", "python-async", "typescript", "rust"]
DRIVERS = Path(__file__).parent / "drivers"
INVOICE = f"{billing.URL}/v1/invoices/in_1"


class Packages:
    """The wheel and the npm tarball, unpacked in `folder`, with the tests' dependencies."""

    def __init__(self, folder):
        self.folder = folder
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
        subprocess.run(build, cwd=ROOT / "sdk/python", check=True)
        self.wheel = next(folder.glob("*.whl"))
        zipfile.ZipFile(self.wheel).extractall(folder / "site")

        source = shutil.copytree(ROOT / "sdk/typescript", folder / "source")
        (source / "node_modules").symlink_to(ROOT / "node_modules")
        subprocess.run(
            ["npm", "pack", "--silent", "--pack-destination", folder], cwd=source, check=True
        )
        self.tarball = next(folder.glob("*.tgz"))
        with tarfile.open(self.tarball) as archive:
            archive.extractall(folder / "node_modules", filter="data")
        (folder / "node_modules/package").rename(folder / "node_modules/keyleash")
        (folder / "node_modules/undici").symlink_to(ROOT / "node_modules/undici")
        shutil.copy(DRIVERS / "driver.mjs", folder)
        self.env = {"PYTHONPATH": str(folder / "site")}

    def driver(self, sdk):
        return {
            "python": [sys.executable, DRIVERS / "driver.py"],
            "python-async": [sys.executable, DRIVERS / "driver.py", "async"],
            "typescript": ["node", self.folder / "driver.mjs"],
            "rust": [BINARY.parent / "examples/driver"],
        }[sdk]


class Failed(Exception):
    def __init__(self, reply):
        super().__init__(reply)
        self.message, self.code = reply["error"], reply.get("code")
        self.type, self.approval_id = reply.get("type"), reply.get("approval_id")


class Driver:
    def __init__(self, command, env, log_file):
        self.log_file = log_file
        with log_file.open("a") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process = subprocess.Popen(command, env=env, text=True, **pipes)
        self.approvals, self.received, self._replies = queue.Queue(), queue.Queue(), queue.Queue()
        self._reading = background(self._read)

    def send(self, do, patience=PATIENCE, **fields):
        print(json.dumps({"do": do, **fields}), file=self.process.stdin, flush=True)
        reply = self._replies.get(timeout=patience)
        if "error" in reply:
            raise Failed(reply)
        return reply["ok"]

    def start(self, approval_timeout=None, **options):
        waiting = {} if approval_timeout is None else {"approval_timeout": approval_timeout}
        return self.open("start", options=options, **waiting)

    def open(self, do, **fields):
        return Token(self, **self.send(do, **fields))

    def asked(self):
        """The id that the approval callback was given."""
        return self.approvals.get(timeout=PATIENCE)

    def close(self):
        self.process.kill()
        self._reading.result(PATIENCE)
        self.process.communicate()

    def _read(self):
        for message in map(json.loads, self.process.stdout):
            if "event" in message:
                self.approvals.put(message["event"])
            else:
                (self.received if "received" in message else self._replies).put(message)
        self._replies.put({"error": f"the driver exited: {self.log_file.read_text()}"})


class Token:
    def __init__(self, driver, task_id, token_id):
        self.driver, self.task_id, self.token_id = driver, task_id, token_id

    def do(self, action, **fields):
        return self.driver.send(action, on=self.token_id, **fields)

    def delegate(self, actor=None, **options):
        return self.driver.open("delegate", on=self.token_id, options=options, actor=actor)

    def read(self, url=INVOICE):
        return self.do("call", method="GET", url=url)["status"]

    def refund(self, **fields):
        """One that needs approval."""
        body = json.dumps({"invoice": "in_1", "amount": 9000})
        return self.do("call", method="POST", url=f"{billing.URL}/v1/refunds", body=body, **fields)


def refused(code, work, *args, **options):
    """Runs `work`, which must fail with the error of that code."""
    try:
        result = work(*args, **options)
    except Failed as failure:
        assert failure.code == code, failure
        # Rust has one error type, with an enum of codes.
        assert failure.type in (None, code.title().replace("_", "")), failure
        return failure
    raise AssertionError(f"expected {code}, but got {result}")
