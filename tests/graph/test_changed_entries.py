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


@pytest.mark.parametrize(("asks", "named"), [("before", "bill {}"), ("inside", "bill {}"), ("after", "{}")])
def test_a_loop_whose_calls_delete_their_entries_makes_each_call(asks, named, backend, store):
    store.put(BILLS, "$7", {"due": True})
    paid = []

    def settle(state):
        if asks == "inside":
            interrupt(state["x"])
        paid.append(state["x"].removeprefix("bill "))
        return {"bills": {paid[-1]: None}}

    pay = chain(State, settle)

    def pay_all(state):
        for bill in state["bills"]:
            if asks == "before":
                interrupt(bill)
            pay.invoke({"x": named.format(bill)})
            if asks == "after":
                interrupt(bill)

    graph = chain(State, pay_all, **backend)
    result = graph.invoke({}, ANN)
    while asked(result):
        result = graph.invoke(Command(resume=True), ANN)
    assert paid == ["$5", "$5000", "$7"]


@pytest.mark.parametrize("changed_by", ["its own call", "another thread", "an edit"])
def test_a_graph_does_not_get_the_saved_result_of_another(changed_by, backend):
    def onboard(state):
        return {"x": "welcome", "bills": {"plan": {}} if changed_by == "its own call" else {}}

    def order(state):
        return {"x": "ordered"}

    def serve(state):
        is_known = state["bills"] or state.get("x")
        said = chain(State, order if is_known else onboard).invoke({"x": "tea"})["x"]
        interrupt("?")
        return {"paid": [said]}

    graph = chain(State, serve, **backend)
    graph.invoke({}, ANN)
    if changed_by == "another thread":
        backend["store"].put(BILLS, "plan", {})
    update = {"x": "known"} if changed_by == "an edit" else None
    assert graph.invoke(Command(resume=True, update=update), ANN)["paid"] == ["ordered"]


def test_a_call_that_is_given_the_entries_is_made_again_with_the_new_ones(backend, store):
    class Plain(TypedDict, total=False):
        x: Any
        bills: dict

    first = chain(Plain, ("first", lambda state: {"x": next(iter(state["bills"]))}))
    graph = chain(
        State,
        ("pay", lambda state: {"x": interrupt(first.invoke({"bills": state["bills"]})["x"])}),
        **backend,
    )
    assert asked(graph.invoke({}, ANN)) == ["$5"]
    store.delete(BILLS, "$5")
    assert asked(graph.invoke(Command(resume=True), ANN)) == ["$5000"]


def test_in_a_group_chat_a_saved_call_does_not_bring_one_users_entries_to_the_next(backend, store):
    reader = chain(State, ("read", lambda state: {"x": list(state["bills"])}))

    def save(state):
        mine = reader.invoke({})["x"]
        interrupt("Save?")
        return {"x": mine}

    graph = chain(State, save, thread_owner=(), **backend)
    graph.invoke({}, ANN)
    assert graph.invoke(Command(resume=True), thread(user_id="bob"))["x"] == []


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("deleted", [False, True])
def test_what_an_unsaved_graph_reads_counts_for_its_caller(lazy, deleted, backend, store):
    class Plain(TypedDict, total=False):
        x: Any

    class Bills(Plain):
        bills: Annotated[dict, SharedValue.on("user_id", lazy=lazy)]

    drafts = count()
    first = chain(Bills, ("first", lambda state: {"x": next(iter(state["bills"]))}), checkpointer=False)
    graph = chain(
        Plain, ("pay", lambda state: {"x": interrupt([first.invoke({})["x"], next(drafts)])}), **backend
    )
    graph.invoke({}, ANN)
    if deleted:
        store.delete(BILLS, "$5")
    assert asked(graph.invoke(Command(resume=True), ANN)) == ([["$5000", 1]] if deleted else [])


def test_after_an_edit_the_answer_to_a_second_question_does_not_go_to_the_first(backend):
    def close(state):
        return {"messages": f"{interrupt('Delete the account?')}, {interrupt('Send a receipt?')}"}

    graph = chain(MessagesState, close, **backend)
    graph.invoke({"messages": "close it"}, ANN)
    graph.invoke(Command(resume=False), ANN)
    graph.update_state(ANN, {"messages": "wait"})
    assert asked(graph.invoke(Command(resume=True), ANN)) == ["Delete the account?"]
    graph.invoke(Command(resume=False), ANN)
    assert graph.invoke(Command(resume=True), ANN)["messages"][-1].text == "False, True"
