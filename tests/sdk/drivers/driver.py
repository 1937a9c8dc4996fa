"""Drives the Python SDK, plain or with `async`: one JSON command a line, and one reply."""

import asyncio
import inspect
import json
import logging
import os
import ssl
import sys
import time

import httpx2
import keyleash

ASYNC = sys.argv[1:] == ["async"]
Agent = keyleash.AsyncAgent if ASYNC else keyleash.Agent
Task = keyleash.AsyncTask if ASYNC else keyleash.Task
JSON = {"content-type": "application/json"}
tasks = {}


def say(**message):
    print(json.dumps(message), flush=True)


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def run(do, on=None, options=None, approval_timeout=None, **fields):
    waiting = {"approval_timeout": approval_timeout}
    waiting["on_approval"] = lambda pending: say(event=pending.approval_id)
    match do:
        case "start":
            opening = Agent.from_env().task(**options, **waiting)
        case "resume":
            opening = Agent.from_env().resume(**fields, **waiting)
        case "borrow":
            opening = Task.from_env(**waiting)
        case "delegate":
            opening = tasks[on].delegate(**options, **fields)
        case _:
            return await done(act(do, tasks[on], fields))
    task = await done(opening)
    tasks[task.token_id] = task
    return {"task_id": task.task_id, "token_id": task.token_id}


def act(do, task, fields):
    match do:
        case "call":
            return call(task, **fields)
        case "time":
            return time_calls(task, **fields)
        case "show":
            return show(task, **fields)
        case "token":
            return task.token
    return getattr(task, do)(**fields)


async def call(task, method, url, body="", own_client=False):
    """With `own_client`, the body is a stream that can be read only once."""
    client = task.client() if own_client else task.http
    content = (pieces if ASYNC else iter)([body.encode()]) if own_client else body
    request = client.build_request(method, url, content=content, headers=JSON)
    reply, text = await done(client.send(request, stream=True)), ""
    async for piece in reply.aiter_text() if ASYNC else pieces(reply.iter_text()):
        text += piece
        say(received=len(text))
    return {"status": reply.status_code, "body": text}


async def pieces(items):
    for item in items:
        yield item


async def show(task, method, url):
    logging.basicConfig(level=logging.DEBUG)
    agent, reply = Agent.from_env(), await done(task.http.request(method, url))
    return repr([agent, vars(agent), task, task.http.headers, reply.request.headers.raw])


async def time_calls(task, url, count):
    """The seconds that each of `count` calls took, in turn with httpx alone and with the SDK."""
    gateway = os.environ["KEYLEASH_GATEWAY"]
    proxy = gateway.replace("://", f"://agent:{task.token}@")
    trust = ssl.create_default_context(cadata=httpx2.get(f"{gateway}/ca.pem").text)
    plain = (httpx2.AsyncClient if ASYNC else httpx2.Client)(proxy=proxy, verify=trust)
    seconds = {"plain": [], "sdk": []}
    for _ in range(count):
        for name, client in [("plain", plain), ("sdk", task.http)]:
            start = time.perf_counter()
            (await done(client.get(url))).raise_for_status()
            seconds[name].append(time.perf_counter() - start)
    return seconds


async def main():
    # Blocks the event loop between commands, which renewal must survive.
    for line in sys.stdin:
        try:
            say(ok=await run(**json.loads(line)))
        except Exception as error:
            facts = {name: getattr(error, name, None) for name in ("code", "approval_id")}
            say(error=str(error), type=type(error).__name__, **facts)


asyncio.run(main())
