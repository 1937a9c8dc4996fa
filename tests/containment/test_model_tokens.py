"""The real SDKs talk to a stand-in. Its usage is what they read, and what the gateway charges."""

import gzip
import json

import anthropic
import openai
import pytest
from websockets.exceptions import ConnectionClosed

from containment.policies import EXHAUSTED, left, start
from harness import PATIENCE, refusal, wait_until
from harness.billing import URL, note, read
from harness.streams import open_socket

QUESTION = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}
EVENTS = {"content-type": "text/event-stream"}
USAGE = {"prompt_tokens": 30, "completion_tokens": 12, "total_tokens": 42}


def with_preset(keyleash, stand_in, preset):
    model = stand_in("model.test")
    keyleash.secret("model-key", "sk-model-0123456789abcdef")
    keyleash.serve(f"""
        [services.model]
        preset = "{preset}"
        credential = {{ secret = "model-key" }}
        {model.toml()}
        [agents.writer]
        owner = "docs-team"
        allow = ["model:@read"]
        budget = {{ model_tokens = 1000 }}
    """)
    return model, keyleash.task("writer")


def metered(keyleash, api, limit=1000):
    budget = f"budget = {{ model_tokens = {limit} }}"
    return start(keyleash, api, agent=budget, service="model_api = true")


def spent(agent, tokens):
    wait_until(lambda: left(agent)["model_tokens"] == 1000 - tokens, f"{tokens} to be charged")


@pytest.mark.parametrize("stream", [False, True])
def test_openai(keyleash, stand_in, stream):
    model, agent = with_preset(keyleash, stand_in, "openai")

    @model.route("POST /v1/chat/completions")
    def complete(exchange):
        if not stream:
            body = gzip.compress(json.dumps({"choices": [], "usage": USAGE}).encode())
            labels = {"content-type": "application/json", "content-encoding": "gzip"}
            return exchange.reply(body=body, headers=labels)
        exchange.start(headers=EVENTS)
        exchange.event(json.dumps({"choices": [{"delta": {"content": "hi"}}], "usage": None}))
        exchange.event(json.dumps({"choices": [], "usage": USAGE}))
        exchange.event("[DONE]")
        return exchange.end()

    with openai.OpenAI(base_url=f"{keyleash.gateway}/s/model/v1", api_key=agent.token) as client:
        answer = client.chat.completions.create(**QUESTION, stream=stream)
        tokens = (list(answer)[-1] if stream else answer).usage.total_tokens
    spent(agent, tokens)
    keyleash.recorded(model_tokens=42)


def test_anthropic_streams_running_totals_and_counts_its_cache_apart(keyleash, stand_in):
    model, agent = with_preset(keyleash, stand_in, "anthropic")
    usage = {"input_tokens": 20, "cache_read_input_tokens": 100, "output_tokens": 1}

    @model.route("POST /v1/messages")
    def complete(exchange):
        exchange.start(headers=EVENTS)
        for kind, event in [
            ("message_start", {"message": {"role": "assistant", "content": [], "usage": usage}}),
            ("message_delta", {"delta": {}, "usage": {"output_tokens": 9}}),
            ("message_delta", {"delta": {}, "usage": {"output_tokens": 15}}),
            ("message_stop", {}),
        ]:
            data = json.dumps({"type": kind, **event})
            exchange.write(f"event: {kind}\ndata: {data}\n\n".encode())
        exchange.end()

    with (
        anthropic.Anthropic(base_url=f"{keyleash.gateway}/s/model", api_key=agent.token) as client,
        client.messages.stream(**QUESTION, max_tokens=50) as events,
    ):
        seen = events.get_final_message().usage
    spent(agent, seen.input_tokens + seen.cache_read_input_tokens + seen.output_tokens)


def test_leaving_before_the_usage_arrives_saves_nothing(keyleash, api):
    @api.route("POST *")
    def complete(exchange):
        exchange.start(headers=EVENTS)
        exchange.event(json.dumps({"choices": [{"delta": {"content": "word" * 100}}]}))
        api.closed.wait()

    agent = metered(keyleash, api)
    with note(agent, data=b"x" * 200, stream=True) as reply:
        next(reply.iter_content(None))
    spent(agent, 150)
    keyleash.recorded(model_tokens=150, estimated=True)


def test_a_reply_without_usage_is_estimated_and_errors_and_fetches_are_free(keyleash, api):
    api.route("POST *")(lambda exchange: exchange.reply(body=b"y" * 40))
    api.route("POST /v1/invoices/bad/*")(lambda exchange: exchange.json({}, 429))
    api.route("GET *")(lambda exchange: exchange.json({"usage": USAGE}))
    agent = metered(keyleash, api)
    assert note(agent, "bad").status_code == 429 and read(agent).ok
    assert note(agent, data=b"x" * 80).ok
    spent(agent, 30)


def test_the_answer_that_passes_the_limit_is_whole_and_the_next_is_refused(keyleash, api):
    api.route("POST *")(lambda exchange: exchange.json({"usage": USAGE}))
    agent = metered(keyleash, api, 50)
    assert note(agent).json() == note(agent).json() == {"usage": USAGE}
    keyleash.recorded(2, model_tokens=42)
    keyleash.restart()
    assert refusal(note(agent)) == EXHAUSTED
    assert agent.get(f"{URL}/v1/files/models").ok


def test_each_answer_on_a_websocket_is_charged(keyleash, api):
    @api.route("GET /v1/socket")
    def answer(exchange):
        socket = exchange.websocket(greeting="hello")
        for _ in socket:
            socket.send(
                json.dumps({"response": {"usage": {"input_tokens": 40, "output_tokens": 2}}})
            )

    with open_socket(metered(keyleash, api, 50), api) as socket:
        socket.recv(PATIENCE)
        for _ in range(2):
            socket.send("ask")
            assert "usage" in socket.recv(PATIENCE)
        with pytest.raises(ConnectionClosed):
            socket.send("ask")
            socket.recv(PATIENCE)
    keyleash.recorded(cut="budget_exhausted")
