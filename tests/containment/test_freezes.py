import signal
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from websockets.exceptions import ConnectionClosed

from containment.policies import FROZEN, PENDING, policy, start
from harness import PATIENCE, background, billing, refusal, wait_until
from harness.billing import ask, note, read, refund
from harness.streams import echo_messages, open_socket


@pytest.mark.parametrize(
    ("target", "spares"),
    [
        ([], []),
        (["--agent", "support"], ["other agent"]),
        (["--service", "billing"], ["other service"]),
        (["--environment", "Staging"], ["other service"]),
    ],
)
def test_only_reads_pass_where_a_freeze_reaches(keyleash, api, stand_in, target, spares):
    wiki = stand_in("wiki.test")
    grants = ["billing:@read", "billing:@write", "wiki:@write"]
    keyleash.serve(
        billing.service(api, keys='environment = "staging"')
        + billing.service(wiki, "wiki")
        + "".join(
            f'[agents.{name}]\nowner = "o"\nallow = {grants}\n' for name in ("support", "helper")
        )
    )
    agent, helper = keyleash.task("support"), keyleash.task("helper")
    handed = agent.delegate(actor_token=helper.token)
    keyleash.run("freeze", *target)
    assert refusal(note(agent)) == refusal(note(handed)) == FROZEN
    assert read(agent).ok
    assert note(helper).ok == ("other agent" in spares)
    assert agent.put(f"{wiki.url}/v1/files/a").ok == ("other service" in spares)
    keyleash.run("thaw", *target)
    assert note(agent).ok


def test_a_freeze_outlasts_a_crash_and_a_named_person_lifts_it(agent, keyleash):
    oncall, approver = keyleash.user("oncall", "security"), keyleash.user("approver", "approver")
    assert "security" in keyleash.fails("freeze", env=approver)
    keyleash.run("freeze", "--reason", "incident")
    keyleash.restart(signal.SIGKILL)
    assert "security" in keyleash.fails("thaw", env=approver)
    assert refusal(note(agent)) == FROZEN
    [freeze] = keyleash.json("freezes")
    assert (freeze["target"], freeze["by"], freeze["reason"]) == ("everything", "admin", "incident")
    keyleash.run("thaw", env=oncall)
    keyleash.recorded(kind="thaw", user="oncall", frozen_by="admin")
    assert note(agent).ok and keyleash.json("freezes") == []


def test_earlier_approvals_never_run(agent, keyleash, api):
    approved = ask(agent, 7000)
    keyleash.run("approve", approved)
    held = background(lambda: refund(agent, 8000, wait=60))
    [waiting] = keyleash.pending()
    assert set(keyleash.json("freeze")["approvals"]) == {approved, waiting["id"]}
    assert refusal(held.result(PATIENCE)) == refusal(refund(agent, 7000)) == FROZEN
    assert keyleash.json("approvals") == []
    keyleash.fails("approve", waiting["id"])
    keyleash.run("thaw")
    assert refusal(refund(agent, 7000)) == PENDING
    assert api.requests == []


def test_an_open_websocket_sends_nothing_more(agent, keyleash, api):
    api.route("GET /v1/socket")(echo_messages)
    with open_socket(agent, api) as socket:
        socket.recv(PATIENCE)
        keyleash.run("freeze")
        with pytest.raises(ConnectionClosed):
            socket.send("a change")
            socket.recv(PATIENCE)
    keyleash.recorded(cut="frozen")


def test_a_misspelt_target_is_an_error_and_a_thaw_says_what_remains(agent, keyleash):
    for flag in ("--agent", "--service", "--environment"):
        assert "`biling`" in keyleash.fails("freeze", flag, "biling")
    keyleash.fails("freeze", "--agent", "support", "--service", "billing")
    keyleash.run("freeze", "--agent", "support")
    assert "Still frozen: agent support" in keyleash.run("thaw").stdout
    assert refusal(note(agent)) == FROZEN


def window(form, start_hours, end_hours, more=""):
    now = datetime.now(ZoneInfo("Asia/Tokyo"))
    begin, end = (f"{now + timedelta(hours=hours):{form}}" for hours in (start_hours, end_hours))
    return f'[windows.quiet]\nfrom = "{begin}"\nuntil = "{end}"\nzone = "Asia/Tokyo"\n{more}'


@pytest.mark.parametrize("form", ["%H:%M", "%a %H:%M", "%Y-%m-%d %H:%M"])
def test_a_window_freezes_by_its_zones_clock(keyleash, api, form):
    agent = start(keyleash, api, tables=window(form, 1, 3))
    assert note(agent).ok
    keyleash.reload(policy(api, tables=window(form, -1, 1, 'agents = ["reader"]')))
    assert note(agent).ok
    keyleash.reload(policy(api, tables=window(form, -1, 1, 'services = ["billing"]')))
    assert refusal(note(agent)) == FROZEN and read(agent).ok
    keyleash.run("thaw", "--window", "quiet")
    assert note(agent).ok


def test_a_window_begins_by_itself_and_closes_earlier_approvals(agent, keyleash, api):
    approval = ask(agent)
    keyleash.run("approve", approval)
    begin = datetime.now(UTC) + timedelta(seconds=1)
    times = f"from = {begin.isoformat()}\nuntil = 2999-01-01"
    keyleash.reload(policy(api, tables=f"[windows.release]\n{times}"))
    state = lambda: agent.direct("GET", f"/v1/approvals/{approval}").json()["state"]  # noqa: E731
    wait_until(lambda: state() == "frozen")
    assert refusal(refund(agent)) == FROZEN
