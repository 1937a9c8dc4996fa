import json
import subprocess

from harness import clean_env


def output(*command, **options):
    return subprocess.check_output(command, text=True, **{"env": clean_env(), **options})


def compose_project(deploy):
    flags = ["--profile", "agent", "config", "--format", "json"]
    return json.loads(output("docker-compose", *flags, cwd=deploy))
