import os

import pytest

from harness import billing
from run_command.launching import NOBODY, Desk

# Only root can become another user, and only as root can root be tested.
USERS = {"root": None, "ordinary": NOBODY} if os.geteuid() == 0 else {"ordinary": None}


@pytest.fixture
def serve(keyleash, api):
    """Serves the billing policy with further tables, such as a sandbox for `support`."""

    def start(tables="", **service_keys):
        service_keys.setdefault("keys", 'env = "BILLING_API_KEY"\n')
        policy = billing.policy(api, **service_keys) + tables
        keyleash.reload(policy) if keyleash.process else keyleash.serve(policy)

    start()
    return start


@pytest.fixture
def desk(keyleash, serve):
    desk = Desk(keyleash)
    yield desk
    desk.close()


@pytest.fixture(params=USERS.values(), ids=USERS.keys())
def any_desk(request, keyleash, serve):
    """The test runs as root and as an ordinary user."""
    desk = Desk(keyleash, request.param)
    if request.param:
        desk.go_remote()
    yield desk
    desk.close()
