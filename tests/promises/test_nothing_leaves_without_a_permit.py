import gzip

import pytest
import zstandard

from harness import billing, refusal
from harness.billing import URL, note, read, refund
from harness.wire import Http2Tunnel, Wire, proxy_login

JSON = {"content-type": "application/json"}
FORM = {"content-type": "application/x-www-form-urlencoded"}


def test_an_empty_policy_and_an_empty_allow_list_deny(keyleash, api):
    keyleash.serve("")
    assert "support" in keyleash.fails("task", "start", "--agent", "support")
    keyleash.reload(billing.policy(api, '[agents.support]\nowner = "team"\nallow = []'))
    reply = keyleash.task("support").direct("GET", "/s/billing/v1/invoices/in_1")
    assert refusal(reply) == (403, "not_granted")
    assert api.connections == []


def test_an_unlisted_host_is_never_dialled(agent, stand_in):
    unlisted = stand_in("unlisted.test", tls=False)
    assert refusal(agent.get(f"http://{unlisted.address}/")) == (403, "host_not_allowed")
    with Wire(agent) as wire:
        assert refusal(wire.connect(unlisted.address)) == (403, "host_not_allowed")
    assert refusal(agent.direct("GET", "/s/unlisted/v1/invoices/in_1"))[0] == 403
    assert unlisted.connections == []


def test_a_request_that_matches_no_operation_or_grant_is_denied(keyleash, agent, api):
    assert refusal(agent.get(f"{URL}/v1/customers")) == (403, "not_granted")
    assert refusal(agent.patch(f"{URL}/v1/invoices/in_1")) == (403, "not_granted")
    assert refusal(note(keyleash.task("reader"))) == (403, "not_granted")
    assert api.connections == []


def test_deny_wins_and_the_refusal_names_the_rule_and_a_next_step(agent, api):
    for spelling in ["internal-1", "INTERNAL-1", "%69nternal-1", "internal%2d1"]:
        with Wire(agent) as wire:
            reply = wire.tunnel(api.host).call(f"GET /v1/invoices/{spelling}", f"Host: {api.host}")
        assert refusal(reply) == (403, "not_granted"), spelling
        assert "id=internal-*" in reply.json()["rule"] and reply.json()["next_step"]
    assert api.connections == []


def test_a_denied_call_stays_denied_by_every_way_in(agent, api):
    path, host = "/v1/invoices/internal-1", f"Host: {api.host}"
    h2c = ["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"]
    assert refusal(agent.get(URL + path)) == (403, "not_granted")
    assert refusal(agent.direct("GET", f"/s/billing{path}")) == (403, "not_granted")
    for extra in ([], h2c):
        with Wire(agent) as wire:
            reply = wire.call(f"GET {URL}{path}", host, proxy_login(agent), *extra)
            assert refusal(reply)[0] in (400, 403)
    with Http2Tunnel(agent, api.host) as tunnel:
        assert tunnel.finish(tunnel.start(f"GET {path}")).headers[":status"] == "403"
    assert api.connections == []


def test_a_read_cannot_be_upgraded_to_a_websocket(agent, api):
    upgrade = {
        "connection": "upgrade",
        "upgrade": "websocket",
        "sec-websocket-version": "13",
        "sec-websocket-key": "AAAAAAAAAAAAAAAAAAAAAA==",
    }
    assert refusal(read(agent, headers=upgrade)) == (403, "not_granted")
    assert api.connections == []


def test_bytes_that_are_not_tls_close_the_tunnel(agent, api):
    with Wire(agent) as wire:
        assert wire.connect(f"{api.host}:443").status_code == 200
        wire.sock.sendall(b"SSH-2.0-client\r\n\r\n")
        wire.drain()
    assert api.connections == []


def test_a_body_that_a_rule_cannot_read_is_refused(agent, api):
    unreadable = [
        (b'{"amount": 10', JSON),
        (b'{"amount": 10} {"amount": 9000}', JSON),
        (b'{"amount": "10"}', JSON),
        (b'{"amount": null}', JSON),
        (b'{"invoice": "in_1"}', JSON),
        (b"", JSON),
        (b"\xff\xfe", JSON),
        (b"<amount>10</amount>", {"content-type": "text/xml"}),
        (b'{"amount": 10}', {**JSON, "content-encoding": "gzip"}),
        (b'{"amount": 10}', {**JSON, "content-encoding": "exotic"}),
    ]
    for body, headers in unreadable:
        reply = agent.post(f"{URL}/v1/refunds", body, headers={**headers, "prefer": "wait=0"})
        assert refusal(reply)[1] in ("request_ambiguous", "not_granted"), (body, headers)
    assert api.connections == []


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("identity", bytes), ("gzip", gzip.compress), ("zstd", zstandard.compress)],
)
def test_compression_does_not_change_a_decision(agent, api, encoding, compress):
    headers = {**JSON, "content-encoding": encoding, "prefer": "wait=0"}
    small, large = compress(b'{"amount": 10}'), compress(b'{"amount": 9000}')
    assert agent.post(f"{URL}/v1/refunds", small, headers=headers).status_code == 200
    assert refusal(agent.post(f"{URL}/v1/refunds", large, headers=headers))[1] == "approval_pending"
    assert [request.body for request in api.requests] == [small]


def test_conditions_read_forms_queries_and_headers(keyleash, api):
    agents = """
    [agents.support]
    owner = "payments-team"
    allow = [
      { grant = "billing:refunds.create", when = "int(body.amount) <= 5000", unattended = true },
      { grant = "billing:invoices.get", when = "query.view == 'short' && headers['x-team'] == 'a'" },
    ]
    """  # noqa: E501
    keyleash.serve(billing.policy(api, agents))
    agent = keyleash.task("support")
    assert agent.post(f"{URL}/v1/refunds", "amount=5000", headers=FORM).status_code == 200
    assert refusal(agent.post(f"{URL}/v1/refunds", "amount=5001", headers=FORM))[0] == 403
    assert read(agent, params="view=short", headers={"x-team": "a"}).status_code == 200
    assert refusal(read(agent, params="view=full", headers={"x-team": "a"}))[0] == 403
    assert refusal(read(agent, params="view=short"))[0] == 403
    assert len(api.requests) == 2


def test_an_allowed_irreversible_call_still_needs_a_person(keyleash, api):
    agents = """
    [agents.support]
    owner = "payments-team"
    allow = ["billing:refunds.create"]
    [agents.careful]
    owner = "payments-team"
    allow = ["billing:@read", "billing:@write"]
    approve_from = "write"
    """
    keyleash.serve(billing.policy(api, agents, hold="0s"))
    assert refusal(refund(keyleash.task("support"), 1)) == (403, "approval_pending")
    careful = keyleash.task("careful")
    assert refusal(note(careful)) == (403, "approval_pending")
    assert api.connections == []
    assert read(careful).status_code == 200


def test_the_gateway_never_dials_its_own_listeners(keyleash, agent, api):
    for listener in (keyleash.console, keyleash.gateway):
        own = f"""
        [services.own]
        url = "http://own.test"
        connect_to = "{listener.removeprefix("http://")}"
        operations = {{ health = {{ match = "GET /healthz", tier = "read" }} }}
        [agents.prober]
        owner = "security-team"
        allow = ["own:@read"]
        """
        keyleash.reload(own)
        prober = keyleash.task("prober")
        assert refusal(prober.get("http://own.test/healthz")) == (403, "address_not_allowed")
        assert refusal(prober.get(f"{listener}/healthz"))[0] == 403
