"""Small versions of the load script's scenarios."""

from benchmarks import load
from benchmarks.load_app import audit, build, plan
from sharedgraph import MemorySaver, MemoryStore


def test_no_turn_is_lost_or_doubled_while_workers_and_postgres_are_killed(programs):
    report = load.chaos(workers=2, users=5, threads=20, turns=300, kills=4, restarts=1, lease=1, seconds=200)
    assert (report["turns"], report["blows_under_load"]) == (300, 5)
    assert not any(report["faults"].values()), report


def test_one_process_holds_a_thousand_runs_on_ten_connections(programs):
    report = load.concurrent(1000)
    assert report["at_once"] == 1000
    assert report["connections"] <= 10
    assert not any(report["faults"].values()), report


def test_the_audit_finds_each_kind_of_fault():
    graph, calls = build(MemorySaver(), MemoryStore()), plan(users=3, threads=3, turns=3)
    graph.invoke(*calls[0])
    graph.invoke(*calls[0])
    graph.store.put(("scoped", "user_id", "counts", "t1"), "t0", {"turns": 1})
    graph.invoke(*calls[1])
    assert audit(graph, calls) == {"lost": 1, "doubled": 1, "unanswered": 0, "leaks": 1, "wrong_counters": 3}
    graph.invoke(*calls[2], interrupt_before=["reply"])
    assert audit(graph, calls)["unanswered"] == 1
