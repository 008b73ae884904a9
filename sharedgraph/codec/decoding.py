"""Rebuilds a value from tagged JSON."""

from typing import Any

import orjson

from sharedgraph.codec import classes, instances, types
from sharedgraph.errors import SerializationError
from sharedgraph.messages import MESSAGE_CLASSES

_DOLLAR = ord("$")
_new = object.__new__


def is_tagged(data: bytes) -> bool:
    """Whether an encoded value holds more than plain JSON."""
    return _DOLLAR in data and b'{"$":' in data  # Looking for one byte is many times quicker.


def decode(data: bytes, what: str = "a value") -> Any:
    """Rebuild a value as fresh objects. Stored data cannot choose what is imported or called."""
    try:
        flat = orjson.loads(data)
        return _revive(flat) if _DOLLAR in data and is_tagged(data) else flat
    except SerializationError as error:
        raise SerializationError(f"Cannot load {what}: {error}") from error.__cause__
    except Exception as error:
        raise SerializationError(f"Cannot load {what}: the stored data does not fit ({error!r}).") from error


def _revive(flat: Any) -> Any:
    if type(flat) is list:
        for index, item in enumerate(flat):
            if type(item) is dict and (cls := MESSAGE_CLASSES.get(item.get("$"))):  # type: ignore[arg-type]
                # A thread's messages are rebuilt on every turn, which makes this the hottest loop there is.
                del item["$"]
                flat[index] = message = _new(cls)
                message.__dict__ = item
            elif type(item) is dict or type(item) is list:
                flat[index] = _revive(item)
        return flat
    if type(flat) is not dict:
        return flat
    tag = flat.get("$")
    if tag in MESSAGE_CLASSES:
        return _revive([flat])[0]
    if tag is None:
        for key, item in flat.items():
            if type(item) is dict or type(item) is list:
                flat[key] = _revive(item)
        return flat
    body = _revive(flat["v"])
    if tag == "message":
        message = _new(MESSAGE_CLASSES[flat["t"]])
        message.__dict__ = body
        return message
    if tag == "object":
        return instances.load(classes.find(flat["t"]), body, flat.get("s"))
    return types.load(tag, body)
