import random
from datetime import datetime

from harness import billing, refusal, wait_until
from harness.billing import ask, note, read, refund


def failure(reply):
    return reply.status_code, reply.json()["error"]


def test_rights_only_narrow(agent):
    child = agent.delegate(scope="billing:invoices.get,id=in_*")
    assert read(child).status_code == 200
    assert refusal(read(child, "other")) == refusal(note(child)) == (403, "not_granted")
    for wider in ["billing:@write", "billing:invoices.note", "billing:invoices.get,id=other"]:
        assert failure(child.exchange(scope=wider)) == (400, "invalid_scope"), wider
    assert refusal(note(child.delegate())) == (403, "not_granted")
    assert note(agent).status_code == 200


def test_random_chains_never_decide_more_loosely_than_their_parents(keyleash, agent):
    chance = random.Random(7)
    grants = ["@read", "@write", "invoices.get", "invoices.get,id=a*", "invoices.get,id=ab"]
    grants += ["invoices.note", "invoices.note,id=a*", "refunds.create"]

    def allowed(holder):
        replies = {
            (call.__name__, invoice): call(holder, invoice)
            for call in (read, note)
            for invoice in ("ab", "ac", "b", "internal-1")
        }
        replies |= {amount: refund(holder, amount) for amount in (10, 9000)}
        return {key for key, reply in replies.items() if reply.ok}

    compared = 0
    for _ in range(8):
        parent, rights = agent, allowed(agent)
        for _depth in range(2):
            scope = " ".join(f"billing:{grant}" for grant in chance.sample(grants, 3))
            reply = parent.exchange(scope=scope)
            if not reply.ok:
                assert failure(reply) == (400, "invalid_scope")
                break
            parent, inherited = keyleash.agent(reply.json()), rights
            rights = allowed(parent)
            assert rights <= inherited, scope
            compared += 1
    assert compared > 8


def test_the_duty_to_ask_and_deny_rules_are_inherited(agent, api):
    child = agent.delegate(scope="billing:refunds.create billing:invoices.get")
    ask(child)
    assert refusal(read(child, "internal-1")) == (403, "not_granted")
    assert api.requests == []


def test_lifetime_only_shrinks(keyleash, agent):
    def expiry(holder):
        return datetime.fromisoformat(holder.direct("GET", "/v1/self").json()["expires"])

    parent = keyleash.task("support", "--ttl", "3s")
    child = parent.delegate(ttl=300)
    assert expiry(child) <= expiry(parent)
    wait_until(lambda: not parent.direct("GET", "/v1/self").ok)
    assert refusal(child.direct("GET", "/v1/self")) == (401, "token_expired")


def test_depth_is_limited(agent):
    deepest = agent.delegate().delegate()
    assert read(deepest).status_code == 200
    reply = deepest.exchange()
    assert reply.status_code == 400 and "depth" in reply.json()["error_description"]


def test_budgets_are_shared_by_the_whole_tree(keyleash, api):
    keyleash.serve(billing.policy(api, billing.AGENTS + "budget = { calls = 4 }"))
    root = keyleash.task("reader")
    first, second = root.delegate(), root.delegate()
    family = [root, first, second, first.delegate()]
    assert [read(member).status_code for member in family] == [200] * 4
    assert {refusal(read(member)) for member in family} == {(403, "budget_exhausted")}
    assert refusal(read(root.delegate())) == (403, "budget_exhausted")
    assert read(keyleash.task("reader")).status_code == 200


def test_a_child_handed_to_another_agent_is_bound_by_both(keyleash, agent):
    reader = keyleash.task("reader")
    handed_down = agent.delegate(actor_token=reader.token)
    assert handed_down.direct("GET", "/v1/self").json()["agent"] == "reader"
    assert read(handed_down).status_code == 200
    assert refusal(note(handed_down)) == (403, "not_granted")
    assert refusal(read(handed_down, "internal-1")) == (403, "not_granted")
    assert refusal(note(reader.delegate(actor_token=agent.token))) == (403, "not_granted")


def test_another_agent_must_consent_with_a_live_token(keyleash, agent):
    reader = keyleash.task("reader")
    keyleash.run("task", "end", reader.task_id)
    for token in (reader.token, "not-a-token"):
        assert failure(agent.exchange(actor_token=token)) == (400, "invalid_request")


def test_a_narrower_policy_binds_children_at_once(keyleash, agent, api):
    child = agent.delegate(scope="billing:invoices.note")
    assert note(child).status_code == 200
    keyleash.reload(billing.policy(api).replace('"billing:@write",', ""))
    assert refusal(note(child)) == (403, "not_granted")
