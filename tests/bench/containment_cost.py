"""Measures the CPU time that budgets and detections add to a call.

    cd tests && KEYLEASH_BIN=../target/release/keyleash python -m bench.containment_cost

Two gateways take turns on core 0, with wrk and a TLS upstream (nginx) on core 1. One has no budget,
no canary and every detection off. The other has task and daily budgets, 20 canaries and the default
detections. Needs Linux, nginx and wrk. Exits 1 if the median round costs over 5% more.
"""

import argparse
import contextlib
import re
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Agent, Authority, Keyleash, billing, wait_until
from harness.waiting import free_address

TARGET_PERCENT = 5
CANARIES = 20

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off; keepalive_requests 100000000; default_type application/json;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen {address} ssl; ssl_certificate {cert}; ssl_certificate_key {key};
    return 200 '{{"memo": "{memo}"}}';
  }}
}}
"""

POLICY = """
[services.billing]
url = "https://billing.test"
connect_to = "{address}"
ca_file = "{ca_file}"
credential = {credential}

[services.billing.operations]
"invoices.get" = {{ match = "GET /v1/invoices/{{id}}", tier = "read" }}
"invoices.search" = {{ match = "POST /v1/search", tier = "read" }}

[agents.support]
owner = "payments-team"
ttl = "1h"
allow = ["billing:@read"]
"""

DETECTIONS = """repeated_refusals first_use killed_token wider_delegation upstream_unauthorized
canary echoed_secret approval_flood policy_change collector_down"""
OFF = "[detections]\n" + "".join(f'{name} = "off"\n' for name in DETECTIONS.split())
ON = """
budget = { calls = 1000000000, irreversible = 5, bytes_in = "900GB", bytes_out = "900GB" }
daily = { calls = 2000000000, model_tokens = 1000000 }
"""

CALLS = {
    "GET, 1 KB back": ("/v1/invoices/in_1", ""),
    "POST, 1 KB each way": (
        "/v1/search",
        'wrk.method = "POST"; wrk.headers["content-type"] = "application/json"\n'
        "wrk.body = '{\"text\": \"' .. string.rep('word ', 200) .. '\"}'",
    ),
}


def cpu_ns(keyleash: Keyleash) -> int:
    assert keyleash.process
    threads = Path(f"/proc/{keyleash.process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads)


def microseconds_a_call(agent: Agent, path: str, script: Path) -> float:
    url = f"{agent.keyleash.gateway}/s/billing{path}"
    token = f"authorization: Bearer {agent.token}"
    wrk = ["taskset", "-c", "1", "wrk", "-t1", "-c32", "-d1s", "-s", str(script), "-H", token, url]
    before = cpu_ns(agent.keyleash)
    report = subprocess.run(wrk, check=True, capture_output=True, text=True).stdout
    calls = re.search(r"(\d+) requests in", report)
    assert calls and "Non-2xx" not in report, report
    return (cpu_ns(agent.keyleash) - before) / int(calls[1]) / 1000


def start_upstream(folder: Path, stack: contextlib.ExitStack) -> str:
    """Returns the policy that leads to it."""
    authority, address = Authority(folder), free_address()
    cert, key = authority.issue("billing.test")
    config = folder / "nginx.conf"
    config.write_text(NGINX.format(address=address, cert=cert, key=key, memo="word " * 200))
    command = ["taskset", "-c", "1", "nginx", "-e", "stderr", "-p", str(folder), "-c", str(config)]
    stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(address.partition(":")[2]))) == 0

    wait_until(listens, "nginx to listen")
    return POLICY.format(address=address, ca_file=authority.ca_file, credential=billing.BEARER)


def start_gateway(folder: Path, policy: str, canaries: int, stack: contextlib.ExitStack) -> Agent:
    keyleash = Keyleash(folder)
    stack.callback(keyleash.close)
    keyleash.secret("billing-key", billing.SECRET)
    keyleash.serve(policy, launcher=["taskset", "-c", "0"])
    for _ in range(canaries):
        keyleash.run("canary", "new")
    return keyleash.task("support")


def compare(off: Agent, on: Agent, path: str, script: Path, rounds: int) -> tuple[float, ...]:
    """The median cost of each, and the quartiles of the difference in percent."""
    costs: dict[Agent, list[float]] = {off: [], on: []}
    for turn in range(rounds + 1):
        for agent in (off, on) if turn % 2 else (on, off):
            costs[agent].append(microseconds_a_call(agent, path, script))
    # The first round only warms up.
    plain, watched = costs[off][1:], costs[on][1:]
    more = [(b / a - 1) * 100 for a, b in zip(plain, watched, strict=True)]
    return statistics.median(plain), statistics.median(watched), *statistics.quantiles(more)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds, missed = parser.parse_args().rounds, False
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        policy = start_upstream(folder, stack)
        off = start_gateway(folder / "off", policy + OFF, 0, stack)
        on = start_gateway(folder / "on", policy + ON, CANARIES, stack)
        print(f"{'CPU time a call':<24}{'off, us':>9}{'on, us':>9}{'more':>8}  middle half")
        for call, (path, lua) in CALLS.items():
            script = folder / "call.lua"
            script.write_text(lua)
            plain, watched, low, more, high = compare(off, on, path, script, rounds)
            print(f"{call:<24}{plain:9.1f}{watched:9.1f}{more:7.1f}%  {low:.1f}% to {high:.1f}%")
            missed |= more > TARGET_PERCENT
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
