"""The reducers that sharedgraph supplies."""

import operator
import os
from dataclasses import dataclass
from typing import Any

from sharedgraph.codec.types import Form, add_form
from sharedgraph.errors import InvalidUpdateError
from sharedgraph.messages import REMOVE_ALL_MESSAGES, BaseMessage, RemoveMessage, to_messages


@dataclass(slots=True)
class Overwrite:
    """An update that replaces a key's value instead of going through its reducer."""

    value: Any


add_form(Overwrite, Form("Overwrite", lambda overwrite: overwrite.value, Overwrite, nests=True))


_ID = operator.attrgetter("id")


def add_messages(left: Any, right: Any) -> list[Any]:
    """Append new messages, replace those whose id is already there, and obey `RemoveMessage`."""
    merged = with_ids(left)
    changes = with_ids(right)
    if clears := [i for i, message in enumerate(changes) if message.id == REMOVE_ALL_MESSAGES]:
        # As in JS, the messages after the last such removal are the new list, even if they repeat an id.
        rest = changes[clears[-1] + 1 :]
        merged = [message for message in rest if not isinstance(message, RemoveMessage)]
        changes = [message for message in rest if isinstance(message, RemoveMessage)]
    places = {message.id: index for index, message in enumerate(merged)}
    removed = set()
    for message in changes:
        if not isinstance(message, RemoveMessage):
            removed.discard(message.id)
            index = places.setdefault(message.id, len(merged))
            merged[index : index + 1] = [message]
        elif message.id in places:
            removed.add(message.id)
        else:
            raise InvalidUpdateError(f"RemoveMessage names the id {message.id!r}, which no message has.")
    return [message for message in merged if message.id not in removed] if removed else merged


def with_ids(value: Any) -> list[BaseMessage]:
    """Read messages, and give an id to each that has none. The object itself gets it."""
    messages = to_messages(value)
    for message in messages:
        if message.id is None:
            message.id = new_id()
    return messages


def new_id() -> str:
    """A random UUID, at a third of the cost of `str(uuid4())`."""
    h = os.urandom(16).hex()
    return f"{h[:8]}-{h[8:12]}-4{h[13:16]}-8{h[17:20]}-{h[20:]}"


def only_adds(left: list[BaseMessage], right: list[BaseMessage]) -> bool:
    """Whether `add_messages` would give `left + right`."""
    ids = ids_if_all_add(right)
    try:
        return ids is not None and ids.isdisjoint(map(_ID, left))
    except AttributeError:  # A default, or a value saved under another reducer, still holds dicts.
        return False


def ids_if_all_add(messages: list[BaseMessage]) -> set[str | None] | None:
    """Their ids, unless one of them is a removal or repeats an id."""
    ids = set()
    for message in messages:
        if isinstance(message, RemoveMessage) or message.id in ids:
            return None
        ids.add(message.id)
    return ids
