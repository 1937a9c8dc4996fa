import random
import signal

import pytest
import requests
from websockets.exceptions import ConnectionClosed

from containment.policies import EXHAUSTED, NOT_GRANTED, left, policy, start
from harness import PATIENCE, background, refusal
from harness.billing import URL, ask, read, refund
from harness.streams import echo_messages, open_socket

REFUNDS = '[sums.refunds]\n"billing:refunds.create" = "body.amount"'


def refunds(keyleash, api, limit, key="budget"):
    return start(keyleash, api, agent=f"{key} = {{ refunds = {limit} }}", tables=REFUNDS)


@pytest.mark.parametrize("key", ["budget", "daily"])
def test_a_sum_is_exact_when_a_tree_races_for_it(keyleash, api, key):
    root = refunds(keyleash, api, 3000, key)

    def spend(holder, seed):
        amounts = random.Random(seed)
        for _ in range(20):
            refund(holder, amounts.randint(1, 90))

    holders = [root, root.delegate(), root.delegate().delegate()] * 2
    for worker in [background(lambda n=n: spend(holders[n], n)) for n in range(6)]:
        worker.result(PATIENCE)
    rest = 3000 - sum(seen.json()["amount"] for seen in api.requests)
    assert 0 <= rest < 90 and left(root) == {"refunds": rest}
    assert refusal(refund(root, rest + 1)) == EXHAUSTED
    assert refund(root, rest).ok


def test_a_crash_neither_refills_a_sum_nor_takes_from_it(keyleash, api):
    agent = refunds(keyleash, api, 5000)
    assert refund(agent, 3000).ok
    keyleash.restart(signal.SIGKILL)
    reply = refund(agent, 2001)
    assert refusal(reply) == EXHAUSTED
    assert reply.json()["rule"] == "agents.support.budget.refunds"
    assert "2000 left" in reply.json()["detail"]
    assert refund(agent, 2000).ok


def test_an_amount_that_cannot_be_told_is_refused_and_a_fraction_rounds_up(keyleash, api):
    agents = '[agents.clerk]\nowner = "o"\nbudget = { refunds = 100 }\n'
    agents += 'allow = [{ grant = "billing:refunds.create", unattended = true }]\n'
    keyleash.serve(policy(api, tables=agents + REFUNDS))
    agent = keyleash.task("clerk")
    for amount in [-5, -0.5, None, "ten", "1e9", "1.000", "", [1], True]:
        assert refusal(refund(agent, amount)) == NOT_GRANTED, amount
    assert refusal(agent.post(f"{URL}/v1/refunds", json={})) == NOT_GRANTED
    assert agent.post(f"{URL}/v1/refunds?amount=900", json={"amount": 1}).status_code == 400
    assert refusal(refund(agent, 2**64 - 1)) == refusal(refund(agent, 1e300)) == EXHAUSTED
    assert api.requests == []
    assert refund(agent, 10.2).ok
    assert agent.post(f"{URL}/v1/refunds", data={"amount": "20"}).ok
    assert left(agent) == {"refunds": 69}


def test_an_approval_is_charged_when_it_runs_and_none_is_asked_in_vain(keyleash, api):
    agent = refunds(keyleash, api, 10_000)
    approval = ask(agent, 9000)
    assert left(agent) == {"refunds": 10_000}
    keyleash.run("approve", approval)
    assert refund(agent, 9000).ok
    assert refusal(refund(agent, 8000)) == EXHAUSTED
    assert keyleash.json("approvals") == []


def test_a_refusal_by_one_budget_charges_no_other(keyleash, api):
    agent = start(keyleash, api, agent="budget = { calls = 5, refunds = 10 }", tables=REFUNDS)
    assert refusal(refund(agent, 11)) == EXHAUSTED
    assert left(agent) == {"calls": 5, "refunds": 10}


def test_a_clean_stop_gives_back_what_was_reserved(keyleash, api):
    agent = start(keyleash, api, agent="budget = { calls = 90000 }\ndaily = { bytes_in = 80000 }")
    size = len(read(agent).content)
    keyleash.restart()
    assert left(agent) == {"calls": 89_999, "bytes_in": 80_000 - size}


def test_a_daily_limit_binds_new_tasks_and_outlasts_a_crash(keyleash, api):
    first = start(keyleash, api, agent="daily = { calls = 3 }")
    assert read(first).ok and read(keyleash.task("support")).ok
    keyleash.run("task", "end", first.task_id)
    keyleash.restart(signal.SIGKILL)
    assert read(keyleash.task("support")).ok
    reply = read(keyleash.task("support"))
    assert refusal(reply) == EXHAUSTED and reply.json()["rule"] == "agents.support.daily.calls"
    assert read(keyleash.task("reader")).ok


def test_a_reload_counts_what_was_spent_before_it(keyleash, api):
    agent = start(keyleash, api)
    assert read(agent).ok and read(agent).ok
    for limit, passes in [(3, 1), (1000, 2), (5, 0)]:
        keyleash.reload(policy(api, agent=f"budget = {{ calls = {limit} }}"))
        assert sum(read(agent).ok for _ in range(2)) == passes


def test_a_delegated_budget_binds_the_subtree_and_is_charged_to_the_parent(keyleash, api):
    root = start(keyleash, api, agent="budget = { calls = 10 }", tables=REFUNDS)
    child = root.delegate(budget="calls=3 refunds=50")
    grandchild = child.delegate()
    assert refusal(refund(grandchild, 51)) == EXHAUSTED
    assert refund(grandchild, 50).ok and read(child).ok
    keyleash.restart(signal.SIGKILL)
    assert read(grandchild).ok
    assert refusal(read(grandchild)) == refusal(read(child)) == EXHAUSTED
    assert left(root) == {"calls": 7}


def test_a_delegated_budget_can_only_narrow(keyleash, api):
    root = start(keyleash, api, agent="budget = { calls = 10 }")
    child = root.delegate(budget="calls=3")
    for holder, budget, error in [
        (root, "calls=11", "invalid_scope"),
        (child, "calls=4", "invalid_scope"),
        (root, "cals=1", "invalid_request"),
        (root, "calls=-1", "invalid_request"),
    ]:
        assert holder.exchange(budget=budget).json()["error"] == error
    assert left(keyleash.task("support", "--budget", "calls=2")) == {"calls": 2}


def test_bytes_out_counts_bodies_and_urls_and_sends_no_half_of_a_stated_body(keyleash, api):
    agent = start(keyleash, api, agent='budget = { bytes_out = "10KB" }')
    assert agent.put(f"{URL}/v1/files/a", data=b"x" * 6000).ok
    assert refusal(agent.put(f"{URL}/v1/files/b", data=b"x" * 6000)) == EXHAUSTED
    assert refusal(read(agent, params={"q": "x" * 6000})) == EXHAUSTED
    assert len(api.requests) == 1 and 3500 < left(agent)["bytes_out"] < 4000


def test_an_upload_of_unstated_length_is_cut_at_the_limit(keyleash, api):
    agent = start(keyleash, api, agent='budget = { bytes_out = "10KB" }')
    reply = agent.curl(f"{URL}/v1/files/a", "--upload-file", "-", stdin=b"x" * 50_000)
    assert b"budget_exhausted" in reply.stdout or reply.returncode != 0
    keyleash.recorded(code="budget_exhausted")
    assert sum(len(seen.body) for seen in api.requests) <= 10_000


def test_a_reply_that_is_too_long_is_withheld_and_a_write_cannot_be_repeated(keyleash, api):
    api.route("* /v1/files/*")(lambda exchange: exchange.reply(body=b"x" * 600))
    agent = start(keyleash, api, agent="budget = { bytes_in = 1000 }")
    assert len(agent.get(f"{URL}/v1/files/a").content) == 600
    reply = agent.get(f"{URL}/v1/files/a")
    assert refusal(reply) == EXHAUSTED and "the upstream answered 200" in reply.json()["detail"]
    assert left(agent) == {"bytes_in": 400}
    assert refusal(agent.put(f"{URL}/v1/files/a")) == EXHAUSTED
    keyleash.restart()
    assert refusal(agent.put(f"{URL}/v1/files/a")) == EXHAUSTED and len(api.requests) == 3


def test_a_stream_is_cut_at_the_limit(keyleash, api):
    @api.route("GET /v1/files/*")
    def long(exchange):
        exchange.start()
        for _ in range(200):
            exchange.write(b"x" * 9999 + b"\n")
        exchange.end()

    agent = start(keyleash, api, agent='budget = { bytes_in = "1MB" }')
    received = 0
    with pytest.raises(requests.RequestException):
        for piece in agent.get(f"{URL}/v1/files/a", stream=True).iter_content(None):
            received += len(piece)
    assert received <= 1_000_000
    keyleash.recorded(cut="budget_exhausted")


@pytest.mark.parametrize("measure", ["bytes_in", "bytes_out"])
def test_a_websocket_is_cut_at_the_limit(keyleash, api, measure):
    api.route("GET /v1/socket")(echo_messages)
    agent = start(keyleash, api, agent=f"budget = {{ {measure} = 3000 }}")
    with open_socket(agent, api) as socket:
        socket.recv(PATIENCE)
        socket.send("x" * 2000)
        assert socket.recv(PATIENCE) == "x" * 2000
        with pytest.raises(ConnectionClosed):
            socket.send("x" * 2000)
            socket.recv(PATIENCE)
    keyleash.recorded(cut="budget_exhausted")
