"""Takes a thread back to where it stood before a run began.

Checkpoints never change, so those that are newer than the run's `base` are the run's, and are removed.
But a run that continues a step, as a resume does, also overwrites that step's task rows. So before it first
does, they are copied to its record. Shared writes that have landed stay: other threads may have read them.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace

from sharedgraph.codec import decode, encode
from sharedgraph.storage.bodies import dump_task, load_task
from sharedgraph.storage.deltas import read
from sharedgraph.storage.notes import Notes
from sharedgraph.storage.pruning import detached
from sharedgraph.storage.rows import Checkpoint, Row, RunRow, TaskRow
from sharedgraph.storage.saver import Lease
from sharedgraph.storage.sql.runs import Claim
from sharedgraph.storage.sql.saver import SqlSaver

Steps = dict[tuple[str, int], list[bytes]]  # Task rows, by the namespace and the id of their checkpoint.


class UndoLog:
    """The task rows that a run has overwritten, over all of its attempts."""

    def __init__(self, saver: SqlSaver, claim: Claim) -> None:
        self._saver = saver
        self._claim = claim
        self._steps = _load_steps(claim.undo)
        self._lock = threading.Lock()  # Subgraphs commit side by side.

    def before_commit(self, rows: Sequence[Row]) -> None:
        base = self._claim.base
        touched = {
            (row.ns, row.checkpoint) for row in rows if isinstance(row, TaskRow) and row.checkpoint <= base
        }
        if not touched:
            return
        with self._lock:
            steps = dict(self._steps)
            for ns, checkpoint in touched - steps.keys():
                saved = self._saver.load(self._claim.record.thread_id, ns, checkpoint)
                tasks = saved[1].values() if saved else ()
                steps[ns, checkpoint] = [dump_task(row, lambda ref: read(ref).decode()) for row in tasks]
            if len(steps) > len(self._steps):
                self._saver.runs.save_undo(self._claim, encode([[*step, steps[step]] for step in steps]))
                self._steps = steps


def roll_back(saver: SqlSaver, lease: Lease, run_id: str, base: int, undo: bytes | None) -> None:
    """Remove what the run saved. This may free the lease, and is safe to repeat."""
    steps = _load_steps(undo)
    rows = saver.rows(lease.thread_id)
    if not steps and not any(isinstance(row, Checkpoint) and row.id > base for row in rows):
        return
    kept: list[Row] = []
    overwritten: dict[tuple[str, int, str], TaskRow] = {}
    for row in rows:
        if isinstance(row, TaskRow) and (row.ns, row.checkpoint) in steps:
            overwritten[row.ns, row.checkpoint, row.key] = row
        elif not _was_added(row, run_id, base):
            kept.append(row)
    for (ns, checkpoint), bodies in steps.items():
        for body in bodies:
            before = load_task(body, checkpoint, lambda text: str(text).encode())
            after = overwritten.get((ns, checkpoint, before.key))
            if after and after.status == "done" and not after.shared:
                before = replace(before, shared=())  # They landed when the run completed the step.
            if after and (receipt := Notes.load(after.notes).receipt):  # Its input may have landed them.
                before = replace(before, notes=replace(Notes.load(before.notes), receipt=receipt).dump())
            kept.append(before)
    saver.rewrite(lease, detached(kept))


def _was_added(row: Row, run_id: str, base: int) -> bool:
    if isinstance(row, Checkpoint):
        return row.id > base
    if isinstance(row, TaskRow):
        return row.checkpoint > base
    return isinstance(row, RunRow) and row.id == run_id


def _load_steps(undo: bytes | None) -> Steps:
    if undo is None:
        return {}
    return {(ns, checkpoint): bodies for ns, checkpoint, bodies in decode(undo)}
