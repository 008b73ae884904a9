"""New input drops an unfinished step, but the shared writes of its finished tasks land, once."""

import gc
from contextlib import contextmanager, suppress
from itertools import count
from typing import Annotated, Any

import pytest

from sharedgraph import (
    END,
    START,
    AgentState,
    AIMessage,
    Command,
    ConfigError,
    InvalidUpdateError,
    MemorySaver,
    MemoryStore,
    MessagesState,
    ScriptedModel,
    Send,
    SharedValue,
    StateGraph,
    ToolMessage,
    ToolRuntime,
    create_agent,
    entrypoint,
    interrupt,
    tool,
)
from sharedgraph.engine.graph_calls import GraphCalls
from tests.support import chain, side_by_side, thread

ANN = thread(user_id="ann")
ONE = {"usage": {"charges": {"n": 1}}}


def add(stored, update):
    return {"n": (stored or {"n": 0})["n"] + update["n"]}


class Plain(MessagesState, total=False):
    done: bool
    seen: Any


class State(Plain, total=False):
    usage: Annotated[dict, SharedValue.on("user_id", reducer=add)]


class Chat(AgentState):
    usage: Annotated[dict, SharedValue.on("user_id", reducer=add)]


def charged(backend):
    item = backend["store"].get(("scoped", "user_id", "usage", "ann"), "charges")
    return item.value["n"] if item else 0


def charge(state):
    return {"seen": state["usage"].get("charges")} if state.get("done") else ONE


def ask(state):
    if not state.get("done"):
        interrupt("?")


def fail(state):
    if not state.get("done"):
        raise OSError


INNER = side_by_side(State, charge, ask)
GRAPHS = {
    "paused": lambda **options: side_by_side(State, charge, ask, **options),
    "failed": lambda **options: side_by_side(State, charge, fail, **options),
    "subgraph": lambda **options: chain(Plain, ("inner", INNER), **options),
    "two deep": lambda **options: chain(Plain, ("outer", chain(Plain, ("inner", INNER))), **options),
    "called": lambda **options: chain(Plain, ("call", lambda state: INNER.invoke(state)), **options),
    "keeps its state": lambda **options: chain(
        Plain, ("inner", side_by_side(State, charge, ask, checkpointer=True)), **options
    ),
}


@pytest.mark.parametrize("how", GRAPHS)
def test_a_finished_nodes_write_lands_before_the_new_turn(how, backend, through):
    graph = through(GRAPHS[how](**backend))
    with suppress(OSError):
        graph.invoke({}, ANN)
    assert charged(backend) == 0
    for _ in range(2):
        assert graph.invoke({"done": True}, ANN)["seen"] == {"n": 1}
    assert charged(backend) == 1


def test_an_entrypoint_keeps_the_write_of_a_graph_that_it_called(backend):
    @entrypoint(**backend)
    def flow(done):
        return INNER.invoke({"done": done})["seen"]

    flow.invoke(False, ANN)
    assert flow.invoke(True, ANN) == {"n": 1}


def test_input_that_is_refused_lands_nothing(backend):
    graph = GRAPHS["paused"](**backend)
    graph.invoke({}, ANN)
    with pytest.raises(InvalidUpdateError):
        graph.invoke({"unknown": 1}, ANN)
    assert charged(backend) == 0


class Crash(BaseException):
    pass


@contextmanager
def crash_once_charged(backend, monkeypatch):
    """Expect a crash at the first commit after the shared write has landed."""
    commit = backend["checkpointer"].commit

    def mortal(*args):
        if charged(backend):
            raise Crash
        commit(*args)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(backend["checkpointer"], "commit", mortal)
        yield


@pytest.mark.parametrize("then", [{"done": True}, Command(resume=True)], ids=["input", "resume"])
@pytest.mark.parametrize("how", ["paused", "subgraph"])
def test_a_crash_before_the_input_is_saved_does_not_repeat_the_write(how, then, backend, monkeypatch):
    graph = GRAPHS[how](**backend)
    graph.invoke({}, ANN)
    with crash_once_charged(backend, monkeypatch):
        graph.invoke({"done": True}, ANN)
    graph.invoke(then, ANN)
    assert charged(backend) == 1


def test_a_write_that_a_handoff_has_made_is_not_made_again(backend, monkeypatch):
    def leave(state):
        return None if state.get("done") else Command(graph=Command.PARENT, goto=END)

    graph = chain(Plain, ("inner", side_by_side(State, charge, leave)), **backend)
    with crash_once_charged(backend, monkeypatch):
        graph.invoke({}, ANN)
    graph.invoke({"done": True}, ANN)
    assert charged(backend) == 1


def test_a_copy_of_the_thread_does_not_repeat_it(backend):
    graph = GRAPHS["paused"](**backend)
    graph.invoke({}, ANN)
    backend["checkpointer"].copy_thread("t", "copy")
    graph.invoke({"done": True}, ANN)
    graph.invoke({"done": True}, thread("copy", user_id="ann"))
    assert charged(backend) == 1


def test_sends_that_a_command_replaces_keep_their_writes(backend):
    builder = StateGraph(State).add_node("work", lambda job: ONE if job == "charge" else interrupt(job))
    builder.add_conditional_edges(START, lambda state: [Send("work", "charge"), Send("work", "ask")])
    graph = builder.compile(**backend)
    graph.invoke({}, ANN)
    graph.invoke(Command(goto=Send("work", "ask again")), ANN)
    assert charged(backend) == 1


def test_a_write_whose_reducer_is_not_at_hand_refuses_the_input(backend):
    def bill(state):
        return ONE

    def check(state):
        interrupt("?")

    graph = chain(Plain, ("call", lambda state: side_by_side(State, bill, check).invoke({})), **backend)
    graph.invoke({}, ANN)
    gc.collect()
    with pytest.raises(ConfigError, match='finished write to the shared key "usage"'):
        graph.invoke({"done": True}, ANN)
    graph.invoke(Command(resume=True), ANN)
    assert charged(backend) == 1


def test_a_store_that_is_down_refuses_the_input_and_keeps_the_write(backend, monkeypatch):
    def down(*args):
        raise ConnectionError

    graph = GRAPHS["paused"](**backend)
    graph.invoke({}, ANN)
    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(backend["store"], "apply", down)
        graph.invoke({"done": True}, ANN)
    graph.invoke({"done": True}, ANN)
    assert charged(backend) == 1


def test_a_write_that_cannot_be_embedded_still_lands(caplog):
    def embed(texts):
        raise ConnectionError

    backend = {"checkpointer": MemorySaver(), "store": MemoryStore(index={"embed": embed, "dims": 2})}
    graph = GRAPHS["paused"](**backend)
    graph.invoke({}, ANN)
    graph.invoke({"done": True}, ANN)
    assert charged(backend) == 1
    assert "could not be embedded" in caplog.text


def test_a_write_that_its_reducer_refuses_does_not_hold_up_the_thread(backend, caplog):
    graph = GRAPHS["paused"](**backend)
    graph.invoke({}, ANN)
    backend["store"].put(("scoped", "user_id", "usage", "ann"), "charges", {"n": "many"})
    assert graph.invoke({"done": True}, ANN)["seen"] == {"n": "many"}
    assert "its reducer refuses it" in caplog.text


def test_a_call_that_was_saved_without_its_graphs_names_keeps_its_write(backend, monkeypatch):
    def receipt(state):
        return charge(state)

    inner = {"graph": side_by_side(State, receipt, ask)}
    graph = chain(Plain, ("call", lambda state: inner["graph"].invoke(state)), **backend)
    with monkeypatch.context() as patch:
        patch.setattr(GraphCalls, "save", lambda calls: [])  # As release 0.1.0 saved it.
        graph.invoke({}, ANN)
    graph.invoke({"done": True}, ANN)
    assert charged(backend) == 1


@tool
def pay(runtime: ToolRuntime) -> Command:
    """Charge."""
    return Command(update={**ONE, "messages": [ToolMessage("paid", runtime.tool_call_id)]})


@tool
def confirm() -> str:
    """Ask."""
    return interrupt("?")


def agent_with(**options):
    turns = count()
    calls = [{"name": name, "args": {}, "id": name} for name in ("pay", "confirm")]
    model = ScriptedModel(lambda messages: AIMessage("fine") if next(turns) else AIMessage(tool_calls=calls))
    return create_agent(model, [pay, confirm], state_schema=Chat, **options)


@pytest.mark.parametrize("nested", [False, True])
def test_a_finished_tool_calls_write_lands(nested, backend):
    graph = chain(MessagesState, ("agent", agent_with()), **backend) if nested else agent_with(**backend)
    for text in "go", "never mind", "hello":
        graph.invoke({"messages": text}, ANN)
    assert charged(backend) == 1


def test_a_tool_calls_write_that_an_edit_has_kept_is_not_made_again(backend):
    agent = agent_with(**backend)
    agent.invoke({"messages": "go"}, ANN)
    agent.update_state(ANN, {"messages": [ToolMessage("declined", "confirm")]}, as_node="tools")
    agent.invoke({"messages": "hello"}, ANN)
    assert charged(backend) == 1
