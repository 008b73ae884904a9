"""Small versions of the server's benchmarks."""

from benchmarks import load_serve, serve, serve_crowds
from tests.support import service


def test_no_turn_is_lost_doubled_or_leaked_while_servers_are_killed():
    service("SHAREDGRAPH_TEST_POSTGRES_BIN")
    report = load_serve.chaos(seconds=6, users=2, threads=6, lease=2)
    assert report["turns"] > 0
    assert report["kills"] > 0
    assert not any(report["faults"].values()), report


def test_one_process_holds_many_streams(tmp_path):
    memory, *_ = serve_crowds.streams(tmp_path, count=100, idle_seconds=0.1)  # It checks each run's end.
    assert memory[:2] == ("100 open streams", "Memory, MB")


def test_a_front_ends_requests_get_their_answers_on_each_database(monkeypatch):
    service("SHAREDGRAPH_TEST_POSTGRES_BIN")
    monkeypatch.setattr(serve, "CLIENTS", 2)
    monkeypatch.setattr(serve, "MOST_REQUESTS", 2)
    with serve.stacks(peers=()) as servers:
        for prepare, size, _ in serve.REQUESTS.values():
            assert serve.compare(servers, prepare, size, rounds=1).keys() == {"SQLite", "Postgres"}
