"""Each of many readers of a large value gets a whole copy of its own."""

from collections import OrderedDict
from copy import deepcopy
from dataclasses import dataclass, is_dataclass, make_dataclass
from datetime import date
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, PrivateAttr
from typing_extensions import TypedDict

from sharedgraph import AIMessage, Command, interrupt
from tests.support import chain, thread


class State(TypedDict):
    x: Any
    other: Any


class Model(BaseModel):
    x: Any = None
    other: Any = None


class Secretive(BaseModel):
    x: Any
    _notes: list = PrivateAttr(default_factory=list)


@dataclass
class Record:
    x: Any


def holders(inner):
    dicts = st.dictionaries(st.sampled_from(["a", "b", 1]), inner, max_size=3)
    return st.one_of(
        st.lists(inner, max_size=3),
        dicts,
        dicts.map(OrderedDict),
        st.tuples(inner),
        inner.map(lambda x: Model(x=x)),
        inner.map(lambda x: Model.model_validate({"extra": x}, extra="allow")),
        inner.map(lambda x: Secretive(x=x)),
        inner.map(Record),
        inner.map(lambda x: AIMessage("", id="1", additional_kwargs={"x": x})),
    )


ATOMS = st.sampled_from([None, True, 1, 1.0, "a", date(2020, 1, 1)])
PARTS = st.lists(st.recursive(ATOMS, holders, max_leaves=6), min_size=1, max_size=4)
PLACES = {
    "list": lambda rows: rows,
    "dict": lambda rows: dict(enumerate(rows)),
    "nested": lambda rows: {"pages": [Model(x=Record(rows))], "next": None},
}


def editable_parts(value):
    if isinstance(value, BaseModel):
        inner = [vars(value), value.model_extra, value.__pydantic_private__, value.model_fields_set]
    elif is_dataclass(value) or isinstance(value, AIMessage):
        inner = [vars(value)]
    elif isinstance(value, dict):
        inner = value.values()
    else:
        inner = value if isinstance(value, (list, tuple)) else ()
    own = [value] if isinstance(value, (list, dict, set)) else []
    return own + [part for each in inner for part in editable_parts(each)]


@pytest.mark.parametrize("schema", [State, Model, make_dataclass("Fields", [("x", Any)])])
@given(parts=PARTS, place=st.sampled_from(list(PLACES)))
def test_each_reader_gets_the_value_whole_after_others_have_emptied_theirs(schema, parts, place):
    value = PLACES[place]([deepcopy(part) for _ in range(32) for part in parts])
    expected = repr(editable_parts(value))
    seen = []

    def empty(state):
        found = editable_parts(state["x"] if isinstance(state, dict) else state.x)
        seen.append(repr(found))
        for part in found:
            part.clear()

    result = chain(schema, *[(f"n{index}", empty) for index in range(4)]).invoke({"x": value})
    assert seen == [expected] * 4
    assert result["x"] == value


def test_a_reader_gets_the_value_that_has_replaced_a_much_read_one():
    seen = []

    def read(state):
        seen.append(state["x"][0]["n"][0])

    def replace(state):
        return {"x": [{"n": [2]}] * 40}

    readers = [(f"read{index}", read) for index in range(6)]
    chain(State, *readers[:3], replace, *readers[3:]).invoke({"x": [{"n": [1]}] * 40})
    assert seen == [1, 1, 1, 2, 2, 2]


def test_a_tree_whose_leaves_know_their_root_is_copied_for_each_reader():
    root = {"leaves": []}
    root["leaves"] += [{"root": root} for _ in range(1000)]
    seen = []

    def prune(state):
        tree = state["x"]
        seen.append((len(tree["leaves"]), tree["leaves"].pop()["root"] is tree))

    chain(State, *[(f"n{index}", prune) for index in range(4)]).invoke({"x": root})
    assert seen == [(1000, True)] * 4


def test_a_value_that_passes_through_a_subgraph_unread_is_whole_after_a_pause(backend):
    rows = [{"id": id, "tags": ["a"]} for id in range(100)]
    inner = chain(State, ("same", lambda state: state), ("ask", lambda state: {"other": interrupt("?")}))
    graph = chain(State, ("inner", inner), ("same", lambda state: state), **backend)
    graph.invoke({"x": rows}, thread())
    assert graph.invoke(Command(resume=1), thread()) == {"x": rows, "other": 1}
    assert graph.get_state(thread()).values == {"x": rows, "other": 1}


def test_leaves_with_slots_know_their_root_for_each_reader():
    @dataclass(slots=True, eq=False)
    class Part:
        parent: Any
        children: list

    root = Part(None, [])
    root.children += [Part(root, []) for _ in range(40)]
    seen = []
    look = [(f"n{i}", lambda state: seen.append(state["x"][1][0].parent is state["x"][0])) for i in range(3)]
    chain(State, *look).invoke({"x": {0: root, 1: root.children}})
    assert seen == [True] * 3
