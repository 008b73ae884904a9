"""Messages as other libraries write and read them."""

import json
from pathlib import Path
from typing import Any

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from langchain_core import messages as lc
from langchain_core.load import dumpd
from pydantic import BaseModel

from sharedgraph import (
    AIMessage,
    AIMessageChunk,
    AnyMessage,
    HumanMessage,
    InvalidMessageError,
    MemorySaver,
    MessagesState,
    ToolMessage,
    add_messages,
)
from tests.support import chain, thread

HOURS = {"name": "hours", "args": {"day": 1}, "id": "c"}
USAGE = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
CHAT = [
    HumanMessage("Open?", id="h"),
    AIMessage("Let me see.", id="a", tool_calls=[HOURS], usage_metadata=USAGE),
    ToolMessage("9 to 5", "c", id="t", status="error", artifact={"a": 1}),
]


class Typed(BaseModel):
    messages: list[AnyMessage]


class Untyped(BaseModel):
    messages: Any


@pytest.mark.parametrize("response_model", [None, dict, dict[str, Any], Typed, Untyped])
def test_fastapi_sends_messages_that_can_be_read_again(response_model):
    app = FastAPI()
    app.get("/chat", response_model=response_model)(lambda: {"messages": CHAT})
    client = TestClient(app)
    assert add_messages([], client.get("/chat").json()["messages"]) == CHAT
    assert client.get("/openapi.json").status_code == 200


@pytest.mark.parametrize("write", [dumpd, lc.message_to_dict, lc.BaseMessage.model_dump])
def test_what_langchain_wrote_is_read_whole(write):
    theirs = [
        lc.HumanMessage("Open?", id="h"),
        lc.AIMessageChunk("Let me see.", id="a", tool_calls=[HOURS], usage_metadata=USAGE),
        lc.ToolMessage("9 to 5", tool_call_id="c", id="t", status="error", artifact={"a": 1}),
    ]
    assert add_messages([], json.loads(json.dumps([write(each) for each in theirs]))) == CHAT


@pytest.mark.parametrize("form", range(3), ids=["stringify", "toDict", "spread"])
def test_what_js_wrote_is_read_whole(form):
    """The file holds seven messages in each form, as @langchain/core 1.5.1 wrote them."""
    lines = Path(__file__).with_name("js_messages.jsonl").read_text().splitlines()
    *written, removal = map(json.loads, lines[form * 7 : form * 7 + 7])
    read = add_messages([], written)
    read[2].id = "t"
    assert read[:3] == CHAT
    assert [(each.type, each.text) for each in read[3:]] == [("ai", "Yes."), ("ai", "x"), ("human", "hi")]
    assert read[4].tool_calls[0]["args"] == {"day": 1}
    assert not any(each.additional_kwargs for each in read)
    assert add_messages(read, [removal]) == read[1:]


def test_content_under_an_unknown_name_is_refused():
    with pytest.raises(InvalidMessageError, match="parts"):
        add_messages([], [{"role": "assistant", "parts": [{"text": "Hello"}]}])


def test_summed_chunks_enter_the_state_as_a_whole_message():
    first = AIMessageChunk(
        "Hel", tool_call_chunks=[{"index": 0, "name": "hours", "id": "c", "args": '{"day"'}]
    )
    second = AIMessageChunk("lo", tool_call_chunks=[{"index": 0, "args": ": 1}"}])
    graph = chain(
        MessagesState, ("say", lambda _: {"messages": [first + second]}), checkpointer=MemorySaver()
    )
    [live] = graph.invoke({"messages": []}, thread())["messages"]
    assert live == AIMessage("Hello", tool_calls=[HOURS], id=live.id)
    assert graph.get_state(thread()).values["messages"] == [live]
