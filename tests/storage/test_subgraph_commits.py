"""A subgraph that is the node shares its last commit with that node, and a crash still costs one step."""

import threading
from contextlib import closing
from itertools import count
from operator import add
from typing import Annotated, TypedDict

import pytest

from sharedgraph import START, Command, Send, SqliteSaver, StateGraph, StorageError, interrupt
from tests.support import Through, chain, thread

WAIT = 10


class Log(TypedDict):
    log: list[str]


class Logs(TypedDict):
    logs: Annotated[list[str], add]


class Dying(SqliteSaver):
    """Makes so many commits and no more, as if its process had been killed."""

    commits = 0
    limit = float("inf")

    def commit(self, *args):
        if self.commits >= self.limit:
            raise StorageError("Killed.")
        self.commits += 1
        super().commit(*args)


def step(name, ran):
    def node(state):
        ran.append(name)
        return {"log": [*state["log"], interrupt("Go on?") if name == "ask" else name]}

    return name, node


def nested(saver, ran):
    inner = chain(Log, step("a", ran), step("ask", ran))
    middle = chain(Log, step("b", ran), ("inner", inner))
    return chain(Log, ("middle", middle), step("c", ran), checkpointer=saver)


def finish(graph):
    """Go on from wherever the thread stands."""
    while (state := graph.get_state(thread())).next or not state.values:
        given = None if state.next else {"log": []}
        graph.invoke(Command(resume="yes") if state.interrupts else given, thread())
    return state.values["log"]


@pytest.mark.parametrize("use_async", [False, True])
def test_a_crash_at_any_commit_repeats_only_the_node_in_flight(use_async, tmp_path):
    for limit in count():
        ran = []
        with Dying(tmp_path / f"{limit}.db") as saver:
            saver.limit = limit
            try:
                finish(Through(nested(saver, ran), use_async))
                break
            except StorageError:
                pass
        again = []
        with SqliteSaver(tmp_path / f"{limit}.db") as saver:
            assert finish(nested(saver, again)) == ["b", "a", "yes", "c"]
        assert ran + again in (
            ["b", "a", "ask", "ask", "c"],
            [*ran, *["b", "a", "ask", "ask", "c"][len(ran) - 1 :]],
        )
    # One for each graph's input, and one for each time that a node ran.
    assert limit == 3 + 5


def test_the_history_of_each_subgraph_is_whole(tmp_path):
    def work(state):
        return {"logs": ["done"]}

    builder = StateGraph(Logs).add_node("inner", chain(Logs, work))
    builder.add_conditional_edges(START, lambda _: [Send("inner", {"logs": []})] * 20)
    with SqliteSaver(tmp_path / "app.db") as saver:
        builder.compile(checkpointer=saver).invoke({"logs": []}, thread())
    with SqliteSaver(tmp_path / "app.db") as saver:
        graph = builder.compile(checkpointer=saver)
        [_, sent, _] = graph.get_state_history(thread())
        ends = [graph.get_state(task.state) for task in sent.tasks]
    assert [(end.values, end.next) for end in ends] == [({"logs": ["done"]}, ())] * 20


def test_the_history_of_a_subgraph_that_shared_its_last_commit_is_whole(tmp_path):
    inner = chain(Log, step("a", []), step("b", []))
    with SqliteSaver(tmp_path / "app.db") as saver:
        chain(Log, ("inner", inner), checkpointer=saver).invoke({"log": []}, thread())
    with SqliteSaver(tmp_path / "app.db") as saver:
        graph = chain(Log, ("inner", inner), checkpointer=saver)
        [_, due, _] = graph.get_state_history(thread())
        history = list(graph.get_state_history(due.tasks[0].state))
    assert [state.next for state in history] == [(), ("b",), ("a",), (START,)]
    assert history[0].values == {"log": ["a", "b"]}


def test_a_subgraph_is_saved_before_its_nodes_router_runs(tmp_path):
    def route(state):
        [task] = reader.get_state(thread(), subgraphs=True).tasks
        seen.append(task.state.values)
        return []

    seen = []
    builder = StateGraph(Log).add_node("inner", chain(Log, step("a", []))).add_edge(START, "inner")
    builder.add_conditional_edges("inner", route)
    with SqliteSaver(tmp_path / "app.db") as saver, SqliteSaver(tmp_path / "app.db") as other:
        reader = builder.compile(checkpointer=other)
        builder.compile(checkpointer=saver).invoke({"log": []}, thread())
    assert seen == [{"log": ["a"]}]


@pytest.mark.parametrize("use_async", [False, True])
def test_a_subgraph_that_keeps_its_state_is_saved_before_its_next_call(use_async, tmp_path):
    class Calls(TypedDict):
        calls: int
        log: list[int]

    class Outer(TypedDict):
        log: Annotated[list[int], add]

    def count_call(state):
        calls = state.get("calls", 0) + 1
        return {"calls": calls, "log": [calls]}

    middle = chain(Log, ("inner", chain(Calls, count_call, checkpointer=True)))
    builder = StateGraph(Outer).add_node("middle", middle)
    builder.add_conditional_edges(START, lambda _: [Send("middle", {"log": []})] * 5)
    with SqliteSaver(tmp_path / "app.db") as saver:
        graph = Through(builder.compile(checkpointer=saver), use_async)
        assert graph.invoke({"log": []}, {**thread(), "max_concurrency": 1}) == {"log": [1, 2, 3, 4, 5]}


def test_a_subgraph_is_saved_while_the_reader_of_a_stream_holds_a_siblings_chunk(tmp_path):
    holding = threading.Event()
    saved = threading.Event()

    class Watched(SqliteSaver):
        def commit(self, *args):
            super().commit(*args)
            if any(task.state and task.state.values == {"logs": ["done"]} for task in tasks()):
                saved.set()

    def tasks():
        return graph.get_state(thread(), subgraphs=True).tasks

    def work(state):
        assert holding.wait(WAIT)
        return {"logs": ["done"]}

    builder = StateGraph(Logs).add_node("inner", chain(Logs, work)).add_node("quick", lambda _: None)
    builder.add_edge(START, "inner").add_edge(START, "quick")
    with Watched(tmp_path / "app.db") as saver:
        graph = builder.compile(checkpointer=saver)
        with closing(graph.stream({"logs": []}, thread())) as chunks:
            assert "quick" in next(chunks)
            holding.set()
            assert saved.wait(WAIT)
