"""Small versions of the server's benchmarks."""

from benchmarks import load_serve, serve
from tests.support import service


def test_no_turn_is_lost_doubled_or_leaked_while_servers_are_killed():
    service("SHAREDGRAPH_TEST_POSTGRES_BIN")
    report = load_serve.chaos(seconds=6, users=2, threads=6, lease=2)
    assert report["turns"] > 0
    assert report["kills"] > 0
    assert not any(report["faults"].values()), report


def test_one_process_holds_many_streams(tmp_path):
    assert serve.streams(tmp_path, count=100, idle_seconds=0.1)["succeeded"] == 100
