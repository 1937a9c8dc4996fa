"""Local actions: the same policy, approvers, budgets and audit, and nothing is sent."""

import pytest

from harness import PATIENCE, background, billing, refusal
from sdk.driving import refused

SHELL = """
[services.shell.operations]
status = { tier = "read" }
deploy = { tier = "irreversible", summary = "Deploy {version} to {env}" }
"""
AGENTS = """
[agents.support]
owner = "platform-team"
allow = [
  "billing:@read",
  "shell:@read",
  { grant = "shell:deploy,env=staging", when = "params.replicas <= 3", unattended = true },
]
ask = ["shell:deploy,env=production"]
budget = { irreversible = 2 }
"""


@pytest.fixture
def env(serve, api):
    return serve(billing.policy(api, SHELL + AGENTS))


def test_a_local_action_is_decided_asked_for_paid_and_recorded(sdk, keyleash, api):
    task = sdk.start()

    def deploy(token=task, **params):
        return token.do("authorize", operation="shell:deploy", params={"version": "v2", **params})

    task.do("authorize", operation="shell:status", params={})
    deploy(env="staging", replicas=3)
    refused("not_granted", deploy, env="staging", replicas=4)
    refused("not_granted", deploy, task.delegate(scope=["shell:@read"]), env="staging", replicas=1)
    for operation in ["shell:reboot", "billing:invoices.get", "billing:v1/invoices/in_1", "shell"]:
        refused("not_granted", task.do, "authorize", operation=operation, params={})

    asking = background(lambda: deploy(env="production"))
    approval = sdk.asked()
    assert keyleash.pending()[0]["summary"] == "Deploy v2 to production"
    keyleash.run("approve", approval)
    asking.result(PATIENCE)

    refused("budget_exhausted", deploy, env="staging", replicas=1)
    [record] = keyleash.recorded(operation="deploy", decision="allow", approval_id=approval)
    assert record["params"] == {"env": "production", "version": "v2"}
    assert record["approved_by"] == ["admin"]
    assert api.requests == []


def test_an_approval_covers_one_action_with_its_parameters(env, keyleash):
    agent = keyleash.task("support")

    def deploy(**options):
        options["headers"] = {"keyleash-wait": "0", "content-type": "application/json"}
        return agent.direct("POST", "/v1/authorize/shell:deploy", **options)

    params = {"env": "production", "version": "v2"}
    keyleash.run("approve", deploy(json=params).json()["approval_id"])
    assert refusal(deploy(json=params | {"version": "v3"})) == (403, "approval_pending")
    assert deploy(json=params).status_code == 204
    assert refusal(deploy(json=params)) == (403, "approval_pending")

    for body in ['{"env": "staging", "env": "production"}', "[]", "{", '"env"']:
        assert refusal(deploy(data=body)) == (400, "request_ambiguous"), body
    anonymous = keyleash.http.post(f"{keyleash.gateway}/v1/authorize/shell:status", json={})
    assert refusal(anonymous) == (401, "token_missing")


def test_a_service_is_local_or_remote_but_not_both(keyleash, api):
    for cause, tables in [
        ("`match`", billing.service(api) + 'deploy = { tier = "write" }'),
        ("`url`", SHELL + 'get = { match = "GET /", tier = "read" }'),
        ("`url`", '[services.shell]\ncredential = { secret = "key" }\n' + SHELL),
    ]:
        keyleash.write_policy(tables)
        assert cause in keyleash.fails("check"), tables
