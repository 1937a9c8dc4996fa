"""The billing policy, with more lines where a test needs them."""

from harness import billing

EXHAUSTED = (403, "budget_exhausted")
FROZEN = (403, "frozen")
NOT_GRANTED = (403, "not_granted")
PENDING = (403, "approval_pending")


def policy(api, agent="", tables="", service=""):
    agents = billing.AGENTS.replace("deny = [", f"{agent}\ndeny = [")
    return f"{billing.policy(api, agents, keys=service)}\n{tables}\n"


def start(keyleash, api, **lines):
    keyleash.serve(policy(api, **lines))
    return keyleash.task("support")


def left(agent):
    return agent.direct("GET", "/v1/self").json()["budget"]


def alerts(keyleash, detection):
    return [alert for alert in keyleash.json("alerts") if alert["detection"] == detection]
