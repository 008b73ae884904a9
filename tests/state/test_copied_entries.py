"""A copy of a shared entry is never added to itself, and a new entry that equals the stored one counts."""

import json
import operator
import pickle
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from itertools import count
from typing import Annotated, Any

import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

from sharedgraph import (
    START,
    AIMessage,
    Command,
    InvalidUpdateError,
    MemoryStore,
    Send,
    SharedValue,
    StateGraph,
    ToolMessage,
    ToolNode,
    ToolRuntime,
    add_messages,
    interrupt,
    tool,
)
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


def counted(cls):
    """A state whose counter has this class, and whose reducer takes it or a dict."""

    def plus(stored, update):
        return cls(n=(stored.n if stored else 0) + (update["n"] if type(update) is dict else update.n))

    class Counted(TypedDict):
        x: Any
        usage: Annotated[dict[str, cls], SharedValue.on("user_id", reducer=plus)]

    return Counted


@dataclass
class Tally:
    n: int


@dataclass(frozen=True, slots=True)
class Cost:
    n: float


def one(change):
    """A node that returns what `change` makes of the entry, under a name that it spells itself."""
    return lambda state: {"usage": {"a": change(state["usage"]["a"])}}


HANDED_BACK = {
    "spread": (AsDict, lambda s: {**s}),
    "the keys": (AsDict, lambda s: {"usage": dict(s["usage"]), "facts": dict(s["facts"])}),
    "one entry": (AsDict, one(lambda entry: entry)),
    "a model": (Typed, lambda s: s.model_copy(update={"x": 2})),
    "a dataclass": (AsDataclass, lambda s: replace(s, x=2)),
}


@pytest.mark.parametrize("how", HANDED_BACK)
def test_an_entry_that_is_handed_back_is_no_write(how, backend):
    schema, hand_back = HANDED_BACK[how]

    def node(state, store):
        store.delete(("scoped", "user_id", "facts", "ann"), "a")  # As another thread would.
        return hand_back(state)

    seed(backend)
    chain(schema, node, **backend).invoke({"x": 1}, ANN)
    assert (stored(backend, "usage"), stored(backend, "facts")) == ({"a": {"n": 1}}, {})


@pytest.mark.parametrize("schema", [AsDict, Typed])
def test_a_tool_may_hand_back_the_entries_that_its_node_has_read(schema, backend):
    @tool
    def look(runtime: ToolRuntime) -> Command:
        """Hand the counters back."""
        return Command(update={"usage": dict(runtime.state)["usage"], "messages": [ToolMessage("seen", "1")]})

    class Chat(schema):
        messages: Annotated[list, add_messages]

    def act(state):
        assert dict(state)["usage"]
        return ToolNode([look]).invoke(state)

    seed(backend)
    call = AIMessage(tool_calls=[{"name": "look", "args": {}, "id": "1"}])
    assert chain(Chat, act, **backend).invoke({"messages": [call]}, ANN)["messages"][-1].text == "seen"
    assert stored(backend, "usage") == {"a": {"n": 1}}


def each_as_dict(state):
    return {key: {name: dict(entry) for name, entry in state[key].items()} for key in ("usage", "facts")}


COPIES = {
    "deepcopy": (AsDict, deepcopy),
    "dict of each entry": (AsDict, each_as_dict),
    "through a model": (AsDict, lambda s: AsModel.model_validate(s)),
    "model_dump": (AsModel, lambda s: s.model_dump()),
    "model_copy": (AsModel, lambda s: s.model_copy(deep=True)),
    "typed model_dump": (Typed, lambda s: s.model_dump()),
    "typed model_copy": (Typed, lambda s: s.model_copy(deep=True)),
    "typed and validated again": (Typed, lambda s: Typed(**s.model_dump())),
    "asdict": (AsDataclass, asdict),
}


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_of_the_state_brings_no_deleted_entry_back(how, backend):
    schema, copy = COPIES[how]

    def node(state, store):
        store.delete(("scoped", "user_id", "facts", "ann"), "a")
        return copy(state)

    backend["store"].put(("scoped", "user_id", "facts", "ann"), "a", {"n": 1})
    chain(schema, node, **backend).invoke({"x": 1}, ANN)
    assert stored(backend, "facts") == {}


def edited_dump(entry):
    dumped = entry.model_dump()
    dumped["n"] += 1
    return dumped


DOUBTFUL = {
    **COPIES,
    "typed model_dump for JSON": (Typed, lambda s: s.model_dump(mode="json")),
    "one entry": (AsDict, one(deepcopy)),
    "one entry, edited": (AsDict, one(lambda entry: {**entry, "n": entry["n"] + 1})),
    "the entry's field names": (AsDict, one(lambda entry: dict.fromkeys(entry, 1))),
    "the same for every name": (
        AsDict,
        lambda s: {**s, "usage": {name: dict.fromkeys(entry, 1) for name, entry in s["usage"].items()}},
    ),
    "a model's copy": (counted(Count), one(Count.model_copy)),
    "a model's dump": (counted(Count), one(Count.model_dump)),
    "a model's dump, edited": (counted(Count), one(edited_dump)),
    "a dataclass's copy": (counted(Tally), one(deepcopy)),
    "a dataclass as a dict": (counted(Tally), one(asdict)),
    "a dataclass, replaced": (counted(Tally), one(lambda entry: replace(entry, n=entry.n + 1))),
    "a frozen dataclass's copy": (counted(Cost), one(deepcopy)),
}


@pytest.mark.parametrize("total", [1, 5000])
@pytest.mark.parametrize("how", DOUBTFUL)
def test_what_is_made_from_the_stored_entry_is_refused_rather_than_added_or_dropped(how, total):
    schema, node = DOUBTFUL[how]
    backend = {"store": MemoryStore()}
    seed(backend, n=total)
    with pytest.raises(InvalidUpdateError, match="add it to itself"):
        chain(schema, ("node", node), **backend).invoke({"x": 1}, ANN)
    assert stored(backend, "usage") == {"a": {"n": total}}


INCREMENTS = {
    "unread": (AsDict, lambda s: {"usage": {"a": {"n": 1}}}),
    "after reading": (AsDict, lambda s: {"x": s["usage"]["a"]["n"], "usage": {"a": {"n": 1}}}),
    "beside the whole state": (AsDict, lambda s: {**s, "usage": {"a": {"n": 1}}}),
    "for each name": (AsDict, lambda s: {"usage": {name: {"n": 1} for name in s["usage"]}}),
    "from the state": (AsDict, lambda s: {"usage": dict.fromkeys(s["usage"], s["x"])}),
    "beside a dump": (AsModel, lambda s: {**s.model_dump(), "usage": {"a": {"n": 1}}}),
    "a model for each name": (Typed, lambda s: {"usage": {name: Count(n=1) for name in s.usage}}),
    "a dict for a model": (counted(Count), one(lambda entry: {"n": int(entry.n < 10)})),
    "a dataclass after reading": (counted(Tally), one(lambda entry: Tally(2 - entry.n))),
    "a dataclass for each name, beside every key": (
        counted(Tally),
        lambda s: {"x": 1, "usage": {name: Tally(1) for name in s["usage"]}},
    ),
    "the total, made a plain number": (counted(Tally), one(lambda entry: Tally(int(entry.n)))),
}


@pytest.mark.parametrize("how", INCREMENTS)
def test_an_increment_that_equals_the_stored_value_counts(how, backend):
    schema, node = INCREMENTS[how]
    seed(backend)
    chain(schema, ("node", node), **backend).invoke({"x": {"n": 1}}, ANN)
    assert stored(backend, "usage") == {"a": {"n": 2}}


@pytest.mark.parametrize("name", ["turns", "2027-01-02"])
@pytest.mark.parametrize(
    ("schema", "change"), [(AsDict, lambda: {"n": 1}), (counted(Tally), lambda: Tally(1))]
)
def test_an_increment_for_each_stored_name_counts_beside_every_key(schema, change, name):
    def node(state):
        return {**state, "usage": {each: change() for each in state["usage"] or [name]}}

    backend = {"store": MemoryStore()}
    graph = chain(schema, node, **backend)
    for _ in range(3):
        graph.invoke({"x": 1}, ANN)
    assert stored(backend, "usage") == {name: {"n": 3}}


def with_reducer(reducer, entry, node):
    """The entry after `node` has run with it stored."""

    class State(TypedDict):
        x: Any
        usage: Annotated[dict, SharedValue.on("user_id", reducer=reducer)]

    backend = {"store": MemoryStore()}
    backend["store"].put(("scoped", "user_id", "usage", "ann"), "a", entry)
    chain(State, ("node", node), **backend).invoke({"x": 1}, ANN)
    return stored(backend, "usage")["a"]


def test_an_update_may_take_a_field_that_the_reducer_does_not_add_up():
    def plus(stored, update):
        return {**update, "n": stored["n"] + update["n"]}

    node = one(lambda entry: {"n": 1, "unit": entry["unit"]})
    assert with_reducer(plus, {"n": 1, "unit": "turn"}, node) == {"n": 2, "unit": "turn"}


def test_a_parsed_increment_that_equals_the_total_counts():
    def plus(stored, update):
        return {"tokens": stored["tokens"] + update["tokens"]}

    def node(state):
        return {"x": len(state["usage"]), "usage": {"turns": json.loads('{"tokens": 1}')}}

    class State(TypedDict):
        x: Any
        usage: Annotated[dict, SharedValue.on("user_id", reducer=plus)]

    backend = {"store": MemoryStore()}
    backend["store"].put(("scoped", "user_id", "usage", "ann"), "turns", {"tokens": 1})
    chain(State, node, **backend).invoke({"x": 1}, ANN)
    assert stored(backend, "usage") == {"turns": {"tokens": 2}}


def test_a_list_is_not_appended_to_itself():
    assert with_reducer(operator.add, ["a"], one(lambda entry: ["a"])) == ["a", "a"]
    with pytest.raises(InvalidUpdateError, match="add it to itself"):
        with_reducer(operator.add, ["a"], one(lambda entry: [*entry, "b"]))


def test_a_reducer_that_merges_takes_copies():
    assert with_reducer(operator.or_, {"n": 1}, deepcopy) == {"n": 1}
    assert with_reducer(operator.or_, {"n": 1}, one(lambda entry: {**entry, "m": 2})) == {"n": 1, "m": 2}


TICKS = count()
MERGES = {
    "a time": lambda stored, update: {**stored, **update, "stamp": next(TICKS) + 2},
    "a version": lambda stored, update: {**stored, **update, "stamp": stored["stamp"] + 1},
    "a union": lambda stored, update: {**update, "tags": sorted({*stored["tags"], *update["tags"]})},
}


@pytest.mark.parametrize("how", MERGES)
def test_a_reducer_that_merges_and_tidies_takes_an_edited_copy(how):
    entry = {"city": "Rome", "stamp": 1, "tags": ["tea", "cats"]}
    merged = with_reducer(MERGES[how], entry, one(lambda entry: {**entry, "city": "Oslo"}))
    assert (merged["city"], sorted(merged["tags"])) == ("Oslo", ["cats", "tea"])


SUMS = {
    "down to a floor": (lambda a, b: max(0, a - b), 3),
    "up to a ceiling": (lambda a, b: min(100, a + b), 60),
    "the last three": (lambda a, b: (a + b)[-3:], ["tea", "cats"]),
    "items with a time": (lambda a, b: a + [[each, next(TICKS)] for each in b], ["tea"]),
}


@pytest.mark.parametrize("how", SUMS)
def test_a_reducer_that_stamps_and_adds_refuses_an_edited_copy(how):
    plus, total = SUMS[how]

    def reducer(stored, update):
        return {"n": plus(stored["n"], update["n"]), "stamp": next(TICKS)}

    with pytest.raises(InvalidUpdateError, match="add it to itself"):
        with_reducer(reducer, {"n": total, "stamp": 0}, one(lambda entry: {**entry, "why": "tea"}))


def test_an_increment_under_a_computed_name_counts_beside_every_key():
    backend = {"store": MemoryStore()}
    graph = chain(AsDict, ("node", lambda s: {**s, "usage": {str(date(2027, 1, 2)): {"n": 1}}}), **backend)
    for _ in range(3):
        graph.invoke({"x": 1}, ANN)
    assert stored(backend, "usage") == {"2027-01-02": {"n": 3}}


def test_a_fields_default_is_not_marked():
    default = Cost(0.5)

    class Plan(BaseModel):
        n: int
        price: Cost = default

    backend = {"store": MemoryStore()}
    seed(backend)
    chain(counted(Plan), ("read", lambda s: {"x": s["usage"]["a"].price.n}), **backend).invoke({}, ANN)
    assert type(default.n) is float


@pytest.mark.parametrize("cls", [Count, Tally, Cost])
def test_the_numbers_of_a_typed_entry_behave_as_numbers(cls, backend):
    def node(state, store):
        n = state["usage"]["a"].n
        assert cls is Cost or len(store.search(("scoped",), limit=n - 2)) == 1
        assert json.loads(json.dumps(n)) == pickle.loads(pickle.dumps(n)) == 3
        return {"x": [n, n + 1, 1 + n, n - 0.5, 4 - n, n - n, f"{n:.1f}"]}

    seed(backend, n=3)
    graph = chain(counted(cls), node, **backend)
    assert graph.invoke({}, ANN)["x"] == graph.get_state(ANN).values["x"] == [3, 4, 4, 2.5, 1, 0, "3.0"]


@pytest.mark.parametrize(("name", "entry"), [("turns", {"n": 1}), ("a", {"n": 1, "unit": "turn"})])
def test_a_copy_by_way_of_json_is_refused_rather_than_added(name, entry, backend):
    backend["store"].put(("scoped", "user_id", "usage", "ann"), name, entry)
    graph = chain(AsModel, ("node", lambda s: json.loads(s.model_dump_json())), **backend)
    with pytest.raises(InvalidUpdateError, match="add it to itself"):
        graph.invoke({"x": 1}, ANN)
    assert stored(backend, "usage") == {name: entry}


def test_a_dict_state_by_way_of_json_is_refused_rather_than_added():
    backend = {"store": MemoryStore()}
    backend["store"].put(("scoped", "user_id", "usage", "ann"), "turns", {"n": 1})
    graph = chain(AsDict, ("node", lambda s: {**json.loads(json.dumps(s)), "x": 2}), **backend)
    with pytest.raises(InvalidUpdateError, match="add it to itself"):
        graph.invoke({"x": 1}, ANN)


class Report(BaseModel):
    x: Any = None
    usage: dict[str, Count] = {}
    facts: dict[str, dict] = {}


class Merging(TypedDict, total=False):
    x: Any
    facts: Annotated[dict, lambda left, right: {**left, **right}]


@pytest.mark.parametrize("called", [False, True])
@pytest.mark.parametrize("returns", [lambda s: {"x": s.usage["a"].n}, lambda s: s])
def test_a_pydantic_subgraph_reads_entries_and_hands_them_back(returns, called, backend):
    inner = chain(Report, ("read", returns))
    seed(backend)
    graph = chain(AsDict, ("inner", (lambda s: inner.invoke(s)) if called else inner), **backend)
    assert graph.invoke({"x": 1}, ANN) == {"x": 1}
    assert stored(backend, "usage") == {"a": {"n": 1}}


@pytest.mark.parametrize("returns", [Report.model_dump, deepcopy])
def test_a_subgraphs_copy_of_a_lent_counter_is_refused(returns, backend):
    seed(backend)
    graph = chain(AsDict, ("inner", chain(Report, ("read", lambda state: returns(state)))), **backend)
    with pytest.raises(InvalidUpdateError, match=r'node "read".*add it to itself'):
        graph.invoke({"x": 1}, ANN)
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
