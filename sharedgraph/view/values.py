"""Prepares values for a page: as text, cut to a length, and without what the page has already shown."""

from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import orjson

from sharedgraph.codec import decode
from sharedgraph.errors import SerializationError
from sharedgraph.messages import BaseMessage

LONG = 20_000  # Characters of one value or message.
SHORT = 1_000  # Characters of a value that is there for reference.

_LINE = 70
_WORTH_FOLDING = 24  # Characters. Shorter items, such as numbers, are alike by chance.


@dataclass(frozen=True)
class Folded:
    """A stand-in for items of a list that the page has shown before."""

    count: int

    def __repr__(self) -> str:
        return f"… {self.count:,} items shown above"


class Repeats:
    """The list items that a page has shown. Without it, each copy of a conversation would be there whole."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def fold(self, value: Any) -> Any:
        """`value`, with a `Folded` for each run of old items in its lists."""
        if type(value) is dict:
            return {key: self.fold(item) for key, item in value.items()}
        if type(value) is not list:
            return value
        texts = [repr(item) for item in value]
        are_old = [len(text) >= _WORTH_FOLDING and hash(text) in self._seen for text in texts]
        self._seen.update(map(hash, texts))
        folded = []
        for is_old, run in groupby(zip(are_old, value, strict=True), key=itemgetter(0)):
            items = [item for _, item in run]
            if is_old and len(items) > 1:
                folded.append(Folded(len(items)))
            else:
                folded += map(self.fold, items)
        return folded


def load(data: bytes) -> Any:
    """A stored value. If its class is gone or has changed, it stays in its stored form."""
    try:
        return decode(data)
    except SerializationError:
        return orjson.loads(data)


def as_text(value: Any, limit: int = LONG) -> str:
    """A value as Python writes it."""
    text = repr(value)
    return cut(_on_lines(value, "") if len(text) <= limit else text, limit)


def _on_lines(value: Any, indent: str) -> str:
    """A long dict or list has an item on each line. `pprint` would also break up text, which a page wraps."""
    text = repr(value)
    if len(text) <= _LINE or type(value) not in (dict, list):
        return text
    inner = indent + "  "
    if isinstance(value, dict):
        lines = [f"{inner}{key!r}: {_on_lines(item, inner)}," for key, item in value.items()]
    else:
        lines = [f"{inner}{_on_lines(item, inner)}," for item in value]
    return "\n".join([text[0], *lines, indent + text[-1]])


def cut(text: object, limit: int = LONG) -> str:
    text = str(text)
    if len(text) <= limit:
        return text
    return f"{text[:limit]}… ({len(text) - limit:,} more characters)"


def has_messages(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(has_messages, value.values()))
    if isinstance(value, list):
        return any(map(has_messages, value))
    return isinstance(value, BaseMessage)
