"""`stream_mode="messages"`, against what LangGraph.js streams for the same graph (see js/record.mjs)."""

import json
import threading
from pathlib import Path

import pytest

from sharedgraph import AIMessage, AIMessageChunk, ChatModel, MessagesState, ScriptedModel, ToolNode
from tests.support import chain

RECORDED = json.loads((Path(__file__).parent / "js" / "messages.json").read_bytes())


class Whole(ChatModel):
    def generate(self, call):
        return "all at once"


def words(text):
    return ScriptedModel(lambda messages: text)


def says(model):
    return lambda state: {"messages": [model.invoke(state["messages"])]}


def drops(state):
    words("never returned").invoke("?")


def look():
    return words("in a tool").invoke("?").text


def fail():
    raise RuntimeError("no luck")


@pytest.mark.parametrize("subgraphs", [False, True])
def test_the_stream_is_that_of_js(subgraphs, through):
    inner = chain(MessagesState, ("inside", says(words("in a subgraph"))))
    calls = [{"name": name, "args": {}, "id": name} for name in ("look", "fail", "absent")]
    graph = chain(
        MessagesState,
        ("streams", says(words("one two"))),
        ("whole", says(Whole())),
        drops,
        ("quiet", says(words("not streamed").with_config(tags=["nostream"]))),
        ("child", inner),
        ("calls", lambda state: inner.invoke(state)),
        ("by_hand", lambda state: {"messages": [AIMessage("no model", tool_calls=calls)]}),
        ToolNode([look, fail]),
    )
    rows, ids = [], {}
    for chunk in through(graph).stream({"messages": "hi"}, stream_mode="messages", subgraphs=subgraphs):
        path, (message, metadata) = chunk if subgraphs else ((), chunk)
        where = [
            "|".join(part.split(":")[0] for part in path),
            metadata["langgraph_node"],
            metadata["langgraph_step"],
        ]
        rows.append([*where, message.type, message.text, ids.setdefault(message.id, len(ids))])
    assert rows == RECORDED["with subgraphs" if subgraphs else "plain"]


@pytest.mark.parametrize("how", ["invoke", "stream"])
@pytest.mark.parametrize("inner", [Whole(), words("all at once")])
def test_a_model_that_calls_another_streams_each_token_once(how, inner, through):
    class Relay(ChatModel):
        def generate(self, call):
            return getattr(inner, how)(call.messages)

    chunks = through(chain(MessagesState, ("say", says(Relay())))).stream(
        {"messages": "hi"}, stream_mode="messages"
    )
    assert "".join(token.text for token, _ in chunks) == "all at once"


def test_a_token_arrives_while_the_model_is_still_talking():
    heard = threading.Event()

    class Waits(ChatModel):
        def generate(self, call):
            yield "first "
            yield "heard" if heard.wait(20) else "unheard"

    graph = chain(MessagesState, ("say", says(Waits().with_config(tags=["answer"]))))
    seen = []
    for token, metadata in graph.stream({"messages": "hi"}, stream_mode="messages"):
        heard.set()
        seen.append((token.text, metadata["tags"]))
    assert seen == [("first ", ["answer"]), ("heard", ["answer"])]


def test_usage_adds_up_over_chunks():
    class Metered(ChatModel):
        def generate(self, call):
            yield AIMessageChunk("a", usage_metadata={"input_tokens": 5, "output_tokens": 1})
            for _ in range(2):
                counts = {"output_tokens": 2, "output_token_details": {"reasoning": 1}}
                yield AIMessageChunk("b", usage_metadata=counts)

    first, *rest = Metered().stream("hi")
    total = {"input_tokens": 5, "output_tokens": 5, "output_token_details": {"reasoning": 2}}
    assert Metered().invoke("hi").usage_metadata == sum(rest, first).usage_metadata == total


@pytest.mark.parametrize("streams", [False, True])
def test_a_readers_edit_of_a_chunk_does_not_reach_the_reply(streams):
    edited = threading.Event()
    call = {"name": "look", "args": {"at": "sky"}, "id": "1"}

    class Speaker(ChatModel):
        def generate(self, _):
            if streams:
                return self.pieces()
            return AIMessage("ab", tool_calls=[call])

        def pieces(self):
            yield from ["a", AIMessageChunk("b", tool_calls=[call])]
            assert edited.wait(30)

    def talk(state):
        reply = Speaker().invoke("hi")
        assert edited.wait(30)
        return {"messages": [reply]}

    for mode, chunk in chain(MessagesState, talk).stream({}, stream_mode=["messages", "values"]):
        if mode == "messages":
            chunk[0].content = "edited"
            for each in chunk[0].tool_calls:
                each["args"].clear()
                edited.set()
    [reply] = chunk["messages"]
    assert (reply.text, reply.tool_calls[0]["args"]) == ("ab", {"at": "sky"})
