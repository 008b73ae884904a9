"""Only returned updates are saved, as they then were, and a thread grows with what was said."""

import operator
import random
import tracemalloc
from copy import deepcopy
from functools import reduce
from typing import Annotated, Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typing_extensions import TypedDict

from sharedgraph import AIMessage, MemorySaver, MessagesState
from tests.support import chain, side_by_side, thread


class State(TypedDict):
    plain: list
    joined: Annotated[list, operator.add]
    merged: Annotated[dict, lambda left, right: {**left, **right}]


def test_edits_in_place_reach_neither_history_nor_later_runs(backend, through):
    def meddle(state):
        state["plain"].append("edit")
        state["joined"][0]["n"] = "edit"
        state["merged"]["a"].append("edit")

    def write(state):
        return {"joined": [{"n": 2}], "merged": {"b": []}}

    graph = through(chain(State, meddle, write, **backend))
    given = {"plain": [1], "joined": [{"n": 1}], "merged": {"a": [1]}}
    result = graph.invoke(deepcopy(given), thread())
    result["joined"].clear()
    graph.get_state(thread()).values["plain"].clear()
    history = [snapshot.values for snapshot in graph.get_state_history(thread())]
    assert history[0] == {"plain": [1], "joined": [{"n": 1}, {"n": 2}], "merged": {"a": [1], "b": []}}
    assert history[1:3] == [given, given]


def test_an_old_object_that_is_edited_and_returned_is_saved(backend, through):
    def redact(state):
        state["messages"][0].content = "redacted"
        return {"messages": state["messages"]}

    graph = through(chain(MessagesState, redact, **backend))
    graph.invoke({"messages": ["secret", "other"]}, thread())
    now, before, _ = graph.get_state_history(thread())
    assert [m.text for m in now.values["messages"]] == ["redacted", "other"]
    assert [m.text for m in before.values["messages"]] == ["secret", "other"]


def test_appending_in_place_and_returning_the_list_adds_once(backend):
    def reply(state):
        state["messages"].append(AIMessage("yes"))
        return state

    graph = chain(MessagesState, reply, **backend)
    for _ in range(2):
        result = graph.invoke({"messages": ["hi"]}, thread())
    assert [m.text for m in result["messages"]] == ["hi", "yes"] * 2
    assert graph.get_state(thread()).values == result


def test_loading_runs_no_reducer(backend):
    calls = []

    class Counted(TypedDict):
        total: Annotated[int, lambda a, b: calls.append(b) or a + b]

    graph = chain(Counted, ("add", lambda state: {"total": 1}), **backend)
    graph.invoke({"total": 5}, thread())
    calls.clear()
    assert [snapshot.values["total"] for snapshot in graph.get_state_history(thread())] == [6, 5, 0]
    assert graph.get_state(thread()).values == {"total": 6}
    assert calls == []


ENTRIES = st.dictionaries(
    st.sampled_from(["a", "b", "$", 1, "\ud800"]) | st.text(max_size=2),
    st.sampled_from([None, "long" * 20, (1,), {"a": [1]}]),
    max_size=3,
)


@pytest.mark.parametrize("reducer", [operator.or_, operator.ior, lambda a, b: {**a, **b}, lambda a, b: b | a])
@given(steps=st.lists(st.tuples(ENTRIES, ENTRIES), max_size=5))
def test_merged_dicts_are_saved_as_they_are(reducer, steps):
    class Merged(TypedDict):
        merged: Annotated[dict, reducer]
        pair: tuple

    def first(state):
        return {"merged": state["pair"][0]}

    def second(state):
        return {"merged": state["pair"][1]}

    graph = side_by_side(Merged, first, second, checkpointer=MemorySaver())
    expected = {}
    for pair in steps:
        expected = reduce(reducer, pair, expected.copy())
        for state in graph.invoke({"pair": pair}, thread()), graph.get_state(thread()).values:
            assert list(state["merged"].items()) == list(expected.items())


class Document(TypedDict):
    value: Any


@given(
    st.lists(st.tuples(st.integers(0, 60), st.integers(0, 9), st.integers(0, 9)), max_size=25), st.integers()
)
def test_every_version_of_an_edited_value_reads_back(edits, seed):
    rng = random.Random(seed)
    graph = chain(Document, ("noop", lambda state: None), checkpointer=MemorySaver())
    value, versions = [rng.randbytes(20).hex() for _ in range(60)], []
    for start, removed, added in edits:
        value = [
            *value[:start],
            *[rng.choice(["same" * 9, rng.random()]) for _ in range(added)],
            *value[start + removed :],
        ]
        if removed % 2:
            value = [*value[1:], start]
        versions.append(value)
        graph.update_state(thread(), {"value": value})
    assert [snapshot.values["value"] for snapshot in graph.get_state_history(thread())] == versions[::-1]


def text():
    return random.randbytes(150).hex()


def reply(state):
    return {"messages": [AIMessage(text())]}


SHAPES = {
    "messages": lambda: (MessagesState, ("reply", reply)),
    "subgraph": lambda: (MessagesState, ("inner", chain(MessagesState, reply))),
    "whole list": lambda: (State, ("grow", lambda state: {"plain": [*state.get("plain", ()), text()]})),
    "merged dict": lambda: (State, ("grow", lambda state: {"merged": {text(): 1}})),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_thread_grows_in_line_with_its_text(shape):
    schema, node = SHAPES[shape]()

    def size(turns):
        tracemalloc.start()
        graph = chain(schema, node, checkpointer=MemorySaver())
        for _ in range(turns):
            graph.invoke({"messages": [text()]} if schema is MessagesState else {}, thread())
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return held

    assert size(160) < 5.5 * size(40)
