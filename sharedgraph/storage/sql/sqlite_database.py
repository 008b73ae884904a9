"""SQLite's connections and dialect, and the care of its file."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakSet, proxy

from sharedgraph.errors import StorageError
from sharedgraph.storage.items import Vector
from sharedgraph.storage.scoring import pack
from sharedgraph.storage.sql.database import (
    Connection,
    Database,
    Fenced,
    Insert,
    Rows,
    Statement,
    Transaction,
)
from sharedgraph.storage.sql.migrations import TABLES

_BUSY_SECONDS = 30
_READERS = 64  # Each opens only once all before it have been busy together.
_SMALL_FILE_BYTES = 8 << 20  # Rebuilding this much takes about a tenth of a second.
_TRUNCATE_MILLISECONDS = 20  # How long emptying the log may keep writers waiting for a reader.
_SCRUB_SECONDS = 2.0
_RETRY_SECONDS = 0.1
_WORDS = {
    **{table: f"sharedgraph_{table}" for table in TABLES},
    "bytes": "BLOB",
    "floats": "BLOB",
    "serial": "INTEGER PRIMARY KEY",
    "clustered": "WITHOUT ROWID",
    "now": "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
    "holds_label": "instr(namespace, ?) > 0",
    "value_holds": "instr(value, ?) > 0",
    "locked": "",
    "unless_locked": "",
    "on_postgres": "--",
}
_PRIVATE_COLUMNS = {
    "threads": ["body"],
    "records": ["body"],
    "pieces": ["body"],
    "runs": ["body", "request", "undo", "outcome"],
    "events": ["body"],
    "items": ["key", "value", "vectors", "fields"],
    "listings": ["body"],
    "assistants": ["body"],
}


class _Line(Connection):
    """A connection that threads take turns on. It opens when first needed."""

    connection: sqlite3.Connection | None = None

    def __init__(self, database: "SqliteDatabase", writes: bool) -> None:
        self.lock = threading.RLock()
        self._database: SqliteDatabase = proxy(database)  # A cycle would keep the file open.
        self._writes = writes
        self._durable = True  # What its borrower wants,
        self._is_durable: bool | None = None  # and what the connection was last told.

    def begin(self, durable: bool) -> list[Statement]:
        self._durable = durable
        return [("BEGIN IMMEDIATE", ())]

    def execute(self, statements: Sequence[Statement], selects: bool = True) -> Rows:
        database = self._database
        if not database.users:  # A background thread must not open the file again.
            raise StorageError(f"{database.name} has been closed.")
        rows: Rows = []
        try:
            if self.connection is None:
                self._is_durable = None
                self.connection = database.open(self._writes)
            cursor = self.connection.cursor()
            if self._is_durable is not self._durable:
                self._is_durable = None  # Unknown, if this is interrupted.
                cursor.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
                self._is_durable = self._durable
            for statement in statements:
                if type(statement) is Insert:
                    cursor.executemany(_spell_insert(*statement[:3]), statement.rows)
                elif cursor.execute(_spell(statement[0]), statement[1]).description:
                    rows = cursor.fetchall()
        except sqlite3.Error as error:
            kind = Fenced if "sharedgraph_threads.writer" in str(error) else StorageError
            raise kind(f"{database.name} cannot be used: {error}.") from error
        return rows

    def give_back(self) -> None:
        try:
            if self.connection and self.connection.in_transaction:
                with suppress(sqlite3.Error):
                    self.connection.rollback()
        finally:
            self._durable = True
            self.lock.release()

    def close(self) -> None:
        with self.lock:
            if self.connection:
                self.connection.close()
                self.connection = None

    __del__ = close


class SqliteDatabase(Database):
    """SQLite takes one writer at a time, so there is one connection to write. Reads have their own."""

    def __init__(self, file: Path, read_only: bool) -> None:
        self.name = f'The SQLite database "{file}"'
        if os.path.isdir(file):
            raise StorageError(f"{self.name} cannot be opened: it is a folder.")
        if not os.path.isdir(file.parent) or (read_only and not os.path.exists(file)):
            raise StorageError(f"{self.name} cannot be opened: no such {'file' if read_only else 'folder'}.")
        self._file = file
        self._read_only = read_only
        self._writer = _Line(self, writes=True)
        self._readers = [_Line(self, writes=False) for _ in range(_READERS)]
        self.lines = [self._writer, *self._readers]
        self._log_is_due = False
        self._log_clearer: threading.Thread | None = None
        _databases.add(self)

    def open(self, writes: bool) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self._file.as_uri()}?mode={'ro' if self._read_only else 'rwc'}",
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        if writes and not self._read_only:
            connection.execute("PRAGMA secure_delete = ON")
            _use_wal(connection)
        return connection

    def borrow(self, writes: bool) -> Connection:
        line = self._take_line(writes)
        if line.connection and line.connection.in_transaction:
            line.lock.release()
            # Collecting a dropped stream frees its thread, and can happen in the midst of anything.
            raise StorageError(f"{self.name} is in the middle of a transaction on this thread.")
        return line

    def _take_line(self, writes: bool) -> _Line:
        """Lock the writer, or the first reader that is free, so that a long search holds up no other read."""
        line = self._writer
        if not writes:
            for line in self._readers:
                if line.lock.acquire(blocking=False):
                    return line
        line.lock.acquire()
        return line

    def lock(self, transaction: Transaction, slots: Sequence[bytes] | None) -> None:
        """A transaction has the whole file to itself."""

    def prepare(self, transaction: Transaction) -> None:
        """The file is all that the tables need."""

    def has_table(self, ask: Callable[..., Rows], table: str) -> bool:
        return bool(ask("SELECT 1 FROM sqlite_master WHERE name = ?", _WORDS[table]))

    def pack(self, vectors: Sequence[Vector]) -> bytes:
        return pack(vectors)

    def erase(self, transaction: Transaction, table: str, where: str, *params: Any) -> None:
        # A delete shuffles the rows that it has not reached yet, and leaves copies of them in the spare
        # room of pages, which `secure_delete` does not clear. An update of equal length moves nothing.
        zeros = ", ".join(f"{column} = zeroblob(length({column}))" for column in _PRIVATE_COLUMNS[table])
        transaction.add(f"UPDATE {{{table}}} SET {zeros} WHERE {where}", *params)
        super().erase(transaction, table, where, *params)

    def clear_log(self) -> None:
        if self._truncate_log():
            return
        # A reader, such as a backup, still needs the log. A thread empties it once that reader is done.
        with self._writer.lock:
            self._log_is_due = True
            if not (self._log_clearer and self._log_clearer.is_alive()):
                self._log_clearer = threading.Thread(
                    target=self._clear_log_later, name="sharedgraph-log", daemon=True
                )
                self._log_clearer.start()

    def _clear_log_later(self) -> None:
        while True:
            time.sleep(_RETRY_SECONDS)
            with self._writer.lock:
                if not (self._log_is_due and self.users):
                    self._log_clearer = None
                    return
            with suppress(StorageError):
                self._truncate_log()

    def _truncate_log(self) -> bool:
        """Move the log into the file and empty it, or say that a reader is in the way."""
        # This first pass does the copying, and takes no lock that a writer needs.
        [(_, pages, copied)] = self.read("PRAGMA wal_checkpoint(PASSIVE)")
        if copied < pages:
            return False
        with self._writer.lock:
            self._on_writer(f"PRAGMA busy_timeout = {_TRUNCATE_MILLISECONDS}")
            try:
                [(busy, _, _)] = self._on_writer("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                self._on_writer(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")
            if not busy:
                self._log_is_due = False
            return not busy

    def _on_writer(self, sql: str) -> Rows:
        """Execute a statement that cannot be part of a transaction."""
        connection = self.borrow(writes=True)
        try:
            return connection.execute([(sql, ())])
        finally:
            connection.give_back()

    def scrub(self) -> None:
        # Rows that SQLite once moved between pages can have left copies in spare room, which no
        # statement reaches. Only a rebuild clears those, so do one while it is too quick to notice.
        [(size,)] = self.read("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        if size <= _SMALL_FILE_BYTES:
            self._on_writer("VACUUM")
        self._await_clear_log()

    def vacuum(self) -> None:
        self._on_writer("VACUUM")
        self._await_clear_log()

    def _await_clear_log(self) -> None:
        """Outwait ordinary reads, but not a backup."""
        self.clear_log()
        if clearer := self._log_clearer:
            clearer.join(_SCRUB_SECONDS)

    def close(self) -> None:
        for line in reversed(self.lines):
            line.close()


@lru_cache(256)
def _spell(sql: str) -> str:
    return sql.format_map(_WORDS)


@lru_cache(64)
def _spell_insert(into: str, form: str, on_conflict: str) -> str:
    return _spell(f"INSERT INTO {into} VALUES ({form}) {on_conflict}")


def _use_wal(connection: sqlite3.Connection) -> None:
    """When processes switch a new file at once, SQLite refuses all but one without waiting."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


# A child must not inherit an open connection, even unused: SQLite would believe that it held the
# parent's file locks, and could lose commits. So a fork waits for each, and closes it.
_databases: WeakSet[SqliteDatabase] = WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.lines = [line for each in list(_databases) for line in each.lines]
    for line in _forking.lines:
        line.lock.acquire()
        line.close()


def _after_fork() -> None:
    while _forking.lines:
        _forking.lines.pop().lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
