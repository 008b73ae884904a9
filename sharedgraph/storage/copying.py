"""Keeps a copy of a paused thread from making the original's shared writes a second time.

A finished task's shared writes wait in its row until its step is complete. When the thread is copied, that
row gets a receipt's name, in both threads. Whichever completes the step first makes the writes.
"""

from collections.abc import Sequence
from dataclasses import replace

from sharedgraph.codec import decode, encode
from sharedgraph.storage.deltas import read
from sharedgraph.storage.notes import Notes
from sharedgraph.storage.rows import Row, TaskRow
from sharedgraph.storage.store import Receipt

_PENDING_TAG = b'{"$":"pending"'


def with_receipts(thread_id: str, rows: Sequence[Row]) -> list[TaskRow]:
    """The rows that hold pending shared writes and have no receipt yet, each with one."""
    changed = []
    for row in rows:
        if isinstance(row, TaskRow) and _has_pending_writes(row):
            notes = Notes.load(row.notes)
            if not notes.receipt:
                notes.receipt = encode([thread_id, f"copy|{row.ns}|{row.checkpoint}|{row.key}"]).decode()
                changed.append(replace(row, notes=notes.dump()))
    return changed


def shared_receipt(name: str) -> Receipt:
    thread_id, ns = decode(name.encode())
    return Receipt(thread_id, ns, 0)


def _has_pending_writes(row: TaskRow) -> bool:
    if row.is_subtask:
        return row.status == "done" and any(_PENDING_TAG in read(ref) for _, ref in row.update)
    return bool(row.shared)
