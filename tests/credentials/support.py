"""Policy text for one service, `api`, and an agent that may do anything ordinary there."""

from harness import echo

URL = "https://api.test/v1/thing"


def policy(service, keys, more=""):
    return f"""
[services.api]
{service.toml()}
{keys}

[services.api.operations]
get = {{ match = "GET /{{*path}}", tier = "read" }}
post = {{ match = "POST /{{*path}}", tier = "write" }}

[agents.worker]
owner = "platform"
allow = ["api:@read", "api:@write"]

{more}
"""


def endpoint(host, port, ca_file, path=""):
    route = f'connect_to = "127.0.0.1:{port}", ca_file = "{ca_file}"'
    return f'{{ url = "https://{host}{path}", {route} }}'


def echoing(stand_in):
    api = stand_in("api.test")
    api.route("*")(echo)
    return api


def bearer(request):
    return request.headers["authorization"].removeprefix("Bearer ")


def token_used(agent, api):
    """Makes a call to an echoing service. Returns the token sent, which the agent must not see."""
    reply = agent.get(URL)
    assert reply.status_code == 200, reply.text
    token = bearer(api.requests[-1])
    assert reply.json()["headers"]["authorization"] == "Bearer " + "*" * len(token)
    return token


def assert_nowhere(keyleash, *secrets):
    files = [path for path in keyleash.folder.rglob("*") if path.is_file()]
    for path in files:
        for secret in secrets:
            assert secret.encode() not in path.read_bytes(), path
