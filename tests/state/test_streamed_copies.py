"""Custom chunks, interrupts and metadata are copies, so a program's own objects never reach a caller."""

import pytest

from sharedgraph import (
    START,
    MessagesState,
    ScriptedModel,
    StateGraph,
    entrypoint,
    get_stream_writer,
    interrupt,
    task,
)
from tests.support import chain, thread

INPUT = {"messages": "Hello"}


def test_a_custom_chunk_keeps_the_value_that_it_had_when_written(through):
    def work(state, writer):
        progress = {"done": []}
        for page in range(3):
            progress["done"].append(page)
            writer(progress)

    chunks = through(chain(MessagesState, work)).stream(INPUT, stream_mode="custom")
    assert chunks == [{"done": [0]}, {"done": [0, 1]}, {"done": [0, 1, 2]}]


def test_an_edit_to_a_custom_chunk_does_not_reach_the_next_user(through):
    menu = {"choices": ["tea"]}
    graph = through(chain(MessagesState, ("offer", lambda state: get_stream_writer()(menu))))
    for user in "ann", "bob":
        [chunk] = graph.stream(INPUT, thread(user_id=user), stream_mode="custom")
        assert chunk == {"choices": ["tea"]}
        chunk["choices"].append(f"{user}'s usual")


@pytest.mark.parametrize("asker", ["node", "subgraph", "task"])
def test_an_edit_to_an_interrupt_does_not_reach_the_next_user(asker, backend, through):
    question = {"choices": ["tea"]}
    schema = {"enum": ["tea"]}

    def ask(_):
        interrupt(question, response_schema=schema)

    if asker == "task":
        graph = entrypoint(**backend)(lambda input: task(ask)(input).result())
    else:
        node = chain(MessagesState, ask) if asker == "subgraph" else ask
        graph = chain(MessagesState, ("ask", node), **backend)
    for user in "ann", "bob":
        [asked] = through(graph).invoke(INPUT, thread(user, user_id=user))["__interrupt__"]
        assert (asked.value, asked.response_schema) == ({"choices": ["tea"]}, {"enum": ["tea"]})
        asked.value["choices"].append(f"{user}'s usual")
        asked.response_schema["enum"].clear()


def metadata_in(graph, reader):
    if reader == "events":
        return [event["metadata"] for event in graph.stream_events(INPUT)]
    if reader == "messages":
        return [metadata for _, metadata in graph.stream(INPUT, stream_mode="messages")]
    return [chunk["metadata"] for chunk in graph.stream(INPUT, stream_mode="tasks") if "input" in chunk]


@pytest.mark.parametrize("reader", ["events", "messages", "tasks"])
def test_an_edit_to_metadata_does_not_reach_the_graph_the_node_or_the_model(reader):
    labels = {"graph": [], "node": [], "model": []}
    model = ScriptedModel(["Good morning"])

    def greet(state, config):
        config["metadata"]["graph"].append("by the node")
        config["metadata"]["node"].append("by the node")
        return {"messages": [model.invoke(state["messages"], {"metadata": {"model": labels["model"]}})]}

    builder = StateGraph(MessagesState).add_node(greet, metadata={"node": labels["node"]})
    graph = builder.add_edge(START, "greet").compile().with_config({"metadata": {"graph": labels["graph"]}})
    found = [each[name] for each in metadata_in(graph, reader) for name in labels if name in each]
    assert len(found) >= 2
    for value in found:
        value.append("by the reader")
    assert labels == {"graph": [], "node": [], "model": []}
