"""Passkeys, one-time links, and the end of a sign-in."""

import os
import pty
import socket
from pathlib import Path

import pytest
from playwright.sync_api import expect

from console.visitors import Caller, policy, site
from harness import wait_until


def test_a_passkey_signs_in_and_leads_back_to_the_page(keyleash, agent, person):
    oncall = person("oncall", "approver", "security")
    expect(oncall.page).to_have_url(f"{site(keyleash)}/approvals")
    oncall.sign_out()
    oncall.open("/audit?agent=support")
    oncall.press("Sign in with a passkey")
    expect(oncall.page).to_have_url(f"{site(keyleash)}/audit?agent=support")
    assert keyleash.recorded(2, kind="sign_in", user="oncall")[1]["way"]["via"] == "passkey"


def test_signing_in_never_leads_to_another_site(keyleash, agent, person):
    oncall = person("oncall", "approver")
    for elsewhere in ["//localhost:1/", "/%5Clocalhost:1/", "javascript:alert(1)"]:
        oncall.open(f"/sign-in?next={elsewhere}")
        oncall.press("Sign in with a passkey")
        expect(oncall.page).to_have_url(f"{site(keyleash)}/approvals")


def test_an_enrolment_link_works_once_and_a_new_one_replaces_it(keyleash, agent, stranger):
    first = keyleash.json("user", "add", "oncall", "--role=approver")["enroll_url"]
    second = keyleash.json("user", "enroll", "oncall")["url"]
    stranger().enroll(second)
    for link in [first, second]:
        late = stranger()
        late.page.goto(link)
        late.press("Create a passkey")
        expect(late.problem).to_contain_text("expired or was already used")
    assert len(keyleash.recorded(kind="passkey_add", user="oncall")) == 1


def test_the_command_lines_link_works_once(keyleash, agent, stranger):
    link = keyleash.json("console", env=keyleash.user("oncall", "security"))["url"]
    first, second = stranger(), stranger()
    first.page.goto(link)
    expect(first.page).to_have_url(f"{site(keyleash)}/agents")
    expect(first.page.get_by_title("Your account")).to_have_text("oncall")
    second.page.goto(link)
    expect(second.problem).to_contain_text("run “keyleash console”")


def test_in_a_terminal_the_link_reaches_the_browser_by_a_private_file(
    keyleash, agent, stranger, tmp_path
):
    opener, opened = tmp_path / "xdg-open", tmp_path / "opened"
    opener.write_text(f'#!/bin/sh\nprintf %s "$1" > {opened}\n')
    opener.chmod(0o755)
    terminal, screen = pty.openpty()
    keyleash.spawn(
        "console",
        stdout=screen,
        env=keyleash.env | {"PATH": str(tmp_path), "TMPDIR": str(tmp_path)},
    )
    file = Path(wait_until(lambda: (opened.exists() and opened.read_text()) or None))
    os.close(screen)
    os.close(terminal)
    assert file.stat().st_mode & 0o777 == 0o600
    visitor = stranger()
    visitor.page.goto(file.as_uri(), wait_until="commit")
    visitor.arrive()


def test_links_passkeys_and_sign_ins_outlive_the_process(keyleash, api, stranger):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        keyleash.server["console"] = f'"127.0.0.1:{probe.getsockname()[1]}"'
    keyleash.write_policy(policy(api))
    link = keyleash.json("user", "add", "oncall", "--role=approver")["enroll_url"]
    keyleash.serve()
    oncall = stranger()
    oncall.enroll(link)
    keyleash.stop()
    expect(oncall.page.get_by_text("Keyleash is not answering")).to_be_visible()
    keyleash.serve()
    expect(oncall.page.get_by_text("Keyleash is not answering")).to_be_hidden()
    oncall.sign_out()
    oncall.press("Sign in with a passkey")
    oncall.arrive()


def test_removing_a_user_ends_everything_and_a_namesake_inherits_nothing(keyleash, agent, person):
    oncall = person("oncall", "approver")
    by_link = Caller(keyleash).sign_in(oncall.env)
    keyleash.run("user", "rm", "oncall")
    keyleash.user("oncall", "admin")
    assert by_link.get("/account").status_code == 303
    oncall.press("Sign in with a passkey")
    expect(oncall.problem).to_contain_text("not enrolled here")


def test_an_admin_invites_and_removes_people(keyleash, agent, person, stranger):
    keyleash.user("oncall", "approver")
    admin, oncall = person("operator", "admin"), stranger()
    admin.press("Enrolment link for oncall")
    oncall.enroll(admin.page.locator(".copy").inner_text())
    admin.press("Done")
    admin.press("Remove oncall")
    admin.press("Remove")
    expect(oncall.page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert [user["name"] for user in keyleash.json("user", "list")] == ["admin", "operator"]


def test_removing_a_passkey_ends_the_sign_ins_that_it_made(keyleash, agent, person):
    oncall = person("oncall", "approver")
    oncall.open("/account")
    oncall.press("Remove")
    oncall.press("Sign in with a passkey")
    expect(oncall.problem).to_contain_text("not enrolled here")


def test_signing_out_ends_the_cookie(keyleash, agent):
    caller = Caller(keyleash).sign_in()
    assert caller.post("/sign-out").status_code == 200
    assert caller.get("/account").status_code == 303


@pytest.mark.parametrize("fault", ["isBogusSignature", "isBadUV", "isBadUP"])
def test_a_faulty_assertion_signs_nobody_in(keyleash, agent, person, fault):
    oncall = person("oncall", "approver")
    oncall.sign_out()
    overrides = {"authenticatorId": oncall.authenticator, fault: True}
    oncall.devtools.send("WebAuthn.setResponseOverrideBits", overrides)
    oncall.press("Sign in with a passkey")
    expect(oncall.problem).to_contain_text("not accepted")


def test_an_assertion_cannot_be_sent_twice(keyleash, agent, person):
    oncall = person("oncall", "approver")
    oncall.sign_out()
    with oncall.page.expect_request(lambda sent: "credential=" in (sent.post_data or "")) as signed:
        oncall.press("Sign in with a passkey")
    oncall.arrive()
    reply = Caller(keyleash).post("/sign-in", data=signed.value.post_data_json)
    assert reply.status_code == 401 and "already used" in reply.text
