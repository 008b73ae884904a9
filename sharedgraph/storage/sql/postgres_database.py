"""Postgres's connections and dialect, through psycopg 3."""

import os
import select
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any
from zlib import crc32

from sharedgraph.errors import ConfigError, MissingExtraError, StorageError
from sharedgraph.storage.items import Vector
from sharedgraph.storage.sql.database import (
    Connection,
    Database,
    Fenced,
    Receive,
    Rows,
    Statement,
    Transaction,
)
from sharedgraph.storage.sql.migrations import TABLES

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.rows import tuple_row
    from psycopg.sql import Identifier, Literal
    from psycopg_pool import ConnectionPool

    from sharedgraph.storage.sql.postgres_messages import Sender
except ImportError as error:
    raise MissingExtraError('Postgres needs psycopg. Run: pip install "sharedgraph[postgres]"') from error

_IDLE = psycopg.pq.TransactionStatus.IDLE
_POOL_SIZE = 10
_WAIT_SECONDS = 15
_MAX_LOCKS = 32  # A server's table of locks is small, so a larger batch takes the lock on all items.
# Unless the URL says otherwise, a server that has vanished is noticed within half a minute.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
_WORDS = {
    "bytes": "bytea",
    "floats": "real[]",
    "serial": "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    "clustered": "",
    "now": "(date_part('epoch', clock_timestamp()) * 1000)::bigint",
    "holds_label": "position(? IN namespace) > 0",
    "value_holds": "position(? IN value) > 0",
    "locked": "FOR SHARE",
    "unless_locked": "FOR UPDATE SKIP LOCKED",
    "on_postgres": "",
}
_PGVECTOR = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"

_inherited: list[object] = []  # Pools of the parent process. Collecting one would wait for its threads.


class PostgresDatabase(Database):
    def __init__(self, url: "str | ConnectionPool[Any]", schema: str | None, read_only: bool) -> None:
        if schema is not None and not (
            isinstance(schema, str) and schema.isprintable() and 0 < len(schema.encode()) < 64
        ):
            raise ConfigError(f"A schema's name is 1 to 63 bytes of printable text, not {schema!r}.")
        self._schema = schema
        self.read_only = read_only
        self._pid = os.getpid()
        within = [schema] if schema else []
        self._tables = {table: Identifier(*within, f"sharedgraph_{table}").as_string() for table in TABLES}
        names = {
            **self._tables,
            "schema": Identifier(schema or "public").as_string(),
            "within": f"{Identifier(schema).as_string()}." if schema else "",
            "items_table": f"{Literal(self._tables['items']).as_string()}::regclass",
        }
        self._words = {word: _with_marks(sql) for word, sql in _WORDS.items()}
        self._words.update({word: _without_marks(name) for word, name in names.items()})
        self.spell = lru_cache(256)(self._spelling)
        self._all_items = crc32(f"sharedgraph {schema}".encode()) >> 1
        self._options: dict[str, Any] | None = None
        if isinstance(url, ConnectionPool):
            self.name, self._pool = f'Postgres (pool "{url.name}")', url
            return
        self._options = options = {**_DEFAULTS, **_parse(url)}
        self.name = "Postgres ({})".format(
            " ".join(f"{key}={options[key]}" for key in ("host", "port", "dbname") if key in options)
            or "default"
        )
        try:
            # A pool would keep trying in the background, and hide the cause.
            psycopg.connect(**options).close()
        except psycopg.Error as error:
            raise self.failure(error) from None
        self._pool = self._new_pool()

    def _new_pool(self) -> "ConnectionPool[Any]":
        assert self._options
        return ConnectionPool(
            kwargs={**self._options, "autocommit": True, "prepare_threshold": None},
            min_size=1,
            max_size=_POOL_SIZE,
            timeout=_WAIT_SECONDS,
            reconnect_timeout=2,  # Then the next caller starts afresh, and waits out no long backoff.
            name="sharedgraph",
            open=True,
        )

    def _own_pool(self) -> "ConnectionPool[Any]":
        if self._pid != os.getpid():
            if self._options is None:
                raise StorageError(
                    f"{self.name} was opened before a fork. Give a URL, or make the pool after it."
                )
            _inherited.append(self._pool)
            self._pool, self._pid = self._new_pool(), os.getpid()
        return self._pool

    def borrow(self, writes: bool) -> Connection:
        pool = self._own_pool()
        try:
            while _has_hung_up(connection := pool.getconn()):
                connection.close()
                pool.putconn(connection)
        except psycopg.Error as error:
            raise StorageError(f"{self.name} is unreachable or too busy: {error}.") from None
        return _Borrowed(self, pool, connection)

    def _spelling(self, sql: str) -> str:
        return _with_marks(sql).format_map(self._words)

    def failure(self, error: psycopg.Error) -> StorageError:
        """Only the first part of the server's message, since the rest can quote users' data."""
        cause = " ".join((error.diag.message_primary or str(error)).split())
        return (Fenced if error.diag.column_name == "writer" else StorageError)(
            f"{self.name} cannot be used: {cause}"
        )

    def lock(self, transaction: Transaction, slots: Sequence[bytes] | None) -> None:
        # Row locks would not cover an item that does not exist yet. The order rules out deadlock.
        keys = sorted({int.from_bytes(slot[:8], "big") >> 1 for slot in slots or ()})
        if slots is None or len(keys) > _MAX_LOCKS:
            transaction.add("SELECT pg_advisory_xact_lock(?, 0)", self._all_items)
        else:
            each = ", pg_advisory_xact_lock(?)" * len(keys)
            transaction.add(f"SELECT pg_advisory_xact_lock_shared(?, 0){each}", self._all_items, *keys)

    def prepare(self, transaction: Transaction) -> None:
        # IF NOT EXISTS would ask for a right that the owner of a ready-made schema may lack.
        if self._schema and not transaction.ask("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema):
            transaction.add("CREATE SCHEMA {schema}")

    def has_table(self, ask: Callable[..., Rows], table: str) -> bool:
        return bool(
            ask(
                "SELECT 1 FROM pg_tables WHERE tablename = ? AND (schemaname = ? OR ? AND "
                "schemaname = ANY (current_schemas(false)))",
                f"sharedgraph_{table}",
                self._schema,
                self._schema is None,
            )
        )

    def pack(self, vectors: Sequence[Vector]) -> str:
        return "{" + ",".join([f"{number:.9g}" for vector in vectors for number in vector]) + "}"

    def find_pgvector(self) -> None:
        if "pgvector" not in self._words:
            [(schema,)] = self.read(_PGVECTOR) or self._install_pgvector()
            self._words["pgvector"] = _without_marks(schema)

    def _install_pgvector(self) -> Rows:
        try:
            with self.transaction() as transaction:
                transaction.add("SELECT pg_advisory_xact_lock(?, 1)", crc32(b"pgvector") >> 1)
                transaction.add("CREATE EXTENSION IF NOT EXISTS vector")
                transaction.select(_PGVECTOR)
        except StorageError as error:
            raise StorageError(
                f"index= needs pgvector. Install it on the server and run CREATE EXTENSION vector. {error}"
            ) from None
        return transaction.rows

    def clear_log(self) -> None:
        """The server's log is its operator's to keep or drop."""

    def notify(self, transaction: Transaction, message: str) -> None:
        transaction.add(f"NOTIFY sharedgraph_{self._all_items}, ?", message)

    @contextmanager
    def listen(self) -> Iterator[Receive | None]:
        pool: Any = self._own_pool()
        try:
            # The user's pool may have been given functions that make these.
            conninfo, options = [each() if callable(each) else each for each in (pool.conninfo, pool.kwargs)]
            with psycopg.connect(conninfo, **{**(options or {}), "autocommit": True}) as connection:
                cursor = psycopg.ClientCursor(connection, row_factory=tuple_row)
                # A pooler makes up the process id that it tells its clients. Behind one, LISTEN would be
                # left on a server connection that others go on to use.
                if cursor.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
                    cursor.execute(f"LISTEN sharedgraph_{self._all_items}")
                    yield lambda seconds: [
                        each.payload for each in connection.notifies(timeout=seconds, stop_after=1)
                    ]
                    return
        except psycopg.Error as error:
            raise self.failure(error) from None
        yield None

    def scrub(self) -> None:
        """Autovacuum does this."""

    def vacuum(self) -> None:
        """Autovacuum does this."""

    def close(self) -> None:
        if self._options and self._pid == os.getpid():
            self._pool.close()


class _Borrowed(Connection):
    """A connection of the pool. The user's own pool gets it back with the settings that it had."""

    def __init__(
        self, database: PostgresDatabase, pool: "ConnectionPool[Any]", connection: psycopg.Connection[Any]
    ) -> None:
        self._database = database
        self._pool = pool
        self._connection = connection
        self._had_autocommit = connection.autocommit

    def begin(self, durable: bool) -> list[Statement]:
        sql = "BEGIN ISOLATION LEVEL READ COMMITTED" + " READ ONLY" * self._database.read_only
        # A process that stalls in a transaction must not hold its locks for good.
        sql += "; SET LOCAL idle_in_transaction_session_timeout = '30s'"
        return [(sql if durable else f"{sql}; SET LOCAL synchronous_commit = off", ())]

    def execute(self, statements: Sequence[Statement], selects: bool = True) -> Rows:
        try:
            if not self._connection.autocommit:
                self._connection.autocommit = True
            sender = Sender(self._connection, self._database.spell)
            sender.send(statements)
            return sender.rows() if selects else []
        except psycopg.Error as error:
            raise self._database.failure(error) from None

    def give_back(self) -> None:
        connection = self._connection
        try:
            if connection.pgconn.transaction_status != _IDLE:
                connection.rollback()
            if not self._had_autocommit:
                connection.autocommit = False
        except psycopg.Error:
            connection.close()
        finally:
            self._pool.putconn(connection)


def _with_marks(sql: str) -> str:
    """SQL for the `%` operator to fill in. The space keeps a negative number from making a `--`."""
    return sql.replace("?", " %s")


def _without_marks(name: str) -> str:
    """A name, which may itself hold `?` or `%`, as a part of such SQL."""
    return name.replace("%", "%%")


def _parse(url: object) -> dict[str, Any]:
    """The errors leave out the URL and libpq's message about it, since both can hold the password."""
    if isinstance(url, str):
        with suppress(psycopg.Error, UnicodeError):
            options = conninfo_to_dict(url.strip())
            # An `@` or a `/` in a password moves the rest of it to the host, or to the port and the name.
            host, port, name = (str(options.get(key, "")) for key in ("host", "port", "dbname"))
            spilt = ("@" in host and host[0] not in "/@") or ("@" in name and "user" not in options)
            if not spilt and not port.strip("0123456789,"):
                return options
    raise ConfigError(
        'Postgres takes a URL such as "postgresql://user:password@host:5432/name", with any special '
        "characters percent-encoded, or a sync psycopg_pool.ConnectionPool, which serves async calls too."
    )


def _has_hung_up(connection: psycopg.Connection[Any]) -> bool:
    """An idle connection with something to read has been dropped, as after a restart. This costs no trip."""
    if not hasattr(select, "poll"):  # Windows, whose `select` takes any descriptor.
        return bool(select.select([connection], [], [], 0)[0])
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(0))
