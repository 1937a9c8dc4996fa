"""Who may use each route, and the checks that stand before all of them."""

import re
from pathlib import Path

import pytest

from console.visitors import NO_WAIT, Caller, held, policy, refund, site
from harness import billing

ROUTER = Path(__file__).resolve().parents[2] / "approval-ui/src/routes.rs"
ROLES = ["approver", "security", "admin"]
ANY_ROLE = "any"

OPEN = {
    "GET /assets/{name}",
    "GET /enroll",
    "POST /enroll",
    "GET /sign-in",
    "POST /sign-in",
    "GET /sign-in/link",
    "POST /sign-in/link",
    "POST /sign-in/sso",
    "GET /sign-in/sso/callback",
    "POST /sign-in/sso/callback",
}

# Each route, the role that it needs, and its status for that role. Nothing named here exists.
GUARDED = [
    ("GET /", ANY_ROLE, 303),
    ("GET /account", ANY_ROLE, 200),
    ("POST /account/passkeys", "admin", 200),
    ("POST /account/passkeys/remove", ANY_ROLE, 404),
    ("GET /approvals", "approver", 200),
    ("GET /answered", "approver", 200),
    ("GET /approvals/{id}", "approver", 404),
    ("POST /approvals/{id}/approve", "approver", 404),
    ("POST /approvals/{id}/reject", "approver", 404),
    ("GET /agents", "security", 200),
    ("GET /tasks/{id}", "security", 404),
    ("GET /kill", "security", 404),
    ("POST /kill", "security", 404),
    ("POST /revive", "security", 404),
    ("GET /alerts", "security", 200),
    ("POST /freeze", "security", 404),
    ("POST /thaw", "security", 404),
    ("GET /audit", "security", 200),
    ("GET /insights", "security", 200),
    ("GET /people", "admin", 200),
    ("POST /people/invite", "admin", 404),
    ("GET /people/remove", "admin", 404),
    ("POST /people/remove", "admin", 404),
    ("POST /sign-out", ANY_ROLE, 200),
]


def try_route(caller, route, **options):
    method, path = route.replace("{id}", "nothing").split()
    fields = {"what": "agent", "name": "nobody", "id": "nothing", "target": "agent nobody"}
    return caller.request(
        method, path, **{"params" if method == "GET" else "data": fields}, **options
    )


def test_the_tables_name_every_route():
    source = ROUTER.read_text()
    paths = dict(re.findall(r'const (\w+): &str = "(.+)";', source))
    routes = {
        f"{method.upper()} {paths.get(path) or path.strip(chr(34))}"
        for path, handlers in re.findall(r"\.route\((\S+), (.+)", source)
        for method in re.findall(r"\b(get|post|put|delete|any)\(", handlers)
    }
    assert routes == OPEN | {route for route, _, _ in GUARDED}


@pytest.mark.parametrize("role", ROLES)
def test_a_role_opens_its_own_routes_and_no_others(keyleash, agent, role):
    caller = Caller(keyleash).sign_in(keyleash.user("oncall", role))
    for route, needed, status in GUARDED:
        expected = status if needed in (role, ANY_ROLE) else 403
        assert try_route(caller, route).status_code == expected, route
    refused = {route for route, needed, _ in GUARDED if needed not in (role, ANY_ROLE)}
    # That page is open to every role, and itself asks for an invitation.
    refused -= {"POST /account/passkeys"}
    keyleash.recorded(len(refused), kind="control", user="oncall", code="forbidden")


@pytest.mark.parametrize("shown", ["nothing", "agent's token", "user's key"])
def test_only_a_sign_in_opens_any_route(keyleash, agent, shown):
    caller = Caller(keyleash)
    if value := {"agent's token": agent.token, "user's key": keyleash.admin_key}.get(shown):
        name = Caller(keyleash).sign_in().set_cookie.partition("=")[0]
        caller.headers["cookie"] = f"{name}={value}"
        caller.headers["authorization"] = f"Bearer {value}"
        caller.headers["keyleash-action-key"] = value
    for route, _, _ in GUARDED:
        reply = try_route(caller, route)
        if route.startswith("GET"):
            assert reply.headers["location"].startswith("/sign-in?next="), route
        else:
            assert reply.status_code == 401, route
    for path in ["/sign-in/link", "/enroll"]:
        assert caller.post(path, data={"token": value or ""}).status_code == 401


def test_links_come_only_from_a_users_key(keyleash, agent):
    def status(path, key):
        headers = {"authorization": f"Bearer {key}"}
        return keyleash.http.post(f"{keyleash.console}/v1/{path}", headers=headers).status_code

    keys = [agent.token, *(keyleash.user(f"a-{role}", role)["KEYLEASH_KEY"] for role in ROLES)]
    assert [status("sign-in-link", key) for key in keys] == [401, 200, 200, 200]
    assert [status("users/a-approver/enroll", key) for key in keys] == [401, 403, 403, 200]
    assert Caller(keyleash).sign_in().post("/v1/sign-in-link").status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://localhost:1"},
        {"origin": "null"},
        {"origin": None},
        {"keyleash-action-key": None},
        {"keyleash-action-key": "guess"},
    ],
)
def test_the_cookie_alone_changes_nothing(keyleash, agent, api, headers):
    approval = held(refund(agent, api, headers=NO_WAIT))
    caller = Caller(keyleash).sign_in()
    for route in (route for route, _, _ in GUARDED if route.startswith("POST")):
        assert (
            try_route(caller, route.replace("{id}", approval), headers=headers).status_code == 403
        )
    assert keyleash.pending()[0]["votes"] == []


def test_no_page_holds_the_action_key_or_a_secret(keyleash, agent, api):
    approval = held(refund(agent, api, headers=NO_WAIT))
    caller = Caller(keyleash).sign_in()
    paths = ["/approvals", f"/approvals/{approval}", f"/tasks/{agent.task_id}", "/agents", "/audit"]
    for path in [*paths, "/account", "/people", "/insights"]:
        reply = caller.get(path)
        assert reply.status_code == 200
        for secret in [caller.headers["keyleash-action-key"], billing.SECRET[:14], agent.token]:
            assert secret not in reply.text, path


def test_another_host_name_gets_no_page(keyleash, agent):
    caller = Caller(keyleash).sign_in()
    reply = caller.get("/people", headers={"host": "rebound.test"})
    assert reply.status_code == 403 and site(keyleash) in reply.text
    by_address = keyleash.http.get(f"{keyleash.console}/audit?agent=a")
    assert by_address.headers["location"] == f"{site(keyleash)}/audit?agent=a"


def test_every_reply_forbids_framing_and_foreign_content(keyleash, agent):
    caller = Caller(keyleash).sign_in()
    for path in ["/", "/sign-in", "/approvals", "/nothing", "/assets/console.js"]:
        headers = caller.get(path).headers
        rules = dict(rule.split(" ", 1) for rule in headers["content-security-policy"].split("; "))
        assert rules["default-src"] == rules["frame-ancestors"] == "'none'"
        assert set(rules.values()) == {"'none'", "'self'"}
        assert headers["x-content-type-options"] == "nosniff"
    assert caller.get("/approvals").headers["cache-control"] == "no-store"


def test_over_tls_the_cookie_is_bound_to_the_host(keyleash, api, authority):
    cert, key = authority.issue("localhost", "127.0.0.1")
    keyleash.server["tls"] = f'{{ cert = "{cert}", key = "{key}" }}'
    keyleash.env["SSL_CERT_FILE"] = str(authority.ca_file)
    keyleash.serve(policy(api))
    caller = Caller(keyleash, authority.ca_file).sign_in()
    assert caller.set_cookie.startswith("__Host-")
    assert {"Secure", "HttpOnly", "SameSite=Lax"} <= set(caller.set_cookie.split("; "))
    assert caller.get("/approvals").status_code == 200


def test_failed_sign_ins_are_limited_and_recorded(keyleash, agent):
    signed_in, guesser = Caller(keyleash).sign_in(), Caller(keyleash)
    guesses = [guesser.post("/sign-in/link", data={"token": n}).status_code for n in range(12)]
    assert guesses == [401] * 10 + [429] * 2
    assert signed_in.post("/kill", data={"what": "agent", "name": "reader"}).status_code == 200
    assert keyleash.recorded(kind="sign_in", code="unauthenticated")[0]["peer"]
