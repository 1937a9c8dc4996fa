"""The policy that most tests share: one service, and agents with different rights to it."""

from typing import Any

import requests

from .clients import Agent, refusal
from .standin import StandIn

URL = "https://billing.test"
SECRET = "sk_canary_7Qm2/Vx9+Lr4Tz8Kp1Wd6Hs3=Jn5"
BEARER = '{ type = "bearer", secret = "billing-key" }'

OPERATIONS = """
"invoices.get" = { match = "GET /v1/invoices/{id}", tier = "read" }
"invoices.note" = { match = "POST /v1/invoices/{id}/notes", tier = "write" }
"invoices.delete" = { match = "DELETE /v1/invoices/{id}", tier = "irreversible" }
"files.get" = { match = "GET /v1/files/{*path}", tier = "read" }
"files.put" = { match = "PUT /v1/files/{*path}", tier = "write" }
"events.watch" = { match = "GET /v1/socket", tier = "write", websocket = true }
"refunds.create" = { match = "POST /v1/refunds", tier = "irreversible", summary = "Refund {body.amount} on {body.invoice}" }
"""  # noqa: E501

AGENTS = """
[agents.support]
owner = "payments-team"
allow = [
  "billing:@read",
  "billing:@write",
  { grant = "billing:refunds.create", when = "body.amount <= 5000", unattended = true },
]
ask = [
  "billing:invoices.delete",
  { grant = "billing:refunds.create", when = "body.amount > 5000" },
]
deny = ["billing:invoices.get,id=internal-*"]

[agents.reader]
owner = "reports-team"
allow = ["billing:@read"]
"""


def service(api: StandIn, name: str = "billing", credential: str = BEARER, keys: str = "") -> str:
    """A service table for `api`. `keys` are further lines of it."""
    attach = f"credential = {credential}\n" if credential else ""
    return (
        f"[services.{name}]\n{api.toml()}{attach}{keys}\n[services.{name}.operations]{OPERATIONS}"
    )


def policy(api: StandIn, agents: str = AGENTS, hold: str = "25s", **service_keys: str) -> str:
    return f'[approvals]\nhold = "{hold}"\n\n{service(api, **service_keys)}\n{agents}'


def read(agent: Agent, invoice: str = "in_1", **options: Any) -> requests.Response:
    return agent.get(f"{URL}/v1/invoices/{invoice}", **options)


def note(agent: Agent, invoice: str = "in_1", **options: Any) -> requests.Response:
    return agent.post(f"{URL}/v1/invoices/{invoice}/notes", **{"data": b"seen", **options})


def refund(agent: Agent, amount: object = 9000, wait: int = 0, **fields: str) -> requests.Response:
    """Above 5000 it needs approval, and is held for `wait` seconds."""
    body = {"invoice": "in_1", "amount": amount, **fields}
    return agent.post(f"{URL}/v1/refunds", json=body, headers={"prefer": f"wait={wait}"})


def ask(agent: Agent, amount: int = 9000, **fields: str) -> str:
    """Leaves a refund waiting for approval, and returns the approval's id."""
    reply = refund(agent, amount, 0, **fields)
    assert refusal(reply) == (403, "approval_pending")
    return str(reply.json()["approval_id"])
