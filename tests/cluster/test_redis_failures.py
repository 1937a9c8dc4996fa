"""Redis goes away, forgets, or cannot be reached from one node."""

import signal

import pytest
import requests

from cluster.nodes import on, outcome, settled_outcome, wait_for_recoveries
from harness import billing, refusal, wait_until
from harness.streams import open_stream
from harness.waiting import free_port


def test_a_node_that_is_cut_off_stops_serving_and_misses_no_kill(cluster):
    first, second = cluster.start(2)
    killed, spared = first.task("support"), first.task("support")
    stream = open_stream(on(second, spared), cluster.api)
    cluster.wire(second).is_cut = True

    receipt = first.json("kill", "--task", killed.task_id)
    assert sorted(node["applied"] for node in receipt["nodes"]) == [False, True]
    assert outcome(second, killed) == outcome(second, spared) == "store_unavailable"
    with pytest.raises(requests.RequestException):
        list(stream)

    cluster.wire(second).lead_to(cluster.redis)
    assert settled_outcome(second, killed) == "token_revoked"
    assert outcome(second, spared) == "ok"


@pytest.mark.parametrize("loss", ["restart", "flush", "stale replica"])
def test_what_redis_loses_does_not_come_back_to_life(cluster, loss):
    first, second = cluster.start(2)
    killed, spared = first.task("support"), first.task("support")
    gone = first.user("oncall", "security")
    ran, unused = billing.ask(spared, 6000), billing.ask(spared, 7000)
    first.run("approve", ran)
    first.run("approve", unused)
    replica = cluster.stale_replica()

    assert billing.refund(spared, 6000).ok
    second.run("kill", "--task", killed.task_id)
    second.run("kill", "--agent", "reader")
    second.run("user", "rm", "oncall")
    if loss == "restart":
        cluster.redis.stop()
        cluster.redis.start()
    elif loss == "flush":
        cluster.redis.cli("FLUSHALL")
    else:
        cluster.fail_over(replica)
    wait_until(lambda: "approvals are void" in first.log + second.log)
    wait_for_recoveries(first)

    # A newcomer has only what the others gave back to Redis.
    for node in first, second, *cluster.start(1):
        assert settled_outcome(node, killed) == "token_revoked"
        assert outcome(node, spared) == "ok"
        for amount in 6000, 7000:
            assert refusal(billing.refund(on(node, spared), amount)) == (403, "approval_pending")
        assert "killed" in node.fails("task", "start", "--agent", "reader")
        node.fails("audit", env=gone)
    assert [request.path for request in cluster.api.requests].count("/v1/refunds") == 1


def test_a_kill_that_only_a_dead_node_knows_of_still_holds(cluster):
    first, second = cluster.start(2)
    killed = first.task("support")
    replica = cluster.stale_replica()
    cluster.wire(second).is_cut = True
    first.run("kill", "--task", killed.task_id)
    first.stop(signal.SIGKILL)

    cluster.fail_over(replica)
    assert settled_outcome(second, killed) == "token_revoked"
    assert outcome(second, second.task("support")) == "ok"
    second.recorded(kind="task_end", task_id=killed.task_id)


def test_a_kill_while_redis_is_down_is_kept_across_a_crash_and_says_so(cluster):
    first, second = cluster.start(2)
    killed, spared = second.task("support"), second.task("support")
    cluster.redis.stop(signal.SIGTERM)
    wait_until(lambda: outcome(first, killed) == "store_unavailable")
    assert "kept on this node" in first.fails("kill", "--task", killed.task_id)
    first.restart(signal.SIGKILL)
    assert outcome(first, spared) == "store_unavailable"

    cluster.redis.start()
    for node in first, second:
        assert settled_outcome(node, killed) == "token_revoked"
        assert outcome(node, spared) == "ok"


def test_a_node_that_is_cut_off_can_kill_a_task_that_it_has_never_seen(cluster):
    first, second = cluster.start(2)
    cluster.wire(second).is_cut = True
    task = first.task("support")
    assert "kept on this node" in second.fails("kill", "--task", task.task_id)
    cluster.wire(second).lead_to(cluster.redis)
    assert settled_outcome(second, task) == outcome(first, task) == "token_revoked"


def test_nodes_follow_sentinel_to_a_new_master(cluster):
    master, replica = cluster.redis, cluster.new_redis()
    replica.copy(master)
    watch = [f"sentinel monitor main 127.0.0.1 {master.port} 1"]
    watch += ["sentinel down-after-milliseconds main 1000", "sentinel failover-timeout main 3000"]
    sentinel = cluster.new_redis(*watch, sentinel=True)
    first, second = cluster.start(2, store=f"redis+sentinel://127.0.0.1:{sentinel.port}/main")
    killed, spared = first.task("support"), first.task("support")
    first.run("kill", "--task", killed.task_id)
    wait_until(lambda: "master-link-status\nok" in sentinel.cli("SENTINEL", "REPLICAS", "main"))

    master.stop()
    wait_until(lambda: "approvals are void" in first.log + second.log)
    assert settled_outcome(second, killed) == "token_revoked"
    assert outcome(second, spared) == "ok"


def test_a_redis_that_may_drop_keys_is_refused(cluster):
    cluster.redis.cli("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    assert "noeviction" in cluster.home().fails("serve")


def test_a_start_that_never_joined_leaves_the_home_embedded(keyleash, api):
    assert "cannot reach" in keyleash.fails(
        "serve", env={"KEYLEASH_STORE": f"redis://127.0.0.1:{free_port()}"}
    )
    keyleash.serve(billing.policy(api))
    assert billing.read(keyleash.task("support")).ok


def test_with_redis_away_a_stop_is_clean_and_every_kill_is_on_record(cluster):
    (node,) = cluster.start(1)
    tasks = [node.task("support").task_id for _ in range(2)]
    cluster.redis.stop(signal.SIGTERM)
    assert "kept on this node" in node.fails("kill", "--task", tasks[0])
    assert node.stop() == 0 and "Redis is away" in node.log
    assert "kept on this node" in node.fails("kill", "--task", tasks[1])
    kinds = [record["kind"] for record in node.audit("--local")]
    assert [kind for kind in kinds if kind in ("kill", "stop")] == ["kill", "stop", "kill"]


def test_a_freeze_on_a_node_that_has_missed_a_thaw_holds(cluster):
    first, second = cluster.start(2)
    agent = first.task("support")
    first.run("freeze")
    cluster.wire(second).is_cut = True
    first.run("thaw")
    assert "kept on this node" in second.fails("freeze")
    cluster.wire(second).lead_to(cluster.redis)
    wait_until(lambda: billing.note(agent).headers.get("keyleash-code") == "frozen")


def test_a_node_that_is_cut_off_cancels_a_client_secret_that_it_has_never_seen(cluster):
    first, second = cluster.start(2)
    cluster.wire(second).is_cut = True
    client = tuple(first.json("agent", "key", "support").values())
    assert "kept on this node" in second.fails("kill", "--agent", "support")
    cluster.wire(second).lead_to(cluster.redis)
    wait_until(lambda: first.json("agent", "list")[1]["killed"])
    first.run("revive", "--agent", "support")
    assert first.oauth("token", client, grant_type="client_credentials").status_code == 401
