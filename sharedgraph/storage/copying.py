"""Keeps a copy of a paused thread from making the original's shared writes a second time.

A finished task's shared writes wait in its row until its step is complete. When the thread is copied, that
row gets a receipt's name, in both threads. Whichever completes the step first makes the writes.

A subgraph that saves nothing runs again in the copy. Its call notes where the first thread's receipts are.
"""

from collections.abc import Sequence
from dataclasses import replace

from sharedgraph.codec import decode, encode
from sharedgraph.storage.addresses import is_pending_write_key, node_key, send_key
from sharedgraph.storage.deltas import read
from sharedgraph.storage.notes import Notes
from sharedgraph.storage.rows import Row, TaskRow, group_rows_by_ns
from sharedgraph.storage.store_backend import Receipt

_PENDING_TAG = b'{"$":"pending"'


def needs_receipts(rows: Sequence[Row]) -> bool:
    return bool(with_receipts(Receipt("", "", 0), rows))


def was_cut_short(rows: Sequence[Row]) -> bool:
    """Whether the thread stopped while it saved a step, so that only the store knows if the writes landed."""
    heads = {ns: saved[0] for ns, saved in group_rows_by_ns(rows).items() if saved}
    for checkpoint, tasks in heads.values():
        is_current = all(ns in heads and heads[ns][0].id == id for ns, id in checkpoint.parents.items())
        due = {*map(node_key, checkpoint.nodes), *map(send_key, range(len(checkpoint.sends)))}
        own = [row for row in tasks.values() if not (row.is_subtask or is_pending_write_key(row.key))]
        is_finished = due <= tasks.keys() and all(row.status == "done" for row in own)
        if (
            is_current
            and is_finished
            and any(row.shared and not Notes.load(row.notes).receipt for row in own)
        ):
            return True
    return False


def with_receipts(own: Receipt, rows: Sequence[Row]) -> list[TaskRow]:
    """The rows that need a receipt and have none yet, each with one. `own` is the thread's, for no step."""
    changed = []
    for row in rows:
        if not isinstance(row, TaskRow) or not (row.notes or has_pending_writes(row)):
            continue
        notes = Notes.load(row.notes)
        before = notes.dump()
        if has_pending_writes(row) and not notes.receipt:
            notes.receipt = encode(
                [own.thread_id, f"{own.ns}copy|{row.ns}|{row.checkpoint}|{row.key}"]
            ).decode()
        for call in notes.calls:
            if call.wrote_shared and not call.receipts:
                call.receipts = encode([own.thread_id, own.ns]).decode()
        if notes.dump() != before:
            changed.append(replace(row, notes=notes.dump()))
    return changed


def shared_receipt(name: str, ns: str = "", step: int = 0) -> Receipt:
    thread_id, prefix = decode(name.encode())
    return Receipt(thread_id, prefix + ns, step)


def has_pending_writes(row: TaskRow) -> bool:
    if row.is_subtask:
        return row.status == "done" and any(_PENDING_TAG in read(ref) for _, ref in row.update)
    return bool(row.shared)
