import base64
import os
import re
import stat
from pathlib import Path

import pytest

from harness import Keyleash, billing, refusal
from harness.billing import SECRET, read

BASIC = "Basic " + base64.b64encode(f"robot:{SECRET}".encode()).decode()

# The policy's words, how a client presents a key of that type, and what the upstream must see.
TYPES = {
    "bearer": (
        billing.BEARER,
        lambda key: {"headers": {"authorization": f"Bearer {key}"}},
        lambda seen: seen.headers["authorization"] == f"Bearer {SECRET}",
    ),
    "header": (
        '{ type = "header", name = "X-Api-Key", secret = "billing-key" }',
        lambda key: {"headers": {"x-api-key": key}},
        lambda seen: seen.headers["x-api-key"] == SECRET,
    ),
    "basic": (
        '{ type = "basic", user = "robot", secret = "billing-key" }',
        lambda key: {"auth": ("robot", key)},
        lambda seen: seen.headers["authorization"] == BASIC,
    ),
    "query": (
        '{ type = "query", name = "key", secret = "billing-key" }',
        lambda key: {"params": {"a": "1", "key": key}},
        lambda seen: seen.query["key"] == [SECRET],
    ),
}


@pytest.mark.parametrize(("credential", "present", "is_attached"), TYPES.values(), ids=TYPES)
def test_the_credential_replaces_what_the_agent_put_there(
    keyleash, api, credential, present, is_attached
):
    keyleash.serve(billing.policy(api, credential=credential))
    agent = keyleash.task("support")
    base_url = f"{keyleash.gateway}/s/billing/v1/invoices/in_1"
    assert read(agent).ok and read(agent, **present("placeholder")).ok
    assert keyleash.http.get(base_url, **present(agent.token)).ok
    assert agent.direct("GET", "/s/billing/v1/invoices/in_1").ok
    assert [is_attached(seen) for seen in api.requests] == [True] * 4
    assert "placeholder" not in repr(api.requests) and agent.token not in repr(api.requests)
    keyleash.recorded(4, kind="call")
    assert agent.token not in repr(keyleash.audit())


def test_a_service_with_no_credential_keeps_cookies_and_ranges(keyleash, api):
    api.route("GET *")(lambda exchange: exchange.reply(206, b"ab", {"set-cookie": "theme=dark"}))
    keyleash.serve(billing.policy(api, credential=""))
    agent = keyleash.task("support")
    reply = agent.direct("GET", "/s/billing/v1/files/a", headers={"range": "bytes=0-1"})
    assert (reply.status_code, reply.headers["set-cookie"]) == (206, "theme=dark")
    assert api.requests[0].headers["range"] == "bytes=0-1"
    assert "authorization" not in api.requests[0].headers


def test_setting_and_removing_a_secret_bind_the_next_call(keyleash, agent, api):
    read(agent)
    keyleash.secret("billing-key", "rotated-0123456789")
    read(agent)
    keyleash.run("secret", "rm", "billing-key")
    reply = read(agent)
    assert refusal(reply) == (503, "credential_unavailable") and "billing-key" in reply.text
    sent = [seen.headers["authorization"] for seen in api.requests]
    assert sent == [f"Bearer {SECRET}", "Bearer rotated-0123456789"]


def test_a_secret_as_people_pipe_it(keyleash, agent, api):
    for piped in [f"{SECRET}\n", f"{SECRET}\r\n", f"\ufeff{SECRET}\r\n"]:
        keyleash.secret("billing-key", piped)
        assert read(agent).status_code == 200
    assert {seen.headers["authorization"] for seen in api.requests} == {f"Bearer {SECRET}"}


def test_an_empty_secret_is_refused_and_the_old_one_kept(keyleash, agent, api):
    assert "empty" in keyleash.fails("secret", "set", "billing-key", stdin="\n")
    read(agent)
    assert api.requests[0].headers["authorization"] == f"Bearer {SECRET}"


def test_a_secret_cannot_add_a_header(keyleash, agent, api):
    keyleash.run("secret", "set", "billing-key", stdin="0123456789\r\nx-added: 1", check=False)
    assert read(agent).status_code in (200, 503)
    assert not [seen for seen in api.requests if "x-added" in seen.headers]


def test_secrets_are_listed_by_name_with_or_without_a_gateway(keyleash, api):
    keyleash.write_policy(billing.policy(api))
    listed = keyleash.json("secret", "list")
    assert [(secret["name"], secret["used_by"]) for secret in listed] == [
        ("billing-key", ["billing"])
    ]
    keyleash.serve()
    assert keyleash.json("secret", "list") == listed
    assert "absent" in keyleash.fails("secret", "rm", "absent")


def test_the_wrong_master_key_is_named(tmp_path):
    def master_key():
        return {"KEYLEASH_MASTER_KEY": base64.b64encode(os.urandom(32)).decode()}

    keyleash = Keyleash(tmp_path, env=master_key())
    keyleash.secret("billing-key", SECRET)
    assert not (keyleash.home / "master.key").exists()
    for wrong in (master_key(), {"KEYLEASH_MASTER_KEY": "c2hvcnQ="}):
        assert re.search("master.key", keyleash.fails("serve", env=wrong), re.IGNORECASE)


def test_the_home_is_private_and_the_gateway_dumps_no_core(keyleash, agent):
    assert stat.S_IMODE(keyleash.home.stat().st_mode) == 0o700
    assert {stat.S_IMODE(key.stat().st_mode) for key in keyleash.home.glob("*.key")} == {0o600}
    limits = Path(f"/proc/{keyleash.process.pid}/limits").read_text()
    assert re.search(r"Max core file size\s+0\s+0\s", limits)
