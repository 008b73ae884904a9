"""Finds what a step changed, by comparing the stored state before and after it.

A node may return a whole conversation to add one message, so its update would make a page quadratic.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

import orjson

from sharedgraph.storage.deltas import Delta, Ref, apply_edits, read
from sharedgraph.view.values import load

_LONG_TEXT = 200  # A shorter text is shown whole, even if it only grew.
_PLACEHOLDER = b'{"$":"loaded"'  # A subgraph's state has this in the place of shared entries.


class Change(NamedTuple):
    """One change, at a `path` such as `plan.steps[2]`. If items were removed, `value` is their number."""

    path: str
    kind: Literal["set", "added", "removed", "deleted", "reordered"]
    value: Any = None


class _Value:
    """A stored value, whose JSON is parsed only if that is needed."""

    def __init__(self, ref: Ref, data: bytes) -> None:
        self.ref = ref
        self.data = data

    @cached_property
    def parsed(self) -> Any:
        return orjson.loads(self.data)

    def followed_by(self, ref: Ref) -> "_Value":
        """Another value. If it was stored as edits to this one, those alone are applied."""
        if ref is self.ref:
            return self
        if not (isinstance(ref, Delta) and ref.base is self.ref):
            return _Value(ref, read(ref))
        return _Value(ref, apply_edits(self.data, ref.edits))


class Comparer:
    """The comparer of one thread's states. It keeps each key's last value, for the next step."""

    def __init__(self) -> None:
        self._last: dict[str, _Value] = {}

    def _read(self, key: str, ref: Ref) -> _Value:
        last = self._last.get(key)
        self._last[key] = last.followed_by(ref) if last else _Value(ref, read(ref))
        return self._last[key]

    def changes(self, before: Mapping[str, Ref], after: Mapping[str, Ref]) -> Iterator[Change]:
        for key, ref in after.items():
            if before.get(key) == ref:
                continue
            old = self._read(key, before[key]) if key in before else None
            new = self._read(key, ref)
            if new.data.startswith(_PLACEHOLDER) or (old and old.data == new.data):
                continue
            if old is None:
                yield Change(key, "set", load(new.data))
            elif _only_grew(old.data, new.data):
                # That is the usual step, and the old items need not be decoded.
                added = orjson.loads(old.data[:1] + new.data[len(old.data) :])
                yield from _compare(key, type(added)(), added)
            else:
                yield from _compare(key, old.parsed, new.parsed)


def _only_grew(old: bytes, new: bytes) -> bool:
    """Whether a list or a plain dict has more items at its end, and is otherwise the same."""
    is_plain = old.startswith((b"[", b"{")) and not old.startswith(b'{"$"')
    end = len(old) - 1
    return is_plain and new.startswith(b",", end) and new.startswith(memoryview(old)[:end])


def _compare(path: str, old: Any, new: Any) -> Iterator[Change]:
    """The values differ. They are in their stored form, where `$` tags anything but plain JSON."""
    if type(old) is not type(new):
        yield Change(path, "set", _revive(new))
    elif isinstance(new, list):
        yield from _compare_lists(path, old, new)
    elif isinstance(new, dict) and "$" not in old and "$" not in new:
        yield from _compare_dicts(path, old, new)
    elif isinstance(new, dict) and _have_same_class(old, new):
        yield from _compare_dicts(path, old["v"], new["v"])
    elif isinstance(new, str) and len(old) > _LONG_TEXT and new.startswith(old):
        yield Change(path, "added", new[len(old) :])
    else:
        yield Change(path, "set", _revive(new))


def _have_same_class(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether both are instances of one class with fields, such as a dataclass."""
    are_objects = old.get("$") == new.get("$") == "object" and old["t"] == new["t"]
    return are_objects and isinstance(old["v"], dict) and isinstance(new["v"], dict)


def _compare_dicts(path: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Change]:
    _, old_pairs, new_pairs = _middles(list(old.items()), list(new.items()))
    old = dict(old_pairs)
    new = dict(new_pairs)
    for key, value in new.items():
        if key not in old:
            yield Change(f"{path}.{key}", "set", _revive(value))
        elif orjson.dumps(value) != orjson.dumps(old[key]):  # To Python, 1 equals True.
            yield from _compare(f"{path}.{key}", old[key], value)
    yield from [Change(f"{path}.{key}", "deleted") for key in old if key not in new]


def _compare_lists(path: str, old: list[Any], new: list[Any]) -> Iterator[Change]:
    start, old_middle, new_middle = _middles(old, new)
    old_items = [orjson.dumps(item) for item in old_middle]
    new_items = [orjson.dumps(item) for item in new_middle]
    added = [start + index for index in _places_of_surplus(new_items, old_items)]
    removed = [start + index for index in _places_of_surplus(old_items, new_items)]
    if not (added or removed):
        yield Change(path, "reordered")
    elif len(added) == len(new) and len(old) > 1:
        yield Change(path, "set", _revive(new))
    elif added == removed:
        for index in added:
            yield from _compare(f"{path}[{index}]", old[index], new[index])
    else:
        if removed:
            yield Change(path, "removed", len(removed))
        if added:
            yield Change(path, "added", _revive([new[index] for index in added]))


def _middles(old: list[Any], new: list[Any]) -> tuple[int, list[Any], list[Any]]:
    """Where two lists part, and what each has between that and the end that they share."""
    start = _common_length(old, new)
    old = old[start:]
    new = new[start:]
    end = _common_length(old[::-1], new[::-1])
    return start, old[: len(old) - end], new[: len(new) - end]


def _common_length(old: list[Any], new: list[Any]) -> int:
    """How many of their first items are the same. Bisecting leaves the work on each item to orjson."""
    low = 0
    high = min(len(old), len(new))
    while low < high:
        middle = (low + high + 1) // 2
        if orjson.dumps(old[low:middle]) == orjson.dumps(new[low:middle]):
            low = middle
        else:
            high = middle - 1
    return low


def _places_of_surplus(items: list[bytes], others: list[bytes]) -> list[int]:
    """The indexes of the items that have no partner among the others."""
    unpaired = Counter(others)
    places = []
    for index, item in enumerate(items):
        if unpaired[item]:
            unpaired[item] -= 1
        else:
            places.append(index)
    return places


def _revive(flat: Any) -> Any:
    return load(orjson.dumps(flat))
