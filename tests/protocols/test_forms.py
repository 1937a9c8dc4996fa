"""A form can ask a web framework to act on another method."""

import pytest

from harness import refusal

POLICY = """
[services.app]
{place}
operations.save = {{ match = "POST /notes", tier = "write" }}

[agents.writer]
owner = "platform"
allow = ["app:save"]
"""

FORM = {"content-type": "application/x-www-form-urlencoded"}


@pytest.mark.parametrize("padding", [10, 3 << 20])
def test_a_method_override_never_arrives_however_long_the_form(keyleash, stand_in, padding):
    app = stand_in("app.test")
    keyleash.serve(POLICY.format(place=app.toml()))
    agent, text = keyleash.task("writer"), b"text=" + b"x" * padding
    assert agent.post("https://app.test/notes", data=text, headers=FORM).status_code == 200
    for options in [
        {"data": text + b"&_method=DELETE", "headers": FORM},
        {"files": {"text": text, "_method": (None, "DELETE")}},
    ]:
        assert refusal(agent.post("https://app.test/notes", **options)) == (
            400,
            "request_ambiguous",
        )
    assert not any(b"DELETE" in request.body for request in app.requests)
