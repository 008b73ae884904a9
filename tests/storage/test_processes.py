"""Several processes on one database, some of which die or stall."""

import asyncio
import multiprocessing
import os
import random
import signal
import time
from contextlib import ExitStack

import pytest

from sharedgraph import LeaseLostError, ThreadBusyError
from sharedgraph.storage.sql import leases
from tests.backends import DATABASES, fresh_place
from tests.storage.graphs import chat, child, contents, counter, say, succeeds, totals
from tests.support import thread

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]
ANN = thread(user_id="u")


@pytest.fixture
def opened(place):
    with place.saver() as saver, place.store() as store:
        yield {"checkpointer": saver, "store": store}


@pytest.fixture
def forks():
    return multiprocessing.get_context("fork")


def test_processes_open_an_empty_database_together_and_take_turns(place, forks):
    barrier = forks.Barrier(5)

    def work(name):
        barrier.wait()
        with place.saver() as saver, place.store() as store:
            for turn in range(4):
                chat(checkpointer=saver, store=store).invoke(say(f"{name}{turn}"), ANN)
                store.update(("count",), "n", lambda seen: [*(seen or []), name])

    with ExitStack() as stack:
        assert all(map(succeeds, [stack.enter_context(child(work, name)) for name in "abcde"]))
    with place.saver() as saver, place.store() as store:
        said = contents(chat(checkpointer=saver, store=store), ANN)
        assert len(store.get(("count",), "n").value) == len(set(said[::2])) == 20
    assert [text[::-1] for text in said[::2]] == said[1::2]


def test_a_forked_child_goes_on_with_the_same_objects_after_its_parent_has_closed_them(place, opened, forks):
    graph, closed = chat(**opened), forks.Event()
    graph.invoke(say("parent"), ANN)

    def work():
        graph.invoke(say("child"), ANN)
        closed.wait(60)
        asyncio.run(graph.ainvoke(say("orphan"), ANN))

    with child(work) as process:
        graph.invoke(say("parent"), ANN)
        opened["checkpointer"].close(), opened["store"].close()
        closed.set()
        assert succeeds(process)
    with place.saver() as saver, place.store() as store:
        said = contents(chat(checkpointer=saver, store=store), ANN)
    assert sorted(said[::2]) == ["child", "orphan", "parent", "parent"]


def test_a_dead_processes_thread_can_be_continued_within_15_seconds(forks):
    with ExitStack() as stack:
        graphs = []
        for name in DATABASES if "SHAREDGRAPH_TEST_POSTGRES" in os.environ else ["sqlite"]:
            place, inside = stack.enter_context(fresh_place(name)), forks.Semaphore(0)
            opened = {
                "checkpointer": stack.enter_context(place.saver()),
                "store": stack.enter_context(place.store()),
            }
            stuck = chat(lambda inside=inside: (inside.release(), time.sleep(600)), **opened)
            with child(stuck.invoke, say("hi"), ANN):
                assert inside.acquire(timeout=60)
            graphs.append((chat(**opened), time.monotonic() + 15))
        for graph, deadline in graphs:
            graph.invoke(None, {**ANN, "busy_timeout": max(0, deadline - time.monotonic())})
            assert contents(graph, ANN) == ["hi", "ih"]


def test_a_slow_node_keeps_its_thread_and_a_stalled_process_cannot_overwrite(opened, forks, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1.5)
    inside, go = forks.Semaphore(0), forks.Semaphore(0)

    def work():
        with pytest.raises(LeaseLostError):
            chat(lambda: (inside.release(), go.acquire()), **opened).invoke(say("stale"), ANN)

    graph = chat(**opened)
    with child(work) as process:
        assert inside.acquire(timeout=60)
        with pytest.raises(ThreadBusyError):
            graph.invoke(say("early"), {**ANN, "busy_timeout": 2.5})
        # A write of our own, so that the child does not stop with SQLite's file locked.
        opened["store"].update(("a",), "k", lambda _: os.kill(process.pid, signal.SIGSTOP))
        graph.invoke(say("successor"), ANN)
        os.kill(process.pid, signal.SIGCONT)
        go.release()
        assert succeeds(process)
    assert contents(graph, ANN) == ["stale", "successor", "rosseccus"]
    assert [item.value for item in opened["store"].search(())] == [{"said": "successor"}]


@pytest.mark.parametrize("databases", [1, 2])
def test_sigkill_loses_no_step_and_doubles_no_shared_write(place, databases, forks, monkeypatch):
    """Fifty kills for each of the four arrangements."""
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.2)
    names, chance = "abcdefgh", random.Random(databases)
    finished = forks.RawArray("i", len(names))
    with (
        fresh_place("sqlite") as other,
        place.saver() as saver,
        (place, other)[databases - 1].store() as store,
    ):
        graph = counter(checkpointer=saver, store=store)

        def work(number, running):
            config = thread(names[number], user_id="u")
            given = None if graph.get_state(config).next and chance.random() < 0.5 else {"until": 10**6}
            for values in graph.stream(given, config, stream_mode="values"):
                finished[number] = len(values["steps"])
                running.release()

        for kill in range(50):
            number, running = kill % len(names), forks.Semaphore(0)
            with child(work, number, running):
                assert running.acquire(timeout=60)
                time.sleep(chance.uniform(0, 0.02))
            assert len(graph.get_state(thread(names[number])).values["steps"]) >= finished[number]
        steps = {name: graph.invoke({"until": 0}, thread(name, user_id="u"))["steps"] for name in names}
        assert all(taken == list(range(len(taken))) for taken in steps.values())
        counts = {name: len(taken) for name, taken in steps.items()}
        assert totals(store) == {**counts, "all": sum(counts.values())}
