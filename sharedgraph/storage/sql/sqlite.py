"""The saver and the store on SQLite, which needs only the standard library."""

import os
import sqlite3
import struct
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from sharedgraph.errors import ConfigError, StorageError
from sharedgraph.storage.embeddings import similarity
from sharedgraph.storage.items import Vector
from sharedgraph.storage.sql.database import Database, Execute, Fenced, Rows, Statement, Transaction
from sharedgraph.storage.sql.migrations import TABLES
from sharedgraph.storage.sql.saver import SqlSaver
from sharedgraph.storage.sql.store import SqlStore

_BUSY_SECONDS = 30
_WORDS = {
    **{table: f"sharedgraph_{table}" for table in TABLES},
    "bytes": "BLOB",
    "floats": "BLOB",
    "serial": "INTEGER PRIMARY KEY",
    "clustered": "WITHOUT ROWID",
    "now": "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
    "holds_label": "instr(namespace, ?) > 0",
    "locked": "",
    "unless_locked": "",
}


class SqliteSaver(SqlSaver):
    """Keeps threads in a SQLite file, which it creates if need be. Processes on one machine may share it.

    with SqliteSaver("app.db") as saver, SqliteStore("app.db") as store:
        graph = builder.compile(checkpointer=saver, store=store)
    """

    def __init__(self, path: str | os.PathLike[str], *, read_only: bool = False) -> None:
        self._connect(*_address(path, read_only), read_only)
        self._start()


class SqliteStore(SqlStore):
    """Keeps items in a SQLite file, which may be the saver's. `index` and `ttl` are as for `BaseStore`."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        index: Mapping[str, Any] | None = None,
        ttl: Mapping[str, Any] | None = None,
        read_only: bool = False,
    ) -> None:
        super().__init__(index=index, ttl=ttl)
        self._connect(*_address(path, read_only), read_only)


def _address(path: str | os.PathLike[str], read_only: bool) -> tuple[Any, Callable[[], Database]]:
    text = str(path) if isinstance(path, (str, os.PathLike)) else ""
    if text in ("", ":memory:") or "://" in text or "\0" in text:
        raise ConfigError(
            'SQLite takes the path of a file, such as "app.db", and not a URL, a connection or ":memory:". '
            "For a URL use PostgresSaver and PostgresStore, and for memory MemorySaver and MemoryStore."
        )
    file = Path(path).expanduser().resolve()
    return file, partial(_Sqlite, file, read_only)


class _Line:
    """A connection that threads take turns on. It opens when first needed."""

    connection: sqlite3.Connection | None = None

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def close(self) -> None:
        with self.lock:
            if self.connection:
                self.connection.close()
                self.connection = None

    __del__ = close


class _Sqlite(Database):
    """SQLite takes one writer at a time, so there is one connection to write. Reads have their own."""

    def __init__(self, file: Path, read_only: bool) -> None:
        self.name = f'The SQLite database "{file}"'
        if os.path.isdir(file):
            raise StorageError(f"{self.name} cannot be opened: it is a folder.")
        if not os.path.isdir(file.parent) or (read_only and not os.path.exists(file)):
            raise StorageError(f"{self.name} cannot be opened: no such {'file' if read_only else 'folder'}.")
        self._file, self._read_only = file, read_only
        self._reader, self._writer = _Line(), _Line()
        _databases.add(self)

    def _open(self, writes: bool) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self._file.as_uri()}?mode={'ro' if self._read_only else 'rwc'}",
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        connection.create_function("similarity", 2, _similarity)
        if writes and not self._read_only:
            connection.execute("PRAGMA secure_delete = ON")
            _use_wal(connection)
        return connection

    @contextmanager
    def connection(self, writes: bool) -> Iterator[Execute]:
        line = self._writer if writes else self._reader
        with line.lock:
            if line.connection and line.connection.in_transaction:
                # Collecting a dropped stream frees its thread, and can happen in the midst of anything.
                raise StorageError(f"{self.name} is in the middle of a transaction on this thread.")
            try:
                yield partial(self._execute, line)
            finally:
                if line.connection and line.connection.in_transaction:
                    with suppress(sqlite3.Error):
                        line.connection.rollback()

    def _execute(self, line: _Line, statements: Sequence[Statement]) -> Rows:
        rows: Rows = []
        try:
            connection = line.connection = line.connection or self._open(line is self._writer)
            for sql, params in statements:
                cursor = connection.execute(_spell(sql), params)
                if cursor.description:
                    rows = cursor.fetchall()
        except sqlite3.Error as error:
            kind = Fenced if "sharedgraph_threads.writer" in str(error) else StorageError
            raise kind(f"{self.name} cannot be used: {error}.") from error
        return rows

    def begin(self, durable: bool) -> list[Statement]:
        return [(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}", ()), ("BEGIN IMMEDIATE", ())]

    def lock(self, transaction: Transaction, slots: Sequence[bytes] | None) -> None:
        """A transaction has the whole file to itself."""

    def prepare(self, transaction: Transaction) -> None:
        """The file is all that the tables need."""

    def has_table(self, ask: Callable[..., Rows], table: str) -> bool:
        return bool(ask("SELECT 1 FROM sqlite_master WHERE name = ?", _WORDS[table]))

    def pack(self, vectors: Sequence[Vector]) -> bytes:
        return b"".join([struct.pack(f"<{len(vector)}f", *vector) for vector in vectors])

    def similarity(self) -> str:
        return "similarity(vectors, ?)"

    def scrub(self, rebuild: bool = False) -> None:
        # `secure_delete` has zeroed the rows, but the log still has earlier versions of their pages, and
        # only a rebuild clears the copies that were left in spare room when rows moved between pages.
        with self.connection(writes=True) as execute:
            if rebuild:
                execute([("PRAGMA synchronous = FULL", ()), ("VACUUM", ())])
            execute([("PRAGMA wal_checkpoint(TRUNCATE)", ())])

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


@lru_cache(256)
def _spell(sql: str) -> str:
    return sql.format_map(_WORDS)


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


def _similarity(vectors: bytes, query: bytes) -> float:
    layout = f"<{len(query) // 4}f"
    return similarity(struct.unpack(layout, query), struct.iter_unpack(layout, vectors))


# A child must not inherit an open connection, even unused: SQLite would believe that it held the
# parent's file locks, and could lose commits. So a fork waits for each, and closes it.
_databases: WeakSet[_Sqlite] = WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.lines = [line for each in list(_databases) for line in (each._writer, each._reader)]
    for line in _forking.lines:
        line.lock.acquire()
        line.close()


def _after_fork() -> None:
    while _forking.lines:
        _forking.lines.pop().lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
