"""An approver at the inbox, with a real call waiting."""

import base64
import hashlib
import json

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding
from joserfc.jwk import JWKRegistry
from playwright.sync_api import expect

from console.visitors import NO_WAIT, PHONE, Caller, held, policy, refund
from harness import background, refusal

# Makes the authenticator one that knows a single COSE algorithm.
ONLY_ALGORITHM = """{
  const create = navigator.credentials.create.bind(navigator.credentials);
  navigator.credentials.create = ({ publicKey }) => {
    const pubKeyCredParams = publicKey.pubKeyCredParams.filter(({ alg }) => alg === ALGORITHM);
    return create({ publicKey: { ...publicKey, pubKeyCredParams } });
  };
}"""


def rule(keys):
    return f'[[approvals.rules]]\nfor = ["billing:refunds.create"]\n{keys}'


def note(agent, api, invoice, **options):
    return agent.post(f"{api.url}/v1/invoices/{invoice}/notes", headers=NO_WAIT, **options)


def test_a_held_call_appears_by_itself_and_runs_once_approved(keyleash, agent, api, person):
    approver = person("approver", "approver", viewport=PHONE)
    expect(approver.page.get_by_text("Nothing is waiting")).to_be_visible()
    agent.get(f"{api.url}/v1/invoices/inv-7")
    child = agent.delegate(purpose="Pay it back")
    call = background(lambda: refund(child, api))

    card = approver.page.get_by_role("article", name="Refund 9000 on inv-7")
    for shown in [
        "irreversible",
        "support, owned by payments-team",
        "support → support",
        "The agent's own claim Close ticket 4821",
        "Pay it back",
        "min left",
        "POST https://billing.test/v1/refunds",
        '"amount": 9000',
        "GET billing.test/v1/invoices/inv-7",
    ]:
        expect(card).to_contain_text(shown)
    expect(card.get_by_role("button", name="Approve")).to_be_in_viewport()
    assert len(api.requests) == 1

    approver.press("Approve")
    assert call.result().status_code == 200
    expect(card).to_contain_text("Ran. billing answered 200.")
    expect(card.get_by_role("button")).to_have_count(0)
    assert keyleash.recorded(kind="approve", user="approver", via="console")


def test_a_reason_typed_while_the_inbox_changes_reaches_the_agent(keyleash, agent, api, person):
    call = background(lambda: refund(agent, api))
    first = keyleash.pending()[0]["id"]
    approver = person("approver", "approver")
    approver.card(first).get_by_role("textbox").fill("Wrong ")
    second = held(refund(agent, api, 9001, headers=NO_WAIT))
    expect(approver.card(second)).to_be_visible()
    approver.page.keyboard.type("customer\n")

    assert refusal(call.result()) == (403, "approval_rejected")
    assert "Wrong customer" in call.result().text
    expect(approver.card(first)).to_contain_text("Rejected. Nothing was sent.")
    assert api.requests == []


def test_the_first_answer_wins(keyleash, agent, api, person):
    approval = held(refund(agent, api, headers=NO_WAIT))
    late = person("late", "approver")
    late.page.route("**/approvals?keep=*", lambda route: route.abort())
    keyleash.run("reject", approval)
    late.press("Approve")
    expect(late.problem).to_contain_text("rejected")
    assert refusal(refund(agent, api)) == (403, "approval_rejected")


def test_a_press_just_after_the_list_moved_approves_nothing(keyleash, agent, api, person):
    first, second = (held(refund(agent, api, amount, headers=NO_WAIT)) for amount in (1, 2))
    approver = person("approver", "approver")
    # Press the second card's button in the very moment that the first folds away above it.
    approver.page.evaluate(
        """([first, second]) => new MutationObserver((_, observer) => {
            if (!first.querySelector(".outcome")) return;
            observer.disconnect();
            second.querySelector(".primary").click();
        }).observe(first, { childList: true, subtree: true })""",
        [approver.card(card).element_handle() for card in (first, second)],
    )
    approver.press("Reject", approver.card(first))
    expect(approver.card(second)).to_contain_text("The list moved")
    assert keyleash.pending()[0]["votes"] == []


def test_closed_cards_leave_an_inbox_that_stays_open(keyleash, agent, api, person):
    approval = held(refund(agent, api, headers=NO_WAIT))
    approver = person("approver", "approver")
    approver.page.clock.install()
    keyleash.run("reject", approval)
    expect(approver.card(approval)).to_contain_text("admin rejected")
    approver.page.wait_for_event("requestfinished")
    approver.page.clock.fast_forward("01:00")
    expect(approver.card(approval)).to_have_count(0, timeout=10_000)


def test_a_card_shows_what_became_of_its_request(keyleash, api, person):
    keyleash.serve(policy(api).replace('hold = "25s"', 'hold = "1s"\nexpires = "4s"'))
    approver = person("approver", "approver")
    api.route("POST /v1/refunds")(lambda exchange: exchange.json({}, status=402))
    agent, doomed = keyleash.task("support"), keyleash.task("support")
    killed = held(refund(doomed, api, headers=NO_WAIT))
    keyleash.run("kill", "--task", doomed.task_id)
    expired, unused, ran = (held(refund(agent, api, n, headers=NO_WAIT)) for n in (1, 2, 3))
    keyleash.run("approve", unused)
    keyleash.run("approve", ran)
    assert refund(agent, api, 3).status_code == 402
    again = held(refund(agent, api, 3, headers=NO_WAIT))

    for approval, outcome in [
        (killed, "Killed."),
        (ran, "billing answered 402."),
        (again, "This very request already ran"),
        (expired, "Expired."),
        (unused, "Never retried."),
    ]:
        approver.open(f"/approvals/{approval}")
        expect(approver.card(approval)).to_contain_text(outcome)
    approver.open("/answered")
    expect(approver.page.get_by_text("Ran, 402")).to_be_visible()
    assert len(api.requests) == 1


def test_a_long_body_is_approved_only_where_all_of_it_shows(agent, api, person):
    body = {"text": "harmless " * 2000, "then": "drop everything"}
    approval = held(note(agent, api, "inv-7", json=body))
    approver = person("approver", "approver")
    expect(approver.card(approval).get_by_role("button", name="Approve")).to_have_count(0)
    approver.press("Read it all")
    last = approver.page.get_by_text('"then"', exact=True)
    button = approver.page.get_by_role("button", name="Approve", exact=True)
    assert last.bounding_box()["y"] < button.bounding_box()["y"]
    expect(approver.page.locator("pre").first).to_contain_text(json.dumps(body["text"]))


def test_a_quorum_needs_different_people_and_not_the_requester(keyleash, api, person):
    approvers = '["first", "second", "requester"]'
    keyleash.serve(policy(api, rule(f"approvers = {approvers}\nquorum = 2\nnot_requester = true")))
    requester = person("requester", "approver", "admin")
    agent = keyleash.agent(keyleash.json("task", "start", "--agent=support", env=requester.env))
    approval = held(refund(agent, api, headers=NO_WAIT))
    expect(requester.card(approval)).to_contain_text("You started this task")
    for env in [requester.env, keyleash.user("outsider", "approver")]:
        reply = Caller(keyleash).sign_in(env).post(f"/approvals/{approval}/approve", data={"_": ""})
        assert reply.status_code == 403

    first, second = person("first", "approver"), person("second", "approver")
    expect(first.card(approval)).to_contain_text("Needs 2 approvals from first, second, requester")
    first.press("Approve")
    expect(first.card(approval)).to_contain_text("waits for someone else")
    assert "already" in keyleash.fails("approve", approval, env=first.env)
    assert held(refund(agent, api, headers=NO_WAIT)) == approval

    second.open(f"/approvals/{approval}")
    expect(second.card(approval)).to_contain_text("first approved")
    second.press("Approve")
    assert refund(agent, api).status_code == 200


@pytest.mark.parametrize(("algorithm", "kind"), [(-7, "EC"), (-257, "RSA")])
def test_a_passkey_signs_the_exact_request_for_the_record(keyleash, api, stranger, algorithm, kind):
    keyleash.serve(policy(api, rule("passkey = true")))
    agent = keyleash.task("support")
    approval = held(refund(agent, api, headers=NO_WAIT))
    digest = keyleash.pending()[0]["digest"]
    assert "passkey" in keyleash.fails("approve", approval)
    without = Caller(keyleash).sign_in().post(f"/approvals/{approval}/approve", data={"_": ""})
    assert without.status_code == 403 and "you have none" in without.text

    approver = stranger()
    approver.page.add_init_script(ONLY_ALGORITHM.replace("ALGORITHM", str(algorithm)))
    approver.enroll(keyleash.json("user", "add", "approver", "--role=approver")["enroll_url"])
    approver.press("Approve with passkey")
    assert refund(agent, api).status_code == 200

    # Checked from the log alone, as the manual describes, with none of Keyleash's code.
    proof = keyleash.recorded(kind="approve", approval_id=approval)[0]["passkey"]
    assert proof["public_key"] == keyleash.recorded(kind="passkey_add")[0]["public_key"]
    client_data = unbase64(proof["client_data_json"])
    statement = f"keyleash-approval-v1\napprover\n{approval}\n{digest}\n0\n{proof['nonce']}"
    challenge = unbase64(json.loads(client_data)["challenge"])
    assert challenge == hashlib.sha256(statement.encode()).digest()
    signed = unbase64(proof["authenticator_data"]) + hashlib.sha256(client_data).digest()
    scheme = {"EC": [ec.ECDSA(hashes.SHA256())], "RSA": [padding.PKCS1v15(), hashes.SHA256()]}[kind]
    key = JWKRegistry.import_key(proof["public_key"]).public_key
    key.verify(unbase64(proof["signature"]), signed, *scheme)


def test_a_signature_is_good_for_no_other_request_or_person(keyleash, api, person):
    keyleash.serve(policy(api, rule("passkey = true")))
    agent = keyleash.task("support")
    shown, other = (held(refund(agent, api, amount, headers=NO_WAIT)) for amount in (1, 2))
    approver, colleague = person("approver", "approver"), keyleash.user("colleague", "approver")
    approver.open(f"/approvals/{shown}")

    def keep_back(route):
        signed = "credential=" in route.request.post_data if route.request.post_data else False
        route.abort() if signed else route.continue_()

    approver.page.route("**/approve", keep_back)
    for env, target in [(approver.env, other), (colleague, shown)]:
        with approver.page.expect_event("requestfailed") as signed:
            approver.press("Approve with passkey")
        expect(approver.problem).to_be_visible()
        fields = signed.value.post_data_json
        reply = Caller(keyleash).sign_in(env).post(f"/approvals/{target}/approve", data=fields)
        assert reply.status_code == 401 and "not accepted" in reply.text
    assert [approval["votes"] for approval in keyleash.pending(2)] == [[], []]


def test_an_elevation_covers_so_many_like_calls_in_one_task(keyleash, agent, api, person):
    approval = held(note(agent, api, "inv-7", json=0))
    irreversible = held(refund(agent, api, headers=NO_WAIT))
    approver = person("approver", "approver")
    expect(approver.card(irreversible)).not_to_contain_text("Stop asking")
    approver.page.get_by_text("Stop asking for calls like this").click()
    expect(approver.card(approval)).to_contain_text("billing:invoices.note with id=inv-7")
    approver.page.get_by_role("spinbutton").fill("2")
    approver.press("Approve and allow them")
    assert keyleash.recorded(kind="elevation", user="approver", calls=2)

    held(note(agent, api, "inv-8", json=1))
    held(note(keyleash.task("support"), api, "inv-7", json=1))
    assert [note(agent, api, "inv-7", json=n).status_code for n in range(4)] == [200, 200, 200, 403]


def test_a_flood_from_one_agent_is_paged_and_can_be_filtered(keyleash, api, person):
    keyleash.serve(policy(api, '[agents.quiet]\nowner = "ops"\nask = ["billing:refunds.create"]'))
    loud = keyleash.task("support")
    flood = [held(refund(loud, api, amount, headers=NO_WAIT)) for amount in range(25)]
    quiet = held(refund(keyleash.task("quiet"), api, headers=NO_WAIT))
    approver = person("approver", "approver")
    expect(approver.page.get_by_role("article")).to_have_count(20)
    expect(approver.page.get_by_text("6 more waiting")).to_be_visible()
    keyleash.run("reject", flood[0])
    expect(approver.page.get_by_role("article").last).to_have_id(flood[20])
    approver.press("quiet 1")
    expect(approver.page.get_by_role("article")).to_have_id(quiet)


def unbase64(text):
    return base64.urlsafe_b64decode(text + "==")
