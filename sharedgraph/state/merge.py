"""Applies a step's updates to the state.

With a saver, each key has a live value, which nodes see, and an encoded one, which is saved. Nodes
can edit the first in place, so the second is only ever made from the encoded value before it and from
updates as they were returned. That is what keeps an edit that was never returned out of the thread.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy, deepcopy
from operator import is_
from typing import Any, Protocol, TypeAlias

from sharedgraph.codec import decode, encode
from sharedgraph.errors import InvalidUpdateError, SerializationError, SharedGraphError
from sharedgraph.state.reducers import Overwrite, only_adds
from sharedgraph.state.schema import Key, describe_invalid
from sharedgraph.storage.deltas import Blob, Ref, extend, pack, read
from sharedgraph.storage.rows import Namespace

Write: TypeAlias = tuple[str, Any, Blob | None]  # A key, its update, and that encoded if there is a saver.
Validate: TypeAlias = Callable[[dict[str, Any], Iterable[str]], dict[str, Any]]  # See `validate.py`.

_IMMUTABLE = frozenset({int, float, str, bool, bytes, type(None)})
_UNSET: Any = object()


class Update(Protocol):
    """What one task wrote."""

    @property
    def label(self) -> str: ...
    @property
    def writes(self) -> Sequence[Write]: ...
    @property
    def shared(self) -> Sequence[tuple[str, Namespace, dict[str, bytes | None]]]: ...


class Rejected(Exception):
    """Carries `error` to the engine, with the updates that caused it."""

    def __init__(self, error: SharedGraphError, culprits: Iterable[Update]) -> None:
        self.error = error
        self.culprits = list(dict.fromkeys(culprits))


_Pending: TypeAlias = list[tuple[Update, Any, Blob | None]]


class State:
    """The values between two steps. `blobs` is None without a saver.

    `lengths` has the saved length of each list, which gives away a live list that was edited in place.
    """

    __slots__ = ("blobs", "lengths", "values")

    def __init__(
        self, values: dict[str, Any], blobs: dict[str, Blob] | None, lengths: dict[str, int]
    ) -> None:
        self.values, self.blobs, self.lengths = values, blobs, lengths

    @classmethod
    def load(cls, keys: Mapping[str, Key], refs: Mapping[str, Ref] | None) -> "State":
        """Saved values, and defaults for the rest. A key that is no longer declared is carried along."""
        blobs: dict[str, Blob] = {}
        for name, ref in refs.items() if refs else ():
            blobs[name] = ref, ref if type(ref) is bytes else read(ref)
        state = cls({}, None if refs is None else blobs, {})
        for name, key in keys.items():
            if (blob := blobs.get(name)) and not key.shared:
                state._set(name, decode(blob[1], f'the key "{name}"'), blob)
            elif key.default:
                state._set(name, key.default())
        return state

    def refs(self) -> dict[str, Ref]:
        return {name: blob[0] for name, blob in self.blobs.items()} if self.blobs else {}

    def _set(self, name: str, value: Any, blob: Blob | None = None) -> None:
        self.values[name] = value
        if self.blobs is not None:
            self.blobs[name] = blob or pack(encode(value, f'the key "{name}"'), self.blobs.get(name))
            if type(value) is list:
                self.lengths[name] = len(value)

    def merge(
        self,
        keys: Mapping[str, Key],
        updates: Sequence[Update],
        validate: Validate | None,
        preview: bool = False,
    ) -> "State":
        """A new state with `updates` applied in order, or `Rejected`.

        A `preview` is for a router while other tasks run: it is not encoded, and is merged again later.
        """
        blobs = self.blobs
        if blobs is None or preview:
            new = State(self.values.copy(), None, self.lengths)
        else:
            new = State(self.values.copy(), blobs.copy(), self.lengths.copy())
        writers: dict[str, Update] = {}
        pending: dict[str, _Pending] = {}
        for update in updates:
            for name, value, blob in update.writes:
                if keys[name].reducer is not None:
                    pending.setdefault(name, []).append((update, value, blob))
                elif name in writers:
                    raise _conflict(
                        name, [each for each in updates for write in each.writes if write[0] == name]
                    )
                else:
                    writers[name] = update
                    new.values[name] = value
                    if blob and new.blobs is not None:
                        new.blobs[name] = blob
        for name, items in pending.items():
            key = keys[name]
            if not ((key.joins_lists or key.holds_messages) and self._append(new, key, items)):
                self._reduce(new, key, items, preview)
        if validate:
            self._validate(new, validate, updates, [*writers, *pending])
        return new

    def _append(self, new: "State", key: Key, items: _Pending) -> bool:
        """Take the short way if the step only adds to a list, and say whether it did."""
        name = key.name
        left = self.values.get(name)
        if type(left) is not list:
            return False
        added: list[Any] = []
        for _, value, _ in items:
            if type(value) is not list:
                return False
            added += value
        saved = self.blobs[name] if self.blobs else None
        if saved and len(left) != self.lengths.get(name):
            left = decode(saved[1])
        lists = [blob for _, _, blob in items if blob]
        if key.holds_messages and not only_adds(left, added):
            # A subgraph hands back the whole conversation, with its own messages at the end.
            if not (
                saved and len(lists) == 1 and lists[0][1].startswith(saved[1][:-1]) and only_adds([], added)
            ):
                return False
            new._set(name, added, lists[0])
        else:
            new._set(name, left + added, extend(saved, lists) if saved and new.blobs else None)
        return True

    def _reduce(self, new: "State", key: Key, items: _Pending, preview: bool) -> None:
        name, reducer = key.name, key.reducer
        assert reducer
        overwrites = [item for item in items if type(item[1]) is Overwrite]
        if len(overwrites) > 1:
            culprits = [update for update, _, _ in overwrites]
            message = f'{culprits[0].label} and {culprits[1].label} both overwrote "{name}" in one step.'
            raise Rejected(InvalidUpdateError(f"{message} Only one may."), culprits)
        if overwrites:
            # As in JS, it wins over the step's other updates, earlier and later.
            items, value = overwrites, overwrites[0][1].value
        else:
            # A reducer may change its left side in place, so it gets one that nothing else holds.
            value = self.values.get(name, _UNSET)
            if type(value) not in _IMMUTABLE and value is not _UNSET:
                if self.blobs:
                    value = decode(self.blobs[name][1])
                elif not key.holds_messages:
                    value = _detach(value) if preview else copy(value)
            failures = []
            for update, right, _ in items:
                try:
                    value = _detach(right) if value is _UNSET else reducer(value, right)
                except Exception as cause:
                    failures.append((update, cause))
            if failures:
                update, reason = failures[0]
                error = InvalidUpdateError(
                    f'The reducer of "{name}" raised {reason!r} on the update from {update.label}.'
                )
                error.__cause__ = reason
                raise Rejected(error, [update for update, _ in failures])
        try:
            new._set(name, value)
        except SerializationError as error:
            raise Rejected(error, [update for update, _, _ in items]) from None

    def _keep_converted(self, new: "State", name: str, value: Any, validate: Validate) -> None:
        """Set a key to what validation made of it, without converting the old items of a list twice."""
        merged, before = new.values.get(name), self.values.get(name)
        if not (type(value) is type(merged) is list and len(value) == len(merged)):
            new._set(name, value)
        elif not all(map(is_, value, merged)):
            count = len(before) if type(before) is list and before is not merged else 0
            grew = count and count == self.lengths.get(name, count) and all(map(is_, before, merged))  # type: ignore[arg-type]
            # If a second validation changes nothing more, the first was about the whole list, such as a sort.
            if (
                grew
                and count <= len(merged)
                and (value[:count] == before or validate({**new.values, name: value}, [name])[name] != value)
            ):
                saved = self.blobs.get(name) if self.blobs and new.blobs else None
                added = value[count:]
                new._set(
                    name,
                    merged[:count] + added,
                    saved and extend(saved, [pack(encode(added, f'the key "{name}"'))]),
                )
            else:
                new._set(name, value)

    def _validate(
        self, new: "State", validate: Validate, updates: Sequence[Update], written: list[str]
    ) -> None:
        try:
            for name, value in validate(new.values, written).items():
                if value is not new.values.get(name, _UNSET):
                    self._keep_converted(new, name, value, validate)
        except SerializationError as error:
            raise Rejected(error, updates) from None
        except Exception as cause:
            named = {e["loc"][0] for e in cause.errors() if e["loc"]} if hasattr(cause, "errors") else set()
            writers = [update for update in updates if update.writes] or list(updates)
            culprits = [update for update in writers if any(w[0] in named for w in update.writes)] or writers
            labels = " and ".join(update.label for update in culprits[:3])
            failure = InvalidUpdateError(
                f"The update from {labels} makes the state invalid: {describe_invalid(cause)}."
            )
            failure.__cause__ = cause
            raise Rejected(failure, culprits) from None


def _detach(value: Any) -> Any:
    """A copy that a reducer can edit at any depth. What cannot be copied, such as a client, is shared."""
    if type(value) is list:
        return [item if type(item) in _IMMUTABLE else _detach(item) for item in value]
    if type(value) is dict:
        return {name: _detach(item) for name, item in value.items()}
    try:
        return value if type(value) in _IMMUTABLE or not _has_value(value) else deepcopy(value)
    except TypeError:
        return value


def _has_value(thing: object) -> bool:
    """Whether it is compared by what it holds, so that a copy is as good as the original."""
    return any("__eq__" in vars(cls) for cls in type(thing).__mro__[:-1])


def _conflict(name: str, writers: list[Update]) -> Rejected:
    first, second = writers[:2]
    who = (
        f'{first.label} wrote "{name}" twice'
        if first is second
        else f'{first.label} and {second.label} both wrote "{name}"'
    )
    error = InvalidUpdateError(
        f"{who} in one step, but that key takes one value per step. Give it a reducer, such as "
        "Annotated[list[str], operator.add], or write to separate keys."
    )
    return Rejected(error, writers)
