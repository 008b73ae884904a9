"""Decides which saved row belongs to which of a node's parts, such as its tool calls.

A node that runs again makes its parts again, perhaps with fresh ids and arguments, so as in JS a part is
known by its place. An edit can move, drop or change parts. It erases the places, and after that a row
is only for the very part that wrote it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sharedgraph.storage.rows import TaskRow


class Label(NamedTuple):
    """What a row says of its part: the place, and digests of the tool, the call's id and the request."""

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


def _canonical(value: Any) -> Any:
    """An edit may have taken the value through a client's JSON, which keeps no order and no `.0`."""
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value, key=str)}
    if isinstance(value, (list, tuple)):
        return [_canonical(item) for item in value]
    return int(value) if type(value) is float and value.is_integer() else value


def label_of(row: TaskRow) -> Label:
    return Label(*row.update[0][0].split("."))


def by_round(rows: Mapping[str, TaskRow]) -> dict[str, list[TaskRow]]:
    """The rows of parts, by all of their key but the last number."""
    groups: dict[str, list[TaskRow]] = {}
    for key, row in rows.items():
        if row.is_subtask:
            groups.setdefault(key.rpartition(".")[0], []).append(row)
    return groups


def match(labels: Sequence[Label], rows: Sequence[TaskRow]) -> list[TaskRow | None]:
    """Each part's row: the one that says the same of it, or else the one of that kind in its place."""
    same: dict[tuple[str, ...], list[TaskRow]] = {}
    for row in rows:
        same.setdefault(label_of(row)[1:], []).append(row)
    for twins in same.values():
        twins.sort(key=lambda row: int(label_of(row).place or 0), reverse=True)
    found = [twins.pop() if (twins := same.get(label[1:], [])) else None for label in labels]
    placed = {label_of(row)[:2]: row for twins in same.values() for row in twins}
    return [row or placed.get(label[:2]) for row, label in zip(found, labels, strict=True)]


def amended(rows: Mapping[str, TaskRow]) -> dict[str, TaskRow]:
    """The rows of parts after an edit to their own checkpoint. One that no part took up last time is void."""
    return {
        key: _placeless(row, void=row.status in ("paused", "failed") and not label_of(row).place)
        for key, row in rows.items()
        if row.is_subtask
    }


def carried_over(rows: Mapping[str, TaskRow], finished: Iterable[str], checkpoint: int) -> dict[str, TaskRow]:
    """The parts of tasks that an edit has put off, for the next checkpoint. Only results come along."""
    over = {*finished, *[key for key, row in rows.items() if row.status == "done"]}
    return {
        key: _placeless(
            TaskRow(row.ns, checkpoint, key, "done" if row.status == "done" else "due", row.update)
        )
        for key, row in rows.items()
        if row.is_subtask and key.partition(":")[0] not in over
    }


def _placeless(row: TaskRow, void: bool = False) -> TaskRow:
    label = Label("", "", "", "") if void else label_of(row)._replace(place="")
    return replace(row, update=((str(label), row.update[0][1]),))
