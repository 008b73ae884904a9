"""Shortens a conversation to fit a budget."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import dropwhile
from typing import Any, Literal, TypeAlias

from sharedgraph.errors import ConfigError
from sharedgraph.messages import MESSAGE_CLASSES, BaseMessage, MessageLike, ToolMessage, to_messages
from sharedgraph.models.pairing import calls_of

Kind: TypeAlias = str | type[BaseMessage]


def trim_messages(
    messages: Sequence[MessageLike],
    *,
    max_tokens: int,
    token_counter: Callable[[list[Any]], int] | Literal["approximate"] = "approximate",
    strategy: Literal["first", "last"] = "last",
    include_system: bool = False,
    start_on: Kind | Sequence[Kind] | None = None,
    end_on: Kind | Sequence[Kind] | None = None,
) -> list[Any]:
    """The last (or first) whole messages that fit in `max_tokens`. No tool result is kept without its call.

    The "last" strategy always keeps the user's latest message, and the latest reply to it with its tool
    results, even if those alone are over the budget.

    `token_counter` takes a list of messages, so `len` counts messages. `include_system` keeps a leading
    system message. `start_on` and `end_on` are types, such as "human", at which the result starts and ends.
    """
    count = _approximate if token_counter == "approximate" else token_counter
    if not callable(count):
        raise ConfigError(
            f'token_counter is a function of a list of messages or "approximate", not {count!r}.'
        )
    if strategy not in ("first", "last"):
        raise ConfigError(f'strategy is "first" or "last", not {strategy!r}.')
    rest = to_messages(list(messages))
    head = [rest.pop(0)] if include_system and rest and rest[0].type == "system" else []
    starts = _kinds(start_on)
    ends = _kinds(end_on)

    def fits(messages: list[BaseMessage]) -> bool:
        return count(head + messages) <= max_tokens

    if strategy == "first":
        size = _longest(len(rest), lambda size: fits(rest[:size]))
        kept = _starting_on(starts, _ending_on(ends, rest[:size]))
    else:
        kept = _latest(_ending_on(ends, rest), starts, fits)
    asked = {call["id"] for message in kept for call in calls_of(message)}
    return head + [each for each in kept if not isinstance(each, ToolMessage) or each.tool_call_id in asked]


def _latest(
    messages: list[BaseMessage], starts: set[str], fits: Callable[[list[BaseMessage]], bool]
) -> list[BaseMessage]:
    size = _longest(len(messages), lambda size: fits(messages[-size:]))
    start = len(messages) - size
    asked_at = _last_index("human", messages)
    if asked_at is None or start <= asked_at or "human" not in starts:
        return _starting_on(starts, messages[start:])
    # The latest turn is too long, so its middle goes. Without the question the model has no task, and
    # without the latest results it would make the same calls again.
    question = messages[asked_at]
    work = messages[asked_at + 1 :]
    size = _longest(len(work), lambda size: fits([question, *work[-size:]]))
    replied_at = _last_index("ai", work) or 0
    return [question, *work[min(len(work) - size, replied_at) :]]


def _longest(limit: int, fits: Callable[[int], bool]) -> int:
    """The greatest size up to `limit` that fits, or 0."""
    return bisect_right(range(1, limit + 1), False, key=lambda size: not fits(size))


def _last_index(kind: str, messages: list[BaseMessage]) -> int | None:
    return next((index for index in reversed(range(len(messages))) if messages[index].type == kind), None)


def _starting_on(kinds: set[str], messages: list[BaseMessage]) -> list[BaseMessage]:
    return list(dropwhile(lambda message: message.type not in kinds, messages))


def _ending_on(kinds: set[str], messages: list[BaseMessage]) -> list[BaseMessage]:
    return _starting_on(kinds, messages[::-1])[::-1]


def _kinds(given: Kind | Sequence[Kind] | None) -> set[str]:
    """The message types that were named, or all of them if none was."""
    listed = [given] if isinstance(given, (str, type)) else given or ()
    kinds = {kind if isinstance(kind, str) else kind.type for kind in listed}
    for kind in kinds - MESSAGE_CLASSES.keys():
        raise ConfigError(f'A message\'s type is "human", "ai", "system" or "tool", not "{kind}".')
    return kinds or set(MESSAGE_CLASSES)


def _approximate(messages: list[BaseMessage]) -> int:
    """Four characters to a token, and a few for each message's frame."""
    return sum([4 + (len(m.text) + sum([len(str(call)) for call in calls_of(m)])) // 4 for m in messages])
