"""Finds what a step changed, by comparing the stored state before and after it.

A node may return a whole conversation to add one message, so its update would make a page quadratic.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import orjson

from sharedgraph.storage.deltas import Ref, read
from sharedgraph.view.values import load

_LONG_TEXT = 200  # A shorter text is shown whole, even if it only grew.
_PLACEHOLDER = b'{"$":"loaded"'  # A subgraph's state has this in the place of shared entries.


class Change(NamedTuple):
    """One change, at a `path` such as `plan.steps[2]`. If items were removed, `value` is their number."""

    path: str
    kind: Literal["set", "added", "removed", "deleted", "reordered"]
    value: Any = None


class Comparer:
    """The comparer of one thread's states. It keeps the last few values, which the next step starts from."""

    def __init__(self) -> None:
        self._read = lru_cache(64)(read)

    def changes(self, before: Mapping[str, Ref], after: Mapping[str, Ref]) -> Iterator[Change]:
        for key, ref in after.items():
            if before.get(key) == ref:
                continue
            old = self._read(before[key]) if key in before else None
            new = self._read(ref)
            if new.startswith(_PLACEHOLDER) or new == old:
                continue
            if old is None:
                yield Change(key, "set", load(new))
            elif _only_grew(old, new):
                # That is the usual step, and the old items need not be decoded.
                added = orjson.loads(old[:1] + new[len(old) :])
                yield from _compare(key, type(added)(), added)
            else:
                yield from _compare(key, orjson.loads(old), orjson.loads(new))


def _only_grew(old: bytes, new: bytes) -> bool:
    """Whether a list or a plain dict has more items at its end, and is otherwise the same."""
    is_plain = old.startswith((b"[", b"{")) and not old.startswith(b'{"$"')
    return is_plain and new.startswith(old[:-1] + b",")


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
    for key, value in new.items():
        if key not in old:
            yield Change(f"{path}.{key}", "set", _revive(value))
        elif orjson.dumps(value) != orjson.dumps(old[key]):  # To Python, 1 equals True.
            yield from _compare(f"{path}.{key}", old[key], value)
    yield from [Change(f"{path}.{key}", "deleted") for key in old if key not in new]


def _compare_lists(path: str, old: list[Any], new: list[Any]) -> Iterator[Change]:
    old_items = [orjson.dumps(item) for item in old]
    new_items = [orjson.dumps(item) for item in new]
    added = _places_of_surplus(new_items, old_items)
    removed = _places_of_surplus(old_items, new_items)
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
