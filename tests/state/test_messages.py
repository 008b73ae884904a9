import pickle
from copy import deepcopy
from typing import Annotated

import pytest
from pydantic import BaseModel

from sharedgraph import (
    REMOVE_ALL_MESSAGES,
    AIMessage,
    AnyMessage,
    HumanMessage,
    InvalidMessageError,
    InvalidUpdateError,
    MessagesState,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
    add_messages,
)
from tests.support import chain, thread


def texts(messages):
    return [message.text for message in messages]


def test_every_spelling_of_a_message_is_read():
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}}
    given = [
        "plain",
        ("system", "pair"),
        {"role": "assistant", "content": None, "tool_calls": [call], "refusal": "none"},
        {
            "type": "tool",
            "content": [{"type": "text", "text": "a"}, {"type": "image"}, "b"],
            "tool_call_id": "c",
        },
    ]
    human, system, ai, tool = add_messages([], given)
    assert [type(m) for m in (human, system, ai, tool)] == [
        HumanMessage,
        SystemMessage,
        AIMessage,
        ToolMessage,
    ]
    assert ai.tool_calls == [{"name": "f", "args": {"x": 1}, "id": "c", "type": "tool_call"}]
    assert ai.additional_kwargs == {"refusal": "none"}
    assert (tool.text, tool.status) == ("ab", "success")
    assert add_messages([], [ai.model_dump()]) == [ai] == [deepcopy(ai)] == [pickle.loads(pickle.dumps(ai))]


def test_broken_arguments_are_not_a_tool_call():
    message = AIMessage(tool_calls=[{"name": "f", "args": '{"x"', "id": "c"}])
    assert message.tool_calls == []
    assert "not valid JSON" in message.invalid_tool_calls[0]["error"]


def test_default_fields_are_not_shared_and_reading_one_changes_nothing():
    first, second = AIMessage("x"), AIMessage("x")
    assert first.tool_calls == [] and first == second
    first.tool_calls.append({"name": "f"})
    assert second.tool_calls == [] and first != second


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (5, "int"),
        ({"role": "robot", "content": ""}, "robot"),
        ({"role": "tool", "content": ""}, "tool_call_id"),
        ({"role": "user", "text": "hi"}, "content"),
        ({"role": "user", "content": 5}, "int"),
        ({"role": "user", "content": 0}, "int"),
        ({"role": "user", "content": "", "tool_call_id": "c", "id": []}, "id"),
    ],
)
def test_what_is_no_message_names_the_node_and_the_cause(bad, cause):
    with pytest.raises(InvalidMessageError, match=f'node "speak".*{cause}'):
        chain(MessagesState, ("speak", lambda state: {"messages": [bad]})).invoke({"messages": []})


def test_messages_are_replaced_and_removed_by_id(backend, through):
    graph = through(chain(MessagesState, ("noop", lambda state: None), **backend))

    def say(*messages):
        shown = texts(graph.invoke({"messages": list(messages)}, thread())["messages"])
        assert texts(graph.get_state(thread()).values["messages"]) == shown
        return shown

    assert say(HumanMessage("a", id="1"), HumanMessage("b", id="2")) == ["a", "b"]
    assert say(HumanMessage("c"), HumanMessage("A", id="1")) == ["A", "b", "c"]
    assert say(RemoveMessage("2")) == ["A", "c"]
    with pytest.raises(InvalidUpdateError, match="'2', which no message has"):
        say(RemoveMessage("2"))
    assert say("dropped", RemoveMessage(REMOVE_ALL_MESSAGES), "kept") == ["kept"]


def test_messages_in_a_pydantic_state_and_model():
    class Chat(BaseModel):
        messages: Annotated[list[AnyMessage], add_messages] = []
        last: AnyMessage | None = None

    graph = chain(Chat, ("echo", lambda state: {"last": {"role": "ai", "content": state.messages[0].text}}))
    assert graph.invoke({"messages": ["hi"]})["last"] == AIMessage("hi")
    chat = Chat(messages=[{"role": "user", "content": "hi"}, AIMessage("yes")])
    assert Chat.model_validate_json(chat.model_dump_json()) == chat


def test_a_message_prints_its_speaker_text_and_calls(capsys):
    AIMessage("Looking.", tool_calls=[{"name": "find", "args": {"q": "tea"}, "id": "1"}]).pretty_print()
    assert capsys.readouterr().out == "[ai] Looking.\n  calls find({'q': 'tea'})\n"
