"""No live object crosses between runs, nodes, routers, tools and streams."""

import operator
import threading
from collections import deque
from copy import copy
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import pytest
from pydantic import BaseModel, PrivateAttr, TypeAdapter, validate_call
from typing_extensions import TypedDict

from sharedgraph import (
    START,
    AgentState,
    AIMessage,
    CachePolicy,
    HumanMessage,
    MemoryCache,
    MemorySaver,
    MessagesState,
    RetryPolicy,
    ScriptedModel,
    Send,
    StateGraph,
    ToolRuntime,
    create_agent,
    tool,
)
from tests.support import chain, side_by_side, thread


class State(TypedDict, total=False):
    x: Any
    saw: Annotated[list, operator.add]


class Basket(BaseModel):
    items: list


class Private(BaseModel):
    _items: list = PrivateAttr(default_factory=lambda: [1])


@dataclass(frozen=True, slots=True)
class Box:
    items: list


@dataclass(frozen=True)
class Crate:
    items: list


class Pair(NamedTuple):
    items: list


SHAPES = {
    "list": (lambda: [1], lambda x: x),
    "nested": (lambda: {"a": [{"b": [1]}]}, lambda x: x["a"][0]["b"]),
    "table": (lambda: [{"a": 1}] * 40 + [{"a": [1]}], lambda x: x[-1]["a"]),
    "bare dataclass": (lambda: Crate([1]), lambda x: x.items),
    "extra field": (lambda: Basket.model_validate({"items": [], "a": [1]}, extra="allow"), lambda x: x.a),
    "tuple": (lambda: ([1],), lambda x: x[0]),
    "deque": (lambda: deque([[1]]), lambda x: x[0]),
    "model": (lambda: Basket(items=[1]), lambda x: x.items),
    "private attribute": (Private, lambda x: x._items),
    "dataclass": (lambda: Box([1]), lambda x: x.items),
    "named tuple": (lambda: Pair([1]), lambda x: x.items),
    "message": (lambda: [AIMessage("", additional_kwargs={"a": [1]})], lambda x: x[0].additional_kwargs["a"]),
}


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_an_edit_in_place_reaches_no_later_node_and_not_the_input(shape, saved, through):
    make, inner = SHAPES[shape]
    given = {"x": make()}
    graph = chain(
        State,
        ("edit", lambda state: inner(state["x"]).append("edit")),
        ("look", lambda state: {"saw": inner(state["x"])}),
        checkpointer=MemorySaver() if saved else None,
    )
    result = through(graph).invoke(given, thread())
    assert result == {"x": make(), "saw": [1]}
    inner(result["x"]).append("edit")
    assert given == {"x": make()}


def test_the_rows_of_a_long_flat_table_are_copied():
    rows = [{"id": id} for id in range(40)]
    result = chain(State, ("edit", lambda state: state["x"][0].clear())).invoke({"x": rows})
    result["x"][1].clear()
    assert [rows[0], rows[1], result["x"][0]] == [{"id": 0}, {"id": 1}, {"id": 0}]


@dataclass
class Fields:
    x: Any


class Holder(BaseModel):
    fields: Fields


def x_of(fields: Fields):
    return fields.x


READS = {
    "get": lambda state: state.get("x"),
    "setdefault": lambda state: state.setdefault("x"),
    "pop": lambda state: state.pop("x"),
    "popitem": lambda state: dict([state.popitem(), state.popitem()])["x"],
    "values": lambda state: next(value for value in state.values() if value),
    "items": lambda state: dict(state.items())["x"],
    "dict": lambda state: dict(state)["x"],
    "spread": lambda state: {**state}["x"],
    "keywords": lambda state: (lambda x, **_: x)(**state),
    "copy": lambda state: state.copy()["x"],
    "copy module": lambda state: copy(state)["x"],
    "or": lambda state: (state | {})["x"],
    "reflected or": lambda state: ({} | state)["x"],
    "validated as a dataclass": lambda state: TypeAdapter(Fields).validate_python(state).x,
    "a model's dataclass": lambda state: Holder(fields=state).fields.x,
    "a validated argument": validate_call(x_of),
}


@pytest.mark.parametrize("how", READS)
def test_every_way_to_read_the_state_gives_a_copy(how):
    graph = chain(State, ("edit", lambda state: READS[how](state)["a"].append("edit")))
    assert graph.invoke({"x": {"a": [1]}})["x"] == {"a": [1]}


def test_a_node_sees_its_own_edit_and_may_return_it():
    def edit(state):
        state["x"]["a"].append(2)
        return state

    assert chain(State, edit).invoke({"x": {"a": [1]}})["x"] == {"a": [1, 2]}


@pytest.mark.parametrize("kind", ["dict", "model", "dataclass"])
def test_siblings_do_not_see_each_others_edits(kind):
    class Model(BaseModel):
        x: Any = None
        saw: Annotated[list, operator.add] = []

    @dataclass
    class Plain:
        x: Any = None
        saw: Annotated[list, operator.add] = field(default_factory=list)

    both = threading.Barrier(2, timeout=20)

    def node(name):
        def edit(state):
            mine = state["x"] if kind == "dict" else state.x
            mine["a"].append(name)
            both.wait()
            return {"saw": [mine["a"]]}

        edit.__name__ = name
        return edit

    graph = side_by_side({"dict": State, "model": Model, "dataclass": Plain}[kind], node("a"), node("b"))
    assert graph.invoke({"x": {"a": []}})["saw"] == [["a"], ["b"]]


def test_each_send_each_router_and_each_attempt_gets_its_own():
    failures = [RuntimeError()]

    def work(job):
        job["x"]["a"].append("edit")
        if failures:
            raise failures.pop()
        return {"saw": job["x"]["a"]}

    def route(state):
        sends = [Send("work", state), Send("work", {**state})]
        return sends

    builder = StateGraph(State).add_node(work, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    builder.add_conditional_edges(START, lambda state: state["x"]["a"].append("router") or [])
    graph = builder.add_conditional_edges(START, route).compile()
    assert graph.invoke({"x": {"a": []}}) == {"x": {"a": []}, "saw": ["edit", "edit"]}


def test_what_a_node_keeps_of_its_update_is_not_the_state():
    kept = {"a": [1]}
    graph = chain(State, ("give", lambda state: {"x": kept}), ("edit", lambda state: kept["a"].append(2)))
    assert graph.invoke({})["x"] == {"a": [1]}


@pytest.mark.parametrize("mode", ["values", "updates"])
def test_the_reader_of_a_stream_cannot_change_the_run(mode):
    graph = chain(State, ("give", lambda state: {"x": {"a": [1]}}), ("look", lambda s: {"saw": s["x"]["a"]}))
    for chunk in graph.stream({}, stream_mode=mode):
        last = chunk.get("give") or chunk.get("look") or chunk
        if "x" in last:
            last["x"]["a"].append("edit")
    assert last["saw"] == [1]


def test_a_called_graphs_result_is_the_callers_own():
    inner = chain(State, ("noop", lambda state: None))
    graph = chain(State, ("call", lambda state: inner.invoke(state)["x"]["a"].append("edit")))
    assert graph.invoke({"x": {"a": [1]}})["x"] == {"a": [1]}


def test_tools_do_not_see_each_others_edits():
    class Shop(AgentState):
        basket: dict

    @tool
    def add(item: str, runtime: ToolRuntime) -> str:
        """Edit the state in place."""
        runtime.state["basket"]["items"].append(item)
        return ",".join(runtime.state["basket"]["items"])

    calls = [{"name": "add", "args": {"item": item}} for item in "ab"]
    agent = create_agent(ScriptedModel([AIMessage(tool_calls=calls), "done"]), [add], state_schema=Shop)
    result = agent.invoke({"messages": "hi", "basket": {"items": []}})
    assert [message.text for message in result["messages"][2:4]] == ["a", "b"]
    assert result["basket"] == {"items": []}


def test_what_is_not_data_is_shared_in_an_unsaved_state():
    lock = threading.Lock()
    loop = []
    loop.append(loop)
    result = chain(State, ("noop", lambda state: {"x": state["x"]})).invoke(
        {"x": [{"lock": lock}, Box(lock)]}
    )
    assert result["x"][0]["lock"] is result["x"][1].items is lock
    copied = chain(State, ("noop", lambda state: {"x": state["x"]})).invoke({"x": loop})["x"]
    assert copied[0] is copied is not loop


def test_one_message_object_can_be_sent_and_returned_many_times(backend):
    question = HumanMessage("Q")
    answer = AIMessage("A")
    graph = chain(MessagesState, ("faq", lambda state: {"messages": [answer]}), **backend)
    for _ in range(2):
        result = graph.invoke({"messages": [question]}, thread())
    assert [message.text for message in result["messages"]] == ["Q", "A", "Q", "A"]


@pytest.mark.parametrize("id", [None, "from-the-provider"])
def test_a_cached_reply_is_appended_again(id, backend):
    calls = []

    def faq(state):
        calls.append(1)
        return {"messages": [AIMessage("A", id=id)]}

    builder = StateGraph(MessagesState).add_node(faq, cache_policy=CachePolicy(key_func=lambda state: 1))
    graph = builder.add_edge(START, "faq").compile(cache=MemoryCache(), **backend)
    for _ in range(3):
        result = graph.invoke({"messages": "Q"}, thread())
    assert ([message.text for message in result["messages"]], calls) == (["Q", "A"] * 3, [1])
    assert graph.get_state(thread()).values == result
