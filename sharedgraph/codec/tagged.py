"""The walk between values and tagged JSON.

Plain JSON data is written as itself. Anything else becomes `{"$": tag, ...}`, and so does a dict
that has a `"$"` key of its own. Types are matched exactly, because a subclass that came back as its
base would be a silent change.
"""

from math import isfinite
from typing import Any

import orjson

from sharedgraph.codec import classes, types
from sharedgraph.errors import SerializationError
from sharedgraph.messages import MESSAGE_CLASSES

MAX_BYTES = 256 * 1024 * 1024
MAX_DEPTH = 100  # A level takes up to two in JSON, and orjson writes 255.

_ATOMS: frozenset[type] = frozenset({str, int, bool, type(None)})
_SURE_ATOMS: frozenset[type] = frozenset({bool, type(None)})
_MESSAGE_TAGS = {cls: tag for tag, cls in MESSAGE_CLASSES.items()}
_DOLLAR = ord("$")
_new = object.__new__


def encode(value: Any, what: str = "a value") -> bytes:
    """Write `value` so that `decode` gives it back equal and of the same type, or raise."""
    try:
        try:
            data = orjson.dumps(value if type(value) in _ATOMS else _flatten(value, _ATOMS, MAX_DEPTH))
        except orjson.JSONEncodeError:
            # Huge integers and lone surrogates are too rare to look for on the first pass.
            data = orjson.dumps(_flatten(value, _SURE_ATOMS, MAX_DEPTH))
    except (SerializationError, orjson.JSONEncodeError) as error:
        raise SerializationError(f"Cannot save {what}: {error}") from error.__cause__
    if len(data) > MAX_BYTES:
        raise SerializationError(
            f"Cannot save {what}: it takes {len(data):,} bytes, and the limit is {MAX_BYTES:,}. "
            "Keep it in a file or object store and save its address."
        )
    # orjson leaves spare capacity behind its result, which a saver in memory would keep for good.
    return memoryview(data).tobytes()


def _flatten(value: Any, atoms: frozenset[type], room: int) -> Any:
    """Return JSON data for `value`: the very same object if it needs no tag anywhere."""
    cls = type(value)
    if cls in atoms:
        return value
    if room < 0:
        raise SerializationError(f"it contains itself, or is nested more than {MAX_DEPTH} levels deep.")
    room -= 1
    flat = value
    if cls is dict:
        for key, item in value.items():
            if (type(key) not in atoms and not _is_text(key)) or type(key) is not str or key == "$":
                return {"$": "dict", "v": [_flatten(x, atoms, room) for pair in value.items() for x in pair]}
            if type(item) not in atoms and (changed := _flatten(item, atoms, room)) is not item:
                if flat is value:
                    flat = value.copy()
                flat[key] = changed
        return flat
    if cls is list:
        if len(value) > 16 and atoms.issuperset(map(type, value)):
            return value
        for index, item in enumerate(value):
            if type(item) not in atoms and (changed := _flatten(item, atoms, room)) is not item:
                if flat is value:
                    flat = value.copy()
                flat[index] = changed
        return flat
    if cls is float:
        return value if isfinite(value) else {"$": "float", "v": repr(value)}
    if cls in _MESSAGE_TAGS:
        fields = value.fields()
        flat = _flatten(fields, atoms, room + 1)
        if flat is fields:
            return {"$": _MESSAGE_TAGS[cls], **fields}
        return {"$": "message", "t": _MESSAGE_TAGS[cls], "v": flat}
    if cls is int:
        return value if -(2**63) <= value < 2**64 else {"$": "int", "v": hex(value)}
    if cls is str:
        return value if _is_text(value) else {"$": "str", "v": value.encode(errors="surrogatepass").hex()}
    if form := types.form_of(cls):
        return {"$": form.tag, "v": _flatten(form.dump(value), atoms, room + 1 - form.nests)}
    return {"$": "object", "t": classes.name_of(cls), "v": _flatten(classes.dump(value), atoms, room)}


def _is_text(value: object) -> bool:
    """Whether this is a string that UTF-8 can hold, which one with a lone surrogate is not."""
    return type(value) is str and value.encode(errors="ignore").decode() == value


def is_tagged(data: bytes) -> bool:
    """Whether an encoded value holds more than plain JSON."""
    return _DOLLAR in data and b'{"$":' in data  # Looking for one byte is many times quicker.


def decode(data: bytes, what: str = "a value") -> Any:
    """Rebuild a value as fresh objects. Stored data never causes an import."""
    try:
        flat = orjson.loads(data)
        return _revive(flat) if is_tagged(data) else flat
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
    return classes.load(flat["t"], body) if tag == "object" else types.load(tag, body)
