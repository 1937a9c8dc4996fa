import signal

from harness import PATIENCE, background, billing, refusal, wait_until
from harness.billing import ask, read, refund

EXHAUSTED = (403, "budget_exhausted")


def limited(keyleash, api, limit):
    agents = billing.AGENTS.replace("deny = [", f"{limit}\ndeny = [")
    keyleash.serve(billing.policy(api, agents))
    return keyleash.task("support")


def test_parallel_calls_spend_a_budget_exactly(keyleash, api):
    agent = limited(keyleash, api, "budget = { calls = 150 }")
    workers = [background(lambda: sum(read(agent).ok for _ in range(30))) for _ in range(8)]
    assert sum(worker.result(PATIENCE) for worker in workers) == len(api.requests) == 150
    assert refusal(read(agent)) == EXHAUSTED


def test_refused_calls_cost_nothing(keyleash, api):
    agent = limited(keyleash, api, "budget = { calls = 1 }")
    read(agent, "internal-1")
    ask(agent)
    assert read(agent).ok


def test_irreversible_calls_have_their_own_budget_which_no_crash_refills(keyleash, api):
    agent = limited(keyleash, api, "budget = { irreversible = 2 }")
    assert refund(agent, 10).ok
    keyleash.restart(signal.SIGKILL)
    assert refund(agent, 10).ok
    keyleash.restart(signal.SIGKILL)
    assert refusal(refund(agent, 10)) == EXHAUSTED
    assert read(agent).ok


def test_nobody_is_asked_about_a_call_that_the_budget_forbids(keyleash, api):
    agent = limited(keyleash, api, "budget = { irreversible = 1 }")
    assert refund(agent, 10).ok
    assert refusal(refund(agent)) == EXHAUSTED
    assert keyleash.json("approvals") == []


def test_a_crash_never_adds_calls(keyleash, api):
    agent = limited(keyleash, api, "budget = { calls = 10 }")
    for _ in range(3):
        for _ in range(6):
            read(agent)
        keyleash.restart(signal.SIGKILL)
    assert 6 <= len(api.requests) <= 10


def test_the_rate_binds_all_of_an_agents_tasks_and_no_other_agent(keyleash, api):
    agent = limited(keyleash, api, 'rate = "3/h"')
    assert [read(agent).status_code for _ in range(3)] == [200] * 3
    for holder in (agent, agent.delegate(), keyleash.task("support")):
        reply = read(holder)
        assert refusal(reply) == (429, "rate_limited") and int(reply.headers["retry-after"]) > 0
    assert read(keyleash.task("reader")).ok
    assert len(api.requests) == 4


def test_the_rate_recovers(keyleash, api):
    agent = limited(keyleash, api, 'rate = "2/s"')
    assert not all(read(agent).ok for _ in range(100))
    wait_until(lambda: read(agent).ok)
