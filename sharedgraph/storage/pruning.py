"""Chooses the rows that outlast a prune, and frees them from the deltas of those that do not."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from sharedgraph.storage.addresses import is_inside, is_lasting
from sharedgraph.storage.deltas import Delta, Ref, pack, read
from sharedgraph.storage.notes import Notes
from sharedgraph.storage.rows import Checkpoint, Row, RunRow, TaskRow


def pruned(rows: Sequence[Row], keep: int) -> list[Row]:
    """The newest `keep` checkpoints, with the subgraph runs under them and all that is not a step's."""
    by_ns: dict[str, list[Checkpoint]] = {}
    for row in sorted([row for row in rows if isinstance(row, Checkpoint)], key=lambda row: row.id):
        by_ns.setdefault(row.ns, []).append(row)
    roots = {id for row in by_ns.get("", [])[-keep:] for id in (row.id, row.origin) if id}
    # An edit may have handed a subgraph that an older checkpoint called to a task of one of these.
    tasks = [
        row
        for row in rows
        if isinstance(row, TaskRow) and row.notes and not row.ns and row.checkpoint in roots
    ]
    taken_over = [call.ns for row in tasks for call in Notes.load(row.notes).calls]
    kept: set[tuple[str, int | None]] = set()
    for ns, checkpoints in by_ns.items():
        called = [row for row in checkpoints if row.parents.get("") in roots]
        if is_lasting(ns):
            kept.update((ns, row.id) for row in (*called, *checkpoints[-keep:]))
        elif called or any(ns == each or is_inside(ns, each) for each in taken_over):
            kept.update((ns, row.id) for row in checkpoints)
    left: list[Row] = []
    for each in rows:
        if isinstance(each, Checkpoint):
            if (each.ns, each.id) in kept:
                left.append(each if (each.ns, each.parent) in kept else replace(each, parent=None))
        elif not isinstance(each, TaskRow) or (each.ns, each.checkpoint) in kept:
            left.append(each)
    return left


def detached(rows: Sequence[Row]) -> list[Row]:
    """The same rows, with chains that hold no value which the rows themselves do not."""
    used: set[Delta] = set()

    def note(ref: Ref) -> Ref:
        if isinstance(ref, Delta):
            used.add(ref)
        return ref

    for row in rows:
        with_refs(row, note)
    new: dict[Ref, Ref] = {}
    for delta in sorted(used, key=lambda delta: delta.cost):  # A base costs less than what is built on it.
        base = delta.base
        while base and base not in used:
            base = base.base
        like = new[base] if base else None
        if base is delta.base and isinstance(like, Delta):
            new[delta] = Delta(like, delta.edits, like.cost + delta.cost - (base.cost if base else 0))
        else:
            new[delta] = pack(read(delta), (like, read(like)) if like else None)[0]
    return [with_refs(row, lambda ref: new.get(ref, ref)) for row in rows]


def with_refs(row: Row, change: Callable[[Ref], Ref]) -> Row:
    def pairs(old: Iterable[tuple[str, Ref]]) -> tuple[tuple[str, Ref], ...]:
        return tuple([(name, change(ref)) for name, ref in old])

    if isinstance(row, Checkpoint):
        metadata = row.metadata and change(row.metadata)
        return replace(row, values=dict(pairs(row.values.items())), sends=pairs(row.sends), metadata=metadata)
    if isinstance(row, TaskRow):
        return replace(
            row,
            update=pairs(row.update),
            questions=pairs(row.questions),
            sends=pairs(row.sends),
            shared=tuple([(name, namespace, change(ref)) for name, namespace, ref in row.shared]),
            answers=tuple(map(change, row.answers)),
        )
    if isinstance(row, RunRow):
        result = row.result and dict(pairs(row.result.items()))
        return replace(row, result=result, questions=row.questions and pairs(row.questions))
    return row
