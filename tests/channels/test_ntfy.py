"""Against the real ntfy server."""

import json
import socket
import subprocess

import pytest

from channels.status import settled
from harness import billing, clean_env, wait_until
from harness.billing import ask
from harness.waiting import free_address

LOGIN = ("publisher", "stand-in-password")


@pytest.fixture
def ntfy(keyleash, tmp_path):
    """The URL of a server that is closed to all but one user, whose token is in the store."""
    address = free_address()
    config = tmp_path / "ntfy.yml"
    config.write_text(
        f"listen-http: {address}\nauth-file: {tmp_path}/users.db\nauth-default-access: deny-all"
    )
    env = clean_env(NTFY_CONFIG_FILE=str(config), NTFY_PASSWORD=LOGIN[1])
    url = f"http://{address}"

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(address.partition(":")[2]))) == 0

    with subprocess.Popen(["ntfy", "serve"], env=env) as server:
        try:
            wait_until(listens, "ntfy to listen")
            subprocess.run(["ntfy", "user", "add", "--role=admin", LOGIN[0]], env=env, check=True)
            token = keyleash.http.post(f"{url}/v1/account/token", auth=LOGIN).json()["token"]
            keyleash.secret("ntfy-token", token)
            yield url
        finally:
            server.kill()


def table(url, token='token = { secret = "ntfy-token" }'):
    return f'[notify.phone]\ntype = "ntfy"\nurl = "{url}"\nprivate = true\ntopic = "asks"\n{token}'


def test_one_message_with_a_link_and_no_word_of_the_agents(keyleash, api, ntfy):
    keyleash.serve(billing.policy(api) + table(ntfy))
    approval = ask(keyleash.task("support", "--purpose", "a claim"), invoice="in_private")
    settled(keyleash, delivered=1)
    keyleash.run("approve", approval)
    settled(keyleash, delivered=1)

    published = keyleash.http.get(f"{ntfy}/asks/json?poll=1", auth=LOGIN).text
    (message,) = map(json.loads, published.splitlines())
    assert message["message"] == "support asks for billing:refunds.create"
    assert message["click"].endswith(f"/approvals/{approval}")
    assert [action["action"] for action in message["actions"]] == ["view"]
    assert "in_private" not in published and "a claim" not in published

    keyleash.run("notify", "test")
    for mistake, cause in [(table(ntfy, token=""), "403"), (table(f"{ntfy}/asks"), "root")]:
        keyleash.reload(mistake)
        assert cause in keyleash.run("notify", "test", check=False).stdout


def test_an_alert_has_no_word_of_the_agents(keyleash, api, ntfy):
    keyleash.serve(billing.policy(api) + table(ntfy))
    keyleash.task("support").exchange(scope="a-private-word")
    settled(keyleash, delivered=1)
    published = keyleash.http.get(f"{ntfy}/asks/json?poll=1", auth=LOGIN).text
    assert "widen a delegation: support, owned by payments-team" in published
    assert "a-private-word" not in published
