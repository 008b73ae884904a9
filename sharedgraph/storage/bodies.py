"""The checksummed bytes of one row or one delta. `docs/format.md` describes them.

In a body a short value stands as its text and a delta as its number.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias
from zlib import crc32

from sharedgraph.codec import decode, encode, encode_plain
from sharedgraph.errors import StorageError
from sharedgraph.storage.deltas import Delta, Edit, Ref
from sharedgraph.storage.rows import Checkpoint, RunRow, TaskRow

Flat: TypeAlias = str | int
Dump: TypeAlias = Callable[[Ref], Flat]
Load: TypeAlias = Callable[[Flat], Ref]

_DELTA = struct.Struct("<III")  # Its number, its base's or 0, and its cost.
_EDIT = struct.Struct("<III")  # Start, end, and the length of the new bytes, which follow.


class Damaged(StorageError):
    """Stored bytes are not those that were written."""

    def __init__(self, message: str = "A saved row is damaged, or a delta that it needs is missing.") -> None:
        super().__init__(message)


class Link(NamedTuple):
    """A stored delta, before it is joined to its base. `base` is that delta's number, or 0."""

    base: int
    edits: tuple[Edit, ...]
    cost: int


def seal(data: bytes) -> bytes:
    return crc32(data).to_bytes(4, "little") + data


def unseal(body: object) -> bytes:
    if type(body) is not bytes or len(body) <= 4 or crc32(data := body[4:]).to_bytes(4, "little") != body[:4]:
        raise Damaged
    return data


def dump_edits(header: bytes, edits: Iterable[Edit]) -> bytes:
    parts = [header]
    for start, end, new in edits:
        parts += _EDIT.pack(start, end, len(new)), new
    return b"".join(parts)


def load_edits(data: bytes, header_size: int) -> Iterator[Edit]:
    at = header_size
    while at < len(data):
        start, end, size = _EDIT.unpack_from(data, at)
        at += _EDIT.size + size
        yield start, end, data[at - size : at]


def dump_delta(delta: Delta, number: int, base: int | None) -> bytes:
    return seal(dump_edits(_DELTA.pack(number, base or 0, delta.cost), delta.edits))


def load_link(body: object, number: int) -> Link:
    data = unseal(body)
    own, base, cost = _DELTA.unpack_from(data)
    if own != number or base >= number:
        raise Damaged
    return Link(base, tuple(load_edits(data, _DELTA.size)), cost)


def _dump_pairs(pairs: Iterable[tuple[str, Ref]], dump: Dump) -> list[Any]:
    return [[name, dump(ref)] for name, ref in pairs]


def _load_pairs(pairs: list[Any], load: Load) -> tuple[tuple[str, Ref], ...]:
    return tuple([(name, load(flat)) for name, flat in pairs])


def dump_checkpoint(row: Checkpoint, values: Any, dump: Dump) -> bytes:
    """`values` is the map from state keys to values, or the delta that holds that map."""
    rare: dict[str, Any] = {}
    if row.ns:
        rare["ns"] = row.ns
    if row.sends:
        rare["sends"] = _dump_pairs(row.sends, dump)
    if row.gates:
        rare["gates"] = {name: [list(arrived), released] for name, (arrived, released) in row.gates.items()}
    if row.parents:
        rare["parents"] = dict(row.parents)
    if row.metadata:
        rare["metadata"] = dump(row.metadata)
    if row.run_id is not None:
        rare["run_id"] = row.run_id
    if row.origin is not None:
        rare["origin"] = row.origin
    age = None if row.parent is None else row.id - row.parent
    return seal(encode_plain([age, row.step, row.source, values, list(row.nodes), list(row.last), rare]))


def load_checkpoint(body: object, id: int, load_values: Callable[[str, Any], Any], load: Load) -> Checkpoint:
    age, step, source, values, nodes, last, rare = decode(unseal(body))
    ns = rare.get("ns", "")
    return Checkpoint(
        ns,
        id,
        None if age is None else id - age,
        step,
        source,
        {name: load(flat) for name, flat in load_values(ns, values).items()},
        tuple(nodes),
        _load_pairs(rare.get("sends", ()), load),
        {name: (tuple(arrived), released) for name, (arrived, released) in rare.get("gates", {}).items()},
        tuple(last),
        rare.get("parents", {}),
        load(rare["metadata"]) if "metadata" in rare else None,
        rare.get("run_id"),
        rare.get("origin"),
    )


def dump_task(row: TaskRow, dump: Dump) -> bytes:
    rare: dict[str, Any] = {}
    if row.ns:
        rare["ns"] = row.ns
    if row.questions:
        rare["questions"] = _dump_pairs(row.questions, dump)
    if row.error is not None:
        rare["error"] = row.error
    if row.goto:
        rare["goto"] = list(row.goto)
    if row.sends:
        rare["sends"] = _dump_pairs(row.sends, dump)
    if row.shared:
        rare["shared"] = [[name, list(namespace), dump(ref)] for name, namespace, ref in row.shared]
    if row.answers:
        rare["answers"] = [dump(ref) for ref in row.answers]
    if row.asked is not None:
        rare["asked"] = row.asked
    if row.notes is not None:
        rare["notes"] = row.notes
    return seal(encode_plain([row.key, row.status, _dump_pairs(row.update, dump), rare]))


def load_task(body: object, checkpoint: int, load: Load) -> TaskRow:
    key, status, update, rare = decode(unseal(body))
    return TaskRow(
        rare.get("ns", ""),
        checkpoint,
        key,
        status,
        _load_pairs(update, load),
        _load_pairs(rare.get("questions", ()), load),
        rare.get("error"),
        tuple(rare.get("goto", ())),
        _load_pairs(rare.get("sends", ()), load),
        tuple([(name, tuple(namespace), load(flat)) for name, namespace, flat in rare.get("shared", ())]),
        tuple([load(flat) for flat in rare.get("answers", ())]),
        rare.get("asked"),
        rare.get("notes"),
    )


def dump_run(row: RunRow, dump: Dump) -> bytes:
    result = None if row.result is None else _dump_pairs(row.result.items(), dump)
    questions = None if row.questions is None else _dump_pairs(row.questions, dump)
    return seal(
        encode([row.id, row.digest, row.status, list(row.answered), row.checkpoint, result, questions])
    )


def load_run(body: object, load: Load) -> RunRow:
    id, digest, status, answered, checkpoint, result, questions = decode(unseal(body))
    return RunRow(
        id,
        digest,
        status,
        tuple(answered),
        checkpoint,
        None if result is None else dict(_load_pairs(result, load)),
        None if questions is None else _load_pairs(questions, load),
    )
