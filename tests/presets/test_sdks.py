"""The providers' own Python SDKs, with their presets, against stand-ins."""

import json
import threading
from urllib.parse import parse_qs

import anthropic
import openai
import pytest
import stripe

from harness import PATIENCE, background
from harness.clients import strict_tls

KEY = "sk-real-0123456789abcdefghijklmnopqrstuvwxyz"
HELLO = [{"role": "user", "content": "Hello"}]
EVENTS = {"content-type": "text/event-stream"}


def client_for(sdk, make, agent):
    http = sdk.DefaultHttpxClient(
        proxy=agent.proxy, verify=strict_tls(*agent.keyleash.trusted), trust_env=False
    )
    return make(api_key="placeholder", http_client=http)


@pytest.fixture(autouse=True)
def usual_hosts(monkeypatch):
    for name in ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN"]:
        monkeypatch.delenv(name, raising=False)


def test_openai_streams_and_waits_for_approval_to_go_online(keyleash, serve_preset):
    rules = 'allow = ["openai:@read"]\nask = ["openai:chat.create_online"]'
    api, agent = serve_preset("openai", "api.openai.com", KEY, rules)
    first_seen = threading.Event()

    @api.route("POST /v1/chat/completions")
    def complete(exchange):
        exchange.start(200, EVENTS)
        for word in ["one", "two"]:
            exchange.event(json.dumps({"choices": [{"index": 0, "delta": {"content": word}}]}))
            assert first_seen.wait(PATIENCE)
        exchange.event("[DONE]")
        exchange.end()

    def chat(**options):
        for chunk in client.chat.completions.create(
            model="gpt-5", messages=HELLO, stream=True, **options
        ):
            first_seen.set()
            yield chunk.choices[0].delta.content

    client = client_for(openai, openai.OpenAI, agent)
    assert list(chat()) == ["one", "two"]
    online = background(lambda: list(chat(web_search_options={})))
    [approval] = keyleash.pending()
    assert (approval["operation"], len(api.requests)) == ("chat.create_online", 1)
    keyleash.run("approve", approval["id"])
    assert online.result(PATIENCE) == ["one", "two"]
    with pytest.raises(openai.PermissionDeniedError, match="create_online"):
        client.responses.create(model="gpt-5", input="Hello", tools=[{"type": "web_search"}])
    assert [request.headers["authorization"] for request in api.requests] == [f"Bearer {KEY}"] * 2


def test_anthropic_streams_and_waits_for_approval_to_go_online(keyleash, serve_preset):
    rules = 'allow = ["anthropic:@read"]\nask = ["anthropic:messages.create_online"]'
    api, agent = serve_preset("anthropic", "api.anthropic.com", KEY, rules)
    first_seen = threading.Event()

    @api.route("POST /v1/messages")
    def complete(exchange):
        exchange.start(200, EVENTS)
        for word in ["one", "two"]:
            event = {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "text_delta", "text": word},
            }
            exchange.write(b"event: content_block_delta\n")
            exchange.event(json.dumps(event))
            assert first_seen.wait(PATIENCE)
        exchange.end()

    def chat(messages=HELLO, **options):
        for event in client.messages.create(
            model="claude", max_tokens=9, messages=messages, stream=True, **options
        ):
            first_seen.set()
            yield event.delta.text

    client = client_for(anthropic, anthropic.Anthropic, agent)
    long_conversation = [{"role": "user", "content": [{"type": "text", "text": "x" * 2000}]}] * 1500
    assert list(chat(long_conversation)) == ["one", "two"]
    fetch = [{"type": "web_fetch_20250910", "name": "web_fetch"}]
    online = background(lambda: list(chat(tools=fetch)))
    keyleash.run("approve", keyleash.pending()[0]["id"])
    assert online.result(PATIENCE) == ["one", "two"]
    sent = [
        (request.headers["x-api-key"], request.headers.get("authorization"))
        for request in api.requests
    ]
    assert sent == [(KEY, None)] * 2


def test_stripe_refunds_small_sums_unattended_and_asks_for_the_rest(keyleash, serve_preset):
    rules = """
        allow = [{ grant = "stripe:refunds.create", when = "has(body.amount) && int(body.amount) <= 5000", unattended = true }]
        ask = [{ grant = "stripe:refunds.create", when = "!has(body.amount) || int(body.amount) > 5000" }]
    """  # noqa: E501
    api, agent = serve_preset("stripe", "api.stripe.com", KEY, rules)
    api.route("POST /v1/refunds")(
        lambda exchange: exchange.json({"id": "re_1", "object": "refund"})
    )
    http = stripe.RequestsClient(proxy=agent.proxy)
    refunds = stripe.StripeClient("sk_test_placeholder", http_client=http).v1.refunds

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stripe, "ca_bundle_path", str(keyleash.ca_file))
        assert refunds.create({"charge": "ch_1", "amount": 4000}).id == "re_1"

        large = background(
            lambda: refunds.create({"charge": "ch_1", "amount": 12050, "currency": "eur"})
        )
        [approval] = keyleash.pending()
        assert approval["summary"] == "Refund 120.50 EUR of ch_1"
        keyleash.run("approve", approval["id"])
        assert large.result(PATIENCE).id == "re_1"

        whole = background(lambda: refunds.create({"charge": "ch_2"}))
        [approval] = keyleash.pending()
        assert approval["summary"] == "Refund the full amount of ch_2"
        keyleash.run("reject", approval["id"], "--reason=too much")
        with pytest.raises(stripe.StripeError, match="too much"):
            whole.result(PATIENCE)

    assert [parse_qs(request.body.decode())["amount"] for request in api.requests] == [
        ["4000"],
        ["12050"],
    ]
    assert {request.headers["authorization"] for request in api.requests} == {f"Bearer {KEY}"}
