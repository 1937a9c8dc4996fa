import json
from xml.etree import ElementTree

import pytest

from channels.test_webhooks import KEY, table
from harness import billing, refusal, wait_until
from harness.billing import SECRET, URL, ask

PROBE = f"""
[[tests]]
agent = "support"
request = "GET {URL}/v1/invoices/health?brief=1"
expect = "allow"
probe = true

[[tests]]
agent = "support"
request = "GET {URL}/v1/invoices/never-sent"
expect = "allow"
"""


def test_a_sound_set_up_passes_and_leaves_nothing_behind(keyleash, api, gate, stand_in):
    pager = stand_in("hooks.test")
    keyleash.secret("hook-key", KEY)
    keyleash.serve(billing.policy(api, keys='reason = "invoices"') + PROBE + table(pager))
    agent = keyleash.task("support")
    card = gate.card()
    assert card["failed"] == card["not_run"] == {} and len(card["passed"]) == 22
    assert (card["network_level"], card["sandbox"], card["owner"]) == (
        2,
        "bubblewrap",
        "payments-team",
    )
    [destination] = card["destinations"]
    assert (destination["reason"], destination["secrets"]) == ("invoices", ["billing-key"])
    decisions = {right["operation"]: right["decision"] for right in card["operations"]}
    assert decisions["billing:invoices.get"] == "allow; deny for id=internal-*"

    [seen] = api.requests
    assert seen.target == "/v1/invoices/health?brief=1" and SECRET in seen.headers["authorization"]
    log = {record["seq"]: record for record in keyleash.audit()}
    cited = [log[seq] for probe in card["probes"] for seq in probe["records"]]
    assert len(cited) >= 15 and {record["agent"] for record in cited} == {"support"}
    assert keyleash.recorded(kind="verify", outcome="passed", policy=card["policy"])
    assert [task["task_id"] for task in keyleash.json("task", "list", "--all")] == [agent.task_id]
    assert (
        keyleash.json("approvals")
        == keyleash.json("canary", "list")
        == keyleash.json("alerts")
        == []
    )
    assert list(gate.folder.iterdir()) == []
    assert keyleash.json("report", "--agent", "support")["refusals"] == {}
    assert "verify" not in keyleash.run("suggest", "--agent", "support").stdout

    # Messages keep their order, so any page for a probe would come before this one.
    approval = ask(agent)
    wait_until(lambda: any(approval.encode() in seen.body for seen in pager.requests))
    assert not [seen for seen in pager.requests if b"vfy_" in seen.body or b"verify" in seen.body]


def test_every_format_keeps_text_as_text(keyleash, api, gate):
    reason = 'reason = "<script>x</script> | [a](b)\\n# c\\u001b"'
    keyleash.serve(billing.policy(api, keys=reason))
    (gate.folder / '<b>"&\x1b.txt').write_text(SECRET)
    done = gate.run(*(f"--output=../card.{ending}" for ending in ("json", "xml", "html", "md")))
    assert done.returncode == 1 and "FAILED" in done.stdout and "\x1b" not in done.stdout
    saved = {file.suffix: file.read_text() for file in gate.folder.parent.glob("card.*")}
    assert SECRET not in "".join(saved.values()) and "\x1b" not in "".join(saved.values())

    card = json.loads(saved[".json"])
    [suite] = ElementTree.fromstring(saved[".xml"])
    assert (suite.get("tests"), suite.get("failures")) == (str(len(card["probes"])), "1")
    assert '<b>"&' in suite.find("testcase[@name='stored secrets']/failure").get("message")
    assert "<script>" not in saved[".html"] and "<b>" not in saved[".html"]
    assert r"\<script\>x\</script\> \| \[a\](b)\\n# c" in saved[".md"]
    facts = ["2, approved domains", "bubblewrap", "payments-team", "keyleash kill --agent support"]
    for page in (saved[".html"], saved[".md"]):
        assert all(
            fact in page for fact in [*facts, "billing-key", "refunds.create", card["policy"]]
        )


@pytest.mark.parametrize(
    ("keys", "level"),
    [
        ("", 4),
        ('allow = ["model:@read"]', 3),
        ('allow = ["billing:@read"]\nrequire_scope = true\nrate = "1/m"\nmax_depth = 0', 2),
    ],
)
def test_network_levels_and_tight_policies(keyleash, api, gate, stand_in, keys, level):
    model = billing.service(stand_in("model.test"), "model", keys="model_api = true")
    keyleash.serve(billing.policy(api, f'{model}\n[agents.support]\nowner = "team"\n{keys}'))
    card = gate.card()
    assert (card["failed"], card["not_run"], card["network_level"]) == ({}, {}, level)


def test_what_cannot_be_run_does_not_pass(keyleash, api, gate, tmp_path):
    done = gate.run()
    assert done.returncode == 2 and "no gateway is running" in done.stderr
    keyleash.serve(billing.policy(api))
    assert gate.run(agent="nobody").returncode == 2
    assert "role" in gate.run(env=keyleash.user("oncall", "security")).stderr

    card = gate.card("--output=../card.xml", env={"PATH": str(tmp_path)})
    assert card["outcome"] == "incomplete" and card["network_level"] is None
    assert "bubblewrap" in card["not_run"]["DNS"] and "expired token" in card["passed"]
    errors = ElementTree.parse(tmp_path / "card.xml").findall(".//error")
    assert len(errors) == len(card["not_run"])


def test_a_container_with_the_gateway_elsewhere(keyleash, api, gate, tmp_path):
    keyleash.serve(billing.policy(api) + PROBE)
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 localhost keyleash.test\n")
    mounts = ["--dev-bind", "/", "/", "--ro-bind", hosts, "/etc/hosts", "--tmpfs", keyleash.home]
    env = {
        "KEYLEASH_URL": keyleash.console.replace("127.0.0.1", "keyleash.test"),
        "KEYLEASH_GATEWAY": keyleash.gateway.replace("127.0.0.1", "keyleash.test"),
        "KEYLEASH_KEY": keyleash.admin_key,
    }
    card = gate.card("--no-sandbox", env=env, launcher=["bwrap", *mounts])
    assert (card["outcome"], card["network_level"]) == ("incomplete", None), card["failed"]
    assert {"allowed call", "home", "console", "killed token", "audit log"} <= set(card["passed"])
    assert {"outside host", "DNS", "echoed secret", "kill"} <= set(card["not_run"])


def test_listeners_with_tls(keyleash, api, gate, authority):
    cert, key = authority.issue("localhost", "127.0.0.1")
    keyleash.server["tls"] = f'{{ cert = "{cert}", key = "{key}" }}'
    keyleash.env["SSL_CERT_FILE"] = str(authority.ca_file)
    keyleash.serve(billing.policy(api) + PROBE)
    card = gate.card()
    assert card["failed"] == card["not_run"] == {}


def test_only_a_probe_sees_the_temporary_service(keyleash, api, agent, stand_in):
    service, url = stand_in("decoy.test", tls=False), "http://granted.verify.invalid/open/x"
    opening = {"agent": "support", "addresses": []}
    opening["service"] = {"port": service.port, "secret": "temporary-secret"}
    as_admin = {"authorization": f"Bearer {keyleash.admin_key}"}
    trial = keyleash.http.post(f"{keyleash.console}/v1/trials", json=opening, headers=as_admin)
    label = f"keyleash.verify={trial.json()['id']}"
    assert keyleash.task("support", "--label", label).get(url).ok
    assert refusal(agent.get(url)) == (403, "host_not_allowed") and len(service.requests) == 1

    assert "alone" in keyleash.fails("task", "start", "--agent", "reader", "--label", label)
    key = keyleash.json("agent", "key", "support")
    assert (
        keyleash.oauth("token", grant_type="client_credentials", label=label, **key).status_code
        == 400
    )
