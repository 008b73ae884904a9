"""Writes each value of a trace once, so that a long chat's trace grows in line with its text.

A run holds the whole conversation several times: in its state, and in each prompt. From format 2 on, a long
value has a line of its own, `{"type": "value", "id": 7, "value": ...}`, before the first line that uses
it. An object with the key `"$"` stands for another value:

| Object | Value |
|---|---|
| `{"$": 7}` | Value 7 |
| `{"$": 7, "slice": [0, 40]}` | That part of value 7, which is a list or a text |
| `{"$": "join", "parts": [...]}` | These lists, or these texts, end to end |
| `{"$": "object", "pairs": [...]}` | An object with many keys, or with a `"$"` of its own |
"""

import json
import re
from collections.abc import Callable, Hashable, Sequence
from hashlib import blake2b
from itertools import accumulate, chain
from typing import Any, NamedTuple

# The fields of a run that hold the app's values, or repeat from run to run.
_FIELDS = frozenset(
    {"graph", "value", "arg", "args", "update", "state", "before", "after", "entries"}
    | {"messages", "reply", "parameters", "outputSchema", "definition"}
)
_SHORT = 80  # JSON shorter than this stays where it is.
_MANY_KEYS = 16
_SHORTEST_SLICE = 3
# A prompt may quote the conversation as lines, as prose or as JSON.
_BREAKS = re.compile(r"(?<=\n)|(?<=[.?!] )|(?<=[}\]\"],)")

dump = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class _Earlier(NamedTuple):
    """A list or a text that has been written. A text's items are its pieces, which begin at `offsets`."""

    id: int
    items: Sequence[Hashable]
    offsets: Sequence[int]


class ValueWriter:
    """Shortens the runs of one trace, and gives `write` the lines of the values that they refer to."""

    def __init__(self, write: Callable[[dict[str, Any]], object]) -> None:
        self._write = write
        self._ids: dict[bytes, int] = {}
        self._places: dict[Hashable, tuple[_Earlier, int]] = {}  # Where each item was last seen.

    def shorten(self, part: Any) -> Any:
        """A run, or a part of one, with references in place of its long values."""
        if type(part) is list:
            return [self.shorten(item) for item in part]
        if type(part) is not dict:
            return part
        if "$" in part:
            return self._refer(part)
        return {name: (self._refer if name in _FIELDS else self.shorten)(item) for name, item in part.items()}

    def _refer(self, value: Any) -> Any:
        text = dump(value)
        if len(text) < _SHORT and '"$"' not in text:
            return value
        digest = blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
        if digest not in self._ids:
            id = self._ids[digest] = len(self._ids)
            self._write({"type": "value", "id": id, "value": self._spell(id, value)})
        return {"$": self._ids[digest]}

    def _spell(self, id: int, value: Any) -> Any:
        """A new value, in terms of earlier ones."""
        if type(value) is str:
            pieces = _BREAKS.split(value)
            return self._splice(_Earlier(id, pieces, [0, *accumulate(map(len, pieces))]), value)
        if type(value) is list:
            items = [self._refer(item) for item in value]
            # As tuples, the keys of a list's items cannot be taken for the pieces of a text.
            return self._splice(_Earlier(id, [(dump(item),) for item in items], range(len(items) + 1)), items)
        if type(value) is not dict:
            return value
        if "$" in value or len(value) > _MANY_KEYS:
            return {"$": "object", "pairs": self._refer([list(pair) for pair in value.items()])}
        return {name: self._refer(item) for name, item in value.items()}

    def _splice(self, new: _Earlier, whole: Sequence[Any]) -> Any:
        """`whole`, with slices of earlier values for the stretches that it has in common with them."""
        parts: list[Any] = []
        written = 0
        here = 0
        while here < len(new.items):
            earlier, there = self._places.get(new.items[here], (None, 0))
            length = _common_length(new.items, here, earlier.items, there) if earlier else 0
            if earlier is None or length < _SHORTEST_SLICE:
                here += 1
                continue
            parts.append(whole[new.offsets[written] : new.offsets[here]])
            parts.append(
                {"$": earlier.id, "slice": [earlier.offsets[there], earlier.offsets[there + length]]}
            )
            here += length
            written = here
        parts.append(whole[new.offsets[written] :])
        # Backwards, so that a repeated item points to its first place, where the longest stretch begins.
        for place in reversed(range(len(new.items))):
            self._places[new.items[place]] = new, place
        return {"$": "join", "parts": [part for part in parts if part]} if written else whole


def _common_length(left: Sequence[Hashable], here: int, right: Sequence[Hashable], there: int) -> int:
    most = min(len(left) - here, len(right) - there)
    return next((count for count in range(most) if left[here + count] != right[there + count]), most)


class ValueReader:
    """Undoes `ValueWriter`. Runs share the values that it gives, so nothing may edit those."""

    def __init__(self) -> None:
        self._values: dict[int, Any] = {}

    def add(self, line: dict[str, Any]) -> None:
        self._values[line["id"]] = line["value"]

    def resolve(self, fields: dict[str, Any]) -> Any:
        """The `object_hook` for a line's JSON."""
        if "$" not in fields:
            return fields
        if fields["$"] == "object":
            return dict(fields["pairs"])
        if fields["$"] == "join":
            parts = fields["parts"]
            return "".join(parts) if type(parts[0]) is str else list(chain.from_iterable(parts))
        value = self._values[fields["$"]]
        return value[slice(*fields["slice"])] if "slice" in fields else value
