"""A runner's drain and time limit, on a blocking host as under Celery."""

import time

import pytest

from sharedgraph import START, GraphDrained, MessagesState, SqliteSaver, StateGraph
from sharedgraph.concurrency.host import BLOCKING, run_sync
from sharedgraph.runs.runner import GraphRunner
from tests.support import chain, thread


@pytest.fixture
def saver(tmp_path):
    with SqliteSaver(tmp_path / "runs.db") as opened:
        yield opened


def attempt(runner, id):
    run_sync(runner.execute(runner.runs.get(id), BLOCKING))
    return runner.runs.get(id)


def test_a_drained_run_goes_on_without_repeating_a_node(saver):
    calls = []

    def first(state):
        calls.append("first")
        stopping.drain()

    def second(state):
        calls.append("second")

    graph = chain(MessagesState, first, second, checkpointer=saver)
    stopping = GraphRunner(graph, "chat")
    stopping.runs.submit(graph, "chat", {"messages": "hi"}, thread(), id="1")
    with pytest.raises(GraphDrained):
        attempt(stopping, "1")
    assert (stopping.runs.get("1").status, calls) == ("running", ["first"])
    assert (attempt(GraphRunner(graph, "chat"), "1").status, calls) == ("success", ["first", "second"])


def test_an_endless_run_times_out(saver):
    def spin(state):
        time.sleep(0.01)

    graph = (
        StateGraph(MessagesState)
        .add_node(spin)
        .add_edge(START, "spin")
        .add_edge("spin", "spin")
        .compile(saver)
    )
    runner = GraphRunner(graph, "chat", timeout=0.05)
    runner.runs.submit(graph, "chat", {"messages": "hi"}, {**thread(), "recursion_limit": 10**6}, id="1")
    assert attempt(runner, "1").status == "timeout"
