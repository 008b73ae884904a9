"""An answer belongs to its interrupt, and a saved call to its input, when shared entries change meanwhile."""

import json
import operator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Annotated, Any

import orjson
import pytest
from pydantic import BaseModel, TypeAdapter
from typing_extensions import TypedDict

from sharedgraph import (
    START,
    AgentState,
    AIMessage,
    Command,
    MessagesState,
    ResumeError,
    RetryPolicy,
    ScriptedModel,
    SharedValue,
    StateGraph,
    ToolMessage,
    ToolNode,
    ToolRuntime,
    create_agent,
    interrupt,
    tool,
)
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
def test_in_a_group_chat_a_question_that_names_its_user_is_put_to_each(lazy, backend):
    class Chat(TypedDict, total=False):
        x: Any
        bills: Annotated[dict, SharedValue.on("user_id", lazy=lazy)]

    def close(state, config):
        user = config["configurable"]["user_id"]
        return {"x": [interrupt("Which day?"), interrupt(f"Forget {user}?"), interrupt("Sure?")]}

    graph = chain(Chat, close, thread_owner=(), **backend)
    bob = thread(user_id="bob")
    graph.invoke({}, ANN)
    graph.invoke(Command(resume="Monday"), ANN)
    graph.invoke(Command(resume=True), ANN)
    assert asked(graph.invoke(Command(resume="sure"), bob)) == ["Forget bob?"]
    assert graph.invoke(Command(resume=False), bob)["x"] == ["Monday", False, "sure"]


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


def test_after_an_edit_of_a_tool_call_an_answer_to_the_old_one_is_refused(backend):
    @tool
    def pay(amount: int) -> str:
        """Pay."""
        return f"paid {amount}" if interrupt(f"Pay {amount}?") else "not paid"

    def reply(amount):
        call = {"name": "pay", "args": {"amount": amount}, "id": "1"}
        return {"messages": AIMessage(tool_calls=[call], id="reply")}

    graph = chain(MessagesState, ("model", lambda state: reply(5)), ("tools", ToolNode([pay])), **backend)
    [question] = graph.invoke({"messages": "pay"}, ANN)["__interrupt__"]
    graph.update_state(ANN, reply(5000))
    with pytest.raises(ResumeError):
        graph.invoke(Command(resume={question.id: True}), ANN)
    assert asked(graph.invoke(None, ANN)) == ["Pay 5000?"]
    with pytest.raises(ResumeError):
        graph.invoke(Command(resume={question.id: True}), ANN)


def count_elsewhere(store):
    store.update(("scoped", "user_id", "usage", "ann"), "turns", lambda stored: add(stored, {"n": 1}))


class BillsModel(BaseModel):
    bills: dict


@pytest.mark.parametrize(
    "bills_of", [operator.itemgetter("bills"), lambda s: BillsModel.model_validate(s).bills]
)
@pytest.mark.parametrize("books_read", [False, True])
def test_a_key_that_the_node_did_not_read_does_not_repeat_its_call(books_read, bills_of, backend, store):
    times = count()
    book = chain(
        State, ("book", lambda s: {"usage": {"bookings": {"n": 1}}, "x": books_read and len(s["usage"])})
    )

    def call(state):
        book.invoke({"x": [next(times), len(bills_of(state))]})
        interrupt("?")

    graph = chain(State, call, **backend)
    graph.invoke({}, ANN)
    count_elsewhere(store)
    assert not asked(graph.invoke(Command(resume=True), ANN))
    assert store.get(("scoped", "user_id", "usage", "ann"), "bookings").value == {"n": 1}


class Bills(TypedDict, total=False):
    x: Any
    bills: dict


@dataclass
class OnlyBills:
    bills: dict


READS = {
    "repr": lambda state: f"{state}",
    "the state itself": lambda state: state,
    "inside a list": lambda state: [state],
    "json": json.dumps,
    "in C": lambda state: orjson.dumps(state).decode(),
    "a copy": lambda state: state.copy(),
    "a dataclass": lambda state: TypeAdapter(OnlyBills).validate_python(state).bills,
    "a lent key": lambda state: chain(Bills, ("first", lambda s: {"x": min(s["bills"])})).invoke(state)["x"],
    "an unsaved graph": lambda state: chain(
        State, ("first", lambda s: {"x": min(s["bills"])}), checkpointer=False
    ).invoke({})["x"],
}


@pytest.mark.parametrize("how", READS)
def test_each_way_of_reading_a_key_counts(how, backend, store):
    graph = chain(State, ("ask", lambda state: {"x": interrupt(READS[how](state))}), **backend)
    graph.invoke({}, ANN)
    store.delete(BILLS, "$5")
    assert asked(graph.invoke(Command(resume=True), ANN))


DUMPS = {
    "bytes": orjson.dumps,
    "in a message": lambda state: [AIMessage(f"You know {orjson.dumps(state).decode()}", id="1")],
    "tidied": lambda state: orjson.dumps(state, option=orjson.OPT_INDENT_2 | orjson.OPT_SORT_KEYS).decode(),
    "parsed again": lambda state: orjson.loads(orjson.dumps(state)),
    "pydantic": lambda state: TypeAdapter(State).dump_json(state).decode(),
}


def show(state):
    return {"x": repr(state["x"])}


def calling(call, backend):
    def serve(state):
        said = call(state)
        interrupt("?")
        return {"x": said}

    return chain(State, serve, **backend)


@pytest.mark.parametrize("before", [[], ["the rent", "a café"]])
@pytest.mark.parametrize("how", DUMPS)
def test_a_call_is_made_again_if_its_input_is_a_dump_of_entries_that_changed(how, before, backend):
    for name in before:
        backend["store"].put(BILLS, name, {})
    inner = chain(State, show)
    graph = calling(lambda state: inner.invoke({"x": DUMPS[how](state)})["x"], backend)
    graph.invoke({}, ANN)
    backend["store"].put(BILLS, "water", {})
    assert "water" in graph.invoke(Command(resume=True), ANN)["x"]


def test_so_is_one_to_an_agent_with_a_dump_in_its_prompt(backend, store):
    def ask_agent(state):
        model = ScriptedModel(lambda messages: AIMessage(messages[0].text))
        agent = create_agent(model, [], system_prompt=orjson.dumps(state).decode())
        return agent.invoke({"messages": "hi"})["messages"][-1].text

    graph = calling(ask_agent, backend)
    graph.invoke({}, ANN)
    store.put(BILLS, "water", {})
    assert "water" in graph.invoke(Command(resume=True), ANN)["x"]


def test_so_is_one_whose_input_is_the_state_by_way_of_a_dump(backend, store):
    inner = chain(Bills, ("count", lambda state: {"x": len(state["bills"])}))
    graph = calling(lambda state: inner.invoke(orjson.loads(orjson.dumps(state)))["x"], backend)
    graph.invoke({}, ANN)
    store.put(BILLS, "water", {})
    assert graph.invoke(Command(resume=True), ANN)["x"] == 3


def test_an_input_that_only_has_a_keys_name_is_no_dump_of_it(backend):
    times = count()
    inner = chain(State, ("first", lambda state: {"x": state["x"]["at"]}))
    graph = calling(lambda _: inner.invoke({"x": {"at": next(times), "usage": {"tokens": 9}}})["x"], backend)
    graph.invoke({}, ANN)
    count_elsewhere(backend["store"])
    assert graph.invoke(Command(resume=True), ANN)["x"] == 0


def test_a_call_that_is_given_a_dump_is_not_repeated_for_its_own_write(backend):
    inner = saying("booked", writes=True)
    graph = calling(lambda state: inner.invoke({"x": orjson.dumps(state)})["x"], backend)
    graph.invoke({}, ANN)
    graph.invoke(Command(resume=True), ANN)
    assert backend["store"].get(("scoped", "user_id", "usage", "ann"), "booked").value == {"n": 1}


def test_a_key_stays_read_when_an_attempt_fails_before_it_comes_to_it(backend, store):
    attempts = count()

    def pay(state):
        if next(attempts) == 1:
            raise OSError
        return pay_first(state)

    graph = chain(State, pay, **backend)
    graph.invoke({}, ANN)
    with pytest.raises(OSError):
        graph.invoke(Command(resume=True), ANN)
    store.delete(BILLS, "$5")
    assert asked(graph.invoke(None, ANN)) == ["Pay $5000?"]


def saying(word, writes=False):
    def say(state):
        return {"x": word, "usage": {word: {"n": 1}} if writes else {}}

    return chain(State, say)


def say(state, word):
    return {"x": word}


class Sayer:
    def __init__(self, word):
        self.word = word

    def say(self, state):
        return {"x": self.word}


TWINS = {
    "closure": partial(saying, writes=True),
    "partial": lambda word: chain(State, ("say", partial(say, word=word))),
    "method": lambda word: chain(State, Sayer(word).say),
}


def choosing(choose, backend):
    def serve(state, config):
        said = choose(state, config).invoke({"x": 0})["x"]
        interrupt("?")
        return {"x": said}

    return chain(State, serve, **backend)


@pytest.mark.parametrize("by", ["entries", "config"])
@pytest.mark.parametrize("how", TWINS)
def test_graphs_with_the_same_names_are_told_apart(how, by, backend):
    twins = [TWINS[how](word) for word in ("hello", "again")]
    graph = choosing(
        lambda s, config: twins[len(s["bills"]) + config["configurable"].get("more", 0)], backend
    )
    graph.invoke({}, ANN)
    if by == "entries":
        backend["store"].put(BILLS, "plan", {})
    assert graph.invoke(Command(resume=True), thread(user_id="ann", more=int(by == "config")))["x"] == "again"


def test_agents_are_told_apart_by_their_prompts(backend):
    model = ScriptedModel(lambda messages: AIMessage(messages[0].text))
    agents = {prompt: create_agent(model, [], system_prompt=prompt) for prompt in ("sales", "support")}

    def serve(state):
        reply = agents[state["x"]].invoke({"messages": "hi"})["messages"][-1].text
        interrupt("?")
        return {"paid": [reply]}

    graph = chain(State, serve, **backend)
    graph.invoke({"x": "sales"}, ANN)
    assert graph.invoke(Command(resume=True, update={"x": "support"}), ANN)["paid"] == ["support"]


def test_a_called_graph_that_a_deploy_has_changed_is_not_called_again(backend):
    def deploy(word):
        inner = saying(word, writes=True)
        return choosing(lambda state, config: len(state["bills"]) < 9 and inner, backend)

    old = deploy("hello")
    old.invoke({}, ANN)
    backend["store"].put(BILLS, "plan", {})
    assert deploy("hi").invoke(Command(resume=True), ANN)["x"] == "hello"


def test_a_graph_that_the_node_builds_otherwise_is_called_afresh(backend):
    graph = choosing(lambda state, config: saying(f"{len(state['bills'])} bills"), backend)
    graph.invoke({}, ANN)
    backend["store"].put(BILLS, "plan", {})
    assert graph.invoke(Command(resume=True), ANN)["x"] == "1 bills"


def test_such_a_graph_is_refused_if_it_might_repeat_a_write(backend):
    graph = choosing(lambda state, config: saying(f"{len(state['bills'])} bills", writes=True), backend)
    graph.invoke({}, ANN)
    backend["store"].put(BILLS, "plan", {})
    with pytest.raises(ResumeError, match="different names"):
        graph.invoke(Command(resume=True), ANN)
    backend["store"].delete(BILLS, "plan")
    assert graph.invoke(None, ANN)["x"] == "0 bills"


def test_a_retry_goes_on_with_a_graph_that_each_attempt_builds_anew(backend):
    attempts = count()

    def serve(state):
        attempt = next(attempts)
        said = saying(f"attempt {attempt}", writes=True).invoke({})["x"]
        if not attempt:
            raise ConnectionError
        return {"x": said}

    builder = StateGraph(State).add_node(serve, retry_policy=RetryPolicy(initial_interval=0.001))
    assert builder.add_edge(START, "serve").compile(**backend).invoke({}, ANN)["x"] == "attempt 0"


class Assistant(AgentState):
    bills: Annotated[dict, SharedValue.on("user_id")]


def building_an_agent(done, backend, writes, asks):
    """A node that puts the entries and the time in its agent's prompt."""
    clock = count()

    @tool
    def note(runtime: ToolRuntime) -> Command:
        """Remember."""
        done.append("note")
        bills = {"tea": {}} if writes else {}
        return Command(update={"bills": bills, "messages": [ToolMessage("noted", runtime.tool_call_id)]})

    @tool
    def send() -> str:
        """Send."""
        done.append(interrupt("Send?") if asks == "agent" else "yes")
        return "sent"

    def reply(messages):
        left = ["note", "send"][sum(each.type == "tool" for each in messages) :]
        return AIMessage(tool_calls=[{"name": name, "args": {}, "id": name} for name in left[:1]])

    def serve(state):
        prompt = f"It is {next(clock)}, and you know {state['bills']}."
        agent = create_agent(ScriptedModel(reply), [note, send], system_prompt=prompt, state_schema=Assistant)
        agent.invoke({"messages": "hi"})
        if asks == "node":
            interrupt("Happy?")

    return chain(State, serve, **backend)


@pytest.mark.parametrize(
    ("change", "asks"),
    [
        ("its own write", "agent"),
        ("its own write", "node"),
        ("an unread key", "agent"),
        ("an unread key", "node"),
        ("another thread's write", "agent"),
    ],
)
def test_an_agent_that_its_node_builds_goes_on_with_a_new_prompt(change, asks, backend):
    done = []
    graph = building_an_agent(done, backend, change == "its own write", asks)
    graph.invoke({}, ANN)
    if change == "an unread key":
        count_elsewhere(backend["store"])
    if change == "another thread's write":
        backend["store"].put(BILLS, "plan", {})
    assert not asked(graph.invoke(Command(resume="yes"), ANN))
    assert done == ["note", "yes"]


def test_such_an_agent_is_called_afresh_if_it_had_finished_on_other_entries(backend):
    done = []
    graph = building_an_agent(done, backend, writes=False, asks="node")
    graph.invoke({}, ANN)
    backend["store"].put(BILLS, "plan", {})
    graph.invoke(Command(resume="yes"), ANN)
    assert done == ["note", "yes"] * 2


def test_a_graph_that_holds_the_time_goes_on_if_its_node_read_nothing(backend):
    clock = count()
    graph = choosing(lambda state, config: saying(f"at {next(clock)}", writes=True), backend)
    graph.invoke({}, ANN)
    assert graph.invoke(Command(resume=True), ANN)["x"] == "at 0"


def test_another_requests_graph_does_not_make_a_rebuilt_one_run_again(backend):
    def for_request(word):
        inner = saying(word)
        return choosing(lambda state, config: inner, backend)

    for_request("hello").invoke({}, ANN)
    unfreed = for_request("hello")
    chain(State, ("other", lambda state: None), **backend).invoke({}, thread("other", user_id="bob"))
    assert for_request("hi").invoke(Command(resume=True), ANN)["x"] == "hello"
    assert unfreed.get_state(ANN).values["x"] == "hello"
