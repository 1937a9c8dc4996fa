"""The headers by which a client steers the gateway."""

from harness import billing, refusal

PATH = "/v1/invoices/in_1"


def test_a_named_origin_is_judged_like_any_proxied_call(keyleash, agent, api):
    def call(origin, **headers):
        headers |= {"keyleash-origin": origin, "proxy-authorization": f"Bearer {agent.token}"}
        return keyleash.http.get(keyleash.gateway + PATH, headers=headers)

    assert refusal(call("https://other.test", host="billing.test")) == (403, "host_not_allowed")
    assert refusal(call("http://billing.test")) == (403, "host_not_allowed")
    assert refusal(call("https://user@billing.test")) == (400, "request_ambiguous")
    for malformed in [
        "billing.test",
        "https://billing.test/v1/files",
        "https://billing.test?a",
        "",
    ]:
        assert refusal(call(malformed)) == (404, "not_found"), malformed
    assert api.requests == []

    assert call(billing.URL, host="other.test").ok
    assert api.requests[0].headers["host"] == "billing.test"


def test_neither_header_reaches_a_service(agent, api):
    headers = {"keyleash-origin": "https://other.test", "keyleash-wait": "0"}
    assert billing.read(agent, headers=headers).ok
    assert not headers.keys() & api.requests[0].headers.keys()
