"""The saver and the store on Postgres."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from sharedgraph.codec import encode
from sharedgraph.errors import StorageError
from sharedgraph.storage.filters import Condition
from sharedgraph.storage.items import Vector, namespace_at, now
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.sql.postgres_database import PostgresDatabase
from sharedgraph.storage.sql.saver import SqlSaver
from sharedgraph.storage.sql.store import UNDER, Ranked, SqlStore, Where, bounds, json_path
from sharedgraph.storage.sql.vector_index import VectorIndex, drop_indexes

if TYPE_CHECKING:
    from psycopg_pool import ConnectionPool


class PostgresSaver(SqlSaver):
    """Keeps threads in Postgres, in tables that it creates if need be.

    `url` is a connection string, or your own `psycopg_pool.ConnectionPool`. `schema` is created if it
    is missing. Savers and stores with the same `url` and `schema` share up to ten connections.
    """

    def __init__(
        self, url: "str | ConnectionPool[Any]", *, schema: str | None = None, read_only: bool = False
    ) -> None:
        self._connect((url, schema), partial(PostgresDatabase, url, schema, read_only), read_only)
        self._start()


class PostgresStore(SqlStore):
    """Keeps items in Postgres. It connects as `PostgresSaver` does, and only `index` needs pgvector."""

    def __init__(
        self,
        url: "str | ConnectionPool[Any]",
        *,
        schema: str | None = None,
        index: Mapping[str, Any] | None = None,
        ttl: Mapping[str, Any] | None = None,
        read_only: bool = False,
    ) -> None:
        super().__init__(index=index, ttl=ttl)
        self._connect((url, schema), partial(PostgresDatabase, url, schema, read_only), read_only)
        try:
            if index is not None:
                assert isinstance(self._db, PostgresDatabase)
                self._db.find_pgvector()
        except StorageError:
            self.close()
            raise

    def _ranked(self, prefix: Namespace, query: Vector, end: int | None, where: Where) -> Iterable[Ranked]:
        approximate = bool(self.index and self.index.approximate_from)
        return VectorIndex(self._db, prefix, len(query)).rank(query, end, where, approximate)

    def index_large_namespaces(self, prefix: Namespace) -> None:
        if not (self.index and self.index.approximate_from):
            return
        large = self._db.read(
            f"SELECT namespace FROM {{items}} WHERE {UNDER} AND dims > 0 "
            "GROUP BY namespace HAVING count(*) >= ?",
            *bounds(prefix),
            now(),
            self.index.approximate_from,
        )
        for (path,) in large:
            VectorIndex(self._db, namespace_at(path), self.index.dims).build()

    def erase(self, namespaces: Sequence[Namespace], thread_ids: Sequence[str]) -> None:
        super().erase(namespaces, thread_ids)
        if namespaces:
            drop_indexes(self._db, namespaces)

    @cached_property
    def _reads_unicode(self) -> bool:
        return self._db.read("SELECT current_setting('server_encoding') = 'UTF8'") == [(True,)]

    def _meets(self, condition: Condition) -> Where:
        if not self._reads_unicode:
            return Where()
        tests = []
        for path in map(json_path, condition.paths):
            for low, high in condition.ranges:
                ends = [(sign, end) for sign, end in ((">=", low), ("<=", high)) if end is not None]
                tests.append(" && ".join([f"{path} {sign} {encode(end).decode()}" for sign, end in ends]))
        tests += [f"exists({json_path(path)})" for path in condition.tags()]
        return Where("convert_from(value, 'UTF8')::jsonb @@ ?::jsonpath", [" || ".join(tests)])
