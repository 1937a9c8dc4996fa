"""Security staff: alerts and freezes."""

from playwright.sync_api import expect

from console.visitors import NO_WAIT, refund
from harness import refusal


def test_a_service_is_frozen_and_thawed_by_name(keyleash, agent, api, person):
    oncall = person("oncall", "security")
    oncall.open("/alerts")
    oncall.page.get_by_label("What to freeze").select_option("service billing")
    oncall.page.get_by_label("Reason").fill("Bad deploy")
    oncall.press("Freeze")
    expect(oncall.page.locator("#freezes")).to_contain_text("Frozen by oncall")
    assert refusal(refund(agent, api, headers=NO_WAIT)) == (403, "frozen")
    oncall.press("Thaw service billing")
    expect(oncall.page.locator("#freezes")).to_contain_text("Nothing is frozen")
    keyleash.recorded(kind="freeze", user="oncall", reason="Bad deploy")
    keyleash.recorded(kind="thaw", user="oncall")


def test_an_alert_arrives_live_and_the_agents_words_stay_text(agent, person):
    oncall = person("oncall", "security")
    oncall.open("/alerts")
    agent.exchange(scope="<img/src=x>")
    alert = oncall.page.locator("#alerts .rows > li", has_text="widen a delegation")
    expect(alert).to_contain_text("<img/src=x>")
    expect(alert).to_contain_text("owned by payments-team")
    expect(alert.locator("img")).to_have_count(0)
