"""The compose file's commands, variables and mounts, as plain processes on loopback."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

from dockerfile_parse import DockerfileParser

from harness import clean_env, wait_until
from harness.keyleash import BINARY
from harness.waiting import free_address
from operations.tools import compose_project, output


class Rehearsal:
    def __init__(self, deploy, root, stack):
        self.deploy, self.root, self.stack = deploy, root, stack
        self.project = compose_project(deploy)
        self.image = DockerfileParser(str(deploy))
        # What stands in for each of the containers' names and paths.
        self.swaps = {"$$": "$", "/run/keyleash": f"{root}/run", "/etc/keyleash": f"{root}/etc"}
        (root / "bin").mkdir(parents=True)
        (root / "bin/keyleash").symlink_to(BINARY)
        gateway = self.project["services"]["gateway-1"]
        for kind in ("configs", "secrets"):
            for mount in gateway[kind]:
                target = Path(self.swap(mount["target"]))
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.project[kind][mount["source"]]["file"], target)

    def swap(self, text):
        for old, new in self.swaps.items():
            text = text.replace(old, new)
        return text

    def env(self, name):
        variables = self.image.envs | self.project["services"][name].get("environment", {})
        variables |= {"KEYLEASH_HOME": f"{self.root}/{name}/home"}
        path = f"{self.root}/bin:{os.environ['PATH']}"
        return clean_env(PATH=path, **{key: self.swap(text) for key, text in variables.items()})

    def start(self, name, *command):
        process = subprocess.Popen([*map(self.swap, command)], env=self.env(name), cwd=self.root)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)

    def wait_for(self, path):
        wait_until((self.root / path).exists, path)
        return (self.root / path).read_text()


def test_the_agent_reaches_a_service_with_a_secret_that_another_node_was_given(
    deploy, tmp_path, stand_in
):
    api, redis_port = stand_in("billing.example.test"), free_address().partition(":")[2]
    policy = (deploy / "keyleash.toml").read_text().replace(f'url = "{api.url}"\n', api.toml())
    for port in (7700, 7701):
        policy = policy.replace(f"0.0.0.0:{port}", "127.0.0.1:0")
    (deploy / "keyleash.toml").write_text(policy)

    with ExitStack() as stack:
        run = Rehearsal(deploy, tmp_path / "root", stack)
        services, entrypoint = run.project["services"], str(deploy / "entrypoint")
        run.swaps["redis:6379"] = f"127.0.0.1:{redis_port}"
        *shell, script = services["redis"]["command"]
        run.start("redis", *shell, f"{script} --bind 127.0.0.1 --port {redis_port}")
        ping = run.swap(services["redis"]["healthcheck"]["test"][1])
        ping = ping.replace("redis-cli", f"redis-cli -p {redis_port}")
        wait_until(lambda: subprocess.run(ping, shell=True, env=run.env("redis")).returncode == 0)

        for node in ("gateway-1", "gateway-2"):
            run.start(node, entrypoint, *json.loads(run.image.cmd))
            gateway = json.loads(run.wait_for(f"{node}/home/running.json"))["gateway"]
        admin = run.env("gateway-1")
        output(BINARY, "secret", "set", "billing-key", input="the-billing-secret", env=admin)
        key = json.loads(output(BINARY, "agent", "key", "example", "--json", env=admin))

        run.swaps["the-agents-secret"] = key["client_secret"]
        run.swaps["https://keyleash:7700"] = gateway.replace("127.0.0.1", "localhost")
        run.start("relay", entrypoint, *services["relay"]["command"], "--listen", "127.0.0.1:0")
        variables = run.wait_for("run/env")
        assert "HTTPS_PROXY" in variables and key["client_secret"] not in variables
        agent = [*services["agent"]["entrypoint"], *services["agent"]["command"]]
        assert output(*map(run.swap, agent)) == '{"ok": true}'
    assert api.requests[0].headers["authorization"] == "Bearer the-billing-secret"
