import gzip
import json
import random
from contextlib import ExitStack, suppress

from harness import billing, refusal, wait_until
from harness.billing import URL, ask, read, refund
from harness.clients import ACCESS_TOKEN, TOKEN_EXCHANGE
from harness.wire import Wire, proxy_login

HOST = "Host: billing.test"
JSON = {"content-type": "application/json", "prefer": "wait=0"}
MEBIBYTE = 1 << 20
FEW_DESCRIPTORS = ["prlimit", "--nofile=200"]


def padded_refund(size):
    return b'{"amount": 10}'.ljust(size)


def test_headers(agent, api):
    assert read(agent, headers={"x-large": "a" * 30_000}).ok
    for fields in [["X-Large: " + "a" * 70_000], [f"X-{number}: a" for number in range(101)]]:
        with Wire(agent) as wire:
            assert wire.tunnel(api.host).call("GET /v1/files/a", HOST, *fields).status_code == 431
    assert len(api.requests) == 1


def test_an_inspected_body_one_byte_over_the_limit(agent, api):
    assert agent.post(f"{URL}/v1/refunds", padded_refund(MEBIBYTE), headers=JSON).ok
    over = padded_refund(MEBIBYTE + 1)
    for body, headers in [
        (over, JSON),
        (iter([over]), JSON),
        (gzip.compress(padded_refund(200 * MEBIBYTE), 1), JSON | {"content-encoding": "gzip"}),
    ]:
        reply = agent.post(f"{URL}/v1/refunds", body, headers=headers)
        assert refusal(reply) == (413, "body_too_large")
    assert len(api.requests) == 1


def test_a_body_too_large_to_show_is_not_held(keyleash, agent):
    reply = agent.delete(f"{URL}/v1/invoices/in_1", data=b"a" * (MEBIBYTE + 1))
    assert refusal(reply) == (413, "body_too_large")
    assert keyleash.json("approvals") == []


def test_nesting(agent, api):
    def nested(depth):
        return b'{"amount": 10, "x": ' + b"[" * depth + b"]" * depth + b"}"

    assert agent.post(f"{URL}/v1/refunds", nested(30), headers=JSON).ok
    assert refusal(agent.post(f"{URL}/v1/refunds", nested(100_000), headers=JSON))[0] in (400, 413)
    assert len(api.requests) == 1


def test_pending_approvals_in_a_task(keyleash, agent):
    first, *_ = [ask(agent, 6000 + number) for number in range(100)]
    assert refusal(refund(agent.delegate(), 9999)) == (429, "rate_limited")
    assert ask(agent, 6000) == first and read(agent).ok
    ask(keyleash.task("support"))
    keyleash.run("reject", first)
    ask(agent, 9999)


def test_tokens_in_a_task(keyleash, agent):
    form = f"grant_type={TOKEN_EXCHANGE}&subject_token={agent.token}"
    mints = f"{keyleash.gateway}/oauth/token?[1-20010]"
    flags = ["--noproxy", "*", "--parallel", "--write-out", "%{stderr}%{http_code}\n"]
    done = agent.curl(*flags, "--data", f"{form}&subject_token_type={ACCESS_TOKEN}", mints)
    assert done.stderr.split().count(b"200") == 19_999
    assert "limit" in agent.exchange().json()["error_description"]
    assert read(agent).ok and read(keyleash.task("support").delegate()).ok


def test_one_agents_connections_cannot_starve_another(keyleash, api):
    keyleash.serve(billing.policy(api), launcher=FEW_DESCRIPTORS)
    greedy, other = keyleash.task("support"), keyleash.task("reader")
    with ExitStack() as crowd:
        replies = [crowd.enter_context(Wire(greedy)).connect("billing.test:443") for _ in range(60)]
        assert replies[0].ok and refusal(replies[-1]) == (429, "rate_limited")
        assert read(other).ok
    wait_until(lambda: greedy.direct("GET", "/s/billing/v1/invoices/in_1").ok)


def test_silent_strangers_cannot_keep_an_agent_out(keyleash, api):
    keyleash.serve(billing.policy(api), launcher=FEW_DESCRIPTORS)
    agent = keyleash.task("support")
    with ExitStack() as crowd:
        for _ in range(400):
            crowd.enter_context(Wire(agent))
        assert read(agent).ok


def test_a_refusal_that_leaves_a_body_unread_reaches_the_client_and_breaks_no_later_call(
    keyleash, agent
):
    reader = keyleash.task("reader")
    for size in (10, 100_000, 20 * MEBIBYTE):
        assert refusal(reader.put(f"{URL}/v1/files/a", bytes(size))) == (403, "not_granted")
        assert read(reader).ok
    for url in [f"{keyleash.console}/v1/kill", f"{keyleash.gateway}/nowhere"] * 50:
        assert refusal(keyleash.http.post(url, iter([b"{", b"}"])))[0] in (401, 404)


def test_malformed_requests_get_400_and_reach_no_upstream(agent, api):
    for line, fields, body in [
        ("GET", [HOST], b""),
        ("GET /v1/files/a b", [HOST], b""),
        ("GET /v1/files/a", [HOST, "Bad Name: 1"], b""),
        ("GET /v1/files/a", [HOST, "X-A: 1", " folded"], b""),
        ("PUT /v1/files/a", [HOST, "Content-Length: -1"], b""),
        ("PUT /v1/files/a", [HOST, "Transfer-Encoding: exotic"], b""),
        ("POST /v1/refunds", [HOST, "Transfer-Encoding: chunked"], b"zz\r\n"),
    ]:
        with Wire(agent) as wire:
            assert wire.tunnel(api.host).call(line, *fields, body=body).status_code == 400, fields
    assert api.connections == []


def test_malformed_control_and_token_bodies_are_problems(keyleash, agent):
    admin = {"authorization": f"Bearer {keyleash.admin_key}", "content-type": "application/json"}
    for body in ["", "{", "[]", '{"target": "everything"}', json.dumps("a" * 100_000)]:
        reply = keyleash.http.post(f"{keyleash.console}/v1/kill", body, headers=admin)
        assert refusal(reply)[0] in (400, 413), body[:40]
        reply = keyleash.http.post(f"{keyleash.gateway}/oauth/token", body)
        assert reply.status_code in (400, 413) and reply.json()["error"] == "invalid_request"
    assert read(agent).ok


def test_mangled_requests_never_crash_the_gateway_or_reach_what_is_denied(agent, api):
    chance = random.Random(11)
    sound = f"GET {URL}/v1/invoices/internal-1?a=b HTTP/1.1\r\n{HOST}\r\n".encode()
    for _ in range(300):
        mangled = bytearray(sound)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(mangled))
            mangled[at : at + chance.randint(0, 1)] = [chance.choice(b"%/\\.;:@#?[] \t\r\n\0\xff")]
        with Wire(agent) as wire, suppress(ConnectionError):
            wire.sock.sendall(
                mangled + f"{proxy_login(agent)}\r\nConnection: close\r\n\r\n".encode()
            )
            wire.sock.recv(1)
    assert not [seen for seen in api.requests if "/internal-" in seen.path]
    assert read(agent).ok
