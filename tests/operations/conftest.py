import shutil

import pytest

from harness.keyleash import ROOT
from operations.scrape import METRICS_KEY
from operations.tools import output


@pytest.fixture
def keyleash(keyleash):
    keyleash.env["KEYLEASH_METRICS_KEY"] = METRICS_KEY
    return keyleash


@pytest.fixture
def deploy(tmp_path):
    """A copy of deploy/, with secrets made as the manual says."""
    folder = shutil.copytree(
        ROOT / "deploy", tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets")
    )
    output(folder / "make-secrets")
    (folder / "secrets/agent.env").write_text("KEYLEASH_AGENT_SECRET=the-agents-secret\n")
    return folder
