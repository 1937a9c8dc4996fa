import pytest
from playwright.sync_api import expect, sync_playwright

from console.visitors import Visitor, launch, policy
from harness import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


# Playwright keeps an event loop running, which must not outlive these tests.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def agent(keyleash, api):
    keyleash.serve(policy(api))
    return keyleash.task("support", "--purpose", "Close ticket 4821")


@pytest.fixture
def stranger(browser, keyleash):
    """Opens a fresh browser profile."""
    visitors = []

    def arrive(**options):
        visitors.append(Visitor(browser, keyleash, **options))
        return visitors[-1]

    yield arrive
    for visitor in visitors:
        visitor.context.close()
        assert visitor.faults == []


@pytest.fixture
def person(keyleash, stranger):
    """Adds a user, who enrols a passkey and is then signed in."""

    def add(name, *roles, **options):
        added = keyleash.json("user", "add", name, *(f"--role={role}" for role in roles))
        visitor = stranger(**options)
        visitor.env = {"KEYLEASH_KEY": added["key"]}
        visitor.enroll(added["enroll_url"])
        return visitor

    return add
