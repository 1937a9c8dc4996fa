"""What one node does for all, and commands in a home where no gateway runs."""

import subprocess

from harness import PATIENCE, billing, wait_until


def test_a_command_with_no_gateway_answers_an_approval_as_it_stands_by_its_turn(cluster):
    serving, idle = cluster.start(2)
    idle.stop()
    agent = serving.task("support")
    approval, lock = billing.ask(agent), f"approvals/{agent.task_id}"
    cluster.redis.cli("HSET", "keyleash:locks", lock, f"{10**13} another")

    monitor = ["timeout", str(PATIENCE), "redis-cli", "-p", str(cluster.redis.port), "MONITOR"]
    with subprocess.Popen(monitor, stdout=subprocess.PIPE, text=True) as commands:
        approving = idle.spawn("approve", approval, stderr=subprocess.PIPE)
        assert any(lock in line for line in commands.stdout)
        commands.terminate()
    serving.run("kill", "--task", agent.task_id)
    cluster.redis.cli("HDEL", "keyleash:locks", lock)
    assert "killed" in approving.communicate(timeout=PATIENCE)[1]


def test_each_task_that_runs_out_is_recorded_once(cluster):
    cluster.policy += 'ttl = "1s"\nmax_task = "2s"\n'
    nodes = cluster.start(3)
    tasks = sorted(node.task("reader").task_id for node in nodes)
    wait_until(lambda: not any(node.json("task", "list", "--all") for node in nodes))
    assert sorted(end["task_id"] for end in nodes[0].recorded(3, kind="task_end")) == tasks


def test_a_command_with_no_gateway_leaves_its_refusal_on_record(keyleash):
    approver = keyleash.user("approver", "approver")
    keyleash.fails("kill", "--all", env=approver)
    assert [record["user"] for record in keyleash.audit() if record["kind"] == "control"] == [
        "approver"
    ]
