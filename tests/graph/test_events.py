"""Events and pushed messages. tests/parity/test_streams.py compares their order and payloads with JS's."""

import threading

import pytest

from sharedgraph import (
    START,
    AIMessage,
    Command,
    ConfigError,
    InvalidUpdateError,
    MemorySaver,
    MessagesState,
    RetryPolicy,
    ScriptedModel,
    StateGraph,
    ToolNode,
    dispatch_custom_event,
    get_runtime,
    interrupt,
    push_message,
    tool,
)
from tests.support import Through, chain, side_by_side, thread


def speak(state):
    return {"messages": [ScriptedModel(["One two"]).invoke("Hi")]}


def texts(result):
    return [each.text for each in result["messages"]]


def test_parallel_work_has_its_own_parents(through):
    def other(state):
        return speak(state)

    events = through(side_by_side(MessagesState, speak, other)).stream_events({}, {"run_id": "mine"})
    names = {each["run_id"]: each["name"] for each in events}
    tokens = [each for each in events if each["event"] == "on_chat_model_stream"]
    assert events[0]["run_id"] == "mine"
    assert len(tokens) == 4
    for each in tokens:
        assert [names[id] for id in each["parent_ids"]] == ["LangGraph", each["metadata"]["langgraph_node"]]


def test_an_event_comes_while_its_node_runs_and_editing_it_changes_nothing():
    seen = threading.Event()

    def node(state):
        dispatch_custom_event("ready", state["messages"])
        assert seen.wait(10)
        return {"messages": [AIMessage(state["messages"][0].text)]}

    graph = chain(MessagesState, node, checkpointer=MemorySaver())
    for event in graph.stream_events({"messages": "Hi"}, thread(), include_names=["node"]):
        if event["name"] == "ready":
            event["data"][0].content = "Edited"
            seen.set()
        else:
            event["data"]["input"]["messages"][0].content = "Edited"
    assert texts(graph.get_state(thread()).values) == ["Hi", "Hi"]


def test_events_are_a_stream_mode_and_hold_no_secret(through):
    config = {**thread(api_key="hush"), "context": {"key": "hush"}}
    chunks = through(chain(MessagesState, speak)).stream({}, config, stream_mode=["events", "updates"])
    assert [mode for mode, _ in chunks][-3:] == ["events", "updates", "events"]
    assert "hush" not in repr(chunks)


def test_a_node_may_read_the_events_of_a_graph_that_it_calls():
    inner = chain(MessagesState, speak)

    def outer(state):
        events = inner.stream_events({}, include_types=["chat_model"])
        return {"messages": [AIMessage(f"{len(list(events))}")]}

    events = list(chain(MessagesState, outer).stream_events({}))
    assert sum(each["name"] == "ScriptedModel" for each in events) == 4
    assert texts(events[-1]["data"]["output"]) == ["4"]


def test_a_nodes_config_adds_nothing_to_a_subgraphs_checkpoints():
    inner = chain(MessagesState, speak)
    graph = chain(
        MessagesState, ("call", lambda state, config: inner.invoke(state, config)), checkpointer=MemorySaver()
    )
    chunks = graph.stream({}, thread(), stream_mode="checkpoints", subgraphs=True)
    last = [chunk for ns, chunk in chunks if ns][-1]
    assert last["metadata"].keys() == {"source", "step", "parents"}
    assert last["parent_config"] == graph.get_state(last["config"]).parent_config


def test_a_message_that_a_finished_tool_pushed_survives_a_pause(backend, through):
    @tool
    def announce():
        """Announce."""
        push_message(AIMessage("Announced"))
        return "a"

    @tool
    def confirm():
        """Confirm."""
        return interrupt("Sure?")

    calls = [{"name": name, "args": {}, "id": name} for name in ("announce", "confirm")]
    graph = through(chain(MessagesState, ("tools", ToolNode([announce, confirm])), **backend))
    graph.invoke({"messages": [AIMessage(tool_calls=calls)]}, thread())
    assert texts(graph.invoke(Command(resume="b"), thread())) == ["", "Announced", "a", "b"]


def test_a_failed_attempt_pushes_nothing_into_the_state():
    failures = [ConnectionError()]

    def node(state):
        push_message(AIMessage(f"{len(failures)} left"))
        if failures:
            raise failures.pop()

    retry = RetryPolicy(initial_interval=0.001)
    graph = StateGraph(MessagesState).add_node(node, retry_policy=retry).add_edge(START, "node").compile()
    assert texts(graph.invoke({})) == ["0 left"]


def test_mistakes_name_their_cause():
    graph = chain(MessagesState, ("push", lambda _: push_message("Hi", state_key="drafts")))
    with pytest.raises(InvalidUpdateError, match='"drafts"'):
        graph.invoke({})
    with pytest.raises(ConfigError, match="v2"):
        graph.stream_events({}, version="v1")
    with pytest.raises(ConfigError, match="include_names"):
        graph.stream_events({}, include_names="push")
    with pytest.raises(ConfigError, match="inside a running node"):
        dispatch_custom_event("late", 1)


@pytest.mark.parametrize("use_async", [False, True])
def test_a_langchain_model_that_a_node_calls_has_events(use_async):
    fakes = pytest.importorskip("langchain_core.language_models.fake_chat_models")
    model = fakes.GenericFakeChatModel(messages=iter(["One two"])).with_config(tags=["final"])

    async def talk(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    node = talk if use_async else lambda state: {"messages": [model.invoke(state["messages"])]}
    graph = Through(chain(MessagesState, ("talk", node)), use_async)
    start, *tokens, end = graph.stream_events({"messages": "Hi"}, include_tags=["final"])
    assert (start["name"], start["metadata"]["langgraph_node"]) == ("GenericFakeChatModel", "talk")
    assert "".join(each["data"]["chunk"].text for each in tokens) == end["data"]["output"].text == "One two"


def test_a_node_that_is_watched_knows_which_attempt_it_is():
    attempts = []

    def flaky(state):
        attempts.append(get_runtime().execution_info.node_attempt)
        if len(attempts) == 1:
            raise OSError

    builder = StateGraph(MessagesState).add_node(
        flaky, retry_policy=RetryPolicy(initial_interval=0, jitter=False)
    )
    list(builder.add_edge(START, "flaky").compile().stream_events({}))
    assert attempts == [1, 2]
