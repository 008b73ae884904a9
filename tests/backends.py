"""Makes an empty saver and store of each kind.

with fresh_backend("sqlite") as backend:
    graph = builder.compile(**backend)
"""

from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import uuid4

import sharedgraph
from tests.support import service

DATABASES = ["sqlite", "postgres"]
BACKENDS = ["memory", *DATABASES]


class Place(NamedTuple):
    """Where a database is. Any number of savers and stores may open it, from any process."""

    address: str
    schema: str | None = None

    def _open(self, what, **options):
        if "://" in self.address:
            return getattr(sharedgraph, f"Postgres{what}")(self.address, schema=self.schema, **options)
        return getattr(sharedgraph, f"Sqlite{what}")(self.address, **options)

    def saver(self, **options):
        return self._open("Saver", **options)

    def store(self, **options):
        return self._open("Store", **options)


@contextmanager
def fresh_place(name):
    """A place without tables on "sqlite", "postgres" or "pgbouncer", which is removed afterwards."""
    if name == "sqlite":
        with TemporaryDirectory() as folder:
            yield Place(f"{folder}/test.db")
        return
    place = Place(service(f"SHAREDGRAPH_TEST_{name.upper()}"), f"test_{uuid4().hex}")
    try:
        yield place
    finally:
        import psycopg

        with psycopg.connect(place.address, autocommit=True) as connection:
            connection.execute(f"DROP SCHEMA IF EXISTS {place.schema} CASCADE")


@contextmanager
def fresh_backend(name, **store_options):
    """An empty saver and store in one database, as keywords for `compile`."""
    if name == "memory":
        yield {"checkpointer": sharedgraph.MemorySaver(), "store": sharedgraph.MemoryStore(**store_options)}
        return
    with fresh_place(name) as place, place.saver() as saver, place.store(**store_options) as store:
        yield {"checkpointer": saver, "store": store}
