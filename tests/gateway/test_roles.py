from harness import refusal
from harness.billing import ask

ROLES = ["approver", "security", "admin"]


def routes(agent):
    """Each call of the control API with the role that it needs, the destructive ones last."""
    return [
        ("approver", "POST", f"/v1/approvals/{ask(agent, 6000)}/approve", {}),
        ("approver", "POST", f"/v1/approvals/{ask(agent, 7000)}/reject", {}),
        ("security", "GET", "/v1/audit", None),
        ("admin", "POST", "/v1/reload", None),
        ("admin", "GET", "/v1/secrets", None),
        ("admin", "PUT", "/v1/secrets/spare", "a-spare-secret"),
        ("admin", "DELETE", "/v1/secrets/spare", None),
        ("admin", "POST", "/v1/users", {"name": "oncall", "roles": ["approver"]}),
        ("admin", "GET", "/v1/users", None),
        ("admin", "DELETE", "/v1/users/oncall", None),
        ("admin", "POST", "/v1/agents/support/key", None),
        ("admin", "POST", "/v1/tasks", {"agent": "support"}),
        ("admin", "DELETE", f"/v1/tasks/{agent.task_id}", None),
        ("security", "POST", "/v1/kill", {"target": {"agent": "reader"}}),
        ("security", "POST", "/v1/revive", {"agent": "reader"}),
    ]


def test_each_control_call_needs_its_role(keyleash, agent):
    keys = {role: keyleash.user(f"{role}-only", role)["KEYLEASH_KEY"] for role in ROLES}
    outsiders = ["", "wrong", keyleash.task("support").token]
    outsiders.append(keyleash.json("agent", "key", "reader")["client_secret"])

    for needed, method, path, body in routes(agent):

        def call(key, listener=keyleash.console, method=method, path=path, body=body):
            headers = {"authorization": f"Bearer {key}"} if key else {}
            return keyleash.http.request(method, listener + path, json=body, headers=headers)

        for key in outsiders:
            assert refusal(call(key)) == (401, "unauthenticated"), path
        for role in set(ROLES) - {needed}:
            assert refusal(call(keys[role])) == (403, "forbidden"), (role, path)
        assert not call(keys[needed], keyleash.gateway).ok, path
        assert call(keys[needed]).ok, path


def test_the_command_line_names_the_missing_role(keyleash, agent):
    approver = keyleash.user("approver", "approver")
    assert "security" in keyleash.fails("kill", "--all", env=approver)
    keyleash.stop()
    assert "security" in keyleash.fails("kill", "--all", env=approver)


def test_a_remote_user_needs_only_a_url_and_a_key(keyleash, agent, tmp_path):
    remote = keyleash.user("approver", "approver")
    remote |= {"KEYLEASH_URL": keyleash.console, "KEYLEASH_HOME": str(tmp_path / "nowhere")}
    approval = ask(agent)
    assert [pending["id"] for pending in keyleash.json("approvals", env=remote)] == [approval]
    keyleash.run("approve", approval, env=remote)
    assert not (tmp_path / "nowhere").exists()


def test_a_user_is_not_replaced_by_accident(keyleash, agent):
    approver = keyleash.user("approver", "approver")
    assert "approver" in keyleash.fails("user", "add", "approver", "--role", "admin")
    assert keyleash.json("approvals", env=approver) == []
