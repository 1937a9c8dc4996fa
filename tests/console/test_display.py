"""Every page: an agent's text stays text, and everyone can use what is there."""

from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from console.visitors import DESKTOP, NO_WAIT, NODE_MODULES, PHONE, held, refund, site

FIELDS = ["purpose", "delegation", "label", "path", "query", "header", "key", "value", "summary"]


def markup(field):
    return f"""'"><img id=planted src=x onerror=alert(1)>{field}"""


def pages(agent, approval):
    return [
        "/approvals",
        f"/approvals/{approval}",
        "/answered",
        "/agents",
        f"/tasks/{agent.task_id}",
        f"/kill?what=task&name={agent.task_id}",
        "/audit",
        "/insights",
        "/people",
        "/people/remove?name=admin",
        "/account",
        "/sign-in",
        "/enroll",
        "/approvals/nothing",
    ]


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")


def test_markup_in_every_field_that_an_agent_controls_stays_text(keyleash, agent, api, person):
    flags = [f"--purpose={markup('purpose')}", f"--label=ticket={markup('label')}"]
    child = keyleash.task("support", *flags).delegate(purpose=markup("delegation"))
    invoice = f"{api.url}/v1/invoices/{quote(markup('path'), safe='')}"
    child.get(invoice)
    headers = NO_WAIT | {"x-note": markup("header")}
    bodies = [
        {"json": {markup("key"): markup("value")}},
        {"data": {markup("key"): markup("value")}},
        {"data": f"</code></pre>{markup('value')}"},
    ]
    for body in bodies:
        query = {markup("query"): markup("query")}
        held(child.post(f"{invoice}/notes", params=query, headers=headers, **body))
    for amount in (1, 2):
        body = {"amount": amount, "invoice": markup("summary")}
        approval = held(child.post(f"{api.url}/v1/refunds", json=body, headers=NO_WAIT))
    keyleash.run("reject", approval, "--reason", markup("reason"))

    reader = person("oncall", "approver", "security", "admin")
    reflected = [
        f"/{page}={quote(markup('x'))}" for page in ["audit?text", "agents?agent", "sign-in?next"]
    ]
    seen = ""
    for path in [*pages(child, approval), *reflected, f"/approvals/{quote(markup('x'))}"]:
        reader.open(path)
        unfold(reader.page)
        assert reader.page.locator("#planted").count() == 0, path
        seen += reader.page.locator("main").inner_text()
    for field in FIELDS:
        assert f"onerror=alert(1)>{field}" in seen, field


def test_hidden_characters_are_shown(agent, api, person):
    body = {"amount": 1, "invoice": "inv-\u202e1", "memo": "pay\u200b\U000e0041"}
    child = agent.delegate(purpose="fine\u2066")
    held(child.post(f"{api.url}/v1/refunds", json=body, headers=NO_WAIT))
    page = person("approver", "approver").page
    unfold(page)
    shown = page.get_by_role("article").inner_text()
    assert not set(shown) & set("\u202e\u200b\u2066\U000e0041")
    assert {r"\u{202e}", r"\u{200b}\u{e0041}", r"\u{2066}"} <= set(
        page.locator("mark").all_inner_texts()
    )


@pytest.mark.parametrize(("viewport", "scheme"), [(PHONE, "dark"), (DESKTOP, "light")])
def test_every_page_passes_axe_fits_and_loads_only_from_home(
    keyleash, agent, api, person, viewport, scheme
):
    child = agent.delegate(purpose="unbroken" * 20)
    child.get(f"{api.url}/v1/invoices/{'7' * 300}")
    child.get(f"{api.url}/v1/unknown")
    keyleash.run("reject", held(refund(child, api, headers=NO_WAIT)))
    approval = held(child.post(f"{api.url}/v1/invoices/7/notes", json="x" * 500, headers=NO_WAIT))
    reader = person(
        "oncall", "approver", "security", "admin", viewport=viewport, color_scheme=scheme
    )
    fetched = []
    reader.page.on("request", lambda request: fetched.append(request.url))

    for path in pages(agent, approval):
        reader.open(path)
        if path != "/audit":
            unfold(reader.page)
        reader.page.evaluate((NODE_MODULES / "axe-core/axe.min.js").read_text())
        found = reader.page.evaluate("axe.run({ preload: false }).then(run => run.violations)")
        assert [(one["id"], one["nodes"][0]["html"]) for one in found] == [], path
        assert reader.page.evaluate("document.documentElement.scrollWidth") <= viewport["width"], (
            path
        )
    assert all(url.startswith(f"{site(keyleash)}/") for url in fetched)


def test_approving_and_killing_work_by_keyboard(keyleash, agent, api, person):
    approval = held(refund(agent, api, headers=NO_WAIT))
    page = person("oncall", "approver", "security").page

    def tab_to_and_press(role, name):
        target = page.get_by_role(role, name=name, exact=True)
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("element => element.matches(':focus-visible')"):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reached {name}")

    tab_to_and_press("button", "Approve")
    expect(page.locator(f"#{approval}")).to_be_focused()
    assert refund(agent, api).status_code == 200
    page.goto(f"{site(keyleash)}/agents")
    with page.expect_navigation():
        tab_to_and_press("link", "Kill agent support")
    tab_to_and_press("button", "Kill now")
    expect(page.get_by_role("heading", name="Killed agent support")).to_be_visible()
