"""One table of scenarios, run against every SDK and the real binary."""

import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import PATIENCE, background, billing, refusal
from sdk.driving import INVOICE, Failed, refused

LAPSE = 3.2  # Seconds after which a token with `ttl=3` has surely expired.


def test_calls_are_brokered_and_refusals_are_typed(sdk, api, keyleash):
    api.route("GET /v1/invoices/gone")(lambda exchange: exchange.json({"code": "frozen"}, 403))
    task = sdk.start(scope=["billing:@read"], purpose="ticket 812", labels={"ticket": "812"})

    assert task.read(f"{INVOICE}?expand=a%2Fb") == 200
    assert task.read(f"{billing.URL}/v1/invoices/gone") == 403
    refused("not_granted", task.refund)
    refused("not_granted", task.do, "call", method="HEAD", url=f"{billing.URL}/v1/other")
    refused("host_not_allowed", task.read, "https://other.test/")
    refused("invalid_scope", task.delegate, scope=["billing:@write"])

    first, _ = api.requests
    assert first.target == "/v1/invoices/in_1?expand=a%2Fb"
    assert first.headers["host"] == "billing.test"
    assert first.headers["authorization"] == f"Bearer {billing.SECRET}"
    assert not [name for name in first.headers if name.startswith(("keyleash", "proxy", "prefer"))]
    assert task.do("info")["purpose"] == "ticket 812"
    keyleash.recorded(kind="mint", labels={"ticket": "812"})


def test_a_child_can_have_a_budget_of_its_own(sdk):
    task = sdk.start(budget={"calls": 5})
    child = task.delegate(budget={"calls": 1})
    assert child.read() == 200
    refused("budget_exhausted", child.read)
    assert task.do("info")["budget"] == {"calls": 4}


def test_renewal_across_expiry(sdk, keyleash):
    task = sdk.start(ttl=3)
    child = task.delegate(ttl=3)
    grandchild = child.delegate(ttl=3)
    first = grandchild.do("token")

    time.sleep(LAPSE)

    def own(token):
        headers = {"authorization": f"Bearer {token}"}
        return keyleash.http.get(f"{keyleash.gateway}/v1/self", headers=headers)

    assert refusal(own(first)) == (401, "token_expired")
    # With no call to prompt it, only the background can have renewed.
    assert len(keyleash.recorded(kind="renew", token_id=grandchild.token_id)) >= 1
    assert own(grandchild.do("token")).json()["token_id"] == grandchild.token_id
    assert [token.read() for token in (task, child, grandchild)] == [200] * 3


def test_a_process_that_slept_past_expiry_carries_on(sdk):
    task = sdk.start(ttl=3)
    sdk.process.send_signal(signal.SIGSTOP)
    time.sleep(LAPSE)
    reading = background(task.read)
    sdk.process.send_signal(signal.SIGCONT)
    assert reading.result(PATIENCE) == 200


@pytest.mark.parametrize("own_client", [False, True], ids=["plain", "own client"])
def test_approval(sdk, api, keyleash, own_client):
    task = sdk.start()
    call = background(lambda: task.refund(own_client=own_client))

    approval = sdk.asked()
    assert api.requests == []
    keyleash.run("approve", approval)

    assert call.result(PATIENCE)["status"] == 200
    assert [request.json()["amount"] for request in api.requests] == [9000]
    assert sdk.approvals.empty()


def test_rejection(sdk, api, keyleash):
    task = sdk.start()
    call = background(lambda: refused("approval_rejected", task.refund))
    approval = sdk.asked()
    keyleash.run("reject", approval, "--reason", "wrong customer")

    failure = call.result(PATIENCE)
    assert "wrong customer" in failure.message
    assert failure.approval_id == approval
    assert api.requests == []


def test_a_wait_times_out_and_a_later_call_uses_the_answer(sdk, api, keyleash):
    task = sdk.start(approval_timeout=0.3)
    failure = refused("approval_pending", task.refund)
    keyleash.run("approve", failure.approval_id)
    assert api.requests == []
    assert task.refund()["status"] == 200
    assert len(api.requests) == 1


def test_an_approval_that_expires_is_not_asked_for_again(drive, serve, api, keyleash):
    policy = billing.policy(api, hold="1s").replace("[approvals]", '[approvals]\nexpires = "2s"')
    refused("approval_rejected", drive(serve(policy)).start().refund)
    assert len(keyleash.recorded(kind="ask")) == 1


def test_a_kill_mid_stream(sdk, api, keyleash):
    @api.route("GET /v1/files/log")
    def endless(exchange):
        exchange.start(headers={"content-type": "text/event-stream"})
        exchange.event("first")
        api.closed.wait(2 * PATIENCE)

    task = sdk.start()
    child = task.delegate()
    stream = background(lambda: child.read(f"{billing.URL}/v1/files/log"))
    sdk.received.get(timeout=PATIENCE)

    keyleash.run("kill", "--task", task.task_id)

    with pytest.raises(Failed):
        stream.result(PATIENCE)
    refused("token_revoked", child.read)
    refused("token_revoked", task.delegate)
    task.do("end")


def test_a_kill_ends_a_wait(sdk, api, keyleash):
    task = sdk.start()
    call = background(lambda: refused("token_revoked", task.refund))
    sdk.asked()
    keyleash.run("kill", "--agent", "support")
    call.result(PATIENCE)
    refused("unauthenticated", sdk.start)
    assert api.requests == []


def test_a_gateway_restart(sdk, api, keyleash):
    task = sdk.start(ttl=10)
    call = background(task.refund)
    approval = sdk.asked()

    keyleash.restart(signal.SIGKILL)
    keyleash.run("approve", approval)

    assert call.result(PATIENCE)["status"] == 200
    assert len(api.requests) == 1
    assert task.delegate().read() == 200


def test_an_outage_longer_than_the_token(sdk, keyleash):
    task = sdk.start(ttl=3)
    keyleash.stop()
    with pytest.raises(Failed, match="cannot reach"):
        sdk.start()
    time.sleep(LAPSE)
    keyleash.serve()
    assert task.read() == 200


def test_a_task_is_resumed_after_a_restart(drive, env):
    before = drive(env)
    task = before.start(scope=["billing:@read"])
    task.do("detach")
    before.close()

    after = drive(env)
    resumed = after.open("resume", task_id=task.task_id)
    assert resumed.token_id == task.token_id
    assert resumed.read() == 200
    refused("not_granted", resumed.refund)
    resumed.do("end")
    refused("not_found", after.open, "resume", task_id=task.task_id)


def test_revoking_ends_a_subtree_and_ending_the_whole_tree(sdk, keyleash):
    task = sdk.start()
    child, sibling = task.delegate(), task.delegate(actor=keyleash.task("reader").token)
    grandchild = child.delegate()
    assert grandchild.read() == 200

    child.do("end")
    refused("token_revoked", grandchild.read)
    assert sibling.do("info")["agent"] == "reader"
    assert sibling.read() == 200

    task.do("end")
    refused("token_revoked", sibling.read)


def test_a_program_works_under_a_child_for_longer_than_its_jwt(drive, env, api):
    secret = env["KEYLEASH_AGENT_SECRET"]
    sdk = drive(env | {"COPY": f"key={secret}", "KEYLEASH_KEY": "a user's", "KEPT": "yes"})
    child = sdk.start(ttl=3).delegate(scope=["billing:invoices.get"], ttl=3)
    variables = child.do("environ")
    assert secret not in json.dumps(variables)
    assert "KEYLEASH_KEY" not in variables
    assert variables["KEPT"] == "yes"
    worker = drive(variables).open("borrow")

    def curl(*args):
        command = ["curl", "--disable", "--silent", "--write-out", " %{http_code}", *args]
        return subprocess.run(command, env=variables, capture_output=True, text=True).stdout

    time.sleep(LAPSE)

    # As git does, it asks without the password first.
    assert curl("--proxy-anyauth", INVOICE, INVOICE).count(" 200") == 2
    assert "not_granted" in curl("--data", "{}", f"{INVOICE}/notes")
    assert curl("--proxy", variables["HTTPS_PROXY"].rpartition("@")[2], INVOICE) == " 000"
    assert worker.token_id == child.token_id
    assert worker.delegate().read() == 200
    assert len(api.requests) == 3

    child.do("end")
    assert curl(INVOICE) == " 000"
    refused("token_revoked", worker.read)


def test_a_program_that_ignores_proxies_gets_a_base_url(drive, serve, api):
    keys = 'env = "BILLING_KEY"\nbase_url_env = "BILLING_URL"'
    variables = drive(serve(billing.policy(api, keys=keys))).start().do("environ")
    url, key = f"{variables['BILLING_URL']}/v1/invoices/in_1", variables["BILLING_KEY"]
    command = ["curl", "--disable", "--fail", "--oauth2-bearer", key, url, url]
    subprocess.run(command, env=variables, check=True, capture_output=True)
    assert [seen.headers["authorization"] for seen in api.requests] == [
        f"Bearer {billing.SECRET}"
    ] * 2


def test_a_gateway_behind_tls(drive, serve, api, authority, keyleash):
    cert, key = authority.issue("localhost", "127.0.0.1")
    trust = dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(authority.ca_file))
    tls = f'{{ cert = "{cert}", key = "{key}" }}'
    keyleash.env |= trust
    env = serve(billing.policy(api), tls=tls)
    with pytest.raises(Failed, match="cannot reach"):
        drive(env).start()

    task = drive(env | trust).start()
    assert task.read() == 200
    variables = task.do("environ")
    subprocess.run(["curl", "--disable", "--fail", INVOICE], env=variables, check=True)
    assert drive(variables).open("borrow").read() == 200


def test_no_token_or_secret_is_shown_or_logged(sdk, env):
    task = sdk.start()
    shown = task.do("show", method="GET", url=INVOICE) + sdk.log_file.read_text()
    assert task.token_id in shown
    assert task.do("token").split(".")[2] not in shown
    assert env["KEYLEASH_AGENT_SECRET"] not in shown


def test_the_token_file_is_private(sdk):
    token_file = Path(sdk.start().do("environ")["KEYLEASH_TOKEN_FILE"])
    assert token_file.stat().st_mode & 0o077 == 0


def test_a_missing_setting_is_named(drive, env):
    for name in ["KEYLEASH_AGENT", "KEYLEASH_AGENT_SECRET"]:
        with pytest.raises(Failed, match=name):
            drive(env | {name: ""}).start()
