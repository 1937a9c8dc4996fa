import json

from playwright.sync_api import sync_playwright

from console.visitors import Visitor, launch
from evidence.logs import export, forge, public_key, rejected, verified
from harness import billing, wait_until
from harness.billing import ask, note, refund

RULE = '[[approvals.rules]]\nfor = ["billing:refunds.create"]\npasskey = true\n'


def approve(keyleash, agent, approver, amount):
    approval = ask(agent, amount)
    approver.open(f"/approvals/{approval}")
    approver.press("Approve with passkey")
    assert refund(agent, amount, wait=25).ok


def test_passkey_approvals_are_checked_again(keyleash, api):
    policy = billing.policy(api) + RULE
    keyleash.serve(policy)
    agent = keyleash.task("support")
    with sync_playwright() as playwright:
        approver = Visitor(launch(playwright), keyleash)
        approver.enroll(keyleash.json("user", "add", "approver", "--role=approver")["enroll_url"])
        approve(keyleash, agent, approver, 9000)
        lines = export(keyleash)

        last = keyleash.recorded(kind="approve")[0]["seq"]
        keyleash.reload(f'[audit]\nretention = "1s"\n{policy}')
        wait_until(lambda: note(agent).ok and keyleash.json("audit", "verify")["pruned"] >= last)
        keyleash.reload(policy)
        approve(keyleash, agent, approver, 8000)

    key = public_key(keyleash)
    assert verified(keyleash, export(keyleash), key)["passkey_approvals"] == 1, "once pruned"
    assert verified(keyleash, lines, key)["passkey_approvals"] == 1

    # Even someone who holds the log's key cannot make a person's approval say something else.
    record = next(record for record in map(json.loads, lines) if record.get("kind") == "approve")
    for old, new, message in [
        (record["digest"], "0" * 64, "signed another challenge"),
        (record["passkey"]["signature"], record["passkey"]["signature"][::-1], "does not hold"),
        ('"kind":"passkey_add"', '"kind":"other"', "not enrolled for `approver`"),
    ]:
        assert message in rejected(keyleash, *forge([line.replace(old, new) for line in lines]))
