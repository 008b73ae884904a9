"""Reads the newest checkpoints of many threads in one query, for a page of a search."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from sharedgraph.storage.bodies import Damaged
from sharedgraph.storage.rows import Saved, group_rows
from sharedgraph.storage.sql.database import Rows, chunks, marks, slot
from sharedgraph.storage.sql.saver import SqlSaver, packed_row

_NEWEST = """SELECT t.slot, t.id, t.writer, t.body, r.checkpoint, r.slot, r.body
    FROM {threads} t JOIN {records} r ON r.thread = t.id
    WHERE r.ns = ? AND r.checkpoint = (
        SELECT checkpoint FROM {records} WHERE thread = t.id AND ns = ? AND slot = ?
        ORDER BY checkpoint DESC LIMIT 1)"""


class ReadAheadSaver(SqlSaver):
    """A saver for one request, which has these threads' newest rows and owners as they were when it was made.

    Making it blocks. All other reads go to the database.
    """

    def __init__(self, saver: SqlSaver, thread_ids: Iterable[str]) -> None:
        vars(self).update(vars(saver))
        self._saver = saver
        self._newest: dict[bytes, Rows] = {}
        for slots in chunks(map(slot, thread_ids)):
            query = f"{_NEWEST} AND t.slot IN ({marks(slots)})"
            for row in self._db.read(query, slot(""), slot(""), b"", *slots):
                self._newest.setdefault(row[0], []).append(row[1:])

    def load(self, thread_id: str, ns: str, checkpoint: int | None = None) -> Saved | None:
        found = self._newest.get(slot(thread_id))
        if found and not ns and checkpoint is None:
            cached = self._cache.of(*found[0][:2])
            packed = [packed_row(*row[3:]) for row in found]
            with suppress(Damaged):  # It may only have been pruned or deleted since.
                return group_rows(cached.serializer.load(packed, partial(self._chains, cached)))[0]
        # The owner has to be read after these rows too, in case the thread has been replaced by another's.
        self._newest.pop(slot(thread_id), None)
        return self._saver.load(thread_id, ns, checkpoint)

    def owner(self, thread_id: str) -> Mapping[str, str]:
        found = self._newest.get(slot(thread_id))
        return self._identity(found[0][2], thread_id)[1] if found else self._saver.owner(thread_id)
