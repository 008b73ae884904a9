"""Measures a conversation in messages or tokens, for the middleware that shortens one."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil
from typing import Any, Literal, TypeAlias

from sharedgraph.errors import ConfigError
from sharedgraph.messages import BaseMessage
from sharedgraph.models.schemas import json_text

Unit: TypeAlias = Literal["messages", "tokens", "fraction"]
Size: TypeAlias = tuple[Unit, float] | Mapping[str, float]
TokenCounter: TypeAlias = Callable[[list[Any]], int]


def count_tokens_approximately(messages: Sequence[BaseMessage]) -> int:
    """Four characters to a token. It counts those that JS does, so a limit is met at the same turn."""
    characters = 0
    for message in messages:
        fields = vars(message)
        characters += len(message.text) + len(fields.get("tool_call_id", ""))
        if calls := fields.get("tool_calls"):
            characters += len(json_text(calls))
    return ceil(characters / 4)


def read_size(option: str, size: Any, model: Any) -> dict[str, float]:
    """A size as amounts of "messages" and "tokens". A "fraction" is one of the model's context window."""
    if isinstance(size, tuple) and len(size) == 2 and isinstance(size[0], str):
        size = {size[0]: size[1]}
    known = isinstance(size, Mapping) and size and size.keys() <= {"messages", "tokens", "fraction"}
    if not (known and all(isinstance(amount, (int, float)) and amount >= 0 for amount in size.values())):
        raise ConfigError(f'{option} is a size, such as ("tokens", 4000) or ("messages", 20), not {size!r}.')
    amounts = dict(size)
    if "fraction" in amounts:
        fraction = amounts.pop("fraction")
        window = (getattr(model, "profile", None) or {}).get("max_input_tokens")
        if not window or fraction > 1:
            raise ConfigError(
                f'A "fraction" in {option} is at most 1, and needs a model whose profile has '
                '"max_input_tokens". Give a number of "tokens" instead.'
            )
        amounts["tokens"] = max(int(window * fraction), amounts.get("tokens", 0))
    return amounts


def read_keep(size: Any, model: Any) -> tuple[str, int]:
    amounts = read_size("keep", size, model)
    if len(amounts) > 1:
        raise ConfigError(f"keep is one amount, of messages or of tokens, not {size!r}.")
    [(unit, amount)] = amounts.items()
    return unit, int(amount)


class Trigger:
    """Says when a conversation is too long. One size of a list is enough, but all the amounts of a dict."""

    def __init__(self, sizes: Size | Sequence[Size], model: Any) -> None:
        listed = sizes if isinstance(sizes, list) else [sizes]
        self._sizes = [read_size("trigger", each, model) for each in listed]

    def is_met(self, messages: list[Any], count: TokenCounter) -> bool:
        for size in self._sizes:
            if len(messages) < size.get("messages", 0):
                continue
            if "tokens" not in size or count(messages) >= size["tokens"]:
                return True
        return False
