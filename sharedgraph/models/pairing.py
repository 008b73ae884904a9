"""Keeps each tool call next to its result, without which providers refuse a conversation."""

from typing import Any

from sharedgraph.messages import BaseMessage, ToolMessage
from sharedgraph.state.reducers import new_id

_NO_ID = object()


def calls_of(message: BaseMessage) -> list[dict[str, Any]]:
    """The calls that a message needs answered, the unreadable ones too."""
    fields = message.__dict__
    return [*fields.get("tool_calls", ()), *fields.get("invalid_tool_calls", ())]


def new_call_id() -> str:
    return "call_" + new_id().replace("-", "")


def paired(messages: list[BaseMessage]) -> list[BaseMessage]:
    """The conversation with each call's result right after it, and an error for a call that has none."""
    if _are_paired(messages):
        return messages
    ordered: list[BaseMessage] = []
    # Some servers use one id in every reply, so a result belongs to the latest call with its id.
    waiting: dict[str, tuple[int, str]] = {}
    abandoned: list[tuple[str, tuple[int, str]]] = []
    late: dict[int, list[BaseMessage]] = {}
    speaker = -1
    for message in messages:
        if isinstance(message, ToolMessage):
            asker = waiting.pop(message.tool_call_id, (speaker,))[0]
            (ordered if asker == speaker else late.setdefault(asker, [])).append(message)
            continue
        speaker = len(ordered)
        ordered.append(message)
        for call in calls_of(message):
            if call["id"] in waiting:
                abandoned.append((call["id"], waiting[call["id"]]))
            waiting[call["id"]] = speaker, call["name"]
    for id, (asker, name) in [*abandoned, *waiting.items()]:
        text = "Error: this call was abandoned, and its result is not known. It may have taken effect."
        late.setdefault(asker, []).append(ToolMessage(text, id or "", name=name, status="error"))
    for asker in sorted(late, reverse=True):
        end = asker + 1
        while end < len(ordered) and ordered[end].type == "tool":
            end += 1
        ordered[end:end] = late[asker]
    return ordered


def _are_paired(messages: list[BaseMessage]) -> bool:
    """Whether the results follow their calls in order, as they mostly do. This reads each message once."""
    waiting: list[dict[str, Any]] = []  # The calls of the latest reply that have no result yet, last first.
    for message in messages:
        fields = message.__dict__
        if waiting:
            if fields.get("tool_call_id", _NO_ID) != waiting.pop()["id"]:
                return False
        elif "invalid_tool_calls" in fields:
            waiting = calls_of(message)[::-1]
        elif "tool_calls" in fields:
            waiting = [*fields["tool_calls"]][::-1]
    return not waiting
