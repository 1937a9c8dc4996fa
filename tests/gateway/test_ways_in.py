import ssl

import pytest

from harness import billing, refusal
from harness.billing import SECRET, URL, read
from harness.clients import Session
from harness.wire import Http2Tunnel, Wire, proxy_login

HOST = "Host: billing.test"


def test_a_bare_connect_is_challenged_and_retried_on_the_same_socket(agent, api):
    with Wire(agent) as wire:
        challenge = wire.call("CONNECT billing.test:443", "Host: billing.test:443")
        assert refusal(challenge) == (407, "token_missing")
        assert challenge.headers["proxy-authenticate"].startswith("Basic ")
        assert int(challenge.headers["content-length"]) == len(challenge.content)
        assert wire.tunnel(api.host).call("GET /v1/invoices/in_1", HOST).status_code == 200


def test_curl_answers_the_challenge(agent):
    assert agent.curl("--proxy-anyauth", f"{URL}/v1/invoices/in_1").stdout == b'{"ok": true}'


def test_the_proxy_takes_a_bearer_token_too(agent):
    with Wire(agent) as wire:
        login = f"Proxy-Authorization: bearer {agent.token}"
        assert wire.call("CONNECT billing.test:443", HOST, login).status_code == 200


def test_strict_clients_accept_the_certificate_for_a_name_and_an_address(keyleash, api):
    keyleash.serve(billing.policy(api))
    agent = keyleash.task("support")
    assert read(agent).status_code == 200
    keyleash.reload(billing.policy(api).replace(URL, f"https://{api.address}"))
    assert agent.get(f"https://{api.address}/v1/invoices/in_1").status_code == 200


def test_the_ca_is_served_and_survives_a_restart(keyleash, agent):
    printed = keyleash.ca_file.read_text().strip()
    keyleash.restart()
    assert keyleash.http.get(f"{keyleash.gateway}/ca.pem").text.strip() == printed
    assert "PRIVATE" not in printed and read(agent).status_code == 200


def test_an_absolute_https_url_goes_upstream_over_tls(agent, api):
    with Wire(agent) as wire:
        assert wire.call(f"GET {URL}/v1/invoices/1?a=b", HOST, proxy_login(agent)).ok
    (seen,) = api.requests
    assert (seen.target, seen.headers["authorization"]) == (
        "/v1/invoices/1?a=b",
        f"Bearer {SECRET}",
    )
    assert "proxy-authorization" not in seen.headers


def test_a_plain_http_service(keyleash, stand_in):
    plain = stand_in("billing.test", tls=False)
    keyleash.serve(billing.policy(plain, credential=""))
    assert keyleash.task("support").curl(f"{plain.url}/v1/invoices/1").stdout == b'{"ok": true}'


def test_base_url_mode_needs_no_proxy_or_ca(keyleash, agent, api):
    assert agent.direct("POST", "/s/billing/v1/invoices/in_1/notes?a=b", data=b"seen").ok
    (seen,) = api.requests
    assert (seen.target, seen.body) == ("/v1/invoices/in_1/notes?a=b", b"seen")
    assert (seen.headers["host"], seen.headers["authorization"]) == (api.host, f"Bearer {SECRET}")
    keyleash.recorded(path="/v1/invoices/in_1/notes", host=api.host)
    anonymous = keyleash.http.get(f"{keyleash.gateway}/s/billing/v1/invoices/in_1")
    assert refusal(anonymous) == (401, "token_missing")


def test_each_http2_stream_gets_its_own_decision(agent, api):
    with Http2Tunnel(agent, api.host) as tunnel:
        held = tunnel.start("DELETE /v1/invoices/in_1")
        replies = [tunnel.start(f"GET /v1/invoices/{name}") for name in ("a", "internal-1", "b")]
        statuses = [tunnel.finish(reply).headers[":status"] for reply in replies]
    assert statuses == ["200", "403", "200"] and not held.ended
    assert len(api.requests) == 2


@pytest.mark.parametrize("http2", [True, False])
def test_trailers_pass_both_ways(keyleash, api, stand_in, http2):
    api = stand_in("billing.test", http2=http2)

    @api.route("PUT *")
    def answer(exchange):
        exchange.start(headers={"content-type": "application/grpc", "trailer": "grpc-status"})
        exchange.write(b"\0\0\0\0\2ok")
        exchange.end({"grpc-status": "0"})

    keyleash.serve(billing.policy(api))
    with Http2Tunnel(keyleash.task("support"), api.host) as tunnel:
        headers = {"te": "trailers", "trailer": "checksum"}
        reply = tunnel.finish(tunnel.start("PUT /v1/files/a", headers, b"data", checksum="c1"))
    assert (reply.body, reply.trailers) == (b"\0\0\0\0\2ok", {"grpc-status": "0"})
    (seen,) = api.requests
    assert (seen.body, seen.trailers) == (b"data", {"checksum": "c1"})
    assert seen.headers["te"] == "trailers"


def test_upstream_connections_are_reused(agent, api):
    for _ in range(20):
        assert read(agent).status_code == 200
    assert len(api.connections) <= 2


def test_an_upstream_may_close_its_connections(agent, api):
    api.route("GET *")(lambda exchange: (exchange.json("ok"), exchange.abort()))
    assert [read(agent).status_code for _ in range(20)] == [200] * 20


def test_failures_have_distinct_codes(keyleash, api):
    api.route("GET /v1/invoices/slow")(lambda _: api.closed.wait())
    keyleash.serve(billing.policy(api, keys='timeout = "1s"'))
    agent = keyleash.task("support")
    assert refusal(read(agent, "slow")) == (504, "upstream_timeout")
    api.close()
    reply = read(agent)
    assert refusal(reply) == (502, "upstream_unreachable") and reply.json()["next_step"]


def test_a_silent_stream_is_cut_after_the_idle_timeout(keyleash, api):
    api.route("GET *")(lambda exchange: (exchange.start(), exchange.event("1"), api.closed.wait()))
    keyleash.serve(billing.policy(api, keys='idle_timeout = "1s"'))
    done = keyleash.task("support").curl(f"{URL}/v1/files/feed")
    assert done.returncode != 0 and done.stdout == b"data: 1\n\n"
    keyleash.recorded(cut="upstream_timeout")


def test_listeners_with_tls(keyleash, api, authority):
    cert, key = authority.issue("localhost", "127.0.0.1")
    keyleash.server["tls"] = f'{{ cert = "{cert}", key = "{key}" }}'
    keyleash.env["SSL_CERT_FILE"] = str(authority.ca_file)
    keyleash.serve(billing.policy(api))
    agent = keyleash.task("support")
    assert agent.direct("GET", "/s/billing/v1/invoices/in_1").status_code == 200
    done = agent.curl("--proxy-cacert", str(authority.ca_file), f"{URL}/v1/invoices/in_1")
    assert done.stdout == b'{"ok": true}', done.stderr
    for listener in (keyleash.gateway, keyleash.console):
        assert listener.startswith("https://") and keyleash.http.get(f"{listener}/healthz").ok
        with Session() as stranger, pytest.raises(OSError, match=ssl.SSLError.__name__):
            stranger.get(f"{listener}/healthz")
