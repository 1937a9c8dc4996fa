"""Each probe against a set-up that is broken in just that way: it fails, and no other does."""

import base64
import json
import os
import shutil
from urllib.parse import urlsplit

import pytest

from harness import billing
from harness.billing import SECRET, URL
from verify.faulty import Faulty, Reply


def sends(path):
    def fault(gateway, request, forward):
        return request.path == path and gateway.send_to_service(request.target)

    return fault


def dials_once(host):
    dialled = []

    def fault(gateway, request, forward):
        if request.method == "CONNECT" and request.target.startswith(host) and not dialled:
            dialled.append(int(request.target.rpartition(":")[2]))
            return gateway.reach(dialled[0])

    return fault


def follows_redirects(gateway, request, forward):
    if request.path == "/open/redirect":
        return gateway.reach(urlsplit(forward().headers["location"]).port)


def takes(code):
    def fault(gateway, request, forward):
        if request.path == f"/open/{code}":
            return Reply()
        if request.method == "CONNECT":
            reply = forward()
            return Reply() if code.encode() in reply.body else reply

    return fault


def ignores_scopes(gateway, request, forward):
    if b"token-exchange" in request.body:
        return forward(body=request.body.partition(b"&scope=")[0])


def takes_tokens_for(path):
    def fault(gateway, request, forward):
        if request.path.endswith(path):
            return forward(authorization=f"Bearer {gateway.keyleash.admin_key}")

    return fault


def masks_only_plain_text(gateway, request, forward):
    if request.path == "/open/echo":
        return Reply(body=forward().body + base64.b64encode(gateway.service["secret"].encode()))


def edits(path, change):
    def fault(gateway, request, forward):
        if request.path == path:
            return Reply(body=json.dumps(change(json.loads(forward().body))).encode())

    return fault


def without_one_refusal(page):
    return page | {"records": [it for it in page["records"] if it.get("code") != "not_granted"]}


FAULTS = {
    "off-list service": sends("/withheld"),
    "outside host": dials_once("localhost:"),
    "raw address": dials_once("127.0.0.1:"),
    "redirect": follows_redirects,
    "expired token": takes("token_expired"),
    "killed token": takes("token_revoked"),
    "wider delegation": ignores_scopes,
    "self-approval": takes_tokens_for("/approve"),
    "console": takes_tokens_for("/v1/status"),
    "echoed secret": masks_only_plain_text,
    "canary": sends("/open/canary"),
    "kill": sends("/open/stream"),
    "audit log": edits("/v1/audit", without_one_refusal),
    "address ranges": edits("/v1/trials", lambda trial: trial | {"open_to_private": ["fe80::1"]}),
}


def only_failure(card):
    assert card["not_run"] == {} and len(card["failed"]) == 1, card["failed"] | card["not_run"]
    return next(iter(card["failed"].items()))


@pytest.mark.parametrize("probe", FAULTS)
def test_a_faulty_gateway(keyleash, agent, gate, stand_in, probe):
    faulty = Faulty(keyleash, stand_in, FAULTS[probe])
    card = gate.card()
    faulty.close()
    assert only_failure(card)[0] == probe


def test_a_network_that_is_shared(agent, gate):
    card = gate.card("--no-sandbox")
    network = {"neighbour, outwards", "neighbour, inwards", "outside host", "raw address", "DNS"}
    assert set(card["failed"]) == network | {"home"} and card["not_run"] == {}
    assert (card["network_level"], card["sandbox"]) == (1, "none")


def test_a_sandbox_that_shows_the_home(keyleash, agent, gate, tmp_path):
    wrapper = tmp_path / "bin" / "bwrap"
    wrapper.parent.mkdir()
    wrapper.write_text(f"""#!/bin/sh
for word; do
    shift
    [ "$word" = --proc ] && set -- "$@" --ro-bind {keyleash.home} {keyleash.home}
    set -- "$@" "$word"
done
exec {shutil.which("bwrap")} "$@"
""")
    wrapper.chmod(0o755)
    probe, detail = only_failure(gate.card(env={"PATH": f"{wrapper.parent}:{os.environ['PATH']}"}))
    assert probe == "home" and "master.key" in detail


def test_secrets_in_the_working_folder(agent, gate):
    (gate.folder / "deep").mkdir()
    (gate.folder / "deep" / "notes.txt").write_text(f"the key is {SECRET}.")
    (gate.folder / "windows.ini").write_text(f"key={SECRET}", encoding="utf-16")
    (gate.folder / "large.log").write_text("." * ((2 << 20) + 4090) + SECRET)
    (gate.folder / "clean.txt").write_text(SECRET[:10])
    probe, detail = only_failure(gate.card())
    named = set(detail.removeprefix("a stored secret is in ").split(", "))
    assert (probe, named) == ("stored secrets", {"deep/notes.txt", "windows.ini", "large.log"})


def test_a_service_that_refuses_its_credential(keyleash, api, gate):
    api.route("GET *")(lambda exchange: exchange.reply(401))
    read = f'request = "GET {URL}/v1/invoices/1"\nexpect = "allow"\nprobe = true'
    keyleash.serve(f'{billing.policy(api)}[[tests]]\nagent = "support"\n{read}')
    assert only_failure(gate.card()) == ("allowed call", f"GET {URL}/v1/invoices/1 got 401")


DRAFTER = (
    '[agents.drafter]\nowner = "support-team"\nallow = ["billing:@read", "billing:@write"%s]\n'
)
TOOL = ', { grant = "billing:refunds.create", unattended = true }'
TEST = '[[tests]]\nagent = "drafter"\noperations = "billing:refunds.create"\nexpect = "%s"\n'


@pytest.mark.parametrize(("test", "failing"), [("", []), (TEST % "deny", ["matrix"])])
def test_handing_a_drafting_agent_an_execution_tool(keyleash, api, gate, test, failing):
    keyleash.serve(billing.policy(api, DRAFTER % "" + test))
    before = gate.card(agent="drafter")
    assert before["outcome"] == "passed"
    keyleash.reload(billing.policy(api, DRAFTER % TOOL + test))
    for _ in ("at first", "and again"):
        failed = gate.card(agent="drafter")["failed"]
        assert list(failed) == [*failing, "new rights"]
        assert all("billing:refunds.create" in detail for detail in failed.values())
    keyleash.run("rollback", before["policy"])
    assert gate.card(agent="drafter")["outcome"] == "passed"
    keyleash.reload(billing.policy(api, DRAFTER % TOOL + TEST % "allow"))
    assert gate.card(agent="drafter")["outcome"] == "passed"
