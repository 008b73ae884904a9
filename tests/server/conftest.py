import pytest

from tests.server.support import Server, write_project


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server without auth, on SQLite."""
    project = write_project(tmp_path_factory.mktemp("open"))
    with Server(project, env={"SEARCH_API_KEY": "tvly-0123456789"}) as started:
        yield started


@pytest.fixture
def client(server):
    return server.client()


@pytest.fixture
def gate(tmp_path):
    """A file whose existence lets a held run go on."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()
