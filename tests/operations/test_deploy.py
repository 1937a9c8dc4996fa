"""deploy/, checked with each platform's own tools. No container engine, cluster or systemd runs."""

import json
import re
import subprocess
import tomllib

import kubernetes_validate
import pytest
import yaml
from dockerfile_parse import DockerfileParser

from harness.keyleash import BINARY, ROOT
from operations.tools import compose_project, output

WORKSPACE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]
IMAGE = f"keyleash:{WORKSPACE['version']}"


def test_secrets_are_private_and_never_replaced(deploy):
    before = (deploy / "secrets/gateway.env").read_text()
    assert subprocess.run([deploy / "make-secrets"]).returncode != 0
    assert (deploy / "secrets/gateway.env").read_text() == before
    assert (deploy / "secrets").stat().st_mode & 0o077 == 0
    assert "deploy/secrets" in (deploy / "Dockerfile.dockerignore").read_text().split()


def test_the_image_is_built_from_this_source_and_runs_as_nobody_special(deploy):
    steps = DockerfileParser(str(deploy)).structure
    last = {step["instruction"]: step["value"] for step in steps}
    assert f"rust:{WORKSPACE['rust-version']}-" in steps[1]["value"]
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", last["USER"])
    assert (ROOT / last["COPY"].split()[0]).is_file()
    assert json.loads(last["CMD"])[0] == "serve"


def test_compose(deploy):
    project = compose_project(deploy)
    services, networks = project["services"], project["networks"]
    assert services["agent"]["network_mode"] == "service:relay"
    assert all(networks[name]["internal"] for name in services["relay"]["networks"])
    neighbours = {name for name in services if "agents" in services[name].get("networks", {})}
    assert neighbours == {"relay", "gateway-1", "gateway-2"}
    assert {services[name]["image"] for name in neighbours} == {IMAGE}
    assert [name for name in services if "the-agents-secret" in str(services[name])] == ["relay"]
    assert {name for name in services if "MASTER_KEY" in str(services[name])} == neighbours - {
        "relay"
    }
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


@pytest.mark.parametrize("version", ["1.33", "1.36"])
def test_kubernetes(deploy, version):
    rendered = list(yaml.safe_load_all(output("kubectl", "kustomize", deploy)))
    for resource in rendered:
        kubernetes_validate.validate(resource, version, strict=True)
    specs = {(item["kind"], item["metadata"]["name"]): item.get("spec") for item in rendered}

    pod = specs["Deployment", "agent"]["template"]["spec"]
    (relay,), (agent,) = pod["initContainers"], pod["containers"]
    assert relay["image"] == IMAGE and relay["envFrom"]
    assert not {"env", "envFrom"} & set(agent) and pod["automountServiceAccountToken"] is False
    assert not [volume for volume in pod["volumes"] if "secret" in volume]
    assert pod["hostAliases"][0]["ip"] == specs["Service", "keyleash"]["clusterIP"]

    gateway = specs["StatefulSet", "keyleash"]
    assert specs["NetworkPolicy", "deny-by-default"]["policyTypes"] == ["Ingress", "Egress"]
    assert specs["NetworkPolicy", "agents"]["egress"] == [
        {"to": [{"podSelector": gateway["selector"]}], "ports": [{"port": 7700}]}
    ]
    node = gateway["template"]["spec"]
    variables = {item["name"]: item["value"] for item in node["containers"][0]["env"]}
    stopping = sum(int(variables[f"KEYLEASH_{name}"][:-1]) for name in ("DRAIN", "GRACE"))
    assert stopping < node["terminationGracePeriodSeconds"]


def test_systemd(tmp_path):
    unit = tmp_path / "keyleash.service"
    text = (ROOT / "deploy/systemd/keyleash.service").read_text()
    unit.write_text(text.replace("/usr/local/bin/keyleash", str(BINARY)))
    assert output("systemd-analyze", "verify", unit, stderr=subprocess.STDOUT) == ""
    # An exposure of at most 2.0 in 10.
    output("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
    (tmp_path / "etc").mkdir()
    output(
        "systemd-sysusers",
        "--dry-run",
        f"--root={tmp_path}",
        ROOT / "deploy/systemd/keyleash.sysusers",
    )
