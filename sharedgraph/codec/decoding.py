"""Rebuilds a value from tagged JSON."""

from collections.abc import Callable
from typing import Any, TypeAlias

import orjson

from sharedgraph.codec import classes, instances, types
from sharedgraph.errors import SerializationError
from sharedgraph.messages import MESSAGE_CLASSES

# By a class's stored name and stamps, what loads it. Each value has its own, as a class may be defined anew.
_Loaders: TypeAlias = dict[tuple[str, str | None], Callable[[Any], Any]]

_DOLLAR = ord("$")
_CONTAINERS = frozenset({dict, list})
_new = object.__new__


def is_tagged(data: bytes) -> bool:
    """Whether an encoded value holds more than plain JSON."""
    return _DOLLAR in data and b'{"$":' in data  # Looking for one byte is many times quicker.


def is_plain_dict(data: bytes) -> bool:
    """Whether an encoded value is a JSON object of its own entries, which may themselves have tags."""
    return data.startswith(b"{") and not data.startswith(b'{"$":')


def decode(data: bytes, what: str = "a value") -> Any:
    """Rebuild a value as fresh objects. Stored data cannot choose what is imported or called."""
    try:
        flat = orjson.loads(data)
        return _revive(flat, {}) if _DOLLAR in data and is_tagged(data) else flat
    except SerializationError as error:
        raise SerializationError(f"Cannot load {what}: {error}") from error.__cause__
    except Exception as error:
        raise SerializationError(f"Cannot load {what}: the stored data does not fit ({error!r}).") from error


def _revive(flat: Any, loaders: _Loaders) -> Any:
    """The value that a list or a dict of JSON data stands for. The data is used up."""
    if type(flat) is list:
        for index, item in enumerate(flat):
            if type(item) is dict and (cls := MESSAGE_CLASSES.get(item.get("$"))):  # type: ignore[arg-type]
                # Threads have many messages, which makes this the hottest loop there is.
                del item["$"]
                flat[index] = message = _new(cls)
                message.__dict__ = item
            elif type(item) in _CONTAINERS:
                flat[index] = _revive(item, loaders)
        return flat
    if "$" not in flat:
        for key, item in flat.items():
            if type(item) in _CONTAINERS:
                flat[key] = _revive(item, loaders)
        return flat
    tag = flat["$"]
    if tag in MESSAGE_CLASSES:
        return _revive([flat], loaders)[0]
    body = flat["v"]
    if type(body) in _CONTAINERS:
        body = _revive(body, loaders)
    if tag == "object":
        saved_as = flat["t"], flat.get("s")
        load = loaders.get(saved_as)
        if load is None:
            load = loaders[saved_as] = instances.loader(classes.find(flat["t"]), flat.get("s"))
        return load(body)
    if tag == "message":
        return instances.with_dict(MESSAGE_CLASSES[flat["t"]], body)
    return types.load(tag, body)
