"""The saver and the store on SQLite, which needs only the standard library."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

from sharedgraph.errors import ConfigError
from sharedgraph.storage.filters import Condition
from sharedgraph.storage.items import Vector, now
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.scoring import Matrix
from sharedgraph.storage.sql.database import (
    Database,
    chunks,
)
from sharedgraph.storage.sql.saver import SqlSaver
from sharedgraph.storage.sql.sqlite_database import SqliteDatabase
from sharedgraph.storage.sql.store import OTHER_DIMS, UNDER, Ranked, SqlStore, Where, bounds, json_path

_SCORED_BYTES = 1 << 20  # Vectors are read and scored in pages that fit a processor's cache.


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

    def _ranked(self, prefix: Namespace, query: Vector, end: int | None, where: Where) -> Iterable[Ranked]:
        dims = len(query)
        embedded = self._db.read(
            f"SELECT seq, dims FROM {{items}} WHERE {UNDER} AND dims > 0 AND {where.sql}",
            *bounds(prefix),
            now(),
            *where.params,
        )
        ranked = [(seq, own, float(OTHER_DIMS)) for seq, own in embedded if own != dims]
        for chunk in chunks(embedded, max(1, _SCORED_BYTES // (4 * dims))):
            numbers = ",".join([str(seq) for seq, _ in chunk])
            page = self._db.read(
                f"SELECT seq, vectors FROM {{items}} WHERE seq IN ({numbers}) AND dims = ? ORDER BY seq", dims
            )
            best = Matrix([vectors for _, vectors in page], dims).best(query, end)
            ranked += [(page[position][0], dims, score) for position, score in best]
        return sorted(ranked, key=lambda row: (-row[2], row[0]))[:end]

    def _meets(self, condition: Condition) -> Where:
        field = "json_extract(CAST(value AS TEXT), ?)"
        tests = []
        params: list[Any] = []
        for path in condition.paths:
            for low, high in condition.ranges:
                tests.append(f"{field} BETWEEN ? AND ?")
                # In SQLite's order, numbers come before all text, and blobs after it.
                params += [json_path(path), -inf if low is None else low, b"" if high is None else high]
        for path in condition.tags():
            tests.append(f"{field} IS NOT NULL")
            params.append(json_path(path))
        return Where(" OR ".join(tests), params)


def _address(path: str | os.PathLike[str], read_only: bool) -> tuple[Any, Callable[[], Database]]:
    text = str(path) if isinstance(path, (str, os.PathLike)) else ""
    if text in ("", ":memory:") or "://" in text or "\0" in text:
        raise ConfigError(
            'SQLite takes the path of a file, such as "app.db", and not a URL, a connection or ":memory:". '
            "For a URL use PostgresSaver and PostgresStore, and for memory MemorySaver and MemoryStore."
        )
    file = Path(path).expanduser().resolve()
    return file, partial(SqliteDatabase, file, read_only)
