"""Decides which saved row belongs to which of a node's sub-tasks, such as its tool calls.

A node that runs again starts its sub-tasks again, perhaps with fresh ids and arguments, so as in JS a
sub-task is known by its place. An edit can move, drop or change sub-tasks. It erases the places, and after
that a row is only for the very sub-task that wrote it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass, replace
from inspect import isclass, isroutine
from typing import Any, NamedTuple

from sharedgraph.codec import encode
from sharedgraph.codec.digests import digest_value
from sharedgraph.codec.fields import is_model
from sharedgraph.messages import BaseMessage
from sharedgraph.state.isolation import ATOMS, copy_value
from sharedgraph.storage.addresses import is_called_key
from sharedgraph.storage.deltas import Ref, pack
from sharedgraph.storage.rows import TaskRow


class Label(NamedTuple):
    """What a row says of its sub-task: the place, and digests of the tool, the call's id and the request."""

    place: str
    kind: str
    name: str
    request: str

    def __str__(self) -> str:
        return ".".join(self)


def make_label(place: int, kind: object, name: object, request: object) -> Label:
    from hashlib import blake2b

    texts = [ascii(_canonical(each)).encode() for each in (kind, name, request)]
    return Label(str(place), *[blake2b(text, digest_size=8).hexdigest() for text in texts])


def label_by_place(place: int, task: str) -> Label:
    """The label of a called task that was imported from JS, which does not save its arguments."""
    return make_label(place, task, None, None)._replace(name="")


def _canonical(value: Any) -> Any:
    """An edit may have taken the value through a client's JSON, which keeps no order and no `.0`."""
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value, key=str)}
    if isinstance(value, (list, tuple)):
        return [_canonical(item) for item in value]
    return int(value) if type(value) is float and value.is_integer() else value


class CallName:
    """What tells one call of a task from another: its arguments, as they were when it was called.

    Most calls are never compared or saved, and a copy costs far less than a description.
    """

    __slots__ = ("_arguments", "_text")

    def __init__(self, args: list[Any], kwargs: Mapping[str, Any]) -> None:
        self._arguments = copy_value(args), kwargs and copy_value(kwargs)
        self._text = ""

    def __repr__(self) -> str:
        """What a label has the digest of."""
        if not self._text:
            self._text = repr(ascii(tuple(map(_comparable, self._arguments))))
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CallName) and repr(self) == repr(other)


def _comparable(value: Any) -> Any:
    """A value less what differs from one run of its caller to the next, such as new ids of messages."""
    if type(value) in ATOMS:
        return value
    if isinstance(value, dict):
        return {name: _comparable(value[name]) for name in sorted(value, key=str)}
    if isinstance(value, (list, tuple)):
        return list(map(_comparable, value))
    if isinstance(value, BaseMessage):
        # A field that is empty is absent once the message has been saved and loaded.
        fields = {name: item for name, item in vars(value).items() if item and name != "id"}
        return value.type, _comparable(fields)
    if isinstance(value, (set, frozenset)):
        return sorted([ascii(_comparable(item)) for item in value])
    if is_model(type(value)):
        return _comparable(dict(value))
    if is_dataclass(type(value)):
        return _comparable({name: getattr(value, name, None) for name in value.__dataclass_fields__})
    # What cannot be saved, such as a client or a function, is known only by its name.
    return digest_value(value) or (value if isroutine(value) or isclass(value) else type(value)).__qualname__


def label_of(row: TaskRow) -> Label:
    return Label(*row.update[0][0].split("."))


def labelled(label: Label, result: Any = None, what: str = "a result") -> tuple[tuple[str, Ref], ...]:
    """The `update` of a sub-task's row."""
    return ((str(label), pack(encode(result, what))[0]),)


def without_place(row: TaskRow) -> TaskRow:
    """A sub-task's row after an edit."""
    return _relabelled(row, label_of(row)._replace(place=""))


def void(row: TaskRow) -> TaskRow:
    """A row that no sub-task will take."""
    return _relabelled(row, Label("", "", "", ""))


def _relabelled(row: TaskRow, label: Label) -> TaskRow:
    (_, result), *pushed = row.update
    return replace(row, update=((str(label), result), *pushed))


class SavedRound:
    """The rows of one round of sub-tasks. Each can be taken once."""

    __slots__ = ("_by_identity", "_by_place", "_imported", "edited")

    def __init__(self, rows: Sequence[TaskRow]) -> None:
        self._by_identity: dict[tuple[str, ...], list[TaskRow]] = {}
        self._by_place: dict[tuple[str, str], TaskRow] = {}
        self._imported: dict[tuple[str, str], TaskRow] = {}
        self.edited = any(not label_of(row).place for row in rows)
        for row in sorted(rows, key=lambda row: int(label_of(row).place or 0), reverse=True):
            label = label_of(row)
            if not label.name:  # It has no arguments to be known by.
                self._imported[label.place, label.kind] = row
                continue
            self._by_identity.setdefault(label[1:], []).append(row)
            # A called task's result waits for the call with its arguments.
            if not (row.status == "done" and is_called_key(row.key)):
                self._by_place[label.place, label.kind] = row

    def take(self, labels: Sequence[Label], by_place: bool) -> list[TaskRow | None]:
        """Each sub-task's row: the one that says the same of it, or else the one of its kind in its place."""
        found = [self._take_same(label) or self._imported.pop(label[:2], None) for label in labels]
        if not by_place:
            return found
        return [row or self._take_placed(label) for row, label in zip(found, labels, strict=True)]

    def _take_same(self, label: Label) -> TaskRow | None:
        twins = self._by_identity.get(label[1:])
        if not twins:
            return None
        row = twins.pop()
        if self._by_place.get(label_of(row)[:2]) is row:
            del self._by_place[label_of(row)[:2]]
        return row

    def _take_placed(self, label: Label) -> TaskRow | None:
        row = self._by_place.pop((label.place, label.kind), None)
        if row:
            self._by_identity[label_of(row)[1:]].remove(row)
        return row

    def dropped(self) -> list[TaskRow]:
        """The rows from before an edit that no sub-task has taken."""
        return [row for rows in self._by_identity.values() for row in rows if not label_of(row).place]
