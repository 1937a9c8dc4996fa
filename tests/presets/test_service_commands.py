"""`keyleash service add`, `show` and `import`."""

import json
import tomllib

import pytest

from harness import refusal

DESCRIPTION = """\
openapi: 3.1.0
info: {title: Pet Store}
servers:
  - url: https://{region}.pets.test/v2
    variables: {region: {default: eu}}
components:
  securitySchemes:
    key: {type: apiKey, in: header, name: X-Key}
paths:
  /pets:
    get: {operationId: pets/list, responses: {200: {description: no}}}
    post: {operationId: pets/list, summary: "Add a \\"pet\\"\\n{now}"}
  /pets/{pet-id}:
    parameters: []
    head: {}
    delete: {operationId: "x\\" = {}\\n[agents.evil]"}
  /pets/{other}:
    delete: {}
  /files/{name}.{format}:
    get: {}
  /search?q={q}:
    get: {}
"""


def test_a_preset_and_a_secret_make_a_working_service(keyleash, stand_in):
    keyleash.policy_file.write_bytes(
        before := keyleash.policy_file.read_bytes().replace(b"\n", b"\r\n")
    )
    api = stand_in("slack.test", tls=False)
    added = keyleash.run("service", "add", "slack", f"--url=http://{api.address}")
    assert "keyleash secret set slack-token" in added.stdout
    assert keyleash.policy_file.read_bytes().startswith(before)

    keyleash.secret("slack-token", "xoxb-0123456789-abcdefghijklmnop")
    with keyleash.policy_file.open("a") as policy:
        policy.write(
            'private = true\n[agents.bot]\nowner = "ops"\nallow = ["slack:@read,channel=C1"]\n'
        )
    keyleash.serve()
    agent = keyleash.task("bot")
    assert agent.direct("GET", "/s/slack/api/conversations.history?channel=C1").status_code == 200
    assert (
        refusal(agent.direct("GET", "/s/slack/api/conversations.history?channel=C2"))[1]
        == "not_granted"
    )
    assert api.requests[0].headers["authorization"] == "Bearer xoxb-0123456789-abcdefghijklmnop"


def test_every_preset_can_be_shown_and_added(keyleash):
    for name in {preset["name"] for preset in keyleash.json("service", "add")}:
        assert keyleash.json("service", "show", name)["operations"]
        if name not in {"npm", "pypi", "cargo"}:
            keyleash.run("service", "add", name)
    assert keyleash.json("check")["services"] == 8
    assert "git.push_protected" in keyleash.run("service", "show", "github").stdout


def test_a_failed_add_changes_nothing(keyleash):
    keyleash.run("service", "add", "stripe")
    before = keyleash.policy_file.read_bytes()
    assert "--name" in keyleash.fails("service", "add", "stripe")
    assert "already has this host" in keyleash.fails("service", "add", "stripe", "--name=second")
    assert "in the clear" in keyleash.fails("service", "add", "slack", "--url=http://slack.test")
    assert "github" in keyleash.fails("service", "add", "githb")
    assert keyleash.policy_file.read_bytes() == before


@pytest.mark.parametrize(
    "saved", [DESCRIPTION, "\ufeff" + DESCRIPTION.replace("\n", "\r\n")], ids=["plain", "windows"]
)
def test_import_makes_all_but_reads_irreversible(keyleash, saved):
    (keyleash.folder / "api.yaml").write_bytes(saved.encode())
    done = keyleash.run("service", "import", "api.yaml")
    imported = tomllib.loads(done.stdout)
    assert list(imported) == ["services"]
    service = imported["services"]["pet-store"]
    assert service["url"] == "https://eu.pets.test/v2"
    assert service["credential"] == {"type": "header", "name": "X-Key", "secret": "pet-store-token"}
    assert {
        operation["match"]: operation["tier"] for operation in service["operations"].values()
    } == {
        "GET /pets": "read",
        "POST /pets": "irreversible",
        "HEAD /pets/{pet-id}": "read",
        "DELETE /pets/{other}": "irreversible",
        "GET /files/{name_format}": "read",
    }
    assert done.stderr.count("skipped") == 2
    keyleash.run("service", "import", "api.yaml", "--write")
    assert len(keyleash.json("service", "show", "pet-store")["operations"]) == 5


def test_import_keeps_a_descriptions_text_as_text(keyleash):
    hostile = 'x" = {}\n[agents.evil]\n{body.a}\x1b'
    paths = {"/a": {"post": {"operationId": hostile, "summary": hostile}}}
    (keyleash.folder / "api.json").write_text(
        json.dumps({"swagger": "2.0", "host": "a.test", "paths": paths})
    )
    keyleash.run("service", "import", "api.json", "--name=a", "--write")
    assert keyleash.json("check")["agents"] == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "EOF"),
        ("a: b", "no `paths`"),
        ("paths: {/a: {get: {}}}", "--name"),
        ("info: {title: a}\npaths: {/a: {get: {}}}", "--url"),
        ("a: " + "[" * 5000, "cannot import"),
    ],
    ids=["broken", "other", "untitled", "serverless", "nested"],
)
def test_import_names_what_is_wrong(keyleash, text, cause):
    (keyleash.folder / "api").write_text(text)
    assert cause in keyleash.fails("service", "import", "api")
