"""`keyleash demo --console`."""

import signal

from playwright.sync_api import expect

from harness import PATIENCE


def test_the_demo_keeps_agents_at_work_behind_the_pages(keyleash, stranger, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    demo = keyleash.spawn("demo", "--console", env=keyleash.env | {"TMPDIR": str(scratch)})
    visitor = stranger()
    visitor.page.goto(next(line for line in demo.stdout if "/sign-in/link#" in line).strip())
    card = visitor.page.get_by_role("article", name="Refund 4000 on in_42")
    visitor.press("Approve", card)
    expect(card).to_contain_text("Ran. billing answered 201.")

    visitor.press("Agents")
    expect(visitor.page.locator(".node", has_text="new payments")).to_contain_text("1 stream")
    visitor.press("Kill agent researcher")
    visitor.press("Kill now")
    expect(visitor.page.locator(".receipt div", has_text="Streams cut")).to_contain_text("1")

    demo.send_signal(signal.SIGINT)
    assert demo.wait(PATIENCE) == 0 and list(scratch.iterdir()) == []
