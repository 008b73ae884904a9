"""Lazy shared keys, and eager ones with many entries."""

import asyncio
import copy
import itertools
import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel, TypeAdapter

from sharedgraph import (
    END,
    START,
    AIMessage,
    CachePolicy,
    Command,
    InvalidUpdateError,
    MemoryCache,
    MemorySaver,
    MemoryStore,
    MessagesState,
    PutOp,
    RetryPolicy,
    ScriptedModel,
    Send,
    SharedEntries,
    SharedValue,
    StateGraph,
    ToolRuntime,
    create_agent,
    interrupt,
    tool,
)
from sharedgraph.storage.testing.search import toy
from tests.backends import BACKENDS, DATABASES, fresh_backend, fresh_place
from tests.support import chain, side_by_side, thread

ANN = thread(user_id="ann")
FACTS = ("scoped", "user_id", "facts", "ann")
USAGE = ("scoped", "user_id", "usage", "ann")
CLOCK = itertools.count()


def add(stored, update):
    return {"n": (stored or {"n": 0})["n"] + update["n"]}


class Lazy(TypedDict, total=False):
    x: Any
    facts: Annotated[SharedEntries[dict], SharedValue.on("user_id", lazy=True)]
    usage: Annotated[dict, SharedValue.on("user_id", reducer=add, lazy=True)]


class Eager(TypedDict, total=False):
    x: Any
    facts: Annotated[dict, SharedValue.on("user_id")]
    usage: Annotated[dict, SharedValue.on("user_id", reducer=add)]


class Plain(TypedDict, total=False):
    x: Any
    facts: dict


def seed(store, count=150):
    store.batch([PutOp(place, f"k{n}", {"n": n}) for place in (FACTS, USAGE) for n in range(count)])


def stored(store, name, place=FACTS):
    item = store.get(place, name)
    return item and item.value


@pytest.fixture
def decoded(monkeypatch):
    """The names of the entries that have been decoded."""
    from sharedgraph.state import entries

    names = []
    load = entries.load_entry
    monkeypatch.setattr(
        entries, "load_entry", lambda key, name, data: names.append(name) or load(key, name, data)
    )
    return names


# Reading


def test_a_lazy_key_loads_only_what_is_asked_for(backend, decoded, through):
    def node(state):
        facts = state["facts"]
        assert facts and "k1" in facts and "other" not in facts and facts.get(1) is None
        assert list(facts.search(limit=2)) == ["k0", "k1"]
        assert facts.search(filter={"n": {"$gte": 148}}) == {"k148": {"n": 148}, "k149": {"n": 149}}
        with pytest.raises(TypeError):
            facts["k1"] = {}
        return {"facts": {"k7": {"n": facts["k7"]["n"] + 1}, "k0": None}, "usage": {"k9": {"n": 1}}}

    def after(state):
        return {"x": [state["facts"]["k7"], state["usage"]["k9"], *state["facts"].search(limit=1)]}

    seed(backend["store"])
    assert through(chain(Lazy, node, after, **backend)).invoke({}, ANN) == {"x": [{"n": 8}, {"n": 10}, "k1"]}
    assert set(decoded) <= {"k0", "k1", "k2", "k7", "k9", "k148", "k149"}


@pytest.mark.parametrize("kind", BACKENDS)
def test_a_search_stays_inside_its_scope(kind):
    def node(state):
        facts = state["facts"]
        found = facts.search("x", limit=1), facts.search(query="x", filter={"n": 1}), facts.search(), facts
        return {"x": [list(each) for each in found]}

    with fresh_backend(kind, index=toy("text")) as backend:
        store = backend["store"]
        for other in (*FACTS[:3], "bob"), (*FACTS[:3], "anna"), (*FACTS, "deeper"):
            store.put(other, "not hers", {"text": "x", "n": 1})
        store.batch([PutOp(FACTS, "far", {"text": "y", "n": 1}), PutOp(FACTS, "near", {"text": "xy"})])
        result = chain(Lazy, node, **backend).invoke({}, ANN)
    assert result == {"x": [["near"], ["far"], ["far", "near"], ["far", "near"]]}


def test_only_a_sync_read_in_async_code_blocks_the_loop_and_it_warns():
    async def awaits(state):
        facts = state["facts"]
        assert await facts.aget("k1") == facts["k1"] == {"n": 1}
        assert await facts.aget("other", 0) == 0
        return {"x": list(await facts.asearch(filter={"n": 3}))}

    async def blocks(state):
        return {"x": state["facts"]["k1"]}

    with fresh_backend("sqlite") as backend:
        seed(backend["store"])
        builder = StateGraph(Lazy).add_node(awaits).add_edge(START, "awaits")
        builder.add_conditional_edges("awaits", lambda state: state["facts"]["k5"] and END)
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            assert asyncio.run(builder.compile(**backend).ainvoke({}, ANN)) == {"x": ["k3"]}
        with pytest.warns(RuntimeWarning, match='"facts" is blocking the event loop') as warned:
            assert asyncio.run(chain(Lazy, blocks, **backend).ainvoke({}, ANN)) == {"x": {"n": 1}}
        assert warned[0].filename == __file__


def test_a_router_sees_its_nodes_write():
    def write(state):
        return {"facts": {"a": None, "b": {"text": "z"}, "new": {"text": "x"}}, "usage": {"a": {"n": 1}}}

    def route(state):
        facts = state["facts"]
        assert state["usage"]["a"] == {"n": 6} and "a" not in facts
        assert list(facts) == ["b", "c", "new"]
        assert list(facts.search("x", limit=2)) == ["new", "c"]
        assert list(facts.search(filter={"text": "x"})) == ["new"]
        return END

    store = MemoryStore(index=toy("text"))
    store.batch([PutOp(FACTS, name, {"text": text}) for name, text in [("a", "x"), ("b", "x"), ("c", "xy")]])
    store.put(USAGE, "a", {"n": 5})
    builder = StateGraph(Lazy).add_node(write).add_edge(START, "write").add_conditional_edges("write", route)
    builder.compile(store=store).invoke({}, ANN)
    assert stored(store, "a", USAGE) == {"n": 6}


class Fact(BaseModel):
    n: int


class Model(BaseModel):
    x: Any = None
    facts: Annotated[SharedEntries[Fact], SharedValue.on("user_id", lazy=True)]


@dataclass
class Data:
    facts: Annotated[dict[str, Fact], SharedValue.on("user_id", lazy=True)]
    x: Any = None


@pytest.mark.parametrize("schema", [Model, Data])
def test_typed_entries(schema, decoded):
    store = MemoryStore()
    seed(store)
    store.put(FACTS, "k2", {"n": 2, "newer": True})
    write = ("write", lambda state: {"x": state.facts["k1"].n, "facts": {"k2": Fact(n=0)}})
    assert chain(schema, write, ("same", lambda state: state), store=store).invoke({}, ANN) == {"x": 1}
    assert stored(store, "k2") == {"n": 0, "newer": True}
    assert set(decoded) == {"k1", "k2"}
    with pytest.raises(InvalidUpdateError, match="not valid"):
        chain(schema, ("bad", lambda state: {"facts": {"k": {"n": "one"}}}), store=store).invoke({}, ANN)


def test_a_state_inside_another_value_keeps_its_lazy_key():
    store = MemoryStore()
    seed(store)
    builder = StateGraph(Lazy).add_node("read", lambda arg: {"x": arg["outer"]["facts"]["k1"]})
    builder.add_conditional_edges(START, lambda state: Send("read", {"outer": state}))
    assert builder.compile(store=store).invoke({}, ANN) == {"x": {"n": 1}}


def test_a_cached_node_follows_its_entries():
    store = MemoryStore()
    builder = StateGraph(Lazy).add_node("read", lambda s: {"x": s["facts"]["k"]}, cache_policy=CachePolicy())
    graph = builder.add_edge(START, "read").compile(store=store, cache=MemoryCache())
    for n in 1, 2:
        store.put(FACTS, "k", {"n": n})
        assert graph.invoke({}, ANN) == {"x": {"n": n}}


# Handing back

HANDING_BACK = {
    "the state": lambda s, key: s,
    "the state, spread": lambda s, key: {**s},
    "a deep copy": lambda s, key: {key: copy.deepcopy(s)[key]},
    "the mapping": lambda s, key: {key: s[key]},
    "a dict of it": lambda s, key: {key: dict(s[key])},
    "one entry": lambda s, key: {key: {"k1": s[key]["k1"]}},
    "copies of some": lambda s, key: {key: {k: dict(v) for k, v in s[key].items() if v["n"] < 3}},
}


@pytest.mark.parametrize("schema", [Lazy, Eager])
@pytest.mark.parametrize("how", HANDING_BACK)
@pytest.mark.parametrize(("key", "place"), [("facts", FACTS), ("usage", USAGE)])
def test_an_entry_that_comes_back_is_no_write(schema, how, key, place):
    def node(state):
        assert state[key]["k1"] == {"n": 1}
        store.put(place, "k1", {"n": 50})
        return HANDING_BACK[how](state, key)

    store = MemoryStore()
    seed(store)
    before = store.get(place, "k2")
    copies = how == "copies of some" or (how == "a deep copy" and schema is Eager)
    with pytest.raises(InvalidUpdateError) if copies and key == "usage" else nullcontext():
        chain(schema, node, checkpointer=MemorySaver(), store=store).invoke({"x": 1}, ANN)
    assert stored(store, "k1", place) == {"n": 50}
    assert store.get(place, "k2") == before


@pytest.mark.parametrize("schema", [Lazy, Eager])
def test_an_edit_in_place_reaches_nobody_unless_it_is_returned(schema):
    @dataclass
    class Fields:
        facts: Any

    def edits(state):
        TypeAdapter(Fields).validate_python(state).facts["k1"]["n"] = -2
        state["facts"]["k1"]["n"] = -1
        Model.model_validate(state).facts["k2"]["n"] = -1

    def reads(state):
        return {"x": state["facts"]["k1"]["n"] + state["facts"]["k2"]["n"]}

    def returns(state):
        state["facts"]["k1"]["n"] = 10
        return state

    store = MemoryStore()
    seed(store)
    for graph in side_by_side(schema, edits, reads, store=store), chain(schema, edits, reads, store=store):
        assert graph.invoke({}, ANN) == graph.invoke({}, ANN) == {"x": 3}
    assert chain(schema, returns, reads, store=store).invoke({}, ANN) == {"x": 12}


def test_a_json_copy_of_many_entries_is_refused_rather_than_added():
    class State(BaseModel):
        x: int
        usage: Annotated[dict, SharedValue.on("user_id", reducer=add)]

    store = MemoryStore()
    seed(store)
    with pytest.raises(InvalidUpdateError, match="add it to itself"):
        chain(State, ("node", lambda state: state.model_dump(mode="json")), store=store).invoke({"x": 1}, ANN)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("schema", [Lazy, Eager])
@pytest.mark.parametrize("how", ["subgraph", "called", "sent", "one sent"])
def test_no_entry_is_saved_in_a_thread(schema, how, through):
    def ask(state):
        interrupt("go on?")
        return {"x": state["facts"]["k1"]}

    def route(state):
        given = {"k1": state["facts"]["k1"]} if how == "one sent" else state["facts"]
        return Send("work", {"facts": given}) if "sent" in how else "work"

    with fresh_backend("sqlite") as backend:
        store = backend["store"]
        seed(store)
        store.put(FACTS, "k1", {"text": "a secret"})
        inner = chain(Plain, ("pass", lambda state: {**state}), ask)
        work = {"subgraph": inner, "called": lambda state: inner.invoke({**state})}.get(how, ask)
        builder = StateGraph(schema).add_node("work", work).add_conditional_edges(START, route)
        graph = builder.compile(**backend)
        chunks = through(graph).stream({"x": 0}, ANN, stream_mode=["values", "tasks"], subgraphs=True)
        assert schema is Eager or "the entries of" not in repr(chunks)
        assert "a secret" not in repr(graph.export_scope(user_id="ann")["threads"])
        store.put(FACTS, "k1", {"text": "newer"})
        assert through(graph).invoke(Command(resume=True), ANN) == {"x": {"text": "newer"}}


def test_a_lazy_scope_is_exported_and_forgotten(backend):
    graph = chain(Lazy, ("count", lambda state: {"x": len(state["facts"])}), **backend)
    assert graph.invoke({"facts": {"k": {"n": 1}}}, ANN) == {"x": 1}
    assert [entry["value"] for entry in graph.export_scope(user_id="ann")["entries"]] == [{"n": 1}]
    graph.forget_scope(user_id="ann")
    assert graph.invoke({}, ANN) == {"x": 0}


# Changes during a pause

READS = {
    "get": lambda facts: facts.get("k0") or facts["k1"],
    "search": lambda facts: next(iter(facts.search(limit=2).values())),
    "filter": lambda facts: next(iter(facts.search(filter={"n": {"$lt": 2}}).values())),
}


@pytest.mark.parametrize("how", READS)
@pytest.mark.parametrize("deleted", ["k0", "k99"])
def test_an_answer_is_for_what_the_node_had_read(how, deleted, backend):
    def pay(state):
        bill = READS[how](state["facts"])["n"]
        return {"x": [bill, interrupt(f"Pay {bill}? ({next(CLOCK)})")]}

    seed(backend["store"])
    graph = chain(Lazy, pay, **backend)
    graph.invoke({}, ANN)
    backend["store"].delete(FACTS, deleted)
    result = graph.invoke(Command(resume="yes"), ANN)
    if deleted == "k0":
        assert result["__interrupt__"][0].value.startswith("Pay 1?")
        assert graph.invoke(Command(resume="no"), ANN) == {"x": [1, "no"]}
    else:
        assert result == {"x": [0, "yes"]}


def test_reads_after_an_answer_do_not_cost_a_retry_that_answer():
    failures = [ConnectionError()]

    def node(state):
        first = state["facts"]["k0"], interrupt(next(CLOCK))
        second = state["facts"]["k1"]
        if failures:
            raise failures.pop()
        return {"x": [*first, second, interrupt(next(CLOCK))]}

    store = MemoryStore()
    seed(store)
    builder = StateGraph(Lazy).add_node(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph = builder.add_edge(START, "node").compile(MemorySaver(), store=store)
    graph.invoke({}, ANN)
    graph.invoke(Command(resume="a"), ANN)
    assert graph.invoke(Command(resume="b"), ANN) == {"x": [{"n": 0}, "a", {"n": 1}, "b"]}


@pytest.mark.parametrize("changed", [None, "k1", "k2", "k99"])
def test_a_saved_call_is_repeated_only_for_what_others_changed(changed, backend):
    calls = []

    def count(state):
        calls.append(state["x"])
        return {"usage": {"k1": {"n": 1}}}

    def node(state):
        inner.invoke({"x": [state["usage"].search(limit=3), next(CLOCK)]})
        interrupt("go on?")

    inner = chain(Lazy, count)
    seed(backend["store"])
    graph = chain(Lazy, node, **backend)
    graph.invoke({}, ANN)
    if changed:
        backend["store"].put(USAGE, changed, {"n": 70})
    assert "__interrupt__" not in graph.invoke(Command(resume=True), ANN)
    assert len(calls) == (2 if changed in ("k1", "k2") else 1)


def test_each_tool_answers_for_its_own_reads():
    class State(MessagesState):
        facts: Annotated[dict, SharedValue.on("user_id", lazy=True)]

    @tool
    def pay(bill: str, runtime: ToolRuntime) -> str:
        """Pay a bill."""
        return interrupt([bill, runtime.state["facts"][bill], next(CLOCK)])

    calls = [{"name": "pay", "args": {"bill": bill}} for bill in ("k1", "k2")]
    model = ScriptedModel(lambda messages: "done" if messages[1:] else AIMessage(tool_calls=calls))
    store = MemoryStore()
    seed(store)
    agent = create_agent(model, [pay], state_schema=State, checkpointer=MemorySaver(), store=store)
    asked = agent.invoke({"messages": "pay"}, ANN)["__interrupt__"]
    store.put(FACTS, "k2", {"n": 5000})
    [again] = agent.invoke(Command(resume={each.id: "yes" for each in asked}), ANN)["__interrupt__"]
    assert again.value[:2] == ["k2", {"n": 5000}]


# Many entries of an eager key


@pytest.mark.parametrize("kind", DATABASES)
def test_a_kept_copy_follows_other_writers_and_decodes_only_their_changes(kind, decoded):
    def node(state):
        facts = state["facts"]
        return {"x": [len(facts), list(facts)[-1], facts.get("k1")], "facts": {"k2": {"n": next(CLOCK)}}}

    def turn():
        decoded.clear()
        seen = graph.invoke({}, ANN)["x"]
        assert len(decoded) < 5
        return seen

    with fresh_place(kind) as place, place.saver() as saver, place.store() as store, place.store() as other:
        seed(store)
        graph = chain(Eager, node, checkpointer=saver, store=store)
        graph.invoke({}, ANN)
        assert turn() == [150, "k149", {"n": 1}]
        other.batch([PutOp(FACTS, "k1", {"n": -1}), PutOp(FACTS, "new", {})])
        assert turn() == [151, "new", {"n": -1}]
        other.delete(FACTS, "k1")
        assert turn() == [150, "new", None]
        other.put(FACTS, "new", {}, ttl=1e-9)
        assert turn() == [149, "k149", None]
        assert graph.invoke({"facts": {"own": {}}}, thread("2", user_id="bob")) == {"x": [1, "own", None]}
        other.erase([FACTS], [])
        other.put(FACTS, "only", {})
        assert turn() == [1, "only", None]


def test_an_unchanged_namespace_is_not_read_again(backend):
    store = backend["store"]
    seed(store)
    version = store.entries_since(FACTS, None).version
    assert store.entries_since(FACTS, version)[:2] == ({}, False)
    store.put(FACTS, "k1", [])
    assert store.entries_since(FACTS, version)[:2] == ({"k1": b"[]"}, False)
