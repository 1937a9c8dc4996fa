import contextlib
import itertools

import pytest

from harness import billing, clean_env
from sdk.driving import SDKS, Driver, Packages


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    return Packages(tmp_path_factory.mktemp("packages"))


@pytest.fixture(params=SDKS)
def drive(request, packages, tmp_path):
    """Starts a process of each SDK in turn, in the environment given."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(env):
            log_file = tmp_path / f"driver-{next(numbers)}.log"
            driver = Driver(packages.driver(request.param), env | packages.env, log_file)
            return stack.enter_context(contextlib.closing(driver))

        yield start


@pytest.fixture
def serve(keyleash):
    """Serves a policy on a port that a restart keeps, and gives the environment of `support`."""

    def start(policy, **server):
        keyleash.server |= server
        keyleash.serve(policy)
        keyleash.server["gateway"] = f'"{keyleash.gateway.partition("://")[2]}"'
        keyleash.write_policy(policy)
        secret = keyleash.json("agent", "key", "support")["client_secret"]
        agent = {"KEYLEASH_AGENT": "support", "KEYLEASH_AGENT_SECRET": secret}
        return clean_env(KEYLEASH_GATEWAY=keyleash.gateway, **agent)

    return start


@pytest.fixture
def env(serve, api):
    return serve(billing.policy(api))


@pytest.fixture
def sdk(drive, env):
    return drive(env)
