"""Semantic search in pgvector: exact, or through the HNSW index of a large namespace.

One index over all items would slow every write, and lose a small user's items among everybody else's. So
each large namespace gets a partial index of its own. HNSW takes one vector to a row. A second, small index
lists the other items there, which are always scored exactly.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from sharedgraph.storage.items import Vector, now, path_of
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.sql.database import Database, Rows, slot
from sharedgraph.storage.sql.store import LIVE, OTHER_DIMS, Ranked, Where, bounds

_MOST_DIMS = 2000  # pgvector's limit for an index in single precision. In half precision it is twice that.
_CANDIDATES = 200  # How many neighbours a search of the index keeps in view, at least.
_MOST_CANDIDATES = 1000  # pgvector's limit.

_SCORE = f"""CASE WHEN dims <> ? THEN {OTHER_DIMS} ELSE (
    SELECT max({{pgvector}}.inner_product(vectors[i : i + dims - 1]::{{pgvector}}.vector,
        ?::real[]::{{pgvector}}.vector)) FROM generate_series(1, cardinality(vectors), dims) i) END"""
_INDEXES = """SELECT c.relname, i.indisvalid
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE i.indrelid = {items_table} AND starts_with(c.relname, ?)"""


class VectorIndex:
    """The items under one prefix that have `dims` dimensions, and their index if it has been built."""

    def __init__(self, database: Database, prefix: Namespace, dims: int) -> None:
        self._db = database
        self._dims = dims
        self._bounds = bounds(prefix)
        self._name = f"{_name_of(prefix)}{dims}_"
        self._kind = "vector" if dims <= _MOST_DIMS else "halfvec"
        self._type = f"{{pgvector}}.{self._kind}({dims})"
        # A planner uses a partial index only for a query that repeats its condition.
        self._single = f"dims = {dims} AND cardinality(vectors) = {dims}"
        self._others = f"(dims IS NULL OR dims <> {dims} OR cardinality(vectors) > {dims})"

    def build(self) -> None:
        """Build what is missing, without holding up writers."""
        if self._dims > 2 * _MOST_DIMS:
            return
        graph = f"USING hnsw ((vectors::{self._type}) {{pgvector}}.{self._kind}_ip_ops)"
        valid: dict[str, bool] = dict(self._db.read(_INDEXES, self._name))
        for part, columns, condition in ("rest", "(seq)", self._others), ("hnsw", graph, self._single):
            name = self._name + part
            if valid.get(name):
                continue
            if name in valid:  # A build was cut short.
                self._db.read(f"DROP INDEX CONCURRENTLY {{within}}{name}")
            self._db.read(
                f"CREATE INDEX CONCURRENTLY {name} ON {{items}} {columns} "
                f"WHERE namespace >= ? AND namespace < ? AND {condition}",
                *self._bounds,
            )

    def rank(self, query: Vector, end: int | None, where: Where, approximate: bool) -> Iterator[Ranked]:
        """Rows, best first. If the caller reads past those that the index found, an exact search goes on."""
        found: Rows = []
        candidates = max(_CANDIDATES, 2 * (end or 0))
        if approximate and candidates <= _MOST_CANDIDATES and self._is_built():
            found = self._nearest(query, candidates, where)[:end]
            yield from found
        if end is None or len(found) < end:
            given = {row[0] for row in found}
            rest = [row for row in self._exact(query, end, where) if row[0] not in given]
            yield from rest[: None if end is None else end - len(found)]

    def _is_built(self) -> bool:
        return any(is_valid for _, is_valid in self._db.read(_INDEXES, self._name + "hnsw"))

    def _exact(self, query: Vector, end: int | None, where: Where) -> Rows:
        return self._db.read(
            f"SELECT seq, dims, {_SCORE} AS score FROM {{items}} WHERE namespace >= ? AND namespace < ? "
            f"AND {LIVE} AND dims > 0 AND {where.sql} ORDER BY score DESC, seq LIMIT ?",
            self._dims,
            self._db.pack([query]),
            *self._bounds,
            now(),
            *where.params,
            end,
        )

    def _nearest(self, query: Vector, candidates: int, where: Where) -> Rows:
        distance = f"vectors::{self._type} OPERATOR({{pgvector}}.<#>) ?::real[]::{self._type}"
        # The settings end with this message. The planner cannot see what scoring every row would cost.
        nearest = self._db.read(
            f"SET LOCAL hnsw.ef_search = {candidates}; SET LOCAL enable_sort = off; SET LOCAL jit = off; "
            f"SELECT seq, dims, -distance, {LIVE} AND {where.sql} FROM ("
            f"SELECT seq, dims, expires, value, {distance} AS distance FROM {{items}} "
            f"WHERE namespace >= ? AND namespace < ? AND {self._single} ORDER BY distance LIMIT ?) nearest",
            now(),
            *where.params,
            self._db.pack([query]),
            *self._bounds,
            candidates,
        )
        if not nearest:
            return []
        others = self._exact(query, candidates, Where(f"{self._others} AND {where.sql}", where.params))
        # An item that scores below all of the index's may have better ones ahead of it.
        floor = min(row[2] for row in nearest)
        rows: list[Any] = [row[:3] for row in nearest if row[3]]
        rows += [row for row in others if row[2] >= floor]
        return sorted(rows, key=lambda row: (-row[2], row[0]))


def drop_indexes(database: Database, namespaces: Sequence[Namespace]) -> None:
    """An index's definition spells its namespace, and so a user's id."""
    names = tuple(map(_name_of, namespaces))
    for name, _ in database.read(_INDEXES, "sharedgraph_near_"):
        if name.startswith(names) and name.isidentifier():
            database.read(f"DROP INDEX CONCURRENTLY IF EXISTS {{within}}{name}")


def _name_of(prefix: Namespace) -> str:
    return f"sharedgraph_near_{slot(path_of(prefix)).hex()}_"
