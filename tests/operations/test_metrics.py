import subprocess

from harness import echo, refusal, wait_until
from harness.billing import SECRET, URL, ask, note, read
from harness.streams import open_stream
from harness.wire import Wire
from operations.scrape import METRICS_KEY, page, samples, total


def test_counts_follow_what_happened(keyleash, agent, api):
    api.route("GET /v1/invoices/echo")(echo)
    api.route("GET /v1/invoices/broken")(lambda exchange: exchange.reply(500))
    api.route("GET /v1/invoices/crash")(lambda exchange: exchange.abort())
    for invoice in ["a", "b", "echo", "broken", "crash", "internal-1"]:
        read(agent, invoice)
    note(agent)
    keyleash.run("reject", ask(agent, 6000))
    ask(agent, 7000)
    keyleash.run("kill", "--agent", "reader")

    mine = {"agent": "support", "service": "billing"}
    for name, labels, expected in [
        ("calls_total", mine | {"tier": "read"}, 5),
        ("calls_total", mine | {"tier": "write"}, 1),
        ("calls_total", mine | {"tier": "irreversible"}, 0),
        ("refusals_total", mine | {"code": "not_granted"}, 1),
        ("refusals_total", mine | {"code": "approval_pending"}, 2),
        ("refusals_total", mine | {"code": "upstream_unreachable"}, 1),
        ("upstream_replies_total", {"status": "2xx"}, 4),
        ("upstream_replies_total", {"status": "5xx"}, 1),
        ("upstream_delay_seconds_count", {}, 5),
        ("upstream_delay_seconds_bucket", {"le": "+Inf"}, 5),
        ("masked_replies_total", {}, 1),
        ("approvals_pending", {}, 1),
        ("events_total", {"kind": "reject"}, 1),
        ("events_total", {"kind": "kill"}, 1),
        ("agent_killed", {"agent": "reader"}, 1),
        ("agent_killed", {"agent": "support"}, 0),
        ("ready", {}, 1),
    ]:
        assert total(keyleash, name, **labels) == expected, (name, labels)
    subprocess.run(["promtool", "check", "metrics"], input=page(keyleash).content, check=True)


def test_gauges_fall_when_work_ends(keyleash, agent, api):
    def gauges():
        return [total(keyleash, name) for name in ("tokens", "open_calls", "open_connections")]

    stream = open_stream(agent, api)
    assert gauges() == [1, 1, 1]
    keyleash.run("task", "end", agent.task_id)
    wait_until(lambda: gauges() == [0, 0, 0])
    stream.close()


def test_an_agent_cannot_add_a_series_or_a_word(keyleash, agent):
    def provoke(word):
        holder = agent.delegate(purpose=word)
        read(holder, word)
        holder.request(word.upper(), f"{URL}/{word}")
        holder.direct("GET", f"/s/{word}/a")
        holder.direct("GET", "/s/billing/a", headers={"authorization": f"Bearer {word}"})
        with Wire(holder) as wire:
            wire.connect(f"{word}.test:443")
        return len(samples(keyleash))

    assert len({provoke(f"planted{number}") for number in range(5)}) == 1
    assert "planted" not in page(keyleash).text.lower() and SECRET not in page(keyleash).text


def test_who_may_scrape(keyleash, agent):
    for key in ["", "wrong", agent.token]:
        assert refusal(page(keyleash, key)) == (401, "unauthenticated")
    approver, officer = keyleash.user("approver", "approver"), keyleash.user("officer", "security")
    assert refusal(page(keyleash, approver["KEYLEASH_KEY"])) == (403, "forbidden")
    assert page(keyleash, officer["KEYLEASH_KEY"]).ok
    keyleash.fails("audit", env={"KEYLEASH_KEY": METRICS_KEY})
    assert agent.direct("GET", "/metrics").status_code == 404

    del keyleash.env["KEYLEASH_METRICS_KEY"]
    keyleash.restart()
    assert page(keyleash).status_code == page(keyleash, "").status_code == 401
