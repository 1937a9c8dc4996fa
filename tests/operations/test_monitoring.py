"""The dashboard and the alert rules, against the real Prometheus."""

import json
import re
import subprocess

import yaml

from harness import clean_env, wait_until
from harness.billing import read
from harness.keyleash import ROOT
from harness.waiting import free_address
from operations.scrape import METRICS_KEY, page

MONITORING = ROOT / "deploy/monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]

# For each alert: series that must raise it, and series that must not.
CASES = {
    "Down": ('up{job="keyleash"}', "0x20", "1x20"),
    "NotReady": ("keyleash_ready", "0x20", "1x19 0"),
    "PoliciesDiffer": ('keyleash_info{policy="new"}', "1x20", "_x15 1x5"),
    "ReloadFailed": ('keyleash_events_total{kind="reload", refused="true"}', "0x17 1x3", "1x20"),
    "Kill": ('keyleash_events_total{kind="kill", refused="false"}', "0x17 1x3", "1x20"),
    "SecretEchoed": ("keyleash_masked_replies_total", "0x17 1x3", "1x20"),
    "AgentOftenDenied": ('keyleash_refusals_total{code="not_granted"}', "0+10x20", "0+1x20"),
    "ServiceFailing": ('keyleash_refusals_total{code="upstream_tls"}', "0+60x20", "0+1x20"),
    "ApprovalsWaiting": ("keyleash_approval_longest_wait_seconds", "0+60x20", "0+1x20"),
    "ChannelFailing": ("keyleash_channel_failing", "1x20", "0x18 1x2"),
}


def test_each_alert_fires_when_it_should_and_not_otherwise(tmp_path):
    assert [rule["alert"] for rule in RULES] == [f"Keyleash{name}" for name in CASES]

    def case(name, series, values, firing):
        query = f'count(ALERTS{{alertname="Keyleash{name}", alertstate="firing"}}) or vector(0)'
        expected = [{"labels": "{}", "value": firing}]
        return {
            "interval": "1m",
            "input_series": [
                {"series": series, "values": values},
                {"series": 'keyleash_info{policy="old"}', "values": "1x20"},
            ],
            "promql_expr_test": [{"expr": query, "eval_time": "20m", "exp_samples": expected}],
        }

    tests = [case(name, series, bad, 1) for name, (series, bad, _) in CASES.items()]
    tests += [case(name, series, good, 0) for name, (series, _, good) in CASES.items()]
    suite = tmp_path / "suite.yaml"
    suite.write_text(json.dumps({"rule_files": [str(MONITORING / "alerts.yaml")], "tests": tests}))
    subprocess.run(["promtool", "test", "rules", suite], check=True)


def test_alerts_and_the_manual_name_exactly_the_metrics_that_exist(keyleash, agent):
    served = set(re.findall(r"# TYPE (\w+)", page(keyleash).text))
    assert set(re.findall(r"keyleash_\w+", json.dumps(RULES))) <= served
    assert set(re.findall(r"keyleash_\w+", (ROOT / "docs/operations.md").read_text())) == served


def test_prometheus_scrapes_and_every_panel_has_data(keyleash, agent, tmp_path):
    job = {
        "job_name": "keyleash",
        "scrape_interval": "1s",
        "authorization": {"credentials": METRICS_KEY},
        "static_configs": [{"targets": [keyleash.console.removeprefix("http://")]}],
    }
    config, address = tmp_path / "prometheus.yaml", free_address()
    config.write_text(json.dumps({"scrape_configs": [job]}))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/data"]
    read(agent)
    read(agent, "internal-1")

    def has_data(query):
        query = query.replace("$job", "keyleash").replace("$__rate_interval", "1m")
        try:
            reply = keyleash.http.get(f"http://{address}/api/v1/query", params={"query": query})
        except OSError:
            return False
        assert reply.status_code in (200, 503), reply.text
        return reply.ok and reply.json()["data"]["result"]

    command = ["prometheus", *flags, f"--web.listen-address={address}"]
    with subprocess.Popen(command, env=clean_env()) as prometheus:
        try:
            for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
                wait_until(
                    lambda panel=panel: has_data(panel["targets"][0]["expr"]), panel["title"]
                )
        finally:
            prometheus.kill()
