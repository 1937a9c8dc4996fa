"""`service add` finds a mirror from real npm and pip, which then install through the gateway."""

import io
import json
import subprocess
import sys
import tarfile
import zipfile

import pytest

from harness import background

RULES = """
[agents.builder]
owner = "platform"
allow = ["{name}:@read"]
ask = [{{ grant = "{name}:@read", when = "!(params.package in ['listed'])" }}]
"""


@pytest.fixture
def mirror(stand_in):
    """An index and a separate download host, each named by its loopback address."""
    index, files = stand_in("index.test", tls=False), stand_in("files.test", tls=False)
    index.url, files.url = f"http://{index.address}", f"http://{files.address}"
    return index, files


def serve(keyleash, name, **variables):
    added = keyleash.json("service", "add", name, env=variables)
    with keyleash.policy_file.open("a") as policy:
        policy.write(RULES.format(name=name))
    keyleash.serve()
    return added["toml"], keyleash.task("builder")


def approve_until_done(keyleash, install):
    installing, asked = background(install), []
    for _ in range(2):
        [approval] = keyleash.pending()
        asked.append(approval["summary"])
        keyleash.run("approve", approval["id"])
    installing.result()
    return asked


def run(command, agent, folder, **variables):
    env = {
        name: value
        for name, value in agent.env().items()
        if not name.lower().startswith(("pip_", "npm_"))
    }
    env |= {"HOME": str(folder), "https_proxy": agent.proxy, **variables}
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_npm(keyleash, mirror, tmp_path):
    index, files = mirror

    @index.route("GET /npm/*")
    def packument(exchange):
        name = exchange.request.path.rsplit("/", 1)[1]
        dist = {"tarball": f"{files.url}/blobs/{name}/-/{name}-1.0.0.tgz"}
        versions = {"1.0.0": {"name": name, "version": "1.0.0", "dist": dist}}
        exchange.json({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions})

    @files.route("GET /blobs/*")
    def tarball(exchange):
        manifest = json.dumps(
            {"name": exchange.request.path.split("/")[2], "version": "1.0.0"}
        ).encode()
        entry, packed = tarfile.TarInfo("package/package.json"), io.BytesIO()
        entry.size = len(manifest)
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            archive.addfile(entry, io.BytesIO(manifest))
        exchange.reply(200, packed.getvalue())

    registry = {
        "npm_config_registry": f"{index.url}/npm/",
        "NPM_CONFIG_REGISTRY": f"{index.url}/npm/",
    }
    toml, agent = serve(keyleash, "npm", **registry)
    assert f'hosts = ["{files.url}/blobs"]' in toml
    flags = ["--no-audit", "--no-fund", "--no-update-notifier", "--prefix=."]
    asked = approve_until_done(
        keyleash,
        lambda: run(["npm", "install", "listed", "other", *flags], agent, tmp_path, **registry),
    )
    assert asked == ["Look up the npm package other", "Download other 1.0.0 from npm"]
    assert (tmp_path / "node_modules/listed").is_dir() and (
        tmp_path / "node_modules/other"
    ).is_dir()


def test_pip(keyleash, mirror, tmp_path):
    index, files = mirror

    @index.route("GET /simple/*")
    def page(exchange):
        wheel = f"{exchange.request.path.split('/')[2]}-1.0-py3-none-any.whl"
        link = f'<!DOCTYPE html><a href="{files.url}/packages/ab/{wheel}">{wheel}</a>'
        exchange.reply(200, link.encode(), {"content-type": "text/html"})

    @files.route("GET /packages/*")
    def wheel(exchange):
        name, packed = exchange.request.path.rsplit("/", 1)[1].split("-")[0], io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr(
                f"{name}-1.0.dist-info/METADATA",
                f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            )
            archive.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        exchange.reply(200, packed.getvalue())

    config = tmp_path / "pip.conf"
    config.write_text(
        f"[global]\nindex-url = {index.url}/simple\ndisable-pip-version-check = true\n"
    )
    keyleash.env = {
        name: value for name, value in keyleash.env.items() if not name.startswith(("PIP_", "UV_"))
    }
    toml, agent = serve(keyleash, "pypi", PIP_CONFIG_FILE=str(config))
    assert f'hosts = ["{files.url}"]' in toml
    command = [sys.executable, "-m", "pip", "download", "listed", "other"]
    asked = approve_until_done(
        keyleash, lambda: run(command, agent, tmp_path, PIP_CONFIG_FILE=str(config))
    )
    assert asked == ["Look up the Python package other", "Download the Python package other 1.0"]
    assert len(list(tmp_path.glob("*.whl"))) == 2


def test_cargos_mirror_is_found_from_its_configuration(keyleash, mirror, tmp_path):
    index, files = mirror
    index.route("GET /index/config.json")(
        lambda exchange: exchange.json({"dl": f"{files.url}/crates"})
    )
    (tmp_path / "config.toml").write_text(
        'source.crates-io.replace-with = "mirror"\n'
        f'source.mirror.registry = "sparse+{index.url}/index/"'
    )
    _, agent = serve(keyleash, "cargo", CARGO_HOME=str(tmp_path))
    for url in [f"{index.url}/index/li/st/listed", f"{files.url}/crates/listed/1.0.0/download"]:
        assert agent.get(url).status_code == 200
