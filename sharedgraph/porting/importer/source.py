"""Reads the tables that LangGraph.js's SQLite and Postgres packages write, and never writes to them.

A thread's values come as a stream, because JS saves the whole of a growing list at every step.
"""

import json
import os
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from sharedgraph.errors import MissingExtraError, SharedGraphError
from sharedgraph.porting.js_values import parse


class SourceError(SharedGraphError):
    """The source cannot be read, or LangGraph.js did not write it."""


class ThreadError(SharedGraphError):
    """One thread cannot be imported, which does not stop the others."""


@dataclass(slots=True, eq=False)
class JsCheckpoint:
    """A checkpoint without its values. `versions` is by channel, and `seen` by node and then channel."""

    ns: str
    id: str
    parent: str | None
    format: int
    versions: dict[str, Any]
    seen: dict[str, dict[str, Any]]
    metadata: dict[str, Any]


class JsValue(NamedTuple):
    holders: Sequence[JsCheckpoint]  # All of one namespace.
    channel: str
    value: Any


class JsWrite(NamedTuple):
    ns: str
    checkpoint: str
    task: str
    channel: str
    value: Any
    turn: int  # Greater for a later write. A restored Postgres dump gives all the same.


class JsItem(NamedTuple):
    path: str
    key: str
    value: str
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None


class Source(ABC):
    """An open database. Use it as `with source.reading(): ...`, which gives each read one moment's view."""

    name: str
    has_threads = True
    has_store = False
    _db: Any
    _failure: type[Exception]
    _begin: str

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            self._db.execute(self._begin)
            try:
                yield
            finally:
                self._db.rollback()
        except self._failure as error:
            raise SourceError(f"Cannot read {self.name}: {error}") from error

    def close(self) -> None:
        self._db.close()

    def thread_ids(self) -> dict[str, str]:
        """How the source spells each thread's id."""
        query = "SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id"
        return {id: id for (id,) in self._db.execute(query)} if self.has_threads else {}

    def items(self) -> Iterator[JsItem]:
        """The store's items that have not expired, in the order first written."""
        return iter(())

    @abstractmethod
    def checkpoints(self, thread_id: str) -> list[JsCheckpoint]:
        """Those of every namespace, oldest first."""

    @abstractmethod
    def values(self, thread_id: str, checkpoints: list[JsCheckpoint]) -> Iterator[JsValue]:
        """What the channels of these checkpoints hold, oldest first."""

    @abstractmethod
    def writes(self, thread_id: str) -> Iterator[JsWrite]:
        """What tasks wrote, by checkpoint and then in each task's own order."""


def open_source(source: str | os.PathLike[str], schema: str) -> Source:
    if not isinstance(source, (str, os.PathLike)):
        raise SourceError(
            f"The source is a SQLite file's path or a Postgres URL, not {type(source).__name__}."
        )
    if isinstance(source, str) and source.startswith(("postgres://", "postgresql://")):
        return _Postgres(source, schema)
    if isinstance(source, str) and "://" in source:
        scheme = source.partition("://")[0]
        raise SourceError(
            f"The source is a SQLite file's plain path or a postgresql:// URL, not {scheme}://."
        )
    return _Sqlite(Path(source))


class _Sqlite(Source):
    _failure = sqlite3.Error
    _begin = "BEGIN"

    def __init__(self, path: Path) -> None:
        self.name = f'"{path}"'
        if not path.is_file():
            raise SourceError(f"There is no file {self.name}.")
        path = path.resolve()
        # A reader of a WAL database makes two files beside it, which a read-only backup does not allow.
        frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        try:
            self._db = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable={int(frozen)}", uri=True)
            columns = self._db.execute("SELECT name FROM pragma_table_info('writes')").fetchall()
        except sqlite3.Error as error:
            raise SourceError(f"Cannot read {self.name} as a SQLite database: {error}.") from error
        if ("checkpoint_ns",) not in columns:
            self.close()
            raise SourceError(
                f"{self.name} lacks the tables of LangGraph.js's SqliteSaver. "
                "If it is a copy, copy the -wal file beside it too."
            )

    def thread_ids(self) -> dict[str, str]:
        # JS's driver saves the number 7 as "7.0".
        ids = super().thread_ids()
        return {id[:-2] if re.fullmatch(r"-?\d+\.0", id) and id[:-2] not in ids else id: id for id in ids}

    def checkpoints(self, thread_id: str) -> list[JsCheckpoint]:
        rows = self._db.execute(
            f"""SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, type,
                {_without("checkpoint", "channel_values")}, {_without("metadata", "writes")}
            FROM checkpoints WHERE thread_id = ? ORDER BY checkpoint_id""",
            [thread_id],
        )
        return [_checkpoint(row[:3], _payload(row[3], row[4]), parse(row[5])) for row in rows]

    def values(self, thread_id: str, checkpoints: list[JsCheckpoint]) -> Iterator[JsValue]:
        query = (
            "SELECT checkpoint FROM checkpoints WHERE (thread_id, checkpoint_ns, checkpoint_id) = (?, ?, ?)"
        )
        for checkpoint in checkpoints:
            [(data,)] = self._db.execute(query, [thread_id, checkpoint.ns, checkpoint.id])
            for channel, value in parse(data)["channel_values"].items():
                yield JsValue([checkpoint], channel, value)

    def writes(self, thread_id: str) -> Iterator[JsWrite]:
        for ns, checkpoint, task, channel, kind, data, turn in self._db.execute(
            """SELECT checkpoint_ns, checkpoint_id, task_id, channel, type, CAST(value AS BLOB), rowid
            FROM writes WHERE thread_id = ? ORDER BY checkpoint_id, task_id, idx""",
            [thread_id],
        ):
            yield JsWrite(ns, checkpoint, task, channel, _payload(kind, data), turn)


def _without(column: str, field: str) -> str:
    """SQL for a JSON column less its bulky field. What is not JSON is passed on, to be reported."""
    text = f"CAST({column} AS TEXT)"
    return (
        f"CAST(CASE WHEN json_valid({text}) THEN json_remove({text}, '$.{field}') ELSE {column} END AS BLOB)"
    )


class _Postgres(Source):
    def __init__(self, url: str, schema: str) -> None:
        try:
            import psycopg
        except ImportError as error:
            raise MissingExtraError("Reading Postgres needs sharedgraph's postgres extra.") from error

        self.name, self._failure = f'the Postgres schema "{schema}"', psycopg.Error
        try:
            self._db = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        except psycopg.ProgrammingError:
            # Its message would quote the URL, and with it the password.
            raise SourceError("The source is not a valid Postgres URL.") from None
        except psycopg.Error as error:
            raise SourceError(f"Cannot connect to the source: {error}") from error
        self._begin = (
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
            f"SET LOCAL search_path = {psycopg.sql.Identifier(schema).as_string(self._db)}"
        )
        with self.reading():
            tables = self._db.execute(
                """SELECT table_schema, table_name FROM information_schema.columns WHERE
                (table_name, column_name) IN (('checkpoint_blobs', 'version'), ('store', 'namespace_path'))"""
            ).fetchall()
        self.has_threads, self.has_store = (schema, "checkpoint_blobs") in tables, (schema, "store") in tables
        if not (self.has_threads or self.has_store):
            self.close()
            others = sorted({name for name, _ in tables})[:5]
            raise SourceError(
                f'This role sees no tables of LangGraph.js in the schema "{schema}".'
                + (f" Name one that has them, with --schema or schema=: {others}." if others else "")
            )

    def _stream(self, query: str, *parameters: Any) -> Iterator[Any]:
        with self._db.cursor("rows", binary=True) as cursor:
            yield from cursor.execute(query, parameters)

    def checkpoints(self, thread_id: str) -> list[JsCheckpoint]:
        rows = self._db.execute(
            """SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint::text,
                (CASE jsonb_typeof(metadata) WHEN 'object' THEN metadata - 'writes' ELSE metadata END)::text
            FROM checkpoints WHERE thread_id = %s ORDER BY checkpoint_id COLLATE "C" """,
            [thread_id],
        )
        # A version names its blob by its very digits, so it must not pass through a float.
        return [_checkpoint(row[:3], json.loads(row[3], parse_float=str), parse(row[4])) for row in rows]

    def values(self, thread_id: str, checkpoints: list[JsCheckpoint]) -> Iterator[JsValue]:
        holders: dict[tuple[str, str, str], list[JsCheckpoint]] = {}
        for checkpoint in checkpoints:
            for channel, version in checkpoint.versions.items():
                holders.setdefault((checkpoint.ns, channel, str(version)), []).append(checkpoint)
        # The LIMIT keeps the planner from reading all the thread's blobs again for each one.
        for ns, channel, version, kind, data in self._stream(
            """SELECT w.ns, w.channel, w.version, b.type, b.blob
            FROM unnest(%s::text[], %s::text[], %s::text[])
                WITH ORDINALITY AS w (ns, channel, version, place),
            LATERAL (SELECT type, blob FROM checkpoint_blobs WHERE type <> 'empty' AND
                (thread_id, checkpoint_ns, channel, version) = (%s, w.ns, w.channel, w.version) LIMIT 1) AS b
            ORDER BY w.place""",
            *([key[part] for key in holders] for part in range(3)),
            thread_id,
        ):
            yield JsValue(holders[ns, channel, version], channel, _payload(kind, data))

    def writes(self, thread_id: str) -> Iterator[JsWrite]:
        for ns, checkpoint, task, channel, kind, data, turn in self._stream(
            """SELECT checkpoint_ns, checkpoint_id, task_id, channel, type, blob, xmin::text::bigint
            FROM checkpoint_writes WHERE thread_id = %s ORDER BY checkpoint_id COLLATE "C", task_id, idx""",
            thread_id,
        ):
            yield JsWrite(ns, checkpoint, task, channel, _payload(kind, data), turn)

    def items(self) -> Iterator[JsItem]:
        query = """SELECT namespace_path, key, value::text, created_at, updated_at, expires_at FROM store
            WHERE expires_at IS NULL OR expires_at > now() ORDER BY created_at, namespace_path, key"""
        return map(JsItem._make, self._stream(query) if self.has_store else ())


def _payload(kind: str, data: bytes) -> Any:
    if kind == "bytes":
        return data
    if kind != "json":
        raise ThreadError(
            f'It holds a value of type "{kind}", but LangGraph.js writes JSON. '
            "LangGraph Python or a custom serializer wrote it."
        )
    value = parse(data)
    if type(value) is str and value.startswith("[unable to serialize"):
        raise ThreadError("JS failed to save one of its values, as it does with a BigInt.")
    return value


def _checkpoint(ids: tuple[str, str, str | None], body: Any, metadata: Any) -> JsCheckpoint:
    if body["v"] not in (1, 2, 3, 4):
        raise ThreadError(f"Its checkpoints have format {body['v']}, and the known ones are 1 to 4.")
    return JsCheckpoint(*ids, body["v"], body["channel_versions"], body["versions_seen"], metadata)
