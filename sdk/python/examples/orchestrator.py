"""An orchestrator with two narrowed sub-agents. It needs the policy in docs/sdk.md."""

import subprocess
import sys

import keyleash

BILLING = "https://billing.example.test/v1"
REFUND = {"invoice": "in_1", "amount": 40}


def orchestrate() -> None:
    agent = keyleash.Agent.from_env()
    scope = ["billing:@read", "billing:refunds.create"]
    with agent.task(scope, purpose="ticket 812", on_approval=announce) as task:
        with task.delegate(["billing:invoices.get"], purpose="look up the invoice") as researcher:
            command = [sys.executable, __file__, "research"]
            subprocess.run(command, env=researcher.environ(), check=True)

        cashier = task.delegate(["billing:refunds.create"], purpose="refund it")
        reply = cashier.http.post(f"{BILLING}/refunds", json=REFUND)
        print(f"refunded: {reply.status_code}")


def research() -> None:
    """A process of its own, which has the child's token and not the agent's secret."""
    with keyleash.Task.from_env() as task:
        invoice = task.http.get(f"{BILLING}/invoices/in_1").json()
        print(f"the invoice is for {invoice['amount']}")
        try:
            task.http.post(f"{BILLING}/refunds", json=REFUND)
        except keyleash.NotGranted:
            print("the researcher may not refund")


def announce(pending: keyleash.ApprovalPending) -> None:
    print(f"waiting for: keyleash approve {pending.approval_id}", flush=True)


if __name__ == "__main__":
    research() if sys.argv[1:] == ["research"] else orchestrate()
