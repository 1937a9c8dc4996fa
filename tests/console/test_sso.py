"""Single sign-on against the npm package `oidc-provider`."""

import json
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from console.visitors import NO_WAIT, Caller, held, policy, refund, site
from harness import clean_env

SECRET = "sso-canary/with+odd:characters&4f9a"
ONCALL = {"email": "Oncall@corp.test", "email_verified": True, "groups": ["pager", "lunch"]}
SIGNED = '[[approvals.rules]]\nfor = ["billing:refunds.create"]\npasskey = true'


class Company:
    def __init__(self, keyleash, api, stranger, folder):
        self.keyleash, self.api, self.stranger = keyleash, api, stranger
        self.accounts_file = folder / "accounts.json"
        self.process = None

    def start(self, keys="", claims_in_id_token=False, auth_method="client_secret_basic"):
        self.keyleash.secret("sso-client", SECRET)
        self.keyleash.serve(policy(self.api))
        options = {
            "accountsFile": str(self.accounts_file),
            "callback": f"{site(self.keyleash)}/sign-in/sso/callback",
            "secret": SECRET,
            "claimsInIdToken": claims_in_id_token,
            "authMethod": auth_method,
        }
        command = ["node", Path(__file__).with_name("provider.js"), json.dumps(options)]
        self.process = subprocess.Popen(command, env=clean_env(), stdout=subprocess.PIPE, text=True)
        issuer = next(line for line in self.process.stdout if line.startswith("http://")).strip()
        sso = f"""
            [sso]
            name = "Corp"
            issuer = "{issuer}"
            private = true
            client_id = "keyleash"
            client_secret = {{ secret = "sso-client" }}
            roles = {{ approver = ["pager"], security = ["guards"], admin = ["operators"] }}
            {keys}
        """
        self.keyleash.reload(policy(self.api, sso + SIGNED))

    def sign_in(self, account, claims, path="/", before=lambda visitor: None):
        self.accounts_file.write_text(json.dumps({account: claims}))
        visitor = self.stranger()
        before(visitor)
        visitor.open(path)
        visitor.press("Continue with Corp")
        visitor.page.get_by_label("Account", exact=True).fill(account)
        visitor.page.keyboard.press("Enter")
        return visitor

    def roles(self):
        return {user["name"]: user["roles"] for user in self.keyleash.json("user", "list")}


@pytest.fixture
def company(keyleash, api, stranger, tmp_path):
    company = Company(keyleash, api, stranger, tmp_path)
    yield company
    if company.process:
        with company.process:
            company.process.kill()


@pytest.mark.parametrize(
    ("claims_in_id_token", "auth_method"),
    [(False, "client_secret_basic"), (True, "client_secret_post")],
)
def test_groups_become_roles(keyleash, company, claims_in_id_token, auth_method):
    company.start(claims_in_id_token=claims_in_id_token, auth_method=auth_method)
    oncall = company.sign_in("u1", ONCALL, "/answered")
    expect(oncall.page).to_have_url(f"{site(keyleash)}/answered")
    assert company.roles()["oncall@corp.test"] == ["approver"]
    assert oncall.open("/agents").status == 403


def test_roles_follow_the_groups_at_each_sign_in(keyleash, api, company):
    company.start()
    earlier = company.sign_in("u1", ONCALL)
    earlier.arrive()
    company.sign_in("u1", ONCALL | {"groups": "guards"}).arrive()
    assert earlier.open("/approvals").status == 403 and earlier.open("/agents").ok

    outsider = company.sign_in("u1", ONCALL | {"groups": ["lunch"]})
    expect(outsider.problem).to_contain_text("None of the groups")
    expect(earlier.page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_turning_single_sign_on_off_ends_its_sign_ins(keyleash, api, company):
    company.start()
    oncall = company.sign_in("u1", ONCALL)
    oncall.arrive()
    keyleash.reload(policy(api))
    expect(oncall.page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_provider_cannot_take_over_another_account(company):
    company.start('name_claim = "preferred_username"')
    company.sign_in("u1", ONCALL | {"preferred_username": "oncall"}).arrive()
    for name in ["Admin", "oncall"]:
        intruder = company.sign_in("u2", {"preferred_username": name, "groups": ["operators"]})
        expect(intruder.problem).to_contain_text("already a user")
    assert company.roles()["oncall"] == ["approver"]


def test_each_refusal_names_its_cause(keyleash, company):
    company.start()
    unverified = company.sign_in("u1", ONCALL | {"email_verified": False})
    expect(unverified.problem).to_contain_text("not verified your email")
    expect(company.sign_in("", {}).page.locator("main")).to_contain_text("access_denied")
    keyleash.secret("sso-client", "no-longer-the-right-one")
    expect(company.sign_in("u1", ONCALL).problem).to_contain_text("invalid_client")
    assert list(company.roles()) == ["admin"]


def test_a_callback_works_only_in_the_browser_that_began_it(keyleash, company):
    company.start()

    def keep_back(visitor):
        visitor.page.route("**/sign-in/sso/callback", lambda route: route.abort())

    began = company.sign_in("u1", ONCALL, before=keep_back)
    expect(began.problem).to_be_visible()
    other = company.stranger()
    other.page.goto(began.page.url)
    expect(other.problem).to_contain_text("another browser")
    began.page.unroute_all()
    began.page.reload()
    began.arrive()


def test_their_passkey_signs_approvals_but_does_not_sign_in(keyleash, api, company):
    company.start()
    agent = keyleash.task("support")
    held(refund(agent, api, headers=NO_WAIT))
    oncall = company.sign_in("u1", ONCALL, "/account")
    oncall.arrive()
    oncall.press("Add a passkey")
    oncall.page.wait_for_url("**/enroll#*")
    oncall.press("Create a passkey")
    expect(oncall.page.get_by_text("To add a passkey, ask an admin")).to_be_visible()
    oncall.open("/approvals")
    oncall.press("Approve with passkey")
    assert refund(agent, api).status_code == 200

    oncall.sign_out()
    oncall.press("Sign in with a passkey")
    expect(oncall.problem).to_contain_text("only signs approvals")
    log = Caller(keyleash).sign_in().get("/audit").text + keyleash.log
    assert "sso-canary" not in log


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('issuer = "http://login.test"\nroles = { admin = ["a"] }', "in the clear"),
        ('issuer = "https://login.test"\nroles = {}', "no group has a role"),
        ('issuer = "https://login.test"\nroles = { aprover = ["a"] }', "did you mean `approver`"),
        ('issuer = "login.test"\nroles = { admin = ["a"] }', "`issuer`"),
    ],
)
def test_check_finds_a_bad_table(keyleash, keys, message):
    keyleash.write_policy(f'[sso]\nclient_id = "keyleash"\n{keys}')
    assert message in keyleash.fails("check")
