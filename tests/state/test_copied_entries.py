"""A copy of a shared entry is no write, and a new entry that equals the stored one is."""

import json
import pickle
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

from sharedgraph import START, Command, InvalidUpdateError, Send, SharedValue, StateGraph, interrupt
from tests.support import chain, thread

ANN = thread(user_id="ann")


class Count(BaseModel):
    n: int


def add(stored, update):
    return {"n": dict(stored or {"n": 0})["n"] + dict(update)["n"]}


Usage = Annotated[dict[str, dict], SharedValue.on("user_id", reducer=add)]
Facts = Annotated[dict[str, dict], SharedValue.on("user_id")]


class AsDict(TypedDict, total=False):
    x: Any
    usage: Usage
    facts: Facts


class AsModel(BaseModel):
    x: Any = None
    usage: Usage = {}
    facts: Facts = {}


class Typed(BaseModel):
    x: Any = None
    usage: Annotated[dict[str, Count], SharedValue.on("user_id", reducer=add)] = {}
    facts: Annotated[dict[str, Count], SharedValue.on("user_id")] = {}


@dataclass
class AsDataclass:
    x: Any = None
    usage: Usage = field(default_factory=dict)
    facts: Facts = field(default_factory=dict)


def seed(backend, user="ann", n=1):
    backend["store"].put(("scoped", "user_id", "usage", user), "a", {"n": n})
    backend["store"].put(("scoped", "user_id", "facts", user), "a", {"n": n})


def stored(backend, key, user="ann"):
    return {item.key: item.value for item in backend["store"].search(("scoped", "user_id", key, user))}


COPIES = {
    "spread": (AsDict, lambda s: {**s}),
    "deepcopy": (AsDict, deepcopy),
    "deepcopy of the keys": (AsDict, lambda s: deepcopy({"usage": s["usage"], "facts": s["facts"]})),
    "dict of each entry": (
        AsDict,
        lambda s: {k: {n: dict(e) for n, e in s[k].items()} for k in s if k != "x"},
    ),
    "one entry by name": (AsDict, lambda s: {"usage": {"a": deepcopy(s["usage"]["a"])}}),
    "through a model": (AsDict, lambda s: AsModel.model_validate(s)),
    "model_dump": (AsModel, lambda s: s.model_dump()),
    "model_copy": (AsModel, lambda s: s.model_copy(deep=True)),
    "typed model_dump": (Typed, lambda s: s.model_dump()),
    "typed model_copy": (Typed, lambda s: s.model_copy(deep=True)),
    "typed entry by name": (Typed, lambda s: {"usage": {"a": s.usage["a"].model_copy()}}),
    "asdict": (AsDataclass, asdict),
}


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_is_not_added_to_itself_and_brings_nothing_back(how, backend):
    schema, copy = COPIES[how]

    def node(state, store):
        store.delete(("scoped", "user_id", "facts", "ann"), "a")  # As another thread would.
        return copy(state)

    seed(backend)
    chain(schema, node, **backend).invoke({"x": 1}, ANN)
    assert (stored(backend, "usage"), stored(backend, "facts")) == ({"a": {"n": 1}}, {})


INCREMENTS = {
    "unread": (AsDict, lambda s: {"usage": {"a": {"n": 1}}}),
    "after reading": (AsDict, lambda s: {"x": s["usage"]["a"]["n"], "usage": {"a": {"n": 1}}}),
    "beside the whole state": (AsDict, lambda s: {**s, "usage": {"a": {"n": 1}}}),
    "for each name": (AsDict, lambda s: {"usage": {name: {"n": 1} for name in s["usage"]}}),
    "from the state": (AsDict, lambda s: {"usage": dict.fromkeys(s["usage"], s["x"])}),
    "beside a dump": (AsModel, lambda s: {**s.model_dump(), "usage": {"a": {"n": 1}}}),
    "typed": (Typed, lambda s: {"usage": {name: Count(n=1) for name in s.usage}}),
}


@pytest.mark.parametrize("how", INCREMENTS)
def test_an_increment_that_equals_the_stored_value_counts(how, backend):
    schema, node = INCREMENTS[how]
    seed(backend)
    chain(schema, ("node", node), **backend).invoke({"x": {"n": 1}}, ANN)
    assert stored(backend, "usage") == {"a": {"n": 2}}


def edited_copy(state):
    usage = deepcopy(state["usage"])
    usage["a"]["n"] += 1
    return {"usage": usage}


@pytest.mark.parametrize(
    ("schema", "node"),
    [
        (AsDict, edited_copy),
        (Typed, lambda s: {"usage": {name: entry.model_dump() for name, entry in s.usage.items()}}),
    ],
    ids=["edited", "typed entries as dicts"],
)
def test_what_may_be_a_copy_is_refused_rather_than_added(schema, node, backend):
    seed(backend)
    with pytest.raises(InvalidUpdateError, match=r"add (it )?to itself"):
        chain(schema, ("node", node), **backend).invoke({"x": 1}, ANN)
    assert stored(backend, "usage") == {"a": {"n": 1}}


@pytest.mark.parametrize(("name", "entry"), [("turns", {"n": 1}), ("a", {"n": 1, "unit": "turn"})])
def test_a_copy_by_way_of_json_is_refused_rather_than_added(name, entry, backend):
    backend["store"].put(("scoped", "user_id", "usage", "ann"), name, entry)
    graph = chain(AsModel, ("node", lambda s: json.loads(s.model_dump_json())), **backend)
    with pytest.raises(InvalidUpdateError, match="add to itself"):
        graph.invoke({"x": 1}, ANN)
    assert stored(backend, "usage") == {name: entry}


class Report(BaseModel):
    x: Any = None
    usage: dict[str, Count] = {}
    facts: dict[str, dict] = {}


class Merging(TypedDict, total=False):
    x: Any
    facts: Annotated[dict, lambda left, right: {**left, **right}]


@pytest.mark.parametrize("called", [False, True])
@pytest.mark.parametrize("returns", [lambda s: {"x": s.usage["a"].n}, lambda s: s.model_dump()])
def test_a_pydantic_subgraph_reads_entries_and_hands_them_back(returns, called, backend):
    inner = chain(Report, ("read", returns))
    seed(backend)
    graph = chain(AsDict, ("inner", (lambda s: inner.invoke(s)) if called else inner), **backend)
    assert graph.invoke({"x": 1}, ANN) == {"x": 1}
    assert stored(backend, "usage") == {"a": {"n": 1}}


def test_what_a_subgraph_adds_to_a_lent_key_is_written(backend):
    inner = chain(
        Merging, ("add", lambda s: {"facts": {"b": {"n": 2}}}), ("see", lambda s: {"x": [*s["facts"]]})
    )
    seed(backend)
    assert chain(AsDict, ("inner", inner), **backend).invoke({}, ANN) == {"x": ["a", "b"]}
    assert stored(backend, "facts") == {"a": {"n": 1}, "b": {"n": 2}}


@pytest.mark.parametrize("schema", [Report, Merging])
@pytest.mark.parametrize("how", ["node", "called", "sent"])
def test_one_users_entries_do_not_reach_the_next_through_a_paused_subgraph(how, schema, backend):
    seen = []

    def ask(state):
        seen.append(dict(state)["facts"]["a"]["n"])
        interrupt("?")

    inner = chain(schema, ("keep", lambda state: state), ask)
    builder = StateGraph(AsDict).add_node(
        "inner", (lambda state: inner.invoke(state)) if how == "called" else inner, subgraphs=[inner]
    )
    builder.add_conditional_edges(START, lambda state: Send("inner", state) if how == "sent" else "inner")
    graph = builder.compile(thread_owner=(), **backend)
    seed(backend, "ann", 4711)
    seed(backend, "bob", 2)
    graph.invoke({}, ANN)
    bob = thread(user_id="bob")
    inside = graph.get_state(bob, subgraphs=True).tasks[0].state
    shown = [inside, *graph.get_state_history(inside.config)]
    shown += graph.stream(Command(resume=1), bob, stream_mode=["values", "updates"], subgraphs=True)
    assert "'n': 4711" not in repr(shown) and "n=4711" not in repr(shown)
    assert seen == [4711, 2]
    assert (stored(backend, "usage", "bob"), stored(backend, "facts", "bob")) == ({"a": {"n": 2}},) * 2


def test_an_old_programs_writes_keep_the_fields_that_it_does_not_know(backend):
    class Line(BaseModel):
        sku: str

    class Old(BaseModel):
        n: int
        lines: list[Line] = []

    def bump(stored, update):
        return stored.model_copy(update={"n": stored.n + update["n"]})

    class State(TypedDict):
        reduced: Annotated[dict[str, Old], SharedValue.on("user_id", reducer=bump)]
        plain: Annotated[dict[str, Old], SharedValue.on("user_id")]

    def write(state):
        return {"reduced": {"a": {"n": 1}}, "plain": {"a": state["plain"]["a"].model_copy(update={"n": 2})}}

    newer = {"n": 1, "lines": [{"sku": "tea", "size": "large"}], "plan": "pro"}
    for key in State.__annotations__:
        backend["store"].put(("scoped", "user_id", key, "ann"), "a", newer)
    chain(State, write, **backend).invoke({}, ANN)
    assert stored(backend, "reduced") == stored(backend, "plain") == {"a": {**newer, "n": 2}}


def test_the_state_is_plain_data_to_other_code(backend):
    def node(state, store):
        store.put(("copies",), "a", state)
        return {"x": [json.loads(json.dumps(state)), pickle.loads(pickle.dumps(state)), state]}

    seed(backend)
    expected = {"x": 1, "usage": {"a": {"n": 1}}, "facts": {"a": {"n": 1}}}
    result = chain(AsDict, node, **backend).invoke({"x": 1}, ANN)["x"]
    result.append(backend["store"].get(("copies",), "a").value)
    assert [(type(each), each) for each in result] == [(dict, expected)] * 4
