"""An answer belongs to its interrupt, and a saved call to its input, when shared entries change meanwhile."""

import operator
from itertools import count
from typing import Annotated, Any

import pytest
from typing_extensions import TypedDict

from sharedgraph import AIMessage, Command, MessagesState, ResumeError, SharedValue, ToolNode, interrupt, tool
from tests.support import chain, thread

ANN = thread(user_id="ann")
BILLS = ("scoped", "user_id", "bills", "ann")


def add(stored, update):
    return {"n": (stored or {"n": 0})["n"] + update["n"]}


class State(TypedDict, total=False):
    x: Any
    paid: Annotated[list, operator.add]
    bills: Annotated[dict, SharedValue.on("user_id")]
    usage: Annotated[dict, SharedValue.on("user_id", reducer=add)]


@pytest.fixture
def store(backend):
    for bill in ("$5", "$5000"):
        backend["store"].put(BILLS, bill, {"due": True})
    return backend["store"]


def pay_first(state):
    bill = next(iter(state["bills"]))
    return {"paid": [bill] if interrupt(f"Pay {bill}?") else []}


def asked(result):
    return [each.value for each in result.get("__interrupt__", ())]


@pytest.mark.parametrize("where", ["node", "subgraph", "after an edit"])
def test_an_answer_is_not_used_for_another_question(where, backend, store, through):
    graph = through(
        chain(State, ("pay", chain(State, pay_first) if where == "subgraph" else pay_first), **backend)
    )
    [first] = graph.invoke({}, ANN)["__interrupt__"]
    if where == "after an edit":
        graph.update_state(ANN, {"x": 1})
    store.delete(BILLS, "$5")
    result = graph.invoke(Command(resume=True), ANN)
    assert (asked(result), result["paid"]) == (["Pay $5000?"], [])
    with pytest.raises(ResumeError):
        graph.invoke(Command(resume={first.id: True}), ANN)
    assert graph.invoke(Command(resume=False), ANN)["paid"] == []


def test_the_same_question_takes_its_answer_wherever_it_now_comes(backend, store):
    def pay_all(state):
        return {"paid": [bill for bill in sorted(state["bills"]) if interrupt(bill)]}

    graph = chain(State, pay_all, **backend)
    graph.invoke({}, ANN)
    assert asked(graph.invoke(Command(resume=True), ANN)) == ["$5000"]
    store.put(BILLS, "$1", {"due": True})
    assert asked(graph.invoke(Command(resume=False), ANN)) == ["$1"]
    assert graph.invoke(Command(resume=True), ANN) == {"paid": ["$1", "$5"]}


def test_a_new_draft_takes_its_answer_while_the_entries_are_the_same(backend, store):
    drafts = count()
    graph = chain(
        State, ("ask", lambda s: {"x": [interrupt(next(drafts)), interrupt(next(drafts))]}), **backend
    )
    graph.invoke({}, ANN)
    store.put(("scoped", "user_id", "bills", "bob"), "$1", {})
    graph.invoke(Command(resume="a"), ANN)
    assert graph.invoke(Command(resume="b"), ANN)["x"] == ["a", "b"]


def test_a_saved_call_is_only_for_the_same_input(backend, store):
    ran = []

    def charge(state):
        ran.append(state["x"])
        return {"x": f"receipt for {state['x']}", "usage": {"charges": {"n": 1}}}

    inner = chain(State, charge)

    def settle(state):
        receipts = [inner.invoke({"x": bill})["x"] for bill in state["bills"]]
        interrupt("Done?")
        return {"paid": receipts}

    graph = chain(State, settle, **backend)
    graph.invoke({}, ANN)
    store.delete(BILLS, "$5")
    store.put(BILLS, "$7", {"due": True})
    assert graph.invoke(Command(resume=True), ANN)["paid"] == ["receipt for $5000", "receipt for $7"]
    assert ran == ["$5", "$5000", "$7"]
    assert store.get(("scoped", "user_id", "usage", "ann"), "charges").value == {"n": 3}


def test_a_called_graphs_own_write_does_not_make_it_run_again(backend, store):
    times = count()
    inner = chain(
        State, ("count", lambda s: {"usage": {"calls": {"n": 1}}}), ("ask", lambda s: {"x": interrupt("?")})
    )
    graph = chain(State, ("call", lambda state: inner.invoke({"x": next(times)})), **backend)
    graph.invoke({}, ANN)
    assert graph.invoke(Command(resume="yes"), ANN)["x"] == "yes"
    assert store.get(("scoped", "user_id", "usage", "ann"), "calls").value == {"n": 1}


def test_calls_find_their_checkpoints_by_their_input_in_any_order(backend):
    order = ["a", "b"]
    inner = chain(State, ("echo", lambda state: {"x": state["x"].upper()}))

    def call(state):
        results = {name: inner.invoke({"x": name})["x"] for name in order}
        interrupt("?")
        return {"x": results}

    graph = chain(State, call, **backend)
    graph.invoke({}, ANN)
    order.reverse()
    assert graph.invoke(Command(resume=1), ANN)["x"] == {"a": "A", "b": "B"}


def test_a_tool_call_does_not_inherit_the_answer_of_the_one_in_its_place(backend, store):
    class Chat(MessagesState):
        bills: Annotated[dict, SharedValue.on("user_id")]

    @tool
    def pay(bill: str) -> str:
        """Ask the same of every bill."""
        return f"paid {bill}" if interrupt("Sure?") else "not paid"

    def act(state):
        call = {"name": "pay", "args": {"bill": next(iter(state["bills"]))}, "id": "1"}
        return {"messages": ToolNode([pay]).invoke([AIMessage(tool_calls=[call])])}

    graph = chain(Chat, act, **backend)
    graph.invoke({}, ANN)
    store.delete(BILLS, "$5")
    assert asked(graph.invoke(Command(resume=True), ANN)) == ["Sure?"]
