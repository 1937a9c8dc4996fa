"""Keyleash installs and runs outside the checkout."""

import json
import os
import shutil
import subprocess
import tarfile
import tomllib

import pytest

from harness import clean_env
from harness.keyleash import BINARY, ROOT

WORKSPACE = tomllib.loads((ROOT / "Cargo.toml").read_text())
VERSION = WORKSPACE["workspace"]["package"]["version"]

pytestmark = pytest.mark.timeout(1200)


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, check=True)


@pytest.fixture
def repository(tmp_path):
    """The working tree's files as the one commit of a new repository."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    folder = tmp_path / "repository"
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    author = ["-c", "user.name=tests", "-c", "user.email=tests@example.test"]
    for step in [["init"], ["add", "--all"], [*author, "commit", "--message", "All"]]:
        run("git", *step, cwd=folder)
    return folder


@pytest.fixture
def install_and_demo(tmp_path):
    """Compiles only Keyleash's own crates: the dependencies come from the tests' build."""
    target = tmp_path / "target"
    for part in [".fingerprint", "build", "deps"]:
        own = shutil.ignore_patterns("*keyleash*", "driver-*", "orchestrator-*", "*.o")
        shutil.copytree(BINARY.parent / part, target / "debug" / part, ignore=own, symlinks=True)

    def install(*source):
        places = ["--root", tmp_path / "installed", "--target-dir", target]
        command = ["cargo", "install", "--debug", "--locked", *places, *source]
        subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"CARGO_INCREMENTAL": "0"}, check=True
        )
        for folder in ["repository", "crates", "target"]:
            shutil.rmtree(tmp_path / folder, ignore_errors=True)
        demo = [tmp_path / "installed/bin/keyleash", "demo"]
        subprocess.run(demo, cwd=tmp_path, env=clean_env(), stdin=subprocess.DEVNULL, check=True)

    return install


def test_from_git(repository, install_and_demo):
    install_and_demo("--git", repository.as_uri(), "keyleash")


def test_from_the_output_of_cargo_package(repository, install_and_demo, tmp_path):
    crates = tmp_path / "crates"
    run("cargo", "package", "--workspace", "--no-verify", "--target-dir", crates, cwd=repository)
    for crate in (crates / "package").glob("*.crate"):
        with tarfile.open(crate) as archive:
            assert {f"{crate.stem}/LICENSE", f"{crate.stem}/README.md"} <= set(archive.getnames())
            archive.extractall(crates, filter="data")

    # The unpacked crates stand in for the registry. With our profile, no dependency is rebuilt.
    names = [name for name in WORKSPACE["workspace"]["dependencies"] if name.startswith("keyleash")]
    profile = dict(WORKSPACE["profile"]["dev"])
    settings = [
        *(f'patch.crates-io.{name}.path = "{crates}/{name}-{VERSION}"' for name in names),
        *(
            f"profile.dev.package.{name}.{key} = {json.dumps(value)}"
            for name, keys in profile.pop("package").items()
            for key, value in keys.items()
        ),
        *(f"profile.dev.{key} = {json.dumps(value)}" for key, value in profile.items()),
    ]
    config, main = crates / "config.toml", crates / f"keyleash-{VERSION}"
    config.write_text("\n".join(settings))
    run("cargo", "update", "--workspace", "--config", config, cwd=main)
    install_and_demo("--config", config, "--path", main)


def test_the_sdks_have_the_workspaces_version():
    python = tomllib.loads((ROOT / "sdk/python/pyproject.toml").read_text())["project"]
    node = json.loads((ROOT / "sdk/typescript/package.json").read_text())
    assert python["version"] == node["version"] == VERSION


def test_the_release_workflow_passes_actionlint():
    run("actionlint", ROOT / ".github/workflows/release.yml", cwd=ROOT)
