"""Writes a value as tagged JSON.

Plain JSON data is written as itself. Anything else becomes `{"$": tag, ...}`, and so does a dict
that has a `"$"` key of its own. Types are matched exactly, because a subclass that came back as its
base would be a silent change.

orjson reserves eight bytes for each character of a string, and crashes if it cannot have them. So
it is given only what a walk has found to be small, or has measured and found within the limit.
"""

from functools import partial
from itertools import repeat
from math import inf, isfinite
from operator import is_
from typing import Any

import orjson

from sharedgraph.codec import classes, instances, types
from sharedgraph.codec.columns import MANY, map_classes, map_columns, map_joined, table_keys
from sharedgraph.codec.fields import has_fields, layout_of
from sharedgraph.codec.limits import MAX_BYTES, MAX_DEPTH, check_bytes
from sharedgraph.errors import SerializationError
from sharedgraph.messages import MESSAGE_CLASSES

_ATOMS: frozenset[type] = frozenset({str, int, bool, type(None)})
_SHORT_ATOMS = _ATOMS - {str}
_MESSAGE_TAGS = {cls: tag for tag, cls in MESSAGE_CLASSES.items()}
_SMALL_BYTES = 8 << 20
_CHUNK_CHARACTERS = 1 << 16
_WORTH_REMEMBERING_BYTES = 256


def encode(value: Any, what: str = "a value") -> bytes:
    """Write `value` so that `decode` gives it back equal and of the same type, or raise."""
    try:
        try:
            if type(value) in _ATOMS and (type(value) is not str or len(value) < _SMALL_BYTES):
                data = orjson.dumps(value)
            else:
                walk = _QuickWalk()
                walk.size = 0  # An `__init__` would slow down every small value.
                data = orjson.dumps(walk.flatten(value, MAX_DEPTH))
        except (orjson.JSONEncodeError, _NotSmall, RecursionError):
            # Huge integers, lone surrogates, and large or deep values are too rare to allow for at first.
            data = orjson.dumps(_CarefulWalk().flatten(value, MAX_DEPTH))
            check_bytes(len(data))
    except (SerializationError, orjson.JSONEncodeError) as error:
        raise SerializationError(f"Cannot save {what}: {error}") from error.__cause__
    # orjson leaves spare capacity behind its result, which a saver in memory would keep for good.
    return memoryview(data).tobytes()


def encode_plain(data: Any) -> bytes:
    """`encode` without its walk, for the little that a row holds: lists, text, integers and dicts by text."""
    try:
        encoded = orjson.dumps(data)
    except orjson.JSONEncodeError:
        return encode(data)
    return encode(data) if b'"$":' in encoded else encoded


class _NotSmall(Exception):
    """The quick walk has given up."""


class _QuickWalk:
    """The walk that nearly every value takes. It adds up a rough `size`, and gives up once that is large."""

    __slots__ = ("size",)
    size: int

    atoms = _ATOMS  # The types that need no closer look.
    many: float = MANY  # So many items are taken a column at a time.
    limit = _SMALL_BYTES
    container_bytes = 16  # More than its brackets take, which bounds the time as well as the size.

    def flatten(self, value: Any, room: int) -> Any:
        """Return JSON data for `value`: the very same object if it needs no tag anywhere."""
        cls = type(value)
        if room < 0 and cls not in _ATOMS:
            raise SerializationError(f"it contains itself, or is nested more than {MAX_DEPTH} levels deep.")
        room -= 1
        atoms = self.atoms
        flat = value
        if cls is dict:
            if "$" in value:
                return self._flatten_pairs(value, room)
            size = len(value)
            if size >= self.many:
                return self._flatten_long_dict(value, room)
            size = self.container_bytes + 4 * size
            for key, item in value.items():
                if type(key) is not str:
                    return self._flatten_pairs(value, room)
                size += len(key)
                kind = type(item)
                if kind not in atoms:
                    if (changed := self.flatten(item, room)) is not item:
                        if flat is value:
                            flat = value.copy()
                        flat[key] = changed
                elif kind is str:
                    size += len(item)
        elif cls is list:
            size = self.container_bytes + len(value)
            if size > self.limit:
                self.give_up(size)
            if len(value) >= self.many:
                flat = self._flatten_column(value, room)
            else:
                for index, item in enumerate(value):
                    if type(item) not in atoms:
                        if (changed := self.flatten(item, room)) is not item:
                            if flat is value:
                                flat = value.copy()
                            flat[index] = changed
                    elif type(item) is str:
                        size += len(item)
        elif cls is float:
            return value if isfinite(value) else {"$": "float", "v": repr(value)}
        elif cls in _MESSAGE_TAGS:
            fields = value.fields()
            flat = self.flatten(fields, room + 1)
            if flat is fields:
                return {"$": _MESSAGE_TAGS[cls], **fields}
            return {"$": "message", "t": _MESSAGE_TAGS[cls], "v": flat}
        elif cls in _ATOMS:
            size = len(value) if cls is str else 0
        else:
            return self._flatten_tagged(value, room)
        self.size = size = self.size + size
        if size > self.limit:
            self.give_up(size)
        return flat

    def _flatten_pairs(self, value: dict[Any, Any], room: int) -> Any:
        return {"$": "dict", "v": self.flatten([part for pair in value.items() for part in pair], room + 1)}

    def _flatten_tagged(self, value: Any, room: int) -> Any:
        cls: Any = type(value)
        if form := types.form_of(cls):
            if form.tag == types.PLAIN:
                return self.flatten(form.dump(value), room + 1)
            self.size += len(form.tag) + 13
            return {"$": form.tag, "v": self.flatten(form.dump(value), room + 1 - form.nests)}
        name = classes.name_of(cls)
        layout = layout_of(cls)
        body = self.flatten(instances.dump(value, layout), room)
        self.size += len(name) + 26
        if layout.stamps:
            return {"$": "object", "t": name, "v": body, "s": layout.stamps}
        return {"$": "object", "t": name, "v": body}

    def _flatten_long_dict(self, value: dict[Any, Any], room: int) -> Any:
        if set(map(type, value)) != {str}:
            return self._flatten_pairs(value, room)
        self._count(self.container_bytes + 4 * len(value) + sum(map(len, value)))
        items = list(value.values())
        flats = self._flatten_column(items, room)
        return value if flats is items else dict(zip(value, flats, strict=True))

    def _flatten_column(self, values: list[Any], room: int) -> list[Any]:
        return map_classes(values, partial(self._flatten_alike, room=room), _SHORT_ATOMS)

    def _flatten_alike(self, values: list[Any], cls: type, room: int) -> list[Any]:
        """Flatten values of one class, together if they have one shape."""
        if cls is str:
            self._count(sum(map(len, values)))
            return values
        if cls is float and room >= 0 and isfinite(sum(values)):
            return values
        flats = None
        if len(values) >= MANY and room >= 0:
            if cls is dict:
                flats = self._flatten_rows(values, room)
            elif cls is list:
                flats = self._flatten_lists(values, room)
            elif cls in _MESSAGE_TAGS:
                flats = self._flatten_messages(values, room)
            elif has_fields(cls) and not types.form_of(cls):
                flats = self._flatten_instances(values, room)
        if flats is None:
            flats = list(map(self.flatten, values, repeat(room)))
            if all(map(is_, flats, values)):
                return values
        return flats

    # Each of these four flattens its values together. None means that they have to go one by one.

    def _flatten_rows(self, rows: list[Any], room: int) -> list[Any] | None:
        self._count(self.container_bytes * len(rows) + sum(map(len, rows)))
        keys = table_keys(rows)
        if set(map(type, keys)) != {str} or "$" in keys:
            return None
        self._count(len(rows) * sum(map(len, keys)))
        return map_columns(rows, keys, partial(self._flatten_column, room=room - 1))

    def _flatten_lists(self, lists: list[Any], room: int) -> list[Any]:
        self._count(self.container_bytes * len(lists) + sum(map(len, lists)))
        return map_joined(lists, partial(self._flatten_column, room=room - 1))

    def _flatten_messages(self, messages: list[Any], room: int) -> list[Any] | None:
        tag = _MESSAGE_TAGS[type(messages[0])]
        bodies = [message.fields() for message in messages]
        if self._flatten_column(bodies, room) is not bodies:
            return None
        return [{"$": tag, **body} for body in bodies]

    def _flatten_instances(self, values: list[Any], room: int) -> list[Any] | None:
        cls: Any = type(values[0])
        name = classes.name_of(cls)
        layout = layout_of(cls)
        if not (stamps := layout.stamps):
            return None
        self._count(len(values) * (len(name) + 26))
        bodies = self._flatten_column(instances.dump_all(values, layout), room - 1)
        return [{"$": "object", "t": name, "v": body, "s": stamps} for body in bodies]

    def _count(self, size: int) -> None:
        self.size += size
        if self.size > self.limit:
            self.give_up(self.size)

    def give_up(self, size: int) -> None:
        raise _NotSmall


class _CarefulWalk(_QuickWalk):
    """The walk for any value. Its `size` is close to the true one, and never above it."""

    atoms = frozenset()
    many = inf
    limit = MAX_BYTES
    container_bytes = 0

    def __init__(self) -> None:
        self.size = 0
        # A value may hold one part a billion times over, so each large part is walked once.
        # The part is kept beside its result, or another object could come to have its id.
        self._walked: dict[tuple[int, int], tuple[Any, Any, int]] = {}

    def flatten(self, value: Any, room: int) -> Any:
        before = self.size
        if known := self._walked.get((id(value), room)):
            _, flat, size = known
            self._count(size)
            return flat
        cls = type(value)
        if cls is str:
            flat = self._flatten_text(value)
        elif cls is int and not -(2**63) <= value < 2**64:
            flat = {"$": "int", "v": self._flatten_text(hex(value))}
        elif cls is dict and room >= 0 and not all(map(_is_plain_key, value)):
            flat = self._flatten_pairs(value, room - 1)
        else:
            flat = super().flatten(value, room)
            if cls is int or cls is float:
                self._count(len(orjson.dumps(flat)) - 1)  # A dict has counted one byte for it.
        if self.size - before >= _WORTH_REMEMBERING_BYTES:
            self._walked[id(value), room] = value, flat, self.size - before
        return flat

    def _flatten_text(self, text: str) -> Any:
        check_bytes(self.size + len(text))
        if not _is_text(text):
            return {"$": "str", "v": self._flatten_text(text.encode(errors="surrogatepass").hex())}
        parts = []
        for start in range(0, len(text), _CHUNK_CHARACTERS):
            parts.append(orjson.dumps(text[start : start + _CHUNK_CHARACTERS])[1:-1])
            self._count(len(parts[-1]))
        return text if len(parts) < 2 else orjson.Fragment(b"".join([b'"', *parts, b'"']))

    def give_up(self, size: int) -> None:
        check_bytes(size)


def _is_plain_key(key: object) -> bool:
    """Whether it can be a JSON key. A long one goes among the pairs, where it is written in chunks."""
    return type(key) is str and len(key) <= _CHUNK_CHARACTERS and _is_text(key)


def _is_text(text: str) -> bool:
    """Whether UTF-8 can hold it, which is not so if it has a lone surrogate."""
    return text.isascii() or text.encode(errors="ignore").decode() == text
