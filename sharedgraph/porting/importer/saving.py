"""Writes an imported thread to the port's saver. What the port has done is never undone."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import NamedTuple

from sharedgraph.porting.importer.records import ThreadError
from sharedgraph.storage.deltas import read
from sharedgraph.storage.rows import Checkpoint, OwnerRow, Row, RunRow, TaskRow
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.sql.saver import SqlSaver

# The import is on a thread's record as a run, with the digest and the newest checkpoint of what it wrote.
_RUN_ID = "sharedgraph:import_js"
# A second has the version of the source's thread, so that a repeat need not read all of that again.
_VERSION_ID = "sharedgraph:import_js:version"


class Converted(NamedTuple):
    """A thread that is ready to be written. `head` is the id of its newest checkpoint."""

    id: str
    rows: Sequence[Row]
    head: int
    owner: Mapping[str, str]
    version: str | None


def has_version(saver: BaseSaver, thread_id: str, version: str) -> bool:
    """Whether this version of the thread has been imported."""
    saved = saver.find_run(thread_id, _VERSION_ID)
    return saved is not None and saved.digest == version


def save_new(saver: BaseSaver, threads: Sequence[Converted]) -> set[str]:
    """Write those that the port does not have, all at once, if the saver can. Return the ids written."""
    if not (threads and isinstance(saver, SqlSaver)):
        return set()
    return saver.add_threads({each.id: _news([], each) for each in threads})


def save(saver: BaseSaver, thread: Converted, dry_run: bool) -> bool:
    """Say whether the thread was written."""
    if dry_run:
        return bool(_news(saver.rows(thread.id), thread))
    lease = saver.acquire(thread.id)
    if lease is None:
        raise ThreadError("A run of the port holds it.")
    try:
        had = saver.rows(thread.id)
        news = _news(had, thread)
        if had and any(isinstance(row, Checkpoint) for row in news):
            saver.rewrite(lease, news)
        elif news:
            saver.commit(lease, news, last=True)
    finally:
        saver.release(lease)
    return bool(news)


def _news(had: list[Row], new: Converted) -> list[Row]:
    """What to write: a whole thread, only its owner, or nothing."""
    owner = new.owner
    had_owner = next((row.owner for row in had if isinstance(row, OwnerRow)), {})
    if clash := [key for key, value in owner.items() if had_owner.get(key, value) != value]:
        raise ThreadError(f"The port's thread of this id belongs to another {clash[0]}.")
    owned: list[Row] = [OwnerRow({**had_owner, **owner})] if owner or had_owner else []
    versioned: list[Row] = [RunRow(_VERSION_ID, new.version, "done")] if new.version else []
    digest = _digest(new.rows)
    if had:
        earlier = next((row for row in had if isinstance(row, RunRow) and row.id == _RUN_ID), None)
        ids = {row.id for row in new.rows if isinstance(row, Checkpoint)}
        if earlier is None or earlier.checkpoint not in ids:
            raise ThreadError(
                "The port's thread of this id is another one, or came from a newer copy. It is kept."
            )
        if earlier.digest == digest:
            return [] if owner.keys() <= had_owner.keys() else [*owned, *versioned]
        if earlier.digest != _digest(had):
            raise ThreadError("It has moved on in the port, and JS's copy differs too. It is left as it is.")
    return [*new.rows, *owned, RunRow(_RUN_ID, digest, "done", checkpoint=new.head), *versioned]


def _digest(rows: Sequence[Row]) -> str:
    """Sums up what a run or an update changes. Only a resume changes values, and only the newest."""
    checkpoints = [row for row in rows if isinstance(row, Checkpoint)]
    head = max((row for row in checkpoints if not row.ns), key=lambda row: row.id)
    facts = [
        *[(name, read(ref)) for name, ref in head.values.items()],
        *[(row.ns, row.id, row.nodes, len(row.sends), sorted(row.values)) for row in checkpoints],
        *[
            (row.ns, row.checkpoint, row.key, row.status, row.error, row.asked, len(row.answers))
            for row in rows
            if isinstance(row, TaskRow)
        ],
    ]
    return blake2b("".join(sorted(map(ascii, facts))).encode(), digest_size=16).hexdigest()
