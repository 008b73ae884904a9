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
    starts, ends = _kinds(start_on) or MESSAGE_CLASSES, _kinds(end_on)

    def part(size: int) -> list[BaseMessage]:
        return rest[:size] if strategy == "first" else rest[len(rest) - size :]

    def end_well() -> None:
        while ends and rest and rest[-1].type not in ends:
            rest.pop()

    if strategy == "last":
        end_well()
    rest = part(bisect_right(range(1, len(rest) + 1), max_tokens, key=lambda size: count(head + part(size))))
    end_well()
    rest = list(dropwhile(lambda message: message.type not in starts, rest))
    asked = {call["id"] for message in rest for call in calls_of(message)}
    return head + [each for each in rest if not isinstance(each, ToolMessage) or each.tool_call_id in asked]


def _kinds(given: Kind | Sequence[Kind] | None) -> set[str]:
    listed = [given] if isinstance(given, (str, type)) else given or ()
    kinds = {kind if isinstance(kind, str) else kind.type for kind in listed}
    for kind in kinds - MESSAGE_CLASSES.keys():
        raise ConfigError(f'A message\'s type is "human", "ai", "system" or "tool", not "{kind}".')
    return kinds


def _approximate(messages: list[BaseMessage]) -> int:
    """Four characters to a token, and a few for each message's frame."""
    return sum([4 + (len(m.text) + sum([len(str(call)) for call in calls_of(m)])) // 4 for m in messages])
