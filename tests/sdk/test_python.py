"""What only the Python SDK has: blocks, and clients for other libraries."""

import asyncio
import importlib

import anthropic
import openai
import pytest
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

from harness import billing
from sdk.driving import INVOICE

OPERATIONS = """
chat = { match = "POST /v1/chat/completions", tier = "write" }
messages = { match = "POST /v1/messages", tier = "write" }
tools = { match = "POST|GET|DELETE /mcp", tier = "write" }
"""


@pytest.fixture
def sdk(packages, serve, api, monkeypatch):
    env = serve(billing.policy(api).replace('"invoices.get" =', f'{OPERATIONS}"invoices.get" ='))
    for name in ["KEYLEASH_GATEWAY", "KEYLEASH_AGENT", "KEYLEASH_AGENT_SECRET"]:
        monkeypatch.setenv(name, env[name])
    monkeypatch.syspath_prepend(packages.env["PYTHONPATH"])
    return importlib.import_module("keyleash")


def test_leaving_a_block_ends_the_tree_even_by_an_error_or_a_cancellation(sdk, keyleash):
    with pytest.raises(ZeroDivisionError), sdk.Agent.from_env().task() as task:
        child = task.delegate()
        assert child.http.get(INVOICE).status_code / 0
    with pytest.raises(sdk.TokenRevoked):
        child.info()

    async def cancelled():
        async with asyncio.timeout(None) as limit, sdk.AsyncAgent.from_env().task() as task:
            assert (await (await task.delegate()).http.get(INVOICE)).is_success
            limit.reschedule(0)
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(cancelled())
    assert keyleash.json("task", "list") == []


def test_an_empty_scope_is_not_taken_for_every_grant(sdk):
    with pytest.raises(ValueError, match="empty"):
        sdk.Agent.from_env().task(scope=[])


def test_an_approved_upload_keeps_its_form(sdk, keyleash, api):
    keyleash.reload(billing.policy(api).replace("deny =", 'approve_from = "write"\ndeny ='))
    with sdk.Agent.from_env().task(
        on_approval=lambda it: keyleash.run("approve", it.approval_id)
    ) as task:
        assert task.http.post(f"{INVOICE}/notes", files={"note": b"seen"}).is_success
    [request] = api.requests
    assert b"seen" in request.body


def test_the_openai_and_anthropic_sdks(sdk, api):
    api.route("POST /v1/chat/completions")(lambda exchange: exchange.json({"id": "chat_1"}))
    api.route("POST /v1/messages")(lambda exchange: exchange.json({"id": "msg_1"}))
    prompt = {"model": "any", "messages": [{"role": "user", "content": "hello"}], "max_tokens": 5}

    def chat(kind, http):
        return kind(
            api_key="unused", base_url=f"{billing.URL}/v1", http_client=http
        ).chat.completions.create(**prompt)

    def message(kind, http):
        return kind(api_key="unused", base_url=billing.URL, http_client=http).messages.create(
            **prompt
        )

    with sdk.Agent.from_env().task() as task:
        assert chat(openai.OpenAI, task.http).id == "chat_1"
        assert message(anthropic.Anthropic, task.http).id == "msg_1"
        reader = task.delegate("billing:@read")
        with pytest.raises(sdk.NotGranted):
            chat(openai.OpenAI, reader.http)
        with (
            reader.client(raise_refusals=False) as http,
            pytest.raises(anthropic.PermissionDeniedError),
        ):
            message(anthropic.Anthropic, http)

    async def both():
        async with sdk.AsyncAgent.from_env().task() as task:
            assert (await chat(openai.AsyncOpenAI, task.http)).id == "chat_1"
            assert (await message(anthropic.AsyncAnthropic, task.http)).id == "msg_1"

    asyncio.run(both())
    assert [seen.headers["authorization"] for seen in api.requests] == [
        f"Bearer {billing.SECRET}"
    ] * 4


def test_the_mcp_client(sdk, api):
    @api.route("POST /mcp")
    def answer(exchange):
        message = exchange.request.json()
        if "id" not in message:
            return exchange.reply(202)
        server = {"capabilities": {}, "serverInfo": {"name": "stand-in", "version": "1"}}
        result = {
            "initialize": {"protocolVersion": "2025-11-25", **server},
            "tools/list": {"tools": [{"name": "search", "inputSchema": {"type": "object"}}]},
        }[message["method"]]
        exchange.json({"jsonrpc": "2.0", "id": message["id"], "result": result})

    async def list_tools():
        async with (
            sdk.AsyncAgent.from_env().task() as task,
            streamable_http_client(f"{billing.URL}/mcp", http_client=task.http) as streams,
            ClientSession(*streams[:2]) as session,
        ):
            await session.initialize()
            return [tool.name for tool in (await session.list_tools()).tools]

    assert asyncio.run(list_tools()) == ["search"]
    assert {seen.headers["authorization"] for seen in api.requests} == {f"Bearer {billing.SECRET}"}
