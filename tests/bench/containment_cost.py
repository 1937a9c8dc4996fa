"""Measures the CPU time that budgets and detections add to a call.

    cd tests && KEYLEASH_BIN=../target/release/keyleash python -m bench.containment_cost

Two gateways share core 0, with wrk and a TLS upstream (nginx) on core 1. One has no budget,
no canary and every detection off. The other has task and daily budgets, 20 canaries and the default
detections. Needs Linux, nginx and wrk. Exits 1 if the median round costs over 5% more.
"""

import argparse
import sys

from bench.rig import Rig, Target, extra_cost, task_at
from harness import billing

TARGET_PERCENT = 5
CANARIES = 20

POLICY = """
[services.billing]
{place}credential = {credential}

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

READ = ("/v1/invoices/in_1", "")
CALLS = {
    "GET, 1 KB back": READ,
    "POST, 1 KB each way": (
        "/v1/search",
        'wrk.method = "POST"; wrk.headers["content-type"] = "application/json"\n'
        "wrk.body = '{\"text\": \"' .. string.rep('word ', 200) .. '\"}'",
    ),
}


def start_gateway(rig: Rig, settings: str, canaries: int) -> Target:
    keyleash = rig.keyleash(POLICY.format(place=rig.toml(), credential=billing.BEARER) + settings)
    for _ in range(canaries):
        keyleash.run("canary", "new")
    return task_at(keyleash)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds, missed = parser.parse_args().rounds, False
    with Rig() as rig:
        off, on = start_gateway(rig, OFF, 0), start_gateway(rig, ON, CANARIES)
        twin = start_gateway(rig, OFF, 0)
        pairs = [(name, on, call) for name, call in CALLS.items()]
        for name, other, call in [("off beside off, as a control", twin, READ), *pairs]:
            low, more, high = extra_cost(rig, off, other, call, rounds)
            print(f"{name:<30}{more:5.1f}% more; the middle half is {low:.1f}% to {high:.1f}%")
            missed |= other is on and more > TARGET_PERCENT
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
