import signal

import pytest
import requests
from websockets.exceptions import ConnectionClosed

from harness import PATIENCE, background, refusal, wait_until
from harness.billing import URL, ask, read, refund
from harness.streams import echo_messages, open_socket, open_stream
from harness.wire import Wire

DEAD = (401, "token_revoked")


def standing(agent):
    reply = agent.direct("GET", "/s/billing/v1/invoices/in_1")
    return "alive" if reply.ok else refusal(reply)


def flags(target, agent):
    named = {"agent": ["support"], "task": [agent.task_id], "token": [agent.token_id], "all": []}
    return [f"--{target}", *named[target]]


@pytest.mark.parametrize("target", ["agent", "task", "token", "all"])
def test_streams_sockets_tunnels_holds_and_descendants_end(keyleash, agent, api, target):
    api.route("GET /v1/socket")(echo_messages)
    api.route("GET /v1/files/slow")(lambda _: api.closed.wait())
    child = agent.delegate()
    stream = open_stream(child, api)
    slow = background(lambda: child.direct("GET", "/s/billing/v1/files/slow"))
    held = background(lambda: refund(child, wait=600))
    approval = keyleash.pending()[0]["id"]
    wait_until(lambda: any(request.path.endswith("slow") for request in api.requests))

    with open_socket(child, api) as socket, Wire(child) as idle:
        assert socket.recv(PATIENCE) == "hello"
        idle.tunnel(api.host)
        receipt = keyleash.json("kill", *flags(target, agent), "--reason", "drill")
        reached = len(api.requests)

        assert standing(agent) == standing(child) == DEAD
        assert idle.drain() == b""
        with pytest.raises(ConnectionClosed):
            socket.recv(PATIENCE)
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        list(stream)
    for call in (slow, held):
        assert call.exception(PATIENCE) or refusal(call.result())[1] == "token_revoked"
    keyleash.fails("approve", approval)
    assert len(api.requests) == reached

    assert set(receipt["tokens"]) == {agent.token_id, child.token_id}
    assert (receipt["by"], receipt["reason"], receipt["approvals"]) == (
        "admin",
        "drill",
        [approval],
    )
    assert (receipt["streams"], receipt["holds"], receipt["calls"]) == (2, 1, 1)
    assert receipt["tunnels"] >= 1


def test_nothing_more_of_an_upload_arrives(keyleash, agent, api):
    with Wire(agent) as wire:
        wire.tunnel(api.host)
        wire.send("PUT /v1/files/a", f"Host: {api.host}", "Content-Length: 12", body=b"before")
        wait_until(lambda: api.requests and api.requests[0].body)
        keyleash.run("kill", "--task", agent.task_id)
        background(lambda: wire.sock.sendall(b" after")).exception(PATIENCE)
        wire.drain()
    assert api.requests[0].body == b"before"


def test_no_call_passes_after_a_kill_under_load(keyleash, agent, api):
    def hammer():
        for _ in range(20_000):
            read(agent).raise_for_status()

    workers = [background(hammer) for _ in range(3)]
    wait_until(lambda: len(api.requests) > 20)
    keyleash.run("kill", "--agent", "support")
    reached = len(api.requests)
    assert all(isinstance(worker.exception(PATIENCE), OSError) for worker in workers)
    # Each worker may have had one request on the wire, which the stand-in had yet to read.
    assert len(api.requests) <= reached + len(workers)


def test_killing_the_middle_of_a_chain_while_it_mints_leaves_no_descendant(keyleash, agent):
    middle, sibling = agent.delegate(), agent.delegate()
    minted = []

    def mint():
        while len(minted) < 200 and (reply := middle.exchange()).ok:
            minted.append(reply.json())

    minters = [background(mint) for _ in range(2)]
    wait_until(lambda: len(minted) > 3)
    assert keyleash.oauth("revoke", token=middle.token).status_code == 200
    for minter in minters:
        minter.result(PATIENCE)
    for _ in ("before a crash", "after it"):
        assert {standing(keyleash.agent(child)) for child in minted} == {DEAD}
        assert standing(agent) == standing(sibling) == "alive"
        keyleash.restart(signal.SIGKILL)


@pytest.mark.parametrize("target", ["agent", "task", "token", "all"])
def test_a_kill_outlasts_a_crash(keyleash, agent, api, target):
    child = agent.delegate()
    keyleash.run("approve", ask(child))
    keyleash.run("kill", *flags(target, agent))
    keyleash.restart(signal.SIGKILL)
    assert standing(agent) == standing(child) == DEAD
    assert agent.curl("--json", '{"amount": 9000}', f"{URL}/v1/refunds").returncode != 0
    assert api.connections == []


@pytest.mark.parametrize("victim", ["support", "reader"])
def test_a_handed_over_child_dies_with_either_agent(keyleash, agent, victim):
    reader = keyleash.task("reader")
    child = agent.delegate(actor_token=reader.token)
    grandchild = child.delegate()
    keyleash.run("kill", "--agent", victim)
    assert standing(child) == standing(grandchild) == DEAD
    assert standing(reader if victim == "support" else agent) == "alive"


def test_other_agents_and_tasks_are_undisturbed(keyleash, agent, api):
    api.route("GET /v1/socket")(echo_messages)
    doomed = keyleash.task("support")
    approval = ask(agent)
    with open_socket(agent, api) as socket:
        assert socket.recv(PATIENCE) == "hello"
        keyleash.run("kill", "--task", doomed.task_id)
        keyleash.run("kill", "--agent", "reader")
        socket.send("still here")
        assert socket.recv(PATIENCE) == "still here"
    assert ask(agent) == approval


@pytest.mark.parametrize("target", ["agent", "all"])
def test_revive_allows_new_tasks_only(keyleash, agent, target):
    key = keyleash.json("agent", "key", "support")
    login = (key["client_id"], key["client_secret"])
    assert keyleash.json("kill", *flags(target, agent))["keys_cancelled"] == ["support"]
    keyleash.restart(signal.SIGKILL)
    assert "revive" in keyleash.fails("task", "start", "--agent", "support")
    keyleash.run("revive", *flags(target, agent))
    assert standing(keyleash.task("support")) == "alive"
    assert standing(agent) == DEAD
    assert keyleash.oauth("token", login, grant_type="client_credentials").status_code == 401


def test_a_kill_while_the_gateway_is_down_holds_when_it_starts(keyleash, agent):
    keyleash.stop()
    keyleash.run("kill", "--task", agent.task_id)
    keyleash.serve()
    assert standing(agent) == DEAD


def test_a_mistyped_target_is_an_error_and_not_an_empty_receipt(keyleash, agent):
    for target in ("--agent", "--task", "--token"):
        assert "suport" in keyleash.fails("kill", target, "suport")
    assert standing(agent) == "alive"
