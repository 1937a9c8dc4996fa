"""The OpenAPI descriptions and the policy file's JSON Schema are true to the code."""

import importlib
import json
import re
import subprocess
import sys
import tomllib

import jsonschema
import pytest

from harness import billing
from harness.keyleash import ROOT

CONFORMANCE = ["status_code", "content_type", "response_schema"]
CHECKS = ",".join(["not_a_server_error", *(f"{what}_conformance" for what in CONFORMANCE)])


def described(keyleash, listener):
    return keyleash.http.get(f"{getattr(keyleash, listener)}/openapi.json").json()


def fuzz(url, bearer, folder, *options):
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{url}/openapi.json",
        "--checks",
        CHECKS,
    ]
    command += ["--header", f"Authorization: Bearer {bearer}", "--phases", "coverage,fuzzing"]
    command += ["--seed", "1", "--max-examples", "10", "--generation-database", "none", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def busy(keyleash, agent, tmp_path):
    """A gateway with something of every kind, and settings that lead the fuzzer to it."""
    billing.read(agent.delegate())
    approval = billing.ask(agent)
    (tmp_path / "schemathesis.toml").write_text(f"""
[parameters]
"query.wait" = 0

[[operations]]
include-path-regex = "/approvals/"
parameters = {{ "path.id" = "{approval}" }}

[[operations]]
include-path-regex = "/tasks/.*/"
parameters = {{ "path.id" = "{agent.task_id}" }}
""")
    return agent


def test_schemathesis_on_the_gateway(keyleash, busy, tmp_path):
    fuzz(keyleash.gateway, busy.token, tmp_path)


def test_schemathesis_on_the_control_api(keyleash, busy, tmp_path):
    fuzz(keyleash.console, keyleash.admin_key, tmp_path)


def test_token_replies_fit_their_schemas(keyleash, agent):
    """The fuzzer has no secret, so it sees only their refusals."""
    document, key = described(keyleash, "gateway"), keyleash.json("agent", "key", "support")
    for endpoint, fields in [
        ("token", {"grant_type": "client_credentials"}),
        ("introspect", {"token": agent.token}),
        ("introspect", {"token": "unknown"}),
    ]:
        reply = document["paths"][f"/oauth/{endpoint}"]["post"]["responses"]["200"]
        schema = reply["content"]["application/json"]["schema"] | {
            "components": document["components"]
        }
        jsonschema.validate(keyleash.oauth(endpoint, **key, **fields).json(), schema)


def test_every_route_in_the_source_is_described(keyleash, agent):
    documents = {listener: described(keyleash, listener) for listener in ("gateway", "console")}
    paths = {path for document in documents.values() for path in document["paths"]}
    # The pages for people are in another crate, and a command's own little servers are no API.
    sources = [
        file
        for file in (ROOT / "broker/src").rglob("*.rs")
        if not {"cli", "tests", "sandbox"} & set(file.relative_to(ROOT).parts)
    ]
    routed = {
        path for file in sources for path in re.findall(r'\.route\(\s*"(.+?)"', file.read_text())
    }
    assert len(routed) > 30
    assert {path for path in routed if not {path, f"/v1{path}"} & paths} == set()

    for listener, document in documents.items():
        assert keyleash.json("schema", listener) == document
        operations = [each for methods in document["paths"].values() for each in methods.values()]
        assert len({each["operationId"] for each in operations}) == len(operations)


def test_every_refusal_code_has_an_error_in_each_sdk(keyleash, packages, monkeypatch):
    schema = keyleash.json("schema", "gateway")["components"]["schemas"]["Code"]
    codes = [
        code
        for each in schema.get("oneOf", [schema])
        for code in each.get("enum") or [each["const"]]
    ]
    names = [code.title().replace("_", "") for code in codes]
    assert "NotGranted" in names

    monkeypatch.syspath_prepend(packages.env["PYTHONPATH"])
    python = importlib.import_module("keyleash")
    assert [type(python.Refused.of({"code": code})) for code in codes] == [
        getattr(python, name) for name in names
    ]
    script = f"""import {{ Refused }} from "keyleash";
        for (const code of {codes}) console.log(Refused.of({{ code }}).name);"""
    printed = subprocess.check_output(
        ["node", "--input-type=module", "-e", script], cwd=packages.folder, text=True
    )
    assert printed.split() == names


@pytest.fixture
def editor(keyleash):
    schema = keyleash.json("schema", "policy")
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_schema_accepts_every_policy_in_the_manual_and_the_source(editor):
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    texts = [
        block
        for page in pages
        for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    texts += [
        file.read_text()
        for folder in ("broker/src", "deploy")
        for file in (ROOT / folder).rglob("*.toml")
    ]
    policies = [
        each for each in map(tomllib.loads, texts) if each.keys() & editor.schema["properties"]
    ]
    assert len(policies) > 10
    for policy in policies:
        # Editors give TOML's dates to the schema as text.
        policy = json.loads(json.dumps({"version": 1} | policy, default=str))
        assert [error.message for error in editor.iter_errors(policy)] == []


def test_the_schema_and_the_gateway_refuse_the_same_mistakes(editor, keyleash):
    service = '[services.a]\nurl = "https://a.test"\n'
    for tables in [
        "[servces]",
        '[detections]\ncanery = "kill"',
        '[agents.a]\nowner = "team"\nalow = []',
        '[agents.a]\nowner = "team"\nallow = [{ grant = "a:b", wen = "true" }]',
        '[agents.a]\nowner = "team"\nmax_depth = "two"',
        '[[agents.a.identity]]\npublic = "a.pem"',
        service + 'credential = { type = "bearer", secret = "key", name = "x" }',
        service + 'credential = { type = "baerer", secret = "key" }',
        service + 'operations.get = { match = "GET /", tier = "harmless" }',
    ]:
        keyleash.write_policy(tables)
        keyleash.fails("check")
        assert not editor.is_valid(tomllib.loads(keyleash.policy_file.read_text())), tables
