"""People at the console: in a real browser, or as bare HTTP."""

import shutil
from pathlib import Path

from harness import PATIENCE, billing, refusal
from harness.clients import Session

NODE_MODULES = Path(__file__).resolve().parents[2] / "node_modules"
PHONE = {"width": 390, "height": 844}
DESKTOP = {"width": 1280, "height": 860}
NO_WAIT = {"prefer": "wait=0"}

AGENTS = """
[agents.support]
owner = "payments-team"
allow = ["billing:@read"]
ask = ["billing:refunds.create", "billing:invoices.note", "billing:invoices.delete"]

[agents.reader]
owner = "reports-team"
allow = ["billing:@read"]
"""


def launch(playwright):
    chromium = shutil.which("chromium")
    assert chromium, "the console's tests need chromium on PATH"
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    ]
    return playwright.chromium.launch(executable_path=chromium, args=flags)


def policy(api, more=""):
    return f"{billing.policy(api, AGENTS)}\n{more}"


def site(keyleash):
    return keyleash.console.replace("127.0.0.1", "localhost")


def refund(agent, api, amount=9000, **options):
    body = {"amount": amount, "invoice": "inv-7"}
    return agent.post(f"{api.url}/v1/refunds", json=body, **options)


def held(reply):
    """The id of the approval that a call is waiting for."""
    assert refusal(reply) == (403, "approval_pending")
    return reply.json()["approval_id"]


class Visitor:
    """A browser profile with an authenticator that verifies its user."""

    def __init__(self, browser, keyleash, **options):
        self.keyleash = keyleash
        self.context = browser.new_context(**{"viewport": DESKTOP, **options})
        self.context.set_default_timeout(PATIENCE * 1000)
        self.page = self.context.new_page()
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(error.message))
        self.page.on("dialog", self._answer_dialog)
        self.page.on("console", self._note_violation)
        self.devtools = self.context.new_cdp_session(self.page)
        self.devtools.send("WebAuthn.enable")
        device = {"protocol": "ctap2", "transport": "internal", "hasResidentKey": True}
        device |= {"hasUserVerification": True, "isUserVerified": True}
        added = self.devtools.send("WebAuthn.addVirtualAuthenticator", {"options": device})
        self.authenticator = added["authenticatorId"]

    def open(self, path):
        return self.page.goto(site(self.keyleash) + path)

    def press(self, name, within=None):
        scope = within or self.page
        button = scope.get_by_role("button", name=name, exact=True)
        button.or_(scope.get_by_role("link", name=name, exact=True)).click()

    def enroll(self, link):
        self.page.goto(link)
        self.press("Create a passkey")
        self.arrive()

    def arrive(self):
        self.page.get_by_title("Your account").wait_for()
        self.page.wait_for_load_state()

    def sign_out(self):
        self.open("/account")
        self.press("Sign out")
        self.page.wait_for_url("**/sign-in")

    def card(self, approval_id):
        return self.page.locator(f"#{approval_id}")

    @property
    def problem(self):
        return self.page.locator(".problem:not(:empty)")

    def _answer_dialog(self, dialog):
        if dialog.type != "confirm":
            self.faults.append(dialog.message)
        dialog.accept()

    def _note_violation(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)


class Caller(Session):
    """Sends what the console's own script would, less whatever a test takes away."""

    def __init__(self, keyleash, *ca_files):
        super().__init__(*ca_files)
        self.keyleash = keyleash
        self.headers["origin"] = site(keyleash)

    def request(self, method, path, **options):
        reply = super().request(method, site(self.keyleash) + path, **options)
        self.cookies.clear()
        return reply

    def sign_in(self, env=None):
        token = self.keyleash.json("console", env=env)["url"].partition("#")[2]
        reply = self.post("/sign-in/link", data={"token": token})
        assert reply.status_code == 200, reply.text
        self.set_cookie = reply.headers["set-cookie"]
        self.headers["cookie"] = self.set_cookie.partition(";")[0]
        self.headers["keyleash-action-key"] = reply.json()["action_key"]
        return self
