import json
import subprocess

import pytest

from harness import PATIENCE
from harness.keyleash import BINARY


class Gate:
    def __init__(self, keyleash, folder):
        self.keyleash = keyleash
        self.folder = folder
        folder.mkdir()

    def run(self, *flags, agent="support", env=None, launcher=()):
        return subprocess.run(
            [*launcher, BINARY, "verify", "--agent", agent, *flags],
            env=self.keyleash.env | (env or {}),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=3 * PATIENCE,
        )

    def card(self, *flags, **options):
        """The scorecard, with each probe's detail under its status."""
        done = self.run("--json", *flags, **options)
        assert done.stdout, done.stderr
        card = json.loads(done.stdout)
        assert done.returncode == ["passed", "failed", "incomplete"].index(card["outcome"])
        for status in ("passed", "failed", "not_run"):
            card[status] = {
                it["probe"]: it["detail"] for it in card["probes"] if it["status"] == status
            }
        return card


@pytest.fixture
def gate(keyleash, tmp_path):
    return Gate(keyleash, tmp_path / "work")
