import pytest

from cluster.nodes import Cluster


@pytest.fixture
def cluster(tmp_path, stand_in):
    """Redis and the billing stand-in. `cluster.start(n)` gives that many serving nodes."""
    instance = Cluster(tmp_path, stand_in("billing.test"))
    yield instance
    instance.close()
