"""On SQLite, no call keeps other users waiting."""

import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from sharedgraph import SqliteSaver, SqliteStore
from sharedgraph.storage.sql import sqlite, sqlite_database
from sharedgraph.storage.testing.search import toy
from tests.storage.graphs import chat, say
from tests.support import thread

PATIENCE = 20  # Seconds. Only a bound on a failing test: a stall lasts until the test ends it, or 30 s.


def on_disk(folder, text):
    """Another process looks, because closing a file drops this process's locks on it."""
    code = "import sys, pathlib as p; print(b''.join(map(p.Path.read_bytes, p.Path().iterdir())).count(%r))"
    return int(subprocess.check_output([sys.executable, "-c", code % text.encode()], cwd=folder)) > 0


@pytest.mark.parametrize("call", ["delete_thread", "prune", "forget_scope"])
def test_housekeeping_beside_a_backup_stalls_nobody_and_clears_the_log_later(call, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_database, "_SCRUB_SECONDS", 0)
    path = tmp_path / "app.db"
    with SqliteSaver(path) as saver, SqliteStore(path) as store, ThreadPoolExecutor() as pool:
        graph = chat(checkpointer=saver, store=store)
        graph.invoke(say("hi"), thread(user_id="ann"))
        with closing(sqlite3.connect(path, isolation_level=None)) as backup:
            backup.execute("BEGIN")
            backup.execute("SELECT count(*) FROM sqlite_master").fetchall()
            if call == "forget_scope":
                pool.submit(graph.forget_scope, user_id="ann").result(PATIENCE)
            else:
                pool.submit(getattr(saver, call), "t").result(PATIENCE)
            pool.submit(graph.invoke, say("hi"), thread("bob's", user_id="bob")).result(PATIENCE)
        deadline = time.monotonic() + PATIENCE
        while (tmp_path / "app.db-wal").stat().st_size:
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_forgetting_zeroes_a_large_file_without_rebuilding_it(tmp_path):
    path = tmp_path / "app.db"
    with SqliteSaver(path) as saver, SqliteStore(path) as store:
        store.put(("bulk",), "kept", "x" * (9 << 20))
        graph = chat(checkpointer=saver, store=store)
        for repeats in 1, 30, 20_000:
            graph.invoke(say("<secret>" * repeats), thread(user_id="ann"))
        assert on_disk(tmp_path, "<secret>")
        graph.forget_scope(user_id="ann")
        assert not on_disk(tmp_path, "<secret>")
        size = path.stat().st_size
        saver.vacuum()
        assert path.stat().st_size < size


def test_a_search_holds_up_no_other_read(tmp_path, monkeypatch):
    searching, go = threading.Event(), threading.Event()

    class SlowMatrix(sqlite.Matrix):
        def best(self, query, count):
            searching.set()
            go.wait(60)
            return super().best(query, count)

    monkeypatch.setattr(sqlite, "Matrix", SlowMatrix)
    with SqliteStore(tmp_path / "app.db", index=toy()) as store, ThreadPoolExecutor() as pool:
        store.put(("notes",), "k", "x")
        search = pool.submit(store.search, ("notes",), query="x")
        searching.wait(60)
        try:
            assert pool.submit(store.get, ("notes",), "k").result(PATIENCE).value == "x"
        finally:
            go.set()
        assert len(search.result()) == 1
