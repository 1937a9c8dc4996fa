"""A git host: the real `git http-backend` behind a stand-in."""

import base64
import os
import signal
import subprocess

from harness import PATIENCE, clean_env

TOKEN = "ghp_forge0123456789abcdefghijklmnopqrstuv"
IDENTITY = {
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_AUTHOR_NAME": "agent",
    "GIT_AUTHOR_EMAIL": "agent@example.test",
    "GIT_COMMITTER_NAME": "agent",
    "GIT_COMMITTER_EMAIL": "agent@example.test",
    "LC_ALL": "C",
}


def git(folder, *args, env=None, check=True):
    env = (env or clean_env()) | IDENTITY
    # Known fault: over HTTP/2 a refused push sometimes hangs. Drop this setting with the fix.
    command = ["git", "-c", "http.version=HTTP/1.1", *args]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=env, process_group=0, **pipes) as process:
        try:
            output = process.communicate(timeout=6 * PATIENCE)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)  # git's helpers would outlive it.
            raise
    done = subprocess.CompletedProcess(args, process.returncode, *output)
    assert not check or done.returncode == 0, done.stderr
    return done


class Forge:
    """Has the repositories acme/app and acme/vault, each with one commit on main."""

    def __init__(self, service, folder, authorization):
        self.service = service
        self.folder = folder
        self._authorization = authorization
        folder.mkdir()
        git(folder, "init", "--initial-branch=main", "seed")
        git(folder / "seed", "commit", "--allow-empty", "--message=Start")
        for name in ["app", "vault"]:
            git(folder, "clone", "--bare", "seed", f"acme/{name}.git")
            git(folder / f"acme/{name}.git", "config", "receive.advertisePushOptions", "true")
        for pattern in ["GET */info/refs", "POST */git-*-pack"]:
            service.route(pattern)(self._serve)

    def refs(self):
        listed = git(
            self.folder / "acme/app.git", "for-each-ref", "--format=%(refname) %(objectname)"
        )
        return dict(line.split() for line in listed.stdout.splitlines())

    def _serve(self, exchange):
        request = exchange.request
        if request.headers.get("authorization") != self._authorization:
            return exchange.reply(401)
        variables = {
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.target.partition("?")[2],
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
        }
        env = clean_env(**variables, **IDENTITY)
        done = subprocess.run(
            ["git", "http-backend"], env=env, input=request.body, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        exchange.reply(int(headers.pop("Status", "200")[:3]), body, headers)


def basic(user):
    return "Basic " + base64.b64encode(f"{user}:{TOKEN}".encode()).decode()
