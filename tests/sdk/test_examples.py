"""The examples run, from packages that pip and npm have installed outside the checkout."""

import re
import subprocess
import sys

import pytest

from harness import PATIENCE, billing
from harness.keyleash import BINARY, ROOT


def install_wheel(packages, folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    python = folder / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run(
        [*pip, "--constraint", ROOT / "tests/requirements.txt", packages.wheel], check=True
    )
    return [python, ROOT / "sdk/python/examples/orchestrator.py"]


def install_tarball(packages, folder):
    folder.mkdir()
    npm = ["npm", "install", "--prefer-offline", "--no-audit", "--no-fund", "--prefix", folder]
    subprocess.run([*npm, packages.tarball], check=True)
    return ["node", folder / "node_modules/keyleash/examples/orchestrator.mjs"]


def built_by_cargo(packages, folder):
    return [BINARY.parent / "examples/orchestrator"]


@pytest.mark.parametrize("install", [install_wheel, install_tarball, built_by_cargo])
def test_the_example_runs_under_the_policy_in_the_manual(
    install, packages, keyleash, stand_in, serve, tmp_path
):
    api = stand_in("billing.example.test")
    api.route("GET /v1/invoices/in_1")(lambda exchange: exchange.json({"amount": 40}))
    keyleash.secret("billing-key", billing.SECRET)
    policy = re.search(r"```toml\n(.*?)```", (ROOT / "docs/sdk.md").read_text(), re.DOTALL)[1]
    env = serve(policy.replace(f'url = "{api.url}"\n', api.toml()))

    command = install(packages, tmp_path / "installed")
    with subprocess.Popen(
        command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as example:
        try:
            approval = keyleash.pending()[0]["id"]
            keyleash.run("approve", approval)
            output, _ = example.communicate(timeout=PATIENCE)
        finally:
            example.kill()

    assert example.returncode == 0
    assert output.splitlines() == [
        "the invoice is for 40",
        "the researcher may not refund",
        f"waiting for: keyleash approve {approval}",
        "refunded: 200",
    ]
    assert [seen.method for seen in api.requests] == ["GET", "POST"]
    assert keyleash.json("task", "list") == []
