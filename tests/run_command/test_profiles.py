"""Coding agents."""

import json
from pathlib import Path

from harness import billing
from harness.keyleash import ROOT

POLICY = """
[services.openai]
preset = "openai"
{keys}
credential = {{ secret = "billing-key" }}
[agents.coder]
owner = "platform-team"
allow = ["openai:@read"]
"""


def test_codex_runs_a_command_and_keeps_its_session(desk, keyleash, serve, stand_in):
    model = stand_in("api.openai.com")

    @model.route("POST /v1/responses")
    def respond(exchange):
        history = exchange.request.json()["input"]
        if any(item.get("type") == "function_call_output" for item in history):
            content = [{"type": "output_text", "text": "All done."}]
            item = {"type": "message", "role": "assistant", "id": "msg_1", "content": content}
        else:
            arguments = json.dumps({"cmd": "echo made > by-codex"})
            item = {
                "type": "function_call",
                "call_id": "call_1",
                "name": "exec_command",
                "arguments": arguments,
            }
        exchange.start(200, {"content-type": "text/event-stream"})
        exchange.event(json.dumps({"type": "response.output_item.done", "item": item}))
        exchange.event(json.dumps({"type": "response.completed", "response": {"id": "resp_1"}}))
        exchange.end()

    serve(POLICY.format(keys=model.toml()))
    desk.outside("git init -q")
    codex = ROOT / "node_modules/.bin/codex"
    for arguments in (["Make a file."], ["resume", "--last", "And now?"]):
        done = desk.call(desk.launch(codex, "exec", *arguments, agent="coder"))
        assert done.stdout.strip() == "All done."
    assert (desk.folder / "by-codex").read_text() == "made\n"
    assert (
        "Make a file." in model.requests[-1].body.decode()
        and "And now?" in model.requests[-1].body.decode()
    )
    assert {seen.headers["authorization"] for seen in model.requests} == {
        f"Bearer {billing.SECRET}"
    }
    assert keyleash.recorded(3, agent="coder", path="/v1/responses", decision="allow")


def test_state_lasts_for_one_agent_and_no_other(desk):
    claude = desk.write(
        "../bin/claude", "#!/bin/sh\ncd $CLAUDE_CONFIG_DIR; echo x >> runs; wc -l < runs\n", 0o755
    )
    counts = [
        desk.call(desk.launch(claude, agent=agent)).stdout
        for agent in ("support", "support", "reader")
    ]
    assert counts == ["1\n", "2\n", "1\n"]
    look = (
        "ls -A $HOME/.claude $HOME/.local/state/keyleash-profiles 2>/dev/null | grep -c runs || :"
    )
    assert desk.run(look, "--profile=claude").stdout == "1\n"
    assert desk.run(look).stdout == "0\n"
    assert (
        desk.run(f"keyleash run --profile claude -- sh -c '{look}'", "--profile=claude").stdout
        == "0\n"
    )
    assert not Path(desk.home, ".claude").exists()
