"""What only Postgres has: schemas, pools, PgBouncer, restarts, and a server without pgvector."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import sharedgraph
from sharedgraph import ConfigError, StorageError
from sharedgraph.storage.sql import leases
from tests.backends import Place, fresh_place
from tests.storage.graphs import chat, contents, counter, say, sql, totals
from tests.support import service, thread

psycopg = pytest.importorskip("psycopg")
ANN = thread(user_id="u")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """A Postgres of this module's own, without pgvector."""

    def __init__(self, folder):
        self._programs, self._data = service("SHAREDGRAPH_TEST_POSTGRES_BIN"), f"{folder}/data"
        self._user, self._port = "postgres" if os.getuid() == 0 else None, free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-A", "trust", "-U", "postgres", "--no-sync")

    def _run(self, program, *args):
        command = [f"{self._programs}/{program}", "-D", self._data, *args]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    def control(self, action, mode="fast"):
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        self._run("pg_ctl", "-w", "-m", mode, "-l", f"{self._data}/log", "-o", options, action)


@pytest.fixture(scope="module")
def server():
    with tempfile.TemporaryDirectory() as folder:
        own = Server(folder)
        own.control("start")
        yield own
        own.control("stop", "immediate")


def test_only_an_index_needs_pgvector(server):
    with sharedgraph.PostgresStore(server.url) as store:
        store.put(("a",), "k", {"n": 1})
        with pytest.raises(StorageError, match="index= needs pgvector"):
            sharedgraph.PostgresStore(server.url, index={"embed": list, "dims": 3})
        assert store.search(("a",), filter={"n": 1})


def test_a_restart_during_a_node_goes_unnoticed(server):
    place = Place(server.url, "quiet")
    with place.saver() as saver, place.store() as store:
        graph = chat(lambda: server.control("restart"), checkpointer=saver, store=store)
        graph.invoke(say("hi"), ANN)
        assert contents(graph, ANN) == ["hi", "ih"]


def test_restarts_under_load_lose_no_step_and_double_no_write(server, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1)
    place, stop, finished = Place(server.url, "load"), threading.Event(), dict.fromkeys("abcd", 0)
    with place.saver() as saver, place.store() as store, ThreadPoolExecutor() as pool:
        graph = counter(checkpointer=saver, store=store)

        def work(name):
            while not stop.is_set():
                with suppress(StorageError):
                    given = {"until": finished[name] + 20}
                    for values in graph.stream(given, thread(name, user_id="u"), stream_mode="values"):
                        assert len(values["steps"]) >= finished[name]
                        finished[name] = len(values["steps"])
            return graph.invoke({"until": 0}, thread(name, user_id="u"))["steps"]

        workers = [pool.submit(work, name) for name in finished]
        try:
            for mode in "immediate", "fast":
                before = sum(finished.values())
                while sum(finished.values()) < before + 20 and not any(each.done() for each in workers):
                    time.sleep(0.01)
                server.control("restart", mode)
        finally:
            stop.set()
        counts = {name: len(each.result()) for name, each in zip(finished, workers, strict=True)}
        assert all(counts[name] > finished[name] for name in counts)
        assert totals(store) == {**counts, "all": sum(counts.values())}


def test_a_role_that_owns_only_its_schema_and_one_that_may_only_read(server):
    with psycopg.connect(server.url, autocommit=True) as admin:
        admin.execute("CREATE ROLE app LOGIN; CREATE SCHEMA app AUTHORIZATION app")
        admin.execute("CREATE ROLE reader LOGIN IN ROLE pg_read_all_data")
    with sharedgraph.PostgresStore(server.url.replace("postgres@", "app@"), schema="app") as store:
        store.put(("a",), "k", {})
    with sharedgraph.PostgresStore(server.url.replace("postgres@", "reader@"), schema="app") as store:
        with pytest.raises(StorageError, match="permission denied"):
            store.delete(("a",), "k")
        assert store.get(("a",), "k")


def test_a_schema_may_have_any_name_and_keeps_to_itself(server):
    with Place(server.url, 'Odd "%s" ?{x}').store() as odd, Place(server.url, "even").store() as even:
        odd.update(("a",), "k", lambda _: {})
        assert (odd.list_namespaces(suffix=("a",)), even.list_namespaces()) == ([("a",)], [])
    with pytest.raises(ConfigError, match="63 bytes"):
        Place(server.url, "x" * 64).store()


def test_the_users_pool_is_used_as_it_is_and_left_open():
    from psycopg.rows import dict_row
    from psycopg_pool import ConnectionPool

    settings = {"row_factory": dict_row, "options": "-c default_transaction_isolation=serializable"}
    with fresh_place("postgres") as place, ConnectionPool(place.address, min_size=1, kwargs=settings) as pool:
        with (
            sharedgraph.PostgresSaver(pool, schema=place.schema) as saver,
            sharedgraph.PostgresStore(pool, schema=place.schema) as store,
        ):
            assert saver.shares_database(store)
            counter(checkpointer=saver, store=store).invoke({"until": 3}, ANN)
            assert totals(store) == {"t": 3, "all": 3}
        with pool.connection() as connection:
            assert not connection.autocommit
            assert connection.execute("SELECT 1 AS one").fetchone() == {"one": 1}


@pytest.mark.parametrize(("name", "runs"), [("postgres", 1000), ("pgbouncer", 50)])
def test_many_runs_at_once_on_ten_connections(name, runs):
    with fresh_place(name) as place:
        labelled = Place(f"{place.address}?application_name={place.schema}", place.schema)
        with labelled.saver() as saver, labelled.store() as store:
            graph = counter(checkpointer=saver, store=store)

            async def main():
                await asyncio.gather(
                    *[graph.ainvoke({"until": 1}, thread(n, user_id=n % 10)) for n in range(runs)]
                )

            asyncio.run(main())
            assert totals(store, 3)["all"] == runs // 10
            used = sql(place, "SELECT 1 FROM pg_stat_activity WHERE application_name = ?", place.schema)
            assert 1 <= len(used) <= 10


@pytest.mark.parametrize(
    ("url", "error", "message"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{}/app", StorageError, "127.0.0.1.*refused"),
        ("host=127.0.0.1 port={} password=hunter2", StorageError, "127.0.0.1.*refused"),
        ("postgresql://me:hunter2%zz@127.0.0.1:{}/app", ConfigError, "percent-encoded"),
        ("postgresql://me:a@hunter2@127.0.0.1:{}/app", ConfigError, "percent-encoded"),
        ("postgresql://me:hunter2/a@127.0.0.1:{}/app", ConfigError, "percent-encoded"),
        ("postgresql+asyncpg://me:hunter2@127.0.0.1:{}/app", ConfigError, "URL such as"),
    ],
)
def test_a_connection_error_never_shows_the_password(url, error, message):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Ours, and not listening.
        with pytest.raises(error, match=message) as caught:
            sharedgraph.PostgresSaver(url.format(closed.getsockname()[1]))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("name", ["postgres", "pgbouncer"])
@pytest.mark.parametrize(("count", "length"), [(1, 300_000), (600, 400), (3, 4_000_000)])
def test_a_large_step_is_saved_whole_or_not_at_all(name, count, length):
    texts = {f"text{index}": f"{index} '\\ %s $1 é".ljust(length, "x") for index in range(count)}
    state = sharedgraph.Annotation.Root(
        {"texts": sharedgraph.Annotation(), "info": sharedgraph.SharedValue.on("user_id")}
    )

    def write(_, config):
        if config["configurable"]["user_id"] == "stalled":
            sql(place, "DELETE FROM {}leases")
        return {"texts": texts, "info": {key: {"text": text} for key, text in texts.items()}}

    with fresh_place(name) as place, place.saver() as saver, place.store() as store:
        builder = sharedgraph.StateGraph(state).add_node(write).add_edge(sharedgraph.START, "write")
        graph = builder.compile(checkpointer=saver, store=store)
        graph.invoke({"texts": {}}, ANN)
        with pytest.raises(sharedgraph.LeaseLostError):
            graph.invoke({"texts": {}}, thread("other", user_id="stalled"))
        with place.saver(read_only=True) as reader:
            reading = graph.with_storage(checkpointer=reader)
            assert reading.get_state(ANN).values["texts"] == texts
            assert reading.get_state(thread("other")).values["texts"] == {}
        saved = store.search(("scoped",), limit=2 * count)
        assert {item.key: item.value["text"] for item in saved} == texts and len(saved) == count
