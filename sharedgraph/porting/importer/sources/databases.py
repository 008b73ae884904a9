"""Reads the tables of LangGraph.js's SQLite and Postgres packages.

A thread's values come as a stream, because JS saves the whole of a growing list at every step.
"""

import json
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sharedgraph.errors import MissingExtraError
from sharedgraph.porting.importer.checkpoints import read_checkpoints
from sharedgraph.porting.importer.records import (
    JsCheckpoint,
    JsItem,
    JsValue,
    JsWrite,
    SourceError,
    ThreadRecord,
)
from sharedgraph.porting.importer.sources.base import Source, read_checkpoint, read_payload
from sharedgraph.porting.importer.steps import JsThread
from sharedgraph.porting.js_values import parse

_KEPT_BYTES = 2 << 20  # So much of a thread is parsed only once. The rest is read again when it is needed.


class _Database(Source):
    """A source with a DB-API connection."""

    _name: str
    _db: Any
    _failure: type[Exception]
    _begin: str

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Give the reads in a `with` block one moment's view."""
        try:
            self._db.execute(self._begin)
            try:
                yield
            finally:
                self._db.rollback()
        except self._failure as error:
            raise SourceError(f"Cannot read {self._name}: {error}") from error

    def threads(self) -> dict[str, ThreadRecord]:
        with self._reading():
            rows = self._db.execute("SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id")
            return {id: ThreadRecord(thread_id=id) for (id,) in rows}

    def close(self) -> None:
        self._db.close()


class SqliteSource(_Database):
    """The file of a `SqliteSaver`."""

    _failure = sqlite3.Error
    _begin = "BEGIN"

    def __init__(self, path: Path) -> None:
        self._name = f'"{path}"'
        path = path.resolve()
        # A reader of a WAL database makes two files beside it, which a read-only backup does not allow.
        frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        try:
            self._db = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable={int(frozen)}", uri=True)
            columns = self._db.execute("SELECT name FROM pragma_table_info('writes')").fetchall()
        except sqlite3.Error as error:
            raise SourceError(f"Cannot read {self._name} as a SQLite database: {error}.") from error
        if ("checkpoint_ns",) not in columns:
            self.close()
            raise SourceError(
                f"{self._name} lacks the tables of LangGraph.js's SqliteSaver. "
                "If it is a copy, copy the -wal file beside it too."
            )

    def threads(self) -> dict[str, ThreadRecord]:
        records = super().threads()
        # JS's driver saves the number 7 as "7.0".
        numbers = {id for id in records if re.fullmatch(r"-?\d+\.0", id) and id[:-2] not in records}
        return {id[:-2] if id in numbers else id: record for id, record in records.items()}

    def read(self, thread_id: str, thread: JsThread) -> None:
        checkpoints = []
        kept = {}
        size = 0
        with self._reading():
            for ns, id, parent, kind, data, metadata in self._db.execute(
                """SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata
                FROM checkpoints WHERE thread_id = ? ORDER BY checkpoint_ns, checkpoint_id""",
                [thread_id],
            ):
                body = read_payload(kind, data)
                checkpoints.append(read_checkpoint(ns, id, parent, body, parse(metadata)))
                size += len(data)
                if size < _KEPT_BYTES:
                    kept[id] = body
            checkpoints.sort(key=lambda each: each.id)
            values = self._values(thread_id, checkpoints, kept)
            read_checkpoints(thread, checkpoints, values, self._writes(thread_id))

    def _values(
        self, thread_id: str, checkpoints: list[JsCheckpoint], kept: dict[str, Any]
    ) -> Iterator[JsValue]:
        query = (
            "SELECT checkpoint FROM checkpoints WHERE (thread_id, checkpoint_ns, checkpoint_id) = (?, ?, ?)"
        )
        for checkpoint in checkpoints:
            body = kept.pop(checkpoint.id, None)
            if body is None:
                [(data,)] = self._db.execute(query, [thread_id, checkpoint.ns, checkpoint.id])
                body = parse(data)
            for channel, value in body["channel_values"].items():
                yield JsValue([checkpoint], channel, value)

    def _writes(self, thread_id: str) -> Iterator[JsWrite]:
        for checkpoint, task, channel, kind, data, turn in self._db.execute(
            """SELECT checkpoint_id, task_id, channel, type, CAST(value AS BLOB), rowid
            FROM writes WHERE thread_id = ? ORDER BY checkpoint_id, task_id, idx""",
            [thread_id],
        ):
            yield JsWrite(checkpoint, task, channel, read_payload(kind, data), turn)


class PostgresSource(_Database):
    """The schema of a `PostgresSaver`, a `PostgresStore` or both."""

    def __init__(self, url: str, schema: str) -> None:
        try:
            import psycopg
        except ImportError as error:
            raise MissingExtraError("Reading Postgres needs sharedgraph's postgres extra.") from error

        self._name = f'the Postgres schema "{schema}"'
        self._failure = psycopg.Error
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
        with self._reading():
            tables = self._db.execute(
                """SELECT table_schema, table_name FROM information_schema.columns
                WHERE (table_name, column_name) IN (('checkpoint_blobs', 'version'),
                    ('checkpoint_writes', 'task_path'), ('store', 'namespace_path'))"""
            ).fetchall()
        self._has_threads = (schema, "checkpoint_blobs") in tables
        self._task_path = "task_path" if (schema, "checkpoint_writes") in tables else "''"
        self.has_store = (schema, "store") in tables
        if not (self._has_threads or self.has_store):
            self.close()
            others = sorted({name for name, _ in tables})[:5]
            raise SourceError(
                f'This role sees no tables of LangGraph.js in the schema "{schema}".'
                + (f" Name one that has them, with --schema or schema=: {others}." if others else "")
            )

    def threads(self) -> dict[str, ThreadRecord]:
        return super().threads() if self._has_threads else {}

    def read(self, thread_id: str, thread: JsThread) -> None:
        if not self._has_threads:
            return
        with self._reading():
            checkpoints = self._checkpoints(thread_id)
            read_checkpoints(
                thread, checkpoints, self._values(thread_id, checkpoints), self._writes(thread_id)
            )

    def _stream(self, query: str, *parameters: Any) -> Iterator[Any]:
        with self._db.cursor("rows", binary=True) as cursor:
            yield from cursor.execute(query, parameters)

    def _checkpoints(self, thread_id: str) -> list[JsCheckpoint]:
        rows = self._db.execute(
            """SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint::text,
                (CASE jsonb_typeof(metadata) WHEN 'object' THEN metadata - 'writes' ELSE metadata END)::text
            FROM checkpoints WHERE thread_id = %s ORDER BY checkpoint_id COLLATE "C" """,
            [thread_id],
        )
        # A version names its blob by its very digits, so it must not pass through a float.
        return [
            read_checkpoint(ns, id, parent, json.loads(body, parse_float=str), parse(metadata))
            for ns, id, parent, body, metadata in rows
        ]

    def _values(self, thread_id: str, checkpoints: list[JsCheckpoint]) -> Iterator[JsValue]:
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
            yield JsValue(holders[ns, channel, version], channel, read_payload(kind, data))

    def _writes(self, thread_id: str) -> Iterator[JsWrite]:
        for checkpoint, task, channel, kind, data, turn, path in self._stream(
            f"""SELECT checkpoint_id, task_id, channel, type, blob, xmin::text::bigint, {self._task_path}
            FROM checkpoint_writes WHERE thread_id = %s ORDER BY checkpoint_id COLLATE "C", task_id, idx""",
            thread_id,
        ):
            yield JsWrite(checkpoint, task, channel, read_payload(kind, data), turn, path)

    def items(self) -> Iterator[JsItem]:
        if not self.has_store:
            return
        with self._reading():
            for path, *rest in self._stream(
                """SELECT namespace_path, key, value::text, created_at, updated_at, expires_at FROM store
                WHERE expires_at IS NULL OR expires_at > now() ORDER BY created_at, namespace_path, key"""
            ):
                yield JsItem(path.split(":"), *rest)
