"""Times the console: a held call's resumption, and each page over a large audit log.

    cd tests && KEYLEASH_BIN=../target/release/keyleash python -m bench.console_speed

Needs nginx and wrk. Every record comes from a real call. Exits 1 if a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

from bench.rig import Rig
from console.visitors import NO_WAIT, Caller, held
from harness import background, billing, wait_until

RESUME_TARGET_MS = 20
PAGE_TARGET_MS = 100
RESUMPTIONS = 100
PAGE_LOADS = 20
PENDING = 1000

AGENTS = """
[agents.support]
owner = "payments-team"
ttl = "1h"
allow = ["billing:@read"]
ask = ["billing:refunds.create"]

[agents.quiet]
owner = "reports-team"
allow = ["billing:@read"]
"""


def refund(agent, amount, **options):
    body = {"amount": amount, "invoice": "inv-7"}
    return agent.direct("POST", "/s/billing/v1/refunds", json=body, **options)


def control(keyleash, path):
    headers = {"authorization": f"Bearer {keyleash.admin_key}"}
    return keyleash.http.get(f"{keyleash.console}/v1/{path}", headers=headers).json()


def records(keyleash):
    return control(keyleash, "audit?newest_first=true&limit=1")["records"][0]["seq"]


def fill(keyleash, caller, wanted):
    """Reads from one task after another, with answered requests spread among them."""
    keyleash.task("quiet").direct("GET", "/s/billing/v1/invoices/needle")
    for _ in range(2000):
        agent = keyleash.task("support")
        for amount in range(10):
            approval = held(refund(agent, amount, headers=NO_WAIT))
            assert caller.post(f"/approvals/{approval}/approve", data={"also_allow": ""}).ok
            assert refund(agent, amount).ok
        url = f"{keyleash.gateway}/s/billing/v1/invoices/inv-7"
        wrk = ["wrk", "-t1", "-c16", "-d1s", "-H", f"authorization: Bearer {agent.token}", url]
        report = subprocess.run(wrk, check=True, capture_output=True, text=True).stdout
        assert "Non-2xx" not in report, report
        if records(keyleash) >= wanted:
            return agent
    raise AssertionError("the log did not fill")


def resumptions(keyleash, caller):
    """From sending the approval until the waiting agent has the upstream's reply."""
    agent = keyleash.task("support")
    for amount in range(RESUMPTIONS):
        call = background(lambda amount=amount: (refund(agent, amount), time.perf_counter()))
        approval = wait_until(lambda: control(keyleash, "approvals") or None)[0]["id"]
        time.sleep(0.05)
        started = time.perf_counter()
        assert caller.post(f"/approvals/{approval}/approve", data={"also_allow": ""}).ok
        reply, answered = call.result()
        assert reply.status_code == 200
        yield (answered - started) * 1000


def loads(caller, path):
    for _ in range(PAGE_LOADS):
        started = time.perf_counter()
        assert caller.get(path).status_code == 200, path
        yield (time.perf_counter() - started) * 1000


def report(name, times, target):
    times = sorted(times)
    p95 = times[len(times) * 95 // 100 - 1]
    verdict = "" if p95 <= target else f"  over {target} ms"
    print(f"{name:<44}{statistics.median(times):>8.1f}{p95:>8.1f}{times[-1]:>8.1f}{verdict}")
    return p95 <= target


def measure(keyleash, wanted):
    caller = Caller(keyleash).sign_in()
    busy = fill(keyleash, caller, wanted)
    print(f"{records(keyleash):,} audit records, {os.cpu_count()} cores")
    print(f"{'milliseconds':<44}{'median':>8}{'p95':>8}{'worst':>8}")
    met = [report("a held call resumes", resumptions(keyleash, caller), RESUME_TARGET_MS)]

    for agent in [busy, *(keyleash.task("support") for _ in range(PENDING // 100 - 1))]:
        waiting = [held(refund(agent, 100 + n, headers=NO_WAIT)) for n in range(100)]
    pages = {
        f"inbox, {PENDING:,} pending": "/approvals",
        "one request": f"/approvals/{waiting[0]}",
        "answered": "/answered",
        "agents and token trees": "/agents",
        "a busy task": f"/tasks/{busy.task_id}",
        "audit, newest": "/audit",
        "audit, the middle of the log": f"/audit?before={wanted // 2}",
        "audit, an agent seen only at the start": "/audit?agent=quiet",
        "audit, answers only": "/audit?kind=approve",
        "audit, one step of a text search": "/audit?text=needle",
        "insights, a week": "/insights?period=week",
    }
    met += [report(name, loads(caller, path), PAGE_TARGET_MS) for name, path in pages.items()]
    return all(met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    wanted = parser.parse_args().records
    with Rig(tls=False) as rig:
        return measure(rig.keyleash(billing.policy(rig, AGENTS), core=[]), wanted)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
