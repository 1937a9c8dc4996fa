"""`keyleash suggest`."""

import contextlib
import subprocess

import pytest
import requests

from harness import billing

AGENT = """
[agents.clerk]
owner = "payments-team"
allow = [
  "billing:files.get",
  { grant = "billing:refunds.create", when = "body.amount < 10", unattended = true },
  "billing:files.put"  # reports
]
deny = ["billing:invoices.get,id=internal-*"]
"""


@pytest.fixture
def clerk(keyleash, serve):
    serve(AGENT)
    return keyleash.task("clerk")


def apply(keyleash):
    diff = keyleash.run("suggest", "--agent", "clerk").stdout
    subprocess.run(["patch", "--quiet", keyleash.policy_file], input=diff, text=True, check=True)
    keyleash.run("reload")


def test_the_diff_allows_what_was_refused_and_no_more(keyleash, clerk):
    def statuses():
        replies = [
            billing.read(clerk, "in 1,x"),
            billing.note(clerk),
            clerk.get(f"{billing.URL}/v1/customers"),
            billing.read(clerk, "internal-1"),
            billing.refund(clerk, 50),
        ]
        return [reply.status_code for reply in replies]

    assert statuses() == [403] * 5
    clerk.delete(f"{billing.URL}/v1/invoices/in_1")
    clerk.get(f"{billing.URL}/v1/files/a")
    suggestion = keyleash.json("suggest", "--agent", "clerk")
    assert suggestion["grants"] == [
        "billing:get-v1-customers",
        "billing:invoices.delete,id=in_1",
        "billing:invoices.get,id=in%201%2Cx",
        "billing:invoices.note,id=in_1",
    ]
    assert suggestion["unused"] == ["billing:refunds.create", "billing:files.put"]
    notes = " ".join(suggestion["notes"])
    assert "agents.clerk.deny" in notes and "only when body.amount < 10" in notes

    apply(keyleash)
    assert statuses() == [200, 200, 200, 403, 403]
    policy = keyleash.policy_file.read_text()
    assert 'ask = ["billing:invoices.delete,id=in_1"]' in policy
    assert '  "billing:files.put",  # reports\n  "billing:get-v1-customers",\n' in policy
    assert keyleash.json("suggest", "--agent", "clerk")["diff"] == ""
    assert billing.read(clerk, "in_2").status_code == 403


def test_a_parameter_that_keeps_changing_is_not_pinned(keyleash, clerk):
    for number in range(8):
        billing.read(clerk, f"in_{number}")
    assert keyleash.json("suggest", "--agent", "clerk")["grants"] == ["billing:invoices.get"]


def test_an_unknown_host_becomes_a_service_without_a_credential(keyleash, clerk):
    with contextlib.suppress(requests.exceptions.ProxyError):
        clerk.get("https://docs.test/guide")
    clerk.get("http://plain.test/one")
    suggestion = keyleash.json("suggest", "--agent", "clerk")
    assert suggestion["grants"] == ["docs-test:@read", "plain-test:get-one"]
    added = [line for line in suggestion["diff"].splitlines() if line.startswith("+")]
    assert '+url = "https://docs.test"' in added and not any("credential" in line for line in added)
    apply(keyleash)
    assert (
        keyleash.json("explain", "--agent", "clerk", "GET", "https://docs.test/guide")["decision"]
        == "allow"
    )


def test_an_agent_cannot_write_its_own_rules_into_the_diff(keyleash, clerk):
    billing.read(clerk, "%2A")
    billing.read(clerk, "x%22%2C%20%22billing:@write")
    clerk.get(f"{billing.URL}/v2/*")
    apply(keyleash)
    assert billing.read(clerk, "%2A").status_code == 200
    refused = [billing.read(clerk), billing.note(clerk), clerk.get(f"{billing.URL}/v2/other")]
    assert [reply.status_code for reply in refused] == [403] * 3
