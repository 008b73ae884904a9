"""However a reducer is spelt, the state is what it returns, and its edits in place reach no earlier value."""

import html
import operator
from collections import defaultdict
from copy import deepcopy
from typing import Annotated, Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel
from typing_extensions import TypedDict

from sharedgraph import START, Command, MemorySaver, StateGraph, interrupt
from tests.support import chain, thread


def concat(current, update):
    return [*current, *update] if isinstance(update, list) else [*current, update]


def add_in_place(current, update):
    current += [update]
    return current


def edit_an_item(current, update):
    if current:
        current[0] = [current[0]]
    return [*current, update]


def edit_the_update(current, update):
    if isinstance(update, list):
        update.append(len(current))
    return [*current, update]


def edit_a_slice(current, update):
    current[:1] = [update]
    return current


REDUCERS = {
    "replace": lambda _, update: update,
    "keep": lambda current, _: current,
    "replace unless None": lambda current, update: current if update is None else update,
    "replace if true": lambda current, update: update or current or [],
    "append": lambda current, update: [*current, update],
    "prepend": lambda current, update: [update, *current],
    "the last two": lambda current, update: [*current, update][-2:],
    "all but the last": lambda current, update: current[:-1] if update else [*current, update],
    **{each.__name__: each for each in (concat, add_in_place, edit_an_item, edit_the_update, edit_a_slice)},
}
ITEMS = st.sampled_from([1, True, "long" * 20, (1,), {"a": [1]}])
UPDATES = st.none() | ITEMS | st.lists(ITEMS, max_size=3)


def state_with(reducer):
    return TypedDict("State", {"x": Annotated[list, reducer], "updates": Any})


@pytest.mark.parametrize("name", REDUCERS)
@given(steps=st.lists(st.lists(UPDATES, min_size=1, max_size=2), min_size=1, max_size=4))
def test_the_state_and_its_history_have_what_the_reducer_returned(name, steps):
    reducer = REDUCERS[name]
    builder = StateGraph(state_with(reducer))
    builder.add_node("n0", lambda state: {"x": state["updates"][0]})
    builder.add_node("n1", lambda state: {"x": state["updates"][1]})
    builder.add_conditional_edges(START, lambda state: ["n0", "n1"][: len(state["updates"])])
    graph = builder.compile(checkpointer=MemorySaver())
    expected = []
    for updates in steps:
        before = deepcopy(expected)
        for update in deepcopy(updates):
            expected = reducer(expected, update)
        *earlier, last = graph.stream({"updates": updates}, thread(), stream_mode="values")
        assert repr([earlier[-1]["x"], last["x"]]) == repr([before, expected])
        saved = [snapshot.values["x"] for snapshot in graph.get_state_history(thread(), limit=2)]
        assert repr(saved) == repr([expected, before])


@pytest.mark.parametrize(
    ("reducer", "update"),
    [
        (lambda current, update: update[0](current) if current else update, [lambda rows: rows.clear()]),
        (lambda current, update: update(current) if current else update, lambda rows: rows.clear()),
        (lambda current, update: current[0]["missing"] if current else update, []),
    ],
)
def test_a_reducer_that_runs_the_code_of_its_values_gets_copies(reducer, update):
    graph = chain(state_with(reducer), ("write", lambda state: {"x": update}))
    first, last = graph.stream({"x": [defaultdict(list)]}, stream_mode="values")
    assert first["x"] == [{}]
    assert not last["x"]


def through_a_subgraph(schema, pauses):
    """The state after a subgraph has been given its list, and has handed it back with one more item."""

    class Inner(TypedDict):
        x: Annotated[list, operator.add]

    def add(state):
        if pauses:
            interrupt("?")
        return {"x": [{"text": "c&d"}]}

    builder = StateGraph(schema).add_node("inner", chain(Inner, add), input_schema=state_with(None))
    graph = builder.add_edge(START, "inner").compile(checkpointer=MemorySaver())
    result = graph.invoke({"x": [{"text": "a&b"}]}, thread())
    return graph.invoke(Command(resume=1), thread()) if pauses else result


@pytest.mark.parametrize("pauses", [False, True])
@pytest.mark.parametrize("reducer", [None, REDUCERS["replace"], lambda _, update: list(update)])
def test_a_validator_converts_an_item_once_whether_or_not_the_run_pauses(reducer, pauses):
    def escape(rows):
        return [{"text": html.escape(row["text"])} for row in rows]

    class State(BaseModel):
        x: Annotated[list, AfterValidator(escape), reducer] = []

    assert through_a_subgraph(State, pauses) == {"x": [{"text": "a&amp;b"}, {"text": "c&amp;d"}]}


def test_a_reducer_never_gets_one_object_as_both_its_arguments():
    state = state_with(lambda current, update: current if current is update else current + update)
    assert chain(state, ("same", lambda state: state)).invoke({"x": [{"a": []}]})["x"] == [{"a": []}] * 2
