"""What the SQL saver and store ask of a database. SQLite and Postgres each supply a subclass.

Statements name tables and dialect words in braces, and take parameters as `?`. A transaction holds its
statements back until it needs an answer, so that most reach a server in one message.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from hashlib import blake2b
from typing import Any, NamedTuple, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from sharedgraph.concurrency.forks import ForkSafe
from sharedgraph.errors import StorageError
from sharedgraph.storage.closing import Closing
from sharedgraph.storage.items import Vector
from sharedgraph.storage.sql.migrations import FORMAT, MIGRATIONS

T = TypeVar("T")
Rows: TypeAlias = list[tuple[Any, ...]]
Receive: TypeAlias = Callable[[float], list[str]]  # Waits that many seconds for notifications.


class Insert(NamedTuple):
    """An INSERT of any number of rows. `form` is the SQL of one row's values."""

    into: str
    form: str
    on_conflict: str
    rows: Sequence[Sequence[Any]]


Statement: TypeAlias = tuple[str, Sequence[Any]] | Insert


class Fenced(StorageError):
    """A thread's `writer` came out NULL, which is how a commit fails when its lease has gone."""


class Connection(ABC):
    """A connection that one thread has to itself, until it gives it back."""

    @abstractmethod
    def begin(self, durable: bool) -> list[Statement]:
        """The statements that open a transaction. One that is not `durable` need not wait for the disk."""

    @abstractmethod
    def execute(self, statements: Sequence[Statement], selects: bool = True) -> Rows:
        """Execute them in order. If one `selects`, return the rows of the last that does."""

    @abstractmethod
    def give_back(self) -> None:
        """Let others have it. A transaction that is left open on it is rolled back."""


class Transaction:
    """Statements that commit together at the end of a `with` block. They wait until one needs an answer."""

    __slots__ = ("_connection", "_database", "_durable", "_held", "_selects", "rows")

    rows: Rows  # Once it is committed, those that `select` found.

    def __init__(self, database: "Database", durable: bool) -> None:
        self._database = database
        self._durable = durable
        self._selects = False

    def __enter__(self) -> "Transaction":
        self._connection = self._database.borrow(writes=True)
        self._held = self._connection.begin(self._durable)
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        try:
            if error_type is None:
                self._held.append(("COMMIT", ()))
                self.rows = self._connection.execute(self._held, self._selects)
        finally:
            self._connection.give_back()

    def add(self, sql: str, *params: Any) -> None:
        self._held.append((sql, params))

    def select(self, sql: str, *params: Any) -> None:
        """Add the query whose `rows` are wanted after the commit, which saves the trip that `ask` takes."""
        self._held.append((sql, params))
        self._selects = True

    def insert(self, into: str, rows: Sequence[Sequence[Any]], on_conflict: str = "", form: str = "") -> None:
        """`form` is the SQL of one row, if that is more than a mark for each of its fields."""
        if rows:
            self._held.append(Insert(into, form or marks(rows[0]), on_conflict, rows))

    def ask(self, sql: str, *params: Any) -> Rows:
        statements = self._held
        statements.append((sql, params))
        self._held = []
        return self._connection.execute(statements)


class Database(ABC):
    """The connections to one database, which the savers and stores of a process share."""

    name: str  # For errors, so without a password.
    users = 0
    is_format_1 = False  # It was opened read-only, and so could not be migrated.

    @abstractmethod
    def borrow(self, writes: bool) -> Connection:
        """A connection for this thread alone. Give it back however its use ends."""

    @abstractmethod
    def lock(self, transaction: Transaction, slots: Sequence[bytes] | None) -> None:
        """Keep other writers from these items, or from all, until the transaction ends."""

    @abstractmethod
    def has_table(self, ask: Callable[..., Rows], table: str) -> bool: ...

    @abstractmethod
    def pack(self, vectors: Sequence[Vector]) -> Any:
        """Vectors as one parameter, end to end."""

    @abstractmethod
    def prepare(self, transaction: Transaction) -> None:
        """Make room for the tables."""

    def erase(self, transaction: Transaction, table: str, where: str, *params: Any) -> None:
        """Delete rows that hold users' data."""
        transaction.add(f"DELETE FROM {{{table}}} WHERE {where}", *params)

    @abstractmethod
    def clear_log(self) -> None:
        """Drop the earlier versions of deleted rows, now or soon. It keeps no other caller waiting."""

    @abstractmethod
    def scrub(self) -> None:
        """Clear what deleted rows have left on disk, at a cost that does not grow with the database."""

    @abstractmethod
    def vacuum(self) -> None:
        """Rebuild the database without anything that was deleted."""

    @abstractmethod
    def close(self) -> None: ...

    def notify(self, transaction: Transaction, message: str) -> None:  # noqa: B027
        """Send a message to all who `listen`, when the transaction commits."""

    def listen(self) -> AbstractContextManager[Receive | None]:
        """A connection of its own for notifications, or None if there can be none."""
        return nullcontext()

    def read(self, sql: str, *params: Any) -> Rows:
        connection = self.borrow(writes=False)
        try:
            return connection.execute([(sql, params)])
        finally:
            connection.give_back()

    def transaction(self, durable: bool = True) -> Transaction:
        return Transaction(self, durable)

    def migrate(self, read_only: bool) -> None:
        found = self.format(self.read)
        if found == FORMAT or (found and read_only):  # Later formats have only added tables and columns.
            self.is_format_1 = found == 1
            return
        if read_only:
            raise StorageError(f"{self.name} has no sharedgraph tables, and was opened read-only.")
        with self.transaction() as transaction:
            self.lock(transaction, None)
            found = self.format(transaction.ask)  # Another process may have been first.
            if not found:
                self.prepare(transaction)
                transaction.add("CREATE TABLE {format} (version INTEGER NOT NULL)")
                transaction.add("INSERT INTO {format} VALUES (0)")
            for migration in MIGRATIONS[found:]:
                for sql in migration:
                    transaction.add(sql)
            transaction.add("UPDATE {format} SET version = ?", FORMAT)

    def format(self, ask: Callable[..., Rows]) -> int:
        if not self.has_table(ask, "format"):
            return 0
        rows = ask("SELECT version FROM {format}")
        if len(rows) != 1 or type(found := rows[0][0]) is not int or found < 1:
            raise self.damaged("its format number")
        if found > FORMAT:
            raise StorageError(
                f"{self.name} has format {found}, and this version of sharedgraph reads up to {FORMAT}. "
                "Upgrade sharedgraph."
            )
        return found

    def damaged(self, what: str) -> StorageError:
        return StorageError(f"{self.name} is damaged: {what} cannot be read. Restore it from a backup.")


_open: WeakValueDictionary[Hashable, Database] = WeakValueDictionary()
_guard = ForkSafe()


class Client(Closing):
    """A saver or a store. Those that open one `address` share a `Database`, and so can share a commit."""

    _database: Database | None = None

    def _connect(self, address: Hashable, connect: Callable[[], Database], read_only: bool) -> None:
        with _guard.lock:
            database = _open.get((address, read_only))
            if not (database and database.users):
                database = _open[address, read_only] = connect()
            database.users += 1
            self._database = database
            self._name = database.name
            self.read_only = read_only
        try:
            database.migrate(read_only)
        except BaseException:
            self.close()
            raise

    @property
    def _db(self) -> Database:
        if self._database is None:
            raise StorageError(f"This {type(self).__name__} on {self._name} has been closed.")
        return self._database

    def close(self) -> None:
        """Give up its connections. They close once no other saver or store is using them."""
        with _guard.lock:
            database, self._database = self._database, None
            if database:
                database.users -= 1
                if not database.users:
                    database.close()

    def scrub(self) -> None:
        self._db.scrub()

    def vacuum(self) -> None:
        self._db.vacuum()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self._name}>"


def slot(data: str | bytes) -> bytes:
    """At most 16 bytes that stand for a name of any length and content, for use in an index."""
    if isinstance(data, str):
        data = data.encode(errors="surrogatepass")
    return blake2b(data, digest_size=16).digest() if data else b""


def marks(params: Sequence[Any]) -> str:
    return ",".join("?" * len(params))


def chunks(items: Iterable[T], size: int = 500) -> list[list[T]]:
    items = list(items)
    return [items[start : start + size] for start in range(0, len(items), size)]
