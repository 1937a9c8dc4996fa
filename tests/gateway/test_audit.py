import json
from datetime import UTC, datetime

from harness import PATIENCE, background
from harness.billing import read


def paths(records):
    return [record["path"].rpartition("/")[2] for record in records if record["kind"] == "call"]


def test_filters(keyleash, agent):
    other_task, reader = keyleash.task("support"), keyleash.task("reader")
    read(agent, "first")
    keyleash.recorded(kind="call")
    between = datetime.now(UTC).isoformat()
    keyleash.run("check")
    read(other_task, "second")
    read(reader, "third")
    keyleash.recorded(3, kind="call")
    for _ in ("with the gateway", "without it"):
        assert paths(keyleash.audit("--agent", "support")) == ["first", "second"]
        assert paths(keyleash.audit("--task", other_task.task_id)) == ["second"]
        assert paths(keyleash.audit("--until", between)) == ["first"]
        assert paths(keyleash.audit("--since", between, "--agent", "reader")) == ["third"]
        assert paths(keyleash.audit("--since", "1h")) == ["first", "second", "third"]
        assert keyleash.audit("--agent", "' OR 1=1 --") == []
        if keyleash.process:
            keyleash.stop()
    assert "yesterdya" in keyleash.fails("audit", "--since", "yesterdya")


def test_a_long_log_is_printed_whole(keyleash, agent):
    done = agent.curl("--fail", "https://billing.test/v1/invoices/internal-[1-2500]")
    assert done.stderr.count(b"403") == 2500
    records = keyleash.recorded(2500, kind="call")
    assert paths(records) == [f"internal-{number}" for number in range(1, 2501)]


def test_follow_prints_records_as_they_come(keyleash, agent):
    follower = keyleash.spawn("audit", "--json", "--follow", "--agent", "support")

    def next_call():
        return next(paths([r])[0] for r in map(json.loads, follower.stdout) if paths([r]))

    for invoice in ("first", "second"):
        read(keyleash.task("reader"), "unrelated")
        read(agent, invoice)
        assert background(next_call).result(PATIENCE) == invoice


def test_plain_output_is_a_line_for_each_record(keyleash, agent):
    read(agent, "internal-1%0Aforged%1B[2J")
    keyleash.recorded(kind="call")
    lines = keyleash.run("audit", "--agent", "support").stdout.splitlines()
    assert len([line for line in lines if "support" in line]) == len(
        keyleash.audit("--agent", "support")
    )
    assert not [line for line in lines if line.startswith("forged") or "\x1b" in line]


def test_a_closed_pipe_is_no_crash(keyleash, agent):
    process = keyleash.spawn("audit", stderr=-1)
    process.stdout.close()
    assert "panicked" not in process.stderr.read()
