import asyncio
import operator
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from typing_extensions import TypedDict

from sharedgraph import (
    START,
    CheckpointNotFoundError,
    Command,
    ConfigError,
    InvalidUpdateError,
    MemorySaver,
    ResumeError,
    SerializationError,
    StateGraph,
    UnknownNodeError,
    interrupt,
)
from tests.support import chain, side_by_side, thread


class State(TypedDict):
    log: Annotated[list, operator.add]


def ask(state):
    return {"log": [interrupt("one?")]}


def ask_twice(state):
    return {"log": [interrupt("one?"), interrupt("two?")]}


def note(state):
    return {"log": ["note"]}


def questions(result):
    return [asked.value for asked in result["__interrupt__"]]


@pytest.mark.parametrize("answer", [None, False, {}, {"f" * 32: 1, "other": 2}, (1, 2)])
def test_any_value_is_an_answer(answer, backend, through):
    graph = through(chain(State, ask, **backend))
    assert questions(graph.invoke({}, thread())) == ["one?"]
    assert graph.invoke(Command(resume=answer), thread()) == {"log": [answer]}


def test_a_repeated_answer_does_not_answer_the_next_question(backend, through):
    graph = through(chain(State, ask_twice, **backend))
    [first] = graph.invoke({}, thread())["__interrupt__"]
    assert questions(graph.invoke(Command(resume={first.id: "a"}), thread())) == ["two?"]
    before = graph.get_state(thread())
    with pytest.raises(ResumeError, match=first.id):
        graph.invoke(Command(resume={first.id: "a"}, update={"log": ["x"]}), thread())
    assert graph.get_state(thread()) == before
    assert graph.invoke(Command(resume="b"), thread()) == {"log": ["a", "b"]}


def test_a_resume_that_matches_nothing_changes_nothing(backend, through):
    graph = through(side_by_side(State, ask, ask_twice, **backend))

    def refused(resume, cause, error=ResumeError, config=None):
        before = graph.get_state_history(thread())
        with pytest.raises(error, match=cause):
            graph.invoke(Command(resume=resume), config or thread())
        assert graph.get_state_history(thread()) == before

    refused("x", "does not exist")
    first, second = graph.invoke({}, thread())["__interrupt__"]
    paused = graph.get_state(thread()).config
    refused("x", "asking 2 questions")
    refused({first.id: 1, "0" * 32: 2}, "0" * 32)
    refused({first.id: print}, "resume value", SerializationError)
    graph.invoke(Command(resume={first.id: 1, second.id: 2}), thread())
    assert graph.invoke(Command(resume=3), thread()) == {"log": [1, 2, 3]}
    refused("x", "not paused")
    refused("x", "moved on", config=paused)


def test_the_same_resume_twice_at_once_is_used_once(backend):
    answered, entered = [], threading.Event()

    def node(state):
        answered.append(interrupt("one?"))
        entered.set()
        time.sleep(1)

    graph = chain(State, node, ask, **backend)
    graph.invoke({}, thread())
    with ThreadPoolExecutor() as pool:
        first = pool.submit(graph.invoke, Command(resume="yes"), thread())
        entered.wait()
        with pytest.raises(ResumeError):
            graph.invoke(Command(resume="yes"), thread())
    assert (questions(first.result()), answered) == (["one?"], ["yes"])


def test_a_nodes_own_handler_cannot_swallow_a_pause(backend):
    def careful(state):
        try:
            return ask(state)
        except Exception:
            return {"log": ["swallowed"]}

    assert questions(chain(State, careful, **backend).invoke({}, thread())) == ["one?"]


def test_a_renamed_node_is_named_and_the_thread_is_kept(backend, through):
    old, new = through(chain(State, ask, **backend)), through(chain(State, ("asks", ask), **backend))
    old.invoke({}, thread())
    with pytest.raises(UnknownNodeError, match=r"'ask'.*\"asks\""):
        new.invoke(Command(resume=1, update={"log": ["x"]}), thread())
    assert new.get_state(thread()).next == ("ask",)
    assert old.invoke(Command(resume=1), thread()) == {"log": [1]}


def test_a_subgraphs_question_stays_open_until_its_answer_reaches_it(backend, through):
    def graph(node):
        return through(chain(State, ("outer", node), **backend))

    old = graph(chain(State, ask))
    old.invoke({}, thread())
    before = old.get_state(thread(), subgraphs=True)
    with pytest.raises(UnknownNodeError, match="'ask'"):
        graph(chain(State, ("asks", ask))).invoke(Command(resume=1), thread())
    assert old.get_state(thread(), subgraphs=True) == before
    with pytest.raises(ZeroDivisionError):
        graph(lambda state: 1 / 0).invoke(Command(resume=2), thread())
    assert old.invoke(Command(resume=3), thread()) == {"log": [3]}


def test_pausing_and_continuing_need_a_thread():
    with pytest.raises(ConfigError, match=r'"ask".*checkpointer'):
        chain(State, ask).invoke({})
    with pytest.raises(ConfigError, match="checkpointer"):
        chain(State, ask).invoke(None)
    with pytest.raises(InvalidUpdateError, match="nothing to continue"):
        chain(State, ask, checkpointer=MemorySaver()).invoke(None, thread())


@pytest.mark.parametrize("stop", [{"interrupt_before": ["b"]}, {"interrupt_after": ["a"]}])
@pytest.mark.parametrize("go_on", [None, Command(resume="ok")])
def test_breakpoints(stop, go_on, backend, through):
    for name, at_compile, at_call in [("compile", stop, {}), ("call", {}, stop)]:
        graph = through(chain(State, ("a", note), ("b", note), **backend, **at_compile))
        assert graph.invoke({}, thread(name), **at_call) == {"log": ["note"], "__interrupt__": []}
        assert graph.invoke(go_on, thread(name)) == {"log": ["note", "note"]}


def test_an_answer_outlives_an_update_state_and_a_failure(backend, through):
    failures = [OSError()]

    def node(state):
        answer = interrupt("one?")
        if failures:
            raise failures.pop()
        return {"log": [answer]}

    graph = through(chain(State, note, node, **backend))
    graph.invoke({}, thread())
    graph.update_state(thread(), {"log": ["edit"]})
    with pytest.raises(OSError):
        graph.invoke(Command(resume="yes"), thread())
    assert graph.invoke(None, thread()) == {"log": ["note", "edit", "yes"]}


def test_a_fork_leaves_history_as_it_was(backend, through):
    graph = through(chain(State, note, ask, **backend))
    graph.invoke({}, thread())
    graph.invoke(Command(resume="first"), thread())
    before = graph.get_state_history(thread())
    assert questions(graph.invoke(None, before[1].config)) == ["one?"]
    assert graph.invoke(Command(resume="second"), thread()) == {"log": ["note", "second"]}
    assert graph.get_state_history(thread())[2:] == before
    assert graph.get_state_history(thread(), before=before[1].config, limit=1) == [before[2]]
    assert [s.parent_config for s in graph.get_state_history(thread(), filter={"source": "fork"})] == [
        before[1].config
    ]


@pytest.mark.parametrize("checkpoint_id", ["0" * 15 + "1", "nonsense"])
def test_a_missing_checkpoint_is_named(checkpoint_id, backend, through):
    graph = through(chain(State, note, **backend))
    graph.invoke({}, thread())
    config = thread(checkpoint_id=checkpoint_id)
    for call, args in [("invoke", (None, config)), ("get_state", (config,)), ("update_state", (config, {}))]:
        with pytest.raises(CheckpointNotFoundError, match=checkpoint_id):
            getattr(graph, call)(*args)
    with pytest.raises(UnknownNodeError, match="as_node names 'nope'"):
        graph.update_state(thread(), {}, as_node="nope")
    assert len(graph.get_state_history(thread())) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"limit": -1}, "limit is"), ({"filter": "loop"}, "filter is"), ({"before": "1"}, "A config is")],
)
def test_a_bad_history_query_is_named(options, cause, backend, through):
    with pytest.raises(ConfigError, match=cause):
        through(chain(State, note, **backend)).get_state_history(thread(), **options)


def test_history_is_paged_without_loss(backend, through):
    builder = StateGraph(State).add_node(note).add_edge(START, "note")
    graph = through(
        builder.add_conditional_edges("note", lambda s: ["note"] * (len(s["log"]) < 150)).compile(**backend)
    )
    graph.invoke({}, {**thread(), "recursion_limit": 200})
    assert [s.metadata["step"] for s in graph.get_state_history(thread())] == list(range(150, -2, -1))


def test_a_paused_subgraph_can_be_read_edited_and_resumed(backend, through):
    graph = through(chain(State, ("middle", chain(State, ("inner", chain(State, note, ask)))), **backend))
    graph.invoke({}, thread())
    inner = graph.get_state(thread(), subgraphs=True).tasks[0].state.tasks[0].state
    assert (inner.values, inner.next) == ({"log": ["note"]}, ("ask",))
    graph.update_state(inner.config, {"log": ["edit"]})
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": ["note", "edit", "yes"]}
    assert questions(graph.invoke(None, inner.config)) == ["one?"]
    assert graph.invoke(Command(resume="again"), thread()) == {"log": ["note", "again"]}


def test_graphs_called_in_a_node_do_not_run_again_on_resume(backend, through):
    calls = []
    counted = chain(State, ("count", lambda state: calls.append(1) or {"log": [len(calls)]}))

    def node(state, config):
        with ThreadPoolExecutor() as pool:
            first = pool.submit(counted.invoke, {}, config).result()
        return {"log": first["log"] + counted.invoke({})["log"] + chain(State, ask).invoke({})["log"]}

    graph = through(chain(State, node, **backend))
    graph.invoke({}, thread())
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": [1, 2, "yes"]}


def test_a_subgraph_can_keep_its_own_state(backend, through):
    inner = chain(State, ask, checkpointer=True)
    graph = through(chain(State, ("call", lambda state: {"log": [inner.invoke({})["log"]]}), **backend))
    for answer in "ab":
        graph.invoke({}, thread())
        result = graph.invoke(Command(resume=answer), thread())
    assert result == {"log": [["a"], ["a", "b"]]}


def test_a_graph_called_on_another_thread_is_a_run_of_its_own(backend):
    other = chain(State, note, **backend)
    graph = chain(State, ("call", lambda state: other.invoke({}, thread("other"))), **backend)
    graph.invoke({}, thread("one"))
    assert graph.invoke({}, thread("two")) == other.get_state(thread("other")).values == {"log": ["note"] * 2}


def test_parallel_calls_in_a_node_find_their_own_checkpoints(backend, through):
    inner = chain(State, ask)
    graph = through(
        chain(State, ("all", lambda s: {"log": inner.batch([{"log": [i]} for i in range(5)])}), **backend)
    )
    result = graph.invoke({}, thread())
    while "__interrupt__" in result:
        result = graph.invoke(Command(resume="yes"), thread())
    assert result == {"log": [{"log": [i, "yes"]} for i in range(5)]}


@pytest.mark.skipif(sys.version_info < (3, 11), reason="TaskGroup is new in 3.11")
def test_a_pause_passes_through_a_task_group(backend):
    async def node(state):
        async with asyncio.TaskGroup() as group:
            call = group.create_task(chain(State, ask).ainvoke({}))
        return call.result()

    graph = chain(State, node, **backend)
    assert questions(asyncio.run(graph.ainvoke({}, thread()))) == ["one?"]
    assert asyncio.run(graph.ainvoke(Command(resume=1), thread())) == {"log": [1]}
