import asyncio
import operator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any
from uuid import UUID

import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

from sharedgraph import (
    END,
    START,
    CachePolicy,
    Command,
    ConfigError,
    InvalidUpdateError,
    MemoryCache,
    MissingScopeError,
    RetryPolicy,
    ScopeMismatchError,
    Send,
    SerializationError,
    SharedValue,
    StateGraph,
    interrupt,
)
from tests.support import chain, side_by_side, thread


def add(stored, change):
    return {"n": (stored or {"n": 0})["n"] + change["n"]}


class State(TypedDict):
    put: Any
    saw: Any
    info: Annotated[dict, SharedValue.on("user_id")]
    counts: Annotated[dict, SharedValue.on("user_id", reducer=add)]


def write(state):
    return {"info": state.get("put") or {}}


def look(state):
    return {"saw": state["info"]}


def count(state):
    return {"counts": {"runs": {"n": 1}}}


def stored(backend, user, key="info"):
    return {
        item.key: item.value for item in backend["store"].search(("scoped", "user_id", key, user), limit=100)
    }


def test_entries_follow_their_user_and_nobody_else(backend, through):
    graph = through(chain(State, write, look, **backend))
    facts = {f"fact{i}": {"n": i} for i in range(15, 0, -1)}
    assert graph.invoke({"put": facts}, thread("a", user_id="10")) == {"put": facts, "saw": facts}
    assert list(graph.invoke({}, thread("b", user_id=10))["saw"].items()) == list(facts.items())
    assert graph.invoke({}, thread("c", user_id="1"))["saw"] == {}
    assert stored(backend, "10") == facts
    assert all("info" not in snapshot.values for snapshot in graph.get_state_history(thread("a")))


def test_an_overwrite_keeps_its_place_and_none_deletes(backend, through):
    graph = through(chain(State, write, look, **backend))
    graph.invoke({"put": {"c": [1], "b": {}, "a": {}}}, thread("1", user_id=0))
    now = graph.invoke({"put": {"b": None, "c": [2], "never": None}}, thread("2", user_id=0))["saw"]
    later = graph.invoke({}, thread("3", user_id=0))["saw"]
    assert list(now.items()) == list(later.items()) == [("c", [2]), ("a", {})]


def test_shared_keys_are_in_updates_but_not_in_values(backend):
    graph = chain(State, write, **backend)
    chunks = list(graph.stream({"put": {"a": {}}}, thread(user_id="1"), stream_mode=["updates", "values"]))
    assert chunks[1:] == [("updates", {"write": {"info": {"a": {}}}}), ("values", {"put": {"a": {}}})]


def test_no_two_scopes_collide(backend):
    class Both(TypedDict):
        put: Any
        saw: Any
        info: Annotated[dict, SharedValue.on("org_id", "user_id")]

    graph = chain(Both, look, write, **backend)
    scopes = [
        ("a", "b.c"),
        ("a.b", "c"),
        ("a:b", "c"),
        ("a", "b:c"),
        ("a", "%"),
        ("A", "%"),
        (UUID(int=1), 0),
    ]
    for round in range(2):
        for index, (org, user) in enumerate(scopes):
            result = graph.invoke(
                {"put": {"me": [index]}}, thread(f"{round}-{index}", org_id=org, user_id=user)
            )
            assert result["saw"] == ({"me": [index]} if round else {})


@dataclass
class Context:
    user_id: Any


def test_scope_comes_from_the_context_too(backend, through):
    graph = through(chain(State, write, look, **backend))
    graph.invoke({"put": {"a": {}}}, thread("1"), context=Context(7))
    assert graph.invoke({}, thread("2", user_id="7"), context={"user_id": 7})["saw"] == {"a": {}}
    with pytest.raises(ScopeMismatchError, match="'8' in configurable but 7 in the context"):
        graph.invoke({}, thread("3", user_id="8"), context=Context(7))
    with pytest.raises(ScopeMismatchError):
        graph.get_state(thread("1"), context=Context(8))


@pytest.mark.parametrize(
    "scope", [{}, {"user_id": ""}, {"user_id": None}, {"user_id": True}, {"user_id": 1.0}]
)
def test_a_run_needs_a_scope(scope, backend, through):
    graph = through(chain(State, write, **backend))
    with pytest.raises(MissingScopeError, match="user_id"):
        graph.invoke({}, thread(**scope))
    assert graph.get_state_history(thread()) == []


def test_a_run_needs_a_store():
    with pytest.raises(ConfigError, match=r'"info" needs a store.*store='):
        chain(State, write).invoke({}, thread(user_id="1"))


@pytest.mark.parametrize(
    ("update", "error", "cause"),
    [
        ({"good": {}, "bad": "text"}, InvalidUpdateError, "is str, but an entry is an object or a list"),
        ({5: {}}, InvalidUpdateError, "must be non-empty text"),
        (["a"], InvalidUpdateError, "takes a dict of entries"),
        ({"good": {}, "bad": [print]}, SerializationError, "builtin_function"),
    ],
)
def test_a_bad_entry_changes_nothing(update, error, cause, backend, through):
    graph = through(chain(State, ("bad", lambda state: {"info": update, "saw": 1}), **backend))
    with pytest.raises(error, match=cause):
        graph.invoke({"put": 1}, thread(user_id="1"))
    assert stored(backend, "1") == {}
    assert graph.get_state(thread()).values == {"put": 1}


def test_a_thread_has_an_owner(backend, through):
    graph = through(chain(State, look, **backend))
    graph.invoke({"put": "private"}, thread(user_id="1"))
    other = thread(user_id="2")
    for call, args in [
        ("invoke", ({}, other)),
        ("get_state", (other,)),
        ("get_state_history", (other,)),
        ("update_state", (other, {"put": 1})),
        ("invoke", (Command(resume=1), other)),
    ]:
        with pytest.raises(ScopeMismatchError, match='does not belong to user_id "2"'):
            getattr(graph, call)(*args)
    with pytest.raises(MissingScopeError):
        graph.get_state(thread(user_id=None))
    own = graph.get_state(thread())
    assert own.values["put"] == "private"
    assert own.config["configurable"]["user_id"] == "1"
    assert graph.invoke({}, own.config)["put"] == "private"


class Plain(TypedDict):
    saw: Any


def test_the_owner_holds_for_any_graph_on_that_saver(backend):
    chain(State, look, **backend).invoke({}, thread(user_id="1"))
    unscoped = chain(Plain, ("noop", lambda state: None), **backend)
    with pytest.raises(ScopeMismatchError):
        unscoped.invoke({}, thread(user_id="2"))


@pytest.mark.parametrize("how", ["named", "node", "called"])
def test_a_graph_without_shared_keys_can_have_an_owner(how, backend):
    inner = chain(State, look)
    node = {"named": lambda state: None, "node": inner, "called": lambda state: inner.invoke({})}[how]
    graph = chain(Plain, ("step", node), thread_owner=("user_id",) if how == "named" else None, **backend)
    graph.invoke({}, thread(user_id="1"))
    with pytest.raises(ScopeMismatchError):
        graph.get_state(thread(user_id="2"))


def test_a_pending_write_keeps_its_scope_whoever_resumes(backend, through):
    def ask(state):
        return {"info": {"answer": [interrupt("?")]}}

    graph = through(side_by_side(State, write, ask, thread_owner=(), **backend))
    graph.invoke({"put": {"mine": {}}}, thread(user_id="1"))
    assert stored(backend, "1") == {}
    chunks = graph.stream(Command(resume="yes"), thread(user_id="2"))
    assert "mine" not in repr(chunks)
    assert (stored(backend, "1"), stored(backend, "2")) == ({"mine": {}}, {"answer": ["yes"]})


class Fact(BaseModel):
    text: str
    weight: int = 1


class Typed(TypedDict):
    put: Any
    saw: Any
    info: Annotated[dict[str, Fact], SharedValue.on("user_id")]


def test_typed_entries_are_validated_and_stored_as_plain_data(backend, through):
    graph = through(chain(Typed, write, look, **backend))
    saw = graph.invoke({"put": {"a": {"text": "x"}, "b": Fact(text="y")}}, thread("1", user_id="1"))["saw"]
    assert (
        saw == graph.invoke({}, thread("2", user_id="1"))["saw"] == {"a": Fact(text="x"), "b": Fact(text="y")}
    )
    assert stored(backend, "1")["a"] == {"text": "x", "weight": 1}
    spoiled = Fact(text="z")
    spoiled.weight = "heavy"
    for bad in ({"weight": 2}, spoiled):
        with pytest.raises(InvalidUpdateError, match=r"entry 'c'.*(text|weight)"):
            graph.invoke({"put": {"c": bad}}, thread("3", user_id="1"))


@pytest.mark.parametrize("schema", [State, Typed])
@pytest.mark.parametrize(
    ("hand_back", "outcome"),
    [("as given", "other"), ("equal copy", "first"), ("edited", "edited"), ("edited, not returned", "other")],
)
def test_only_a_new_or_edited_entry_is_a_write(schema, hand_back, outcome, backend):
    namespace = ("scoped", "user_id", "info", "1")
    backend["store"].put(namespace, "a", {"text": "first"})

    def node(state):
        backend["store"].put(namespace, "a", {"text": "other"})
        entry = state["info"]["a"]
        if hand_back.startswith("edited"):
            (entry if schema is State else vars(entry))["text"] = "edited"
        if hand_back == "equal copy":
            return {"info": {"a": {"text": "first"}}}
        return None if hand_back.endswith("returned") else {**state}

    chain(schema, node, **backend).invoke({}, thread(user_id="1"))
    assert stored(backend, "1")["a"]["text"] == outcome


def test_under_a_reducer_an_edited_entry_is_refused(backend):
    def edit(state):
        state["counts"]["runs"]["n"] += 1
        return state

    chain(State, count, ("same", lambda state: state), **backend).invoke({}, thread("1", user_id="1"))
    with pytest.raises(InvalidUpdateError, match="edited in place"):
        chain(State, edit, **backend).invoke({}, thread("2", user_id="1"))
    assert stored(backend, "1", "counts") == {"runs": {"n": 1}}


def test_a_reducer_survives_concurrent_threads(backend):
    graph = chain(State, count, **backend)

    async def on_a_loop():
        await asyncio.gather(*[graph.ainvoke({}, thread(f"a{i}", user_id="1")) for i in range(100)])

    with ThreadPoolExecutor(8) as pool:
        runs = [pool.submit(graph.invoke, {}, thread(f"s{i}", user_id="1")) for i in range(100)]
        asyncio.run(on_a_loop())
    assert [run.result() for run in runs] == [{}] * 100
    assert stored(backend, "1", "counts") == {"runs": {"n": 200}}


def test_a_failing_reducer_undoes_its_whole_step(backend, through):
    def bad(state):
        return {"counts": {"runs": {"n": state["put"]["a"][0]}}, "saw": 1}

    graph = through(side_by_side(State, write, bad, **backend))
    with pytest.raises(InvalidUpdateError, match=r'reducer raised TypeError.*node "bad"'):
        graph.invoke({"put": {"a": ["x"]}}, thread(user_id="1"))
    assert stored(backend, "1") == {}
    snapshot = graph.get_state(thread())
    assert (snapshot.next, snapshot.values) == (("bad",), {"put": {"a": ["x"]}})


def flaky(times):
    failures = [RuntimeError("flaky")] * times

    def fail(state):
        if failures:
            raise failures.pop()

    return fail


def test_a_finished_siblings_write_lands_once_when_the_step_completes(backend, through):
    graph = through(side_by_side(State, count, flaky(2), **backend))
    for given in ({}, None):
        with pytest.raises(RuntimeError):
            graph.invoke(given, thread(user_id="1"))
        assert stored(backend, "1", "counts") == {}
    graph.invoke(None, thread(user_id="1"))
    graph.invoke(None, thread(user_id="1"))
    assert stored(backend, "1", "counts") == {"runs": {"n": 1}}


@pytest.mark.parametrize("saved", [True, False])
@pytest.mark.parametrize("fails", ["inside", "after", "two deep"])
def test_retrying_the_node_around_a_subgraph_does_not_repeat_its_writes(saved, fails, backend, through):
    fail = flaky(2)
    inner = chain(State, count, ("maybe", (lambda state: None) if fails == "after" else fail))
    node = {
        "inside": inner,
        "after": lambda state: (inner.invoke({}), fail(state))[0],
        "two deep": chain(State, ("middle", inner)),
    }[fails]
    builder = StateGraph(State).add_node(
        "outer", node, retry_policy=RetryPolicy(initial_interval=0, jitter=False)
    )
    graph = builder.add_edge(START, "outer").compile(**backend if saved else {"store": backend["store"]})
    through(graph).invoke({}, thread(user_id="1"))
    assert stored(backend, "1", "counts") == {"runs": {"n": 1}}


def test_routers_and_parents_see_fresh_writes(backend, through):
    class Logged(State):
        log: Annotated[list, operator.add]

    seen = []

    def route(state):
        seen.append(state["counts"]["runs"]["n"])
        return ["count", "inner", "look"][len(seen)]

    builder = StateGraph(Logged).add_node(count).add_node("inner", chain(State, count))
    builder.add_node("look", lambda state: {"saw": state["counts"]}).add_edge(START, "count").add_edge(
        "look", END
    )
    builder.add_conditional_edges("count", route).add_conditional_edges("inner", route)
    assert through(builder.compile(**backend)).invoke({}, thread(user_id="1"))["saw"] == {"runs": {"n": 2}}
    assert seen == [1, 2]


def test_input_commands_and_update_state_write_but_nested_input_does_not(backend, through):
    inner = chain(State, look)

    def nested(state):
        interrupt("?")
        return inner.invoke({"info": {"nested": {}}}, {"configurable": {"user_id": "2"}})

    graph = through(chain(State, nested, **backend))
    graph.invoke({"info": {"input": {}}}, thread(user_id="1"))
    assert graph.invoke(Command(resume=1, update={"info": {"command": {}}}), thread(user_id="1"))["saw"] == {}
    graph.update_state(thread(), {"info": {"edit": {}}})
    assert (list(stored(backend, "1")), stored(backend, "2")) == (["input", "command", "edit"], {})


def test_the_cache_keeps_users_apart(backend, through):
    calls = []

    def who(state, config):
        calls.append(config["configurable"]["user_id"])
        return {"saw": calls[-1]}

    builder = StateGraph(State).add_node(who, cache_policy=CachePolicy(key_func=lambda state: "same"))
    graph = through(builder.add_edge(START, "who").compile(cache=MemoryCache(), **backend))
    assert [graph.invoke({}, thread(i, user_id=user))["saw"] for i, user in enumerate("abab")] == list("abab")
    assert calls == ["a", "b"]


def seed(backend, user="1"):
    backend["store"].put(("scoped", "user_id", "counts", user), "runs", {"n": 5})


def hand_back(state):
    interrupt("?")
    return {**state}


class Unshared(TypedDict):
    counts: dict


def handed_on(how):
    builder = StateGraph(State)
    if how == "send":
        return builder.add_node(hand_back).add_conditional_edges(
            START, lambda state: Send("hand_back", state)
        )
    if how == "plain key of a subgraph":
        return builder.add_node("inner", chain(Unshared, hand_back)).add_edge(START, "inner")
    leave = ("leave", lambda state: Command(graph=Command.PARENT, update=hand_back(state)))
    return builder.add_node("inner", chain(State, leave)).add_edge(START, "inner")


@pytest.mark.parametrize("how", ["send", "plain key of a subgraph", "command for the parent"])
@pytest.mark.parametrize("resumer", ["1", "2"])
def test_an_entry_that_is_handed_on_and_back_is_no_write(how, resumer, backend, through):
    seed(backend)
    graph = through(handed_on(how).compile(thread_owner=(), **backend))
    graph.invoke({}, thread(user_id="1"))
    graph.invoke(Command(resume=1), thread(user_id=resumer))
    assert (stored(backend, "1", "counts"), stored(backend, "2", "counts")) == ({"runs": {"n": 5}}, {})


def test_a_send_can_carry_the_entry_that_its_node_wrote(backend):
    seed(backend)
    builder = (
        StateGraph(State).add_node(count).add_node("echo", lambda state: {**state}).add_edge(START, "count")
    )
    graph = builder.add_conditional_edges("count", lambda state: Send("echo", state)).compile(**backend)
    graph.invoke({}, thread(user_id="1"))
    assert stored(backend, "1", "counts") == {"runs": {"n": 6}}


def test_a_node_that_calls_a_graph_with_shared_keys_is_not_cached(backend):
    seed(backend)
    inner = chain(State, ("look", lambda state: {"saw": state["counts"]}))
    builder = StateGraph(Plain).add_node("call", lambda state: inner.invoke({}), cache_policy=CachePolicy())
    graph = builder.add_edge(START, "call").compile(cache=MemoryCache(), **backend)
    assert [graph.invoke({}, thread(user, user_id=user))["saw"] for user in "12"] == [{"runs": {"n": 5}}, {}]


def test_a_subgraph_that_saves_nothing_still_writes_once(backend, through):
    inner = chain(State, count, checkpointer=False)
    graph = through(chain(State, ("call", lambda state: hand_back(inner.invoke({}))), **backend))
    graph.invoke({}, thread(user_id="1"))
    graph.invoke(Command(resume=1), thread(user_id="1"))
    assert stored(backend, "1", "counts") == {"runs": {"n": 1}}


@pytest.mark.parametrize("saved", [True, False])
def test_a_retry_reruns_the_graphs_that_wrote_nothing(saved, backend):
    drafts = iter("abc")
    draft, counter = chain(Plain, ("draft", lambda state: {"saw": next(drafts)})), chain(State, count)

    def node(state):
        result = draft.invoke({})
        counter.invoke({})
        assert result["saw"] == "c"
        return result

    builder = StateGraph(State).add_node(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph = builder.add_edge(START, "node").compile(**backend if saved else {"store": backend["store"]})
    assert graph.invoke({}, thread(user_id="1")) == {"saw": "c"}
    assert stored(backend, "1", "counts") == {"runs": {"n": 1}}


def test_a_typed_entry_that_would_lose_fields_is_refused(backend):
    class Sourced(Fact):
        source: str

    graph = chain(Typed, ("write", lambda state: {"info": {"a": Sourced(text="x", source="y")}}), **backend)
    with pytest.raises(SerializationError, match="would not come back"):
        graph.invoke({}, thread(user_id="1"))
