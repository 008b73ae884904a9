"""Draining, bulk updates, and what the runtime says of a run."""

import operator
from typing import Annotated, TypedDict

import pytest

from sharedgraph import (
    START,
    Command,
    GraphDrained,
    InvalidUpdateError,
    MemorySaver,
    RetryPolicy,
    RunControl,
    ServerInfo,
    StateGraph,
    StateUpdate,
    UnknownNodeError,
    interrupt,
)
from tests.support import chain, side_by_side, thread


class State(TypedDict):
    log: Annotated[list[str], operator.add]


def says(name):
    return name, lambda state: {"log": [name]}


def drains(state, runtime):
    runtime.control.request_drain("deploy")
    return {"log": ["drains"]}


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_drained_run_goes_on_where_it_stopped(through, backend, durability, nested):
    nodes = [("drains", drains), says("b")]
    graph = through(chain(State, *([("sub", chain(State, *nodes))] if nested else nodes), **backend))
    config = {**thread(), "run_id": "once", "durability": durability}
    with pytest.raises(GraphDrained, match="deploy"):
        graph.invoke({}, config, control=RunControl())
    assert [(task.name, task.error) for task in graph.get_state(thread()).tasks] == [
        ("sub" if nested else "b", None)
    ]
    assert graph.invoke({}, config) == {"log": ["drains", "b"]}


def test_a_drain_yields_to_the_end_to_a_pause_and_to_an_unsaved_subgraph(through):
    def asks(state):
        return {"log": [interrupt("?")]}

    assert through(chain(State, drains)).invoke({}) == {"log": ["drains"]}
    graph = through(side_by_side(State, drains, asks, checkpointer=MemorySaver()))
    assert graph.invoke({}, thread())["__interrupt__"]
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": ["yes", "drains"]}
    unsaved = chain(State, drains, says("b"), checkpointer=False)
    graph = through(chain(State, ("sub", unsaved), checkpointer=MemorySaver()))
    assert graph.invoke({}, thread()) == {"log": ["drains", "b"]}


def test_bulk_updates_build_a_history_that_runs(through, backend):
    graph = through(chain(State, says("a"), says("b"), says("c"), **backend))
    graph.bulk_update_state(
        thread(),
        [
            [StateUpdate({"log": ["in"]}, "__input__")],
            [StateUpdate({"log": ["in"]}, START)],
            [StateUpdate({"log": ["B"]}, "b"), StateUpdate({"log": ["A"]}, "a")],
        ],
    )
    history = graph.get_state_history(thread())
    assert [(s.metadata["source"], s.metadata["step"], s.next) for s in history] == [
        ("update", 1, ("b", "c")),
        ("update", 0, ("a",)),
        ("input", -1, (START,)),
    ]
    assert history[0].values == {"log": ["in", "B", "A"]}
    copy = graph.update_state(history[2].config, None, "__copy__")
    assert graph.invoke(None, copy) == {"log": ["in", "a", "b", "c"]}
    graph.update_state(history[1].config, [({"log": ["B"]}, "b")], "__copy__")
    assert graph.get_state_history(thread())[1].parent_config == history[1].parent_config
    assert graph.invoke(None, thread()) == {"log": ["in", "B", "c"]}


@pytest.mark.parametrize(
    "bad", [[], [({}, "a"), ({}, None)], [({}, "nowhere")], [{"log": []}], [(None, "__copy__"), ({}, "a")]]
)
def test_a_malformed_bulk_update_saves_nothing(bad):
    graph = chain(State, says("a"), checkpointer=MemorySaver())
    with pytest.raises((InvalidUpdateError, UnknownNodeError)):
        graph.bulk_update_state(thread(), [[({}, "a")], bad])
    assert list(graph.get_state_history(thread())) == []


def test_the_runtime_knows_the_attempt_and_the_server(through):
    seen = []

    def flaky(state, runtime):
        seen.append((runtime.execution_info, runtime.server_info))
        if len(seen) == 1:
            raise OSError

    builder = StateGraph(State).add_node(flaky, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph = through(builder.add_edge(START, "flaky").compile(MemorySaver()))
    user = {"identity": "ann"}
    graph.invoke({}, {**thread(graph_id="g", langgraph_auth_user=user), "run_id": "r"})
    (first, server), (second, _) = seen
    before = graph.get_state_history(thread())[1]
    assert (first.node_attempt, second.node_attempt, first.thread_id, first.run_id) == (1, 2, "t", "r")
    assert first.node_first_attempt_time == second.node_first_attempt_time
    assert first.task_id == before.tasks[0].id
    assert first.checkpoint_id == before.config["configurable"]["checkpoint_id"]
    assert server == ServerInfo("", "g", user)
    graph.invoke({}, thread("other"))
    assert seen[-1][1] is None
