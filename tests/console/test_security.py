"""Security staff: token trees, the kill switch, the audit log and the charts."""

from playwright.sync_api import expect

from console.visitors import NO_WAIT, held, policy, refund
from harness import background, refusal

REVOKED = (401, "token_revoked")


def receipt(visitor):
    lines = visitor.page.locator(".receipt div")
    lines.first.wait_for()
    return dict(text.split("\n") for text in lines.all_inner_texts())


def test_the_tree_is_live_and_a_kill_takes_one_branch(keyleash, agent, api, person):
    oncall = person("oncall", "security")
    child, sibling = agent.delegate(purpose="Middle"), agent.delegate(purpose="Beside")
    grandchild = child.delegate(purpose="Deepest")
    call = background(lambda: refund(grandchild, api))
    deepest = oncall.page.locator(".tree li li", has_text="Middle").locator("li")
    expect(deepest).to_contain_text("Deepest")
    expect(deepest).to_contain_text("1 held")

    oncall.press(f"Kill token {child.token_id}")
    oncall.page.get_by_label("Reason").fill("Off its task")
    oncall.press("Kill now")
    ended = receipt(oncall)
    assert (ended["Tasks ended"], ended["Tokens ended"], ended["Held calls cut"]) == ("0", "2", "1")
    assert refusal(call.result())[1] == "token_revoked"
    assert refusal(child.direct("GET", "/v1/self")) == REVOKED
    assert sibling.direct("GET", "/v1/self").ok and api.requests == []
    assert keyleash.recorded(kind="kill", user="oncall", reason="Off its task")

    oncall.press("Done")
    expect(oncall.page.locator(".node")).to_have_count(2)
    oncall.press(f"Kill task {agent.task_id}")
    oncall.press("Kill now")
    assert receipt(oncall)["Tasks ended"] == "1"


def test_an_agent_is_killed_and_revived_without_its_team(keyleash, agent, person):
    bystander = keyleash.task("reader")
    oncall = person("oncall", "security")
    oncall.press("Kill agent support")
    oncall.press("Kill now")
    oncall.press("Done")
    expect(oncall.page.get_by_text("Owned by payments-team")).to_contain_text("killed by oncall")
    keyleash.fails("task", "start", "--agent=support")
    assert bystander.direct("GET", "/v1/self").ok

    oncall.press("Revive support")
    expect(oncall.page.get_by_role("link", name="Kill agent support")).to_be_visible()
    assert keyleash.task("support").direct("GET", "/v1/self").ok
    assert refusal(agent.direct("GET", "/v1/self")) == REVOKED

    oncall.press("Kill all agents")
    oncall.press("Kill now")
    assert receipt(oncall)["Tasks ended"] == "2"
    assert refusal(bystander.direct("GET", "/v1/self")) == REVOKED


def test_the_audit_log_is_searched_and_paged(keyleash, agent, api, person):
    for number in range(60):
        agent.get(f"{api.url}/v1/invoices/inv-{number:02}")
    keyleash.task("reader").delete(f"{api.url}/v1/invoices/inv-59")
    oncall = person("oncall", "security")
    rows = oncall.page.locator(".records summary")

    oncall.open("/audit?kind=call&agent=support")
    expect(rows).to_have_count(50)
    expect(rows.first).to_contain_text("inv-59")
    oncall.press("Older records")
    expect(rows).to_have_count(10)
    expect(rows.last).to_contain_text("inv-00")

    oncall.open("/audit")
    oncall.page.get_by_label("Text in a record").fill("inv-59")
    oncall.page.get_by_label("Decision").select_option("Refused")
    oncall.press("Search")
    expect(rows).to_have_count(1)
    rows.click()
    expect(oncall.page.locator(".records pre")).to_contain_text('"code": "not_granted"')
    oncall.open("/audit?until=2001-01-01T00:00")
    expect(oncall.page.get_by_text("No records match")).to_be_visible()
    assert oncall.open("/audit?since=soon").status == 400


def test_insights_count_traffic_load_and_rules_that_always_pass(keyleash, agent, api, person):
    oncall = person("oncall", "security")
    busy = keyleash.user("busy", "approver")
    for number in range(10):
        keyleash.run("approve", held(refund(agent, api, number, headers=NO_WAIT)), env=busy)
    oncall.open("/insights")
    keyleash.run(
        "reject", held(agent.delete(f"{api.url}/v1/invoices/1", headers=NO_WAIT)), env=busy
    )
    for path in ["invoices/1", "invoices/2", "invoices/3", "unknown"]:
        agent.get(f"{api.url}/v1/{path}")

    for period in ["Hour", "Week", "Day"]:
        oncall.press(period)
        expect(oncall.page.locator("figcaption b")).to_have_text(["3", "1", "11"])
    load = oncall.page.get_by_role("row", name="busy").get_by_role("cell")
    assert load.all_inner_texts()[::2] == ["11", "90%"]
    expect(oncall.page.locator(".rows li")).to_have_count(1)
    expect(oncall.page.locator(".rows li")).to_contain_text("refunds.create")


def test_a_failing_channel_shows_beside_the_request(keyleash, api, stand_in, person):
    ntfy = stand_in("ntfy.test")
    ntfy.route("*")(lambda exchange: exchange.json({}, status=403))
    keyleash.serve(
        policy(api, f'[notify.phones]\ntype = "ntfy"\ntopic = "approvals"\n{ntfy.toml()}')
    )
    oncall = person("oncall", "approver", "security")
    approval = held(refund(keyleash.task("support"), api, headers=NO_WAIT))
    expect(oncall.page.locator("#channels")).to_contain_text("Notifications to phones are failing")
    expect(oncall.card(approval)).to_be_visible()
    oncall.open("/insights")
    expect(oncall.page.locator(".rows li", has_text="phones")).to_contain_text("failing")
