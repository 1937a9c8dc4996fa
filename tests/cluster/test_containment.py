"""What contains an agent on one node contains it on all, as soon as the command returns."""

from concurrent.futures import ThreadPoolExecutor

from cluster.nodes import on, outcome
from harness import billing, refusal


def test_a_freeze_and_a_canary_bind_every_node(cluster):
    first, second = cluster.start(2)
    agent = on(second, first.task("support"))
    first.run("freeze", "--service", "billing")
    assert refusal(billing.note(agent)) == (403, "frozen")
    second.run("thaw", "--service", "billing")
    assert billing.note(on(first, agent)).ok
    value = first.json("canary", "new")["value"]
    assert refusal(billing.note(agent, data=value)) == (403, "canary")


def test_a_daily_sum_is_exact_across_nodes_and_tasks(cluster):
    cluster.policy = cluster.policy.replace("deny = [", "daily = { refunds = 1000 }\ndeny = [")
    cluster.policy += '[sums.refunds]\n"billing:refunds.create" = "body.amount"\n'
    agents = [node.task("support") for node in cluster.start(3)]
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda agent: billing.refund(agent, 70).ok, agents * 8)) == 14
    assert billing.refund(agents[0], 20).ok
    assert not any(billing.refund(agent, 1).ok for agent in agents)


def test_another_nodes_server_table_is_no_policy_change(cluster):
    cluster.policy += '[detections]\npolicy_change = "kill"\n'
    (first,) = cluster.start(1)
    agent = first.task("support")
    (second,) = cluster.start(1)
    assert outcome(second, agent) == "ok"
    second.reload(cluster.policy.replace("5000", "6000"))
    assert outcome(first, agent) == "token_revoked"
