import pytest

from operations.scrape import METRICS_KEY


@pytest.fixture
def keyleash(keyleash):
    keyleash.env["KEYLEASH_METRICS_KEY"] = METRICS_KEY
    return keyleash
