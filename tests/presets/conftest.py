import pytest

POLICY = """
[services.{preset}]
preset = "{preset}"
connect_to = "{service.address}"
ca_file = "{service.ca_file}"
credential = {{ secret = "key" }}

[agents.worker]
owner = "platform"
{rules}
"""


@pytest.fixture
def serve_preset(keyleash, stand_in):
    """Serves a preset at its usual host, which leads to a stand-in. Returns that and a task."""

    def serve(preset, host, key, rules):
        service = stand_in(host)
        keyleash.secret("key", key)
        keyleash.serve(POLICY.format(preset=preset, service=service, rules=rules))
        return service, keyleash.task("worker")

    return serve
