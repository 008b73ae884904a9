import pytest

from benchmarks.load_servers import servers
from tests.support import service


@pytest.fixture(scope="session")
def programs():
    """These tests stop their servers, so they start their own from the programs that `.ci/run` installs."""
    service("SHAREDGRAPH_TEST_POSTGRES_BIN")
    service("SHAREDGRAPH_TEST_REDIS")


@pytest.fixture(scope="module")
def own_servers(programs):
    with servers() as started:
        yield started
