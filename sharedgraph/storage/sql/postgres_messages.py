"""Sends statements to Postgres, in as few messages as suits their size.

Parameters are written into the SQL, so that a whole transaction is one message. The server then takes no
lock until it has all of it. Nothing is prepared under a name and nothing is set for a session, which is what
PgBouncer's transaction mode requires.

Bytes cost several times as much to send that way. So a large INSERT goes by itself, with its bytes bound.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from operator import length_hint
from typing import Any

import psycopg
from psycopg import generators
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult
from psycopg.sql import Literal

from sharedgraph.storage.sql.database import Insert, Rows, Statement

_FAILED = ExecStatus.FATAL_ERROR
_LARGE_BYTES = 128 << 10  # From here on, binding saves more than its three round trips cost.
_MESSAGE_BYTES = 8 << 20
_LONG_BYTES = 256  # Shorter ones are never bound, so a message stays below the limit of 65,535 parameters.


class Sender:
    """Sends on a connection as a cursor would. Making and using a cursor takes as long again.

    psycopg does not document `generators`, which is why `pyproject.toml` keeps to version 3.
    """

    __slots__ = ("_connection", "_encoding", "_found", "_spell")

    def __init__(self, connection: psycopg.Connection[Any], spell: Callable[[str], str]) -> None:
        self._connection = connection
        self._spell = spell
        self._encoding = connection.info.encoding
        self._found: PGresult | None = None

    def send(self, statements: Sequence[Statement]) -> None:
        sql, params = self._joined(statements)
        size = sum(map(length_hint, params))
        # Only an INSERT gains by a split. A process that stalls between two messages keeps its locks.
        binds = size > _LARGE_BYTES and Insert in map(type, statements)
        must_split = size > _MESSAGE_BYTES or (binds and len(statements) > 1)
        if must_split and (halves := _halves(statements)):
            for half in halves:
                self.send(half)
        elif binds:
            self._send_bound(sql, params)
        else:
            literals = [param if type(param) is int else self._literal(param) for param in params]
            self._connection.pgconn.send_query((sql % tuple(literals)).encode(self._encoding))
            self._wait()

    def rows(self) -> Rows:
        """Those of the last query that was sent."""
        if not (self._found and self._found.ntuples):
            return []
        transformer = Transformer(self._connection)
        transformer.set_pgresult(self._found)
        return transformer.load_rows(0, self._found.ntuples, tuple)

    def _joined(self, statements: Sequence[Statement]) -> tuple[str, list[Any]]:
        spell = self._spell
        texts = []
        params: list[Any] = []
        for statement in statements:
            if type(statement) is Insert:
                into, form, on_conflict, rows = statement
                more = spell(f",({form})") * (len(rows) - 1)
                texts.append(f"{spell(f'INSERT INTO {into} VALUES ({form})')}{more} {spell(on_conflict)}")
                params += chain.from_iterable(rows)
            else:
                texts.append(spell(statement[0]))
                params += statement[1]
        return ";".join(texts), params

    def _literal(self, param: Any) -> str:
        """psycopg takes several times as long to write the common ones."""
        if type(param) is bytes:
            return rf"E'\\x{param.hex()}'::bytea"
        if param is None:
            return "NULL"
        if type(param) in (int, bool):
            return str(param)
        return Literal(param).as_string(self._connection)

    def _send_bound(self, sql: str, params: list[Any]) -> None:
        bound = []
        literals = []
        for param in params:
            if type(param) is bytes and len(param) >= _LONG_BYTES:
                bound.append(param)
                literals.append(f"${len(bound)}::bytea")
            else:
                literals.append(self._literal(param))
        pgconn = self._connection.pgconn
        # The SQL gets a trip of its own, because any whole message stops the server's timer for an idle
        # transaction. That timer must run while the bytes are on their way, in case this process stalls.
        pgconn.send_prepare(b"", (sql % tuple(literals)).encode(self._encoding))
        self._wait()
        pgconn.send_query_prepared(b"", bound, [Format.BINARY] * len(bound))
        self._wait()

    def _wait(self) -> None:
        connection = self._connection
        for result in connection.wait(generators.execute(connection.pgconn)):
            if result.nfields:
                self._found = result
            elif result.status == _FAILED:
                raise error_from_result(result, self._encoding)


def _halves(statements: Sequence[Statement]) -> list[Sequence[Statement]]:
    """The same work in two parts, or in none if it cannot be divided."""
    if middle := len(statements) // 2:
        return [statements[:middle], statements[middle:]]
    [insert] = statements
    if type(insert) is Insert and (middle := len(insert.rows) // 2):
        return [[insert._replace(rows=rows)] for rows in (insert.rows[:middle], insert.rows[middle:])]
    return []
