"""Three nodes under load and every kind of fault; then a check of all that happened.

KEYLEASH_FAULT_SEED and KEYLEASH_FAULT_ROUNDS choose another or a longer run.
"""

import contextlib
import itertools
import os
import random
import signal
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

import requests

from cluster.nodes import outcome
from harness import background, billing, wait_until
from harness.clients import Session

SEED = int(os.environ.get("KEYLEASH_FAULT_SEED", "1"))
ROUNDS = int(os.environ.get("KEYLEASH_FAULT_ROUNDS", "1"))
BUDGET = 15
MOST_STEPS = 100_000


@dataclass
class Task:
    id: str
    token: str
    born: float
    killed: float | None = None


@dataclass
class History:
    tasks: list = field(default_factory=list)
    # By the name that a call carries to the upstream: its task, its start and its end.
    calls: dict = field(default_factory=dict)
    # How often each refund was approved, at most.
    approvals: Counter = field(default_factory=Counter)
    # From the moment a fault may cost Redis data until the nodes serve again.
    losses: list = field(default_factory=list)


class Load:
    def __init__(self, nodes):
        self.nodes, self.history = nodes, History()
        self.done, self.names = threading.Event(), itertools.count()

    def run(self, step, seed):
        dice, http = random.Random(seed), Session()
        for _ in range(MOST_STEPS):
            if self.done.wait(0.01):
                break
            with contextlib.suppress(requests.RequestException):
                step(dice, http)

    def control(self, dice, http, path, body):
        node = dice.choice(self.nodes)
        key = {"authorization": f"Bearer {node.admin_key}"}
        return http.post(f"{node.console}/v1/{path}", json=body, headers=key)

    def call(self, dice, http, task, method, path, **options):
        headers = {"authorization": f"Bearer {task.token}", "prefer": "wait=0"}
        url = f"{dice.choice(self.nodes).gateway}/s/billing/v1/{path}"
        return http.request(method, url, headers=headers, **options)

    def start_and_kill(self, dice, http):
        born = time.monotonic()
        started = self.control(dice, http, "tasks", {"agent": "support"})
        if started.ok:
            minted = started.json()
            self.history.tasks.append(Task(minted["task_id"], minted["access_token"], born))
        if self.history.tasks and dice.random() < 0.5:
            task = dice.choice(self.history.tasks[-8:])
            if self.control(dice, http, "kill", {"target": {"task": task.id}}).ok:
                task.killed = task.killed or time.monotonic()
        time.sleep(0.15)

    def read_and_write(self, dice, http):
        if not self.history.tasks:
            return
        recent = dice.random() < 0.7
        task = dice.choice(self.history.tasks[-4 if recent else 0 :])
        name = f"call-{next(self.names)}"
        self.history.calls[name] = [task, time.monotonic(), float("inf")]
        method, path = dice.choice([("GET", ""), ("POST", "/notes")])
        self.call(dice, http, task, method, f"invoices/{name}{path}")
        self.history.calls[name][2] = time.monotonic()

    def refund(self, dice, http):
        if not self.history.tasks:
            return
        task = dice.choice(self.history.tasks[-6:])
        reply = self.call(dice, http, task, "POST", "refunds", json={"amount": 9000, "by": task.id})
        if reply.headers.get("keyleash-code") == "approval_pending" and dice.random() < 0.3:
            # Counted first: an answer that is lost on its way may still have been taken.
            self.history.approvals[task.id] += 1
            answer = self.control(
                dice, http, f"approvals/{reply.json()['approval_id']}/approve", {}
            )
            self.history.approvals[task.id] -= answer.status_code in (404, 409)


def crash_a_node(cluster, dice):
    dice.choice(cluster.nodes).restart(signal.SIGKILL)


def pause_redis(cluster, dice):
    cluster.redis.process.send_signal(signal.SIGSTOP)
    time.sleep(dice.uniform(0.5, 3))
    cluster.redis.process.send_signal(signal.SIGCONT)


def cut_a_node_off(cluster, dice):
    wire = dice.choice(cluster.wires)
    wire.is_cut = True
    time.sleep(dice.uniform(2.5, 3.5))
    wire.lead_to(cluster.redis)


def restart_redis(cluster, dice):
    cluster.redis.stop()
    time.sleep(dice.uniform(0, 1))
    cluster.redis.start()


def fail_over(cluster, dice):
    replica = cluster.stale_replica()
    time.sleep(dice.uniform(1, 2))
    cluster.fail_over(replica)


def is_serving(node):
    started = node.run("task", "start", "--agent", "reader", "--json", check=False)
    return started.returncode == 0


def test_no_promise_breaks_under_faults(cluster):
    agents = billing.AGENTS.replace("deny =", f"budget = {{ calls = {BUDGET} }}\ndeny =")
    cluster.policy = billing.policy(cluster.api, agents)
    nodes, dice = cluster.start(3), random.Random(SEED)
    load = Load(nodes)
    steps = [load.start_and_kill, *[load.read_and_write] * 2, *[load.refund] * 2]
    workers = [
        background(lambda step=step, seed=dice.random(): load.run(step, seed))  # noqa: B008
        for step in steps
    ]

    faults = [crash_a_node, pause_redis, cut_a_node_off, restart_redis, fail_over] * ROUNDS
    try:
        for fault in dice.sample(faults, len(faults)):
            time.sleep(1)
            began = time.monotonic()
            fault(cluster, dice)
            wait_until(lambda: all(map(is_serving, nodes)), f"recovery from {fault.__name__}")
            if fault in (restart_redis, fail_over):
                load.history.losses.append((began, time.monotonic()))
        time.sleep(1)
    finally:
        load.done.set()
    for worker in workers:
        worker.result()

    records = [record for node in nodes for record in node.audit("--local", "--kind", "call")]
    check(
        load.history, list(cluster.api.requests), [r for r in records if r["decision"] == "allow"]
    )
    for task in load.history.tasks[:10]:
        if task.killed:
            holder = nodes[0].agent({"access_token": task.token, "task_id": "", "token_id": ""})
            assert {outcome(node, holder) for node in nodes} == {"token_revoked"}


def check(history, arrived, allowed):
    refunds = Counter(request.json()["by"] for request in arrived if request.path == "/v1/refunds")
    calls = {r.path.split("/")[3]: r for r in arrived if r.path != "/v1/refunds"}
    late = [
        n for n, (task, began, _) in history.calls.items() if task.killed and task.killed < began
    ]
    assert len(late) > 20 and len(calls) > 50 and refunds, "the run proves too little"

    assert not [name for name in late if name in calls], "admitted after its kill returned"

    assert all(count <= history.approvals[task] for task, count in refunds.items())
    used = Counter(record["approval_id"] for record in allowed if "approval_id" in record)
    assert max(used.values()) == 1, "an approval ran twice"

    recorded = Counter((record["task_id"], record["path"]) for record in allowed)
    assert all(recorded[task, "/v1/refunds"] >= count for task, count in refunds.items())
    for name, request in calls.items():
        assert request.method == "GET" or recorded[history.calls[name][0].id, request.path]

    spent = Counter()
    for task, _, ended in (history.calls[name] for name in calls):
        if not any(began < ended and task.born < over for began, over in history.losses):
            spent[task.id] += 1
    assert max(spent.values()) <= BUDGET, "a budget was overspent while Redis kept its data"
