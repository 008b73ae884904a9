"""Edits, copies and handoffs neither lose what has finished nor do it again."""

import operator
from typing import Annotated, Any

import pytest
from typing_extensions import TypedDict

from sharedgraph import (
    START,
    AgentState,
    AIMessage,
    Command,
    HumanMessage,
    RemoveMessage,
    ScriptedModel,
    Send,
    SharedValue,
    StateGraph,
    ToolMessage,
    ToolNode,
    ToolRuntime,
    create_agent,
    interrupt,
    tool,
)
from tests.support import chain, side_by_side, thread

ANN = thread(user_id="ann")
ONE = {"usage": {"turns": {"n": 1}}}


def add(stored, update):
    return {"n": (stored or {"n": 0})["n"] + update["n"]}


class State(TypedDict, total=False):
    x: Any
    log: Annotated[list, operator.add]
    usage: Annotated[dict, SharedValue.on("user_id", reducer=add)]


class Chat(AgentState):
    usage: Annotated[dict, SharedValue.on("user_id", reducer=add)]


def charges(backend):
    item = backend["store"].get(("scoped", "user_id", "usage", "ann"), "turns")
    return item.value["n"] if item else 0


def charge(state):
    return {**ONE, "log": ["charged"]}


def ask(state):
    return {"log": [f"{interrupt('?')} to {state.get('x')}"]}


@tool
def remember(runtime: ToolRuntime) -> Command:
    """Write a shared value."""
    return Command(update={**ONE, "messages": [ToolMessage("saved", runtime.tool_call_id)]})


@tool
def confirm() -> str:
    """Pause."""
    return interrupt("?")


def calling(*tools, **options):
    calls = [{"name": each.name, "args": {}} for each in tools]
    model = ScriptedModel(lambda messages: AIMessage(tool_calls=calls) if len(messages) == 1 else "done")
    return create_agent(model, tools, state_schema=Chat, **options)


def test_a_handoff_keeps_the_results_and_writes_of_the_tools_beside_it(backend, through):
    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Hand over."""
        messages = [*runtime.state["messages"], ToolMessage("over", runtime.tool_call_id)]
        return Command(graph=Command.PARENT, goto="desk", update={"messages": messages})

    graph = chain(Chat, ("agent", calling(remember, transfer)), ("desk", lambda state: None), **backend)
    result = through(graph).invoke({"messages": "hi"}, ANN)
    assert sorted(message.text for message in result["messages"]) == ["", "hi", "over", "saved"]
    assert charges(backend) == 1


def test_a_handoff_keeps_the_shared_write_of_the_node_beside_it_once(backend):
    def leave(state):
        return Command(graph=Command.PARENT, update={"x": "left"})

    inner = side_by_side(State, charge, leave)

    def call(state):
        try:
            return inner.invoke({})
        finally:
            interrupt("?")  # So the subgraph hands off twice.

    graph = chain(State, call, **backend)
    graph.invoke({}, ANN)
    assert (graph.invoke(Command(resume=1), ANN)["x"], charges(backend)) == ("left", 1)


def test_an_edit_that_names_the_newest_checkpoint_keeps_the_finished_sibling(backend, through):
    graph = through(side_by_side(State, charge, ask, **backend))
    graph.invoke({}, ANN)
    graph.update_state(graph.get_state(ANN).config, {"x": "yes"}, as_node="ask")
    assert (graph.get_state(ANN).values["log"], charges(backend)) == (["charged"], 1)


@pytest.mark.parametrize("edit", ["command", "empty update_state"])
def test_a_finished_sibling_does_not_run_again_after_an_edit(edit, backend):
    ran = []
    builder = StateGraph(State).add_node("charge", lambda job: ran.append(job) or charge(job)).add_node(ask)
    graph = builder.add_conditional_edges(START, lambda state: [Send("charge", 1), "ask"]).compile(**backend)
    graph.invoke({}, ANN)
    if edit == "command":
        graph.invoke(Command(update={"x": None}), ANN)
    else:
        graph.update_state(ANN, None)
    assert graph.invoke(Command(resume="yes"), ANN)["log"] == ["yes to None", "charged"]
    assert (ran, charges(backend)) == ([1], 1)


def test_an_edit_with_a_resume_is_not_undone_by_a_finished_sibling(backend):
    graph = side_by_side(State, ask, lambda state: {"x": "sibling"}, **backend)
    graph.invoke({}, ANN)
    assert graph.invoke(Command(resume="yes", update={"x": "edit"}), ANN)["x"] == "edit"


class Private(TypedDict, total=False):
    amount: Any
    log: list


def around(inner, how):
    """A parent of `inner`, as a builder."""
    mapped = chain(Private, ("step", lambda s: {"log": inner.invoke({"x": s["amount"]})["log"]}))
    node = {
        "node": inner,
        "two deep": chain(State, ("inner", inner)),
        "called": lambda state: inner.invoke(state),
        "mapped": lambda state: {"log": mapped.invoke({"amount": state["x"]})["log"]},
    }[how]
    return StateGraph(State).add_node("inner", node).add_edge(START, "inner")


@pytest.mark.parametrize("how", ["node", "two deep", "called", "mapped"])
@pytest.mark.parametrize("edit", ["with the resume", "update_state", "command", "update_state and prune"])
def test_an_edit_reaches_a_paused_subgraph_whose_write_is_not_repeated(edit, how, backend):
    graph = around(chain(State, charge, ask), how).compile(**backend)
    graph.invoke({"x": 500}, ANN)
    if edit == "command":
        graph.invoke(Command(update={"x": 5}), ANN)
    elif edit.startswith("update_state"):
        graph.update_state(ANN, {"x": 7})
        graph.update_state(ANN, {"x": 5})
    if edit.endswith("prune"):
        backend["checkpointer"].prune("t")
    result = graph.invoke(Command(resume="yes", update={"x": 5} if edit == "with the resume" else None), ANN)
    assert (result, charges(backend)) == ({"x": 5, "log": ["charged", "yes to 5"]}, 1)


def test_an_edit_to_a_reducer_key_reaches_a_subgraph_once(backend):
    seen = []

    def twice(state):
        interrupt(1)
        interrupt(2)
        seen.append(state["log"])

    graph = chain(State, ("inner", chain(State, charge, twice)), **backend)
    graph.invoke({}, ANN)
    graph.invoke(Command(resume=1, update={"log": ["a"]}), ANN)
    graph.invoke(Command(resume=1, update={"log": ["b"]}), ANN)
    assert seen == [["charged", "a", "b"]]


def test_an_edit_that_moves_a_send_takes_its_subgraph_along(backend):
    builder = StateGraph(State).add_node("inner", chain(State, charge, lambda s: {"x": interrupt(s["x"])}))
    builder.add_conditional_edges(START, lambda s: [Send("inner", {"x": item}) for item in s["x"]])
    graph = builder.compile(**backend)
    graph.invoke({"x": ["a", "b"]}, ANN)
    graph.update_state(ANN, {"x": ["b", "c"]})
    assert [each.value for each in graph.invoke(None, ANN)["__interrupt__"]] == ["b", "c"]
    assert charges(backend) == 3


def test_an_edit_does_not_repeat_the_write_of_a_graph_that_a_tool_called(backend):
    inner = chain(State, charge, ask)
    delegate = tool(lambda: inner.invoke({})["log"][-1], name="delegate", description="Call a graph.")
    agent = calling(delegate, **backend)
    agent.invoke({"messages": "hi"}, ANN)
    agent.update_state(ANN, {"messages": []})
    assert agent.invoke(Command(resume="yes"), ANN)["messages"][2].text == "yes to None"
    assert charges(backend) == 1


@pytest.mark.parametrize("resumed", [["t", "copy"], ["copy", "t"], ["copy"], ["copy", "again", "t"]])
@pytest.mark.parametrize("pending", ["node", "subgraph", "tool"])
def test_a_paused_thread_and_its_copies_make_a_pending_write_once(pending, resumed, backend):
    graph = {
        "node": lambda: side_by_side(State, charge, ask, **backend),
        "subgraph": lambda: chain(State, ("inner", side_by_side(State, charge, ask)), **backend),
        "tool": lambda: calling(remember, confirm, **backend),
    }[pending]()
    graph.invoke({"messages": "hi"} if pending == "tool" else {}, ANN)
    backend["checkpointer"].copy_thread("t", "copy")
    backend["checkpointer"].copy_thread("copy", "again")
    assert charges(backend) == 0
    for name in resumed:
        assert "__interrupt__" not in graph.invoke(Command(resume="yes"), thread(name, user_id="ann"))
        assert charges(backend) == 1


@tool
def leave_quietly() -> Command:
    """Hand over without any message."""
    return Command(graph=Command.PARENT, goto="desk")


@pytest.mark.parametrize("sent", [False, True])
def test_a_result_beside_a_handoff_comes_with_its_call(sent, backend):
    def route(state):
        return [Send("tools", call) for call in state["messages"][-1].tool_calls] if sent else "tools"

    calls = [{"name": name, "args": {}, "id": name} for name in ("remember", "leave_quietly")]
    builder = StateGraph(Chat).add_node("model", lambda state: {"messages": AIMessage(tool_calls=calls)})
    builder.add_node(ToolNode([remember, leave_quietly])).add_edge(START, "model")
    agent = builder.add_conditional_edges("model", route).compile()
    graph = chain(Chat, ("agent", agent), ("desk", lambda state: None), **backend)
    messages = graph.invoke({"messages": "hi"}, ANN)["messages"]
    assert [(each.type, each.text) for each in messages] == [("human", "hi"), ("ai", ""), ("tool", "saved")]
    assert charges(backend) == 1


def wait(state):
    interrupt("?")


@pytest.mark.parametrize(
    ("edit", "texts"), [(AIMessage("polite", id="b"), ["hi", "polite"]), (RemoveMessage("a"), ["rude"])]
)
def test_a_finished_sibling_does_not_undo_an_edit_of_a_message(edit, texts, backend):
    def reply(state):
        return {"messages": [*state["messages"], AIMessage("rude", id="b")]}

    graph = side_by_side(Chat, reply, wait, **backend)
    graph.invoke({"messages": HumanMessage("hi", id="a")}, ANN)
    result = graph.invoke(Command(resume=True, update={"messages": edit}), ANN)
    assert [each.text for each in result["messages"]] == texts


def test_a_finished_sibling_does_not_undo_an_edit_of_an_entry(backend):
    class Bills(State):
        bills: Annotated[dict, SharedValue.on("user_id")]

    def file(state):
        return {**ONE, "bills": {"a": {"usd": 5000}, "b": {"usd": 1}}}

    graph = side_by_side(Bills, file, wait, **backend)
    graph.invoke({}, ANN)
    graph.invoke(Command(resume=True, update={**ONE, "bills": {"a": {"usd": 5}}}), ANN)
    bills = backend["store"].search(("scoped", "user_id", "bills", "ann"))
    assert ({each.key: each.value["usd"] for each in bills}, charges(backend)) == ({"a": 5, "b": 1}, 2)


def test_an_edit_does_not_put_raw_input_in_the_place_of_a_finished_calls_result(backend):
    redact = chain(State, ("redact", lambda state: {"x": state["x"].replace("4111", "****")}))

    def publish(state):
        safe = redact.invoke({"x": state["x"]})["x"]
        interrupt(safe)
        return {"log": [safe]}

    graph = chain(State, publish, **backend)
    graph.invoke({"x": "crad 4111"}, ANN)
    assert graph.invoke(Command(resume=True, update={"x": "card 4111"}), ANN)["log"] == ["crad ****"]


def test_a_copy_does_not_repeat_the_write_of_an_unsaved_graph_but_makes_its_later_ones(backend):
    meter = chain(State, charge, checkpointer=False)

    def work(state):
        meter.invoke({})
        interrupt("?")
        meter.invoke({})

    graph = chain(State, work, **backend)
    graph.invoke({}, ANN)
    backend["checkpointer"].copy_thread("t", "copy")
    graph.invoke(Command(resume=True), thread("copy", user_id="ann"))
    assert charges(backend) == 2
    graph.invoke(Command(resume=True), ANN)
    assert charges(backend) == 3


@pytest.mark.parametrize("answered", [["confirm"], ["confirm", "remember"]])
def test_an_edit_that_answers_a_paused_tool_call_keeps_the_call_that_finished(answered, backend):
    agent = calling(remember, confirm, **backend)
    reply = agent.invoke({"messages": "hi"}, ANN)["messages"][-1]
    edit = [ToolMessage("declined", call["id"]) for call in reply.tool_calls if call["name"] in answered]
    agent.update_state(ANN, {"messages": edit}, as_node="tools")
    texts = [message.text for message in agent.invoke(None, ANN)["messages"][2:]]
    assert texts == ["declined", "declined" if "remember" in answered else "saved", "done"]
    assert charges(backend) == 1
