import pytest

pytest.register_assert_rewrite("harness")

from harness import Authority, Keyleash, StandIn, billing  # noqa: E402
from harness.redis import Redis  # noqa: E402

# These run once on each store.
ABOUT_STATE = (
    "test_approvals",
    "test_budgets",
    "test_tokens",
    "test_a_child",
    "test_one_approval",
    "test_when_a_kill",
)


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames and metafunc.definition.path.name.startswith(ABOUT_STATE):
        metafunc.parametrize("store", ["embedded", "redis"], indirect=True)


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def stand_in(authority):
    """Starts stand-in services, as in `stand_in("api.test", http2=True)`."""
    started = []

    def start(host, **options):
        started.append(StandIn(authority, host, **options))
        return started[-1]

    yield start
    for service in started:
        service.close()
    for service in started:
        if service.faults:
            raise service.faults[0]


@pytest.fixture
def store(request, tmp_path):
    """The URL of the store, or None for the embedded one."""
    if getattr(request, "param", "embedded") == "embedded":
        yield None
        return
    redis = Redis(tmp_path / "redis")
    yield redis.url
    redis.stop()


@pytest.fixture
def keyleash(tmp_path, authority, store):
    """An initialised home. Nothing runs until `keyleash.serve(policy)`."""
    instance = Keyleash(tmp_path / "keyleash", listener_ca=authority.ca_file)
    if store:
        instance.env["KEYLEASH_STORE"] = store
    yield instance
    instance.close()
    print(instance.log)
    assert "panicked" not in instance.log


@pytest.fixture
def api(keyleash, stand_in):
    """The billing stand-in, with its key in the store."""
    keyleash.secret("billing-key", billing.SECRET)
    return stand_in("billing.test")


@pytest.fixture
def agent(keyleash, api):
    """A task of the agent `support`, on a gateway that serves the shared billing policy."""
    keyleash.serve(billing.policy(api))
    return keyleash.task("support")
