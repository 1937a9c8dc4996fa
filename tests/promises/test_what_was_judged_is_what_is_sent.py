import contextlib
import ssl

import pytest

from harness import Authority, StandIn, billing, refusal
from harness.billing import SECRET, URL, read
from harness.wire import Http2Tunnel, Wire, proxy_login

HOST = "Host: billing.test"


@pytest.fixture
def ledger(keyleash, api, stand_in):
    """A second service with its own secret; the agent `both` may read the two."""
    ledger = stand_in("ledger.test")
    keyleash.secret("ledger-key", "ledger-secret-0123456789")
    keyleash.serve(
        billing.policy(api)
        + billing.service(ledger, "ledger", '{ secret = "ledger-key", type = "bearer" }')
        + '[agents.both]\nowner = "team"\nallow = ["billing:@read", "ledger:@read"]'
    )
    return ledger


def test_tunnel_and_host_must_agree(keyleash, api, ledger):
    agent = keyleash.task("both")
    for line, *fields in [
        ("GET /v1/invoices/in_1", "Host: ledger.test"),
        ("GET /v1/invoices/in_1", "Host: billing.test:8443"),
        ("GET /v1/invoices/in_1", HOST, "Host: ledger.test"),
        ("GET https://ledger.test/v1/invoices/in_1", HOST),
    ]:
        with Wire(agent) as wire:
            assert refusal(wire.tunnel(api.host).call(line, *fields)) == (400, "request_ambiguous")
    with Http2Tunnel(agent, api.host) as tunnel:
        reply = tunnel.finish(tunnel.start("GET /v1/invoices/in_1", {":authority": ledger.host}))
        assert reply.headers[":status"] == "400"
    assert api.connections == ledger.connections == []


def test_tunnel_and_sni_must_agree(keyleash, api, ledger):
    with Wire(keyleash.task("both")) as wire, pytest.raises((ssl.SSLError, ConnectionError)):
        wire.tunnel(api.host, sni=ledger.host)
    assert api.connections == ledger.connections == []


def test_absolute_form_and_host_must_agree(keyleash, api, ledger):
    agent = keyleash.task("both")
    with Wire(agent) as wire:
        reply = wire.call(f"GET {URL}/v1/invoices/in_1", "Host: ledger.test", proxy_login(agent))
    assert refusal(reply) == (400, "request_ambiguous")
    assert api.connections == ledger.connections == []


def test_each_service_gets_only_its_own_secret(keyleash, api, ledger):
    agents = [keyleash.task("both"), keyleash.task("both")]
    for agent in agents * 3:
        for service in (api, ledger):
            assert agent.get(f"{service.url}/v1/invoices/in_1").status_code == 200
    assert {r.headers["authorization"] for r in api.requests} == {f"Bearer {SECRET}"}
    assert {r.headers["authorization"] for r in ledger.requests} == {
        "Bearer ledger-secret-0123456789"
    }


def test_case_trailing_dot_and_default_port_name_the_same_host(agent, api):
    for host in ["BILLING.test", "billing.test.", "billing.test"]:
        with Wire(agent) as wire:
            wire.tunnel(host)
            assert wire.call("GET /v1/invoices/in_1", f"Host: {host}:443").status_code == 200
            assert refusal(wire.call("GET /v1/invoices/internal-1", f"Host: {host}"))[0] == 403
    assert len(api.requests) == 3


def test_another_port_scheme_or_suffix_is_another_host(agent, api):
    for authority in ["billing.test:8443", "notbilling.test:443", "a.billing.test:443"]:
        with Wire(agent) as wire:
            assert refusal(wire.connect(authority)) == (403, "host_not_allowed")
    assert refusal(agent.get("http://billing.test/v1/invoices/in_1")) == (403, "host_not_allowed")
    assert api.connections == []


def test_a_malformed_host_is_refused(agent, api):
    for authority in [
        "[billing.test]:443",
        "billing.test\0:443",
        "user@billing.test:443",
        "billing.test:65979",
        "billing.test:+443",
        "billing..test:443",
        "billing%2etest:443",
    ]:
        with Wire(agent) as wire:
            assert wire.connect(authority).status_code == 400, authority
    assert api.connections == []


def test_a_path_with_two_readings_is_refused(agent, api):
    for path in [
        "/v1/files/../invoices/internal-1",
        "/v1/files/%2e%2e/invoices/internal-1",
        "/v1/files/.%2E/invoices/internal-1",
        "/v1/files/..;x/invoices/internal-1",
        "/v1/files/..%2finvoices%2finternal-1",
        "/v1/files/..%5cinvoices/internal-1",
        "/v1/invoices/./internal-1",
        "/v1/invoices//internal-1",
        "/v1/invoices/%00internal-1",
        "/v1/invoices/%zz",
    ]:
        with Wire(agent) as wire:
            assert refusal(wire.tunnel(api.host).call(f"GET {path}", HOST))[0] in (400, 403), path
        with Wire(agent) as wire:
            bearer = f"Authorization: Bearer {agent.token}"
            reply = wire.call(f"GET /s/billing{path}", "Host: localhost", bearer)
            assert refusal(reply)[0] in (400, 403), path
    assert api.connections == []


def test_path_and_query_arrive_byte_for_byte(agent, api):
    targets = [
        "/v1/files/@team%2fpkg",
        "/v1/files/projects/group%2Frepo",
        "/v1/files/caf%C3%A9/a+b%20c?z=1&a=%2f&a=b+c&flag",
    ]
    with Wire(agent) as wire:
        wire.tunnel(api.host)
        for target in targets:
            assert wire.call(f"GET {target}", HOST).status_code == 200, target
    assert [request.target for request in api.requests] == targets


def test_an_encoded_slash_whose_readings_differ_passes_only_where_the_service_keeps_it(
    keyleash, agent, api
):
    reply = read(agent, "group%2Frepo")
    assert refusal(reply) == (400, "request_ambiguous") and "keeps_encoded_slashes" in reply.text
    keyleash.reload(billing.policy(api, keys="keeps_encoded_slashes = true"))
    assert read(agent, "group%2Frepo").status_code == 200
    assert [request.target for request in api.requests] == ["/v1/invoices/group%2Frepo"]


def test_method_and_url_overrides_are_refused(agent, api):
    for name, value in [
        ("x-http-method-override", "DELETE"),
        ("x-http-method", "DELETE"),
        ("x-method-override", "DELETE"),
        ("x-original-url", "/v1/invoices/internal-1"),
        ("x-rewrite-url", "/v1/invoices/internal-1"),
    ]:
        assert refusal(read(agent, headers={name: value})) == (400, "request_ambiguous"), name
    assert refusal(read(agent, params="_method=DELETE")) == (400, "request_ambiguous")
    assert api.connections == []


def test_what_a_proxy_in_front_adds_is_dropped(keyleash, api):
    added = {"x-forwarded-host": "gw.test", "x-forwarded-proto": "https", "forwarded": "host=gw"}
    keyleash.server["external_tls"] = "true"
    keyleash.serve(billing.policy(api))
    reply = keyleash.task("support").direct("GET", "/s/billing/v1/invoices/in_1", headers=added)
    assert reply.status_code == 200
    assert not added.keys() & api.requests[0].headers.keys()


def test_a_value_given_twice_is_refused_where_a_rule_reads_it(agent, api):
    for query, body, media_type in [
        ("", b'{"amount": 9000, "amount": 10}', "json"),
        ("", b'{"amount": 9000, "\\u0061mount": 10}', "json"),
        ("", b"amount=10&amount=9000", "x-www-form-urlencoded"),
        ("?amount=9000", b'{"amount": 10}', "json"),
    ]:
        headers = {"content-type": f"application/{media_type}"}
        reply = agent.post(f"{URL}/v1/refunds{query}", body, headers=headers)
        assert refusal(reply) == (400, "request_ambiguous"), body
    assert api.connections == []


def test_a_second_request_cannot_hide_in_a_body(agent, api):
    hidden = b"0\r\n\r\nGET /v1/invoices/internal-1 HTTP/1.1\r\nHost: billing.test\r\n\r\n"
    length = f"Content-Length: {len(hidden)}"
    for fields in [
        (length, "Transfer-Encoding: chunked"),
        (length, "Content-Length: 0"),
        (length, "Connection: content-length"),
    ]:
        with Wire(agent) as wire:
            wire.tunnel(api.host).call("PUT /v1/files/a", HOST, *fields, body=hidden)
    assert read(agent).status_code == 200
    assert {request.path for request in api.requests} <= {"/v1/files/a", "/v1/invoices/in_1"}


@pytest.mark.parametrize("flaw", ["another name", "another authority", "expired"])
def test_the_upstream_must_prove_the_judged_name(keyleash, api, authority, tmp_path, flaw):
    signer = Authority(tmp_path / "stranger") if flaw == "another authority" else authority
    name = "ledger.test" if flaw == "another name" else api.host
    with contextlib.closing(StandIn(authority, api.host)) as impostor:
        impostor.tls.load_cert_chain(*signer.issue(name, days=-1 if flaw == "expired" else 1))
        keyleash.serve(billing.policy(impostor))
        assert refusal(read(keyleash.task("support"))) == (502, "upstream_tls")
        assert impostor.requests == []
