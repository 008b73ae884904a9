"""Large memories and search, by CPU time. Each command prints a table.

    python -m benchmarks.memories turns [--library langgraph]   One fact of many is read and rewritten
    python -m benchmarks.memories search [--library langgraph]  The nearest 5 of 5,000 vectors
    python -m benchmarks.memories recall                        The HNSW index, at BENCH_POSTGRES

LangGraph has no shared keys, so its node gets and puts the fact in its store.
"""

import argparse
import os
import sqlite3
from contextlib import contextmanager
from itertools import count
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Annotated, TypedDict
from uuid import uuid4

import numpy

from benchmarks.libraries import LangGraph, Sharedgraph
from benchmarks.workloads import new_thread

FACTS = ("scoped", "user_id", "facts", "ann")


def milliseconds(call, rounds=7, clock=process_time):
    """The median round, each of about a twentieth of a second."""
    call()
    start = perf_counter()
    call()
    calls = max(1, int(0.05 / (perf_counter() - start)))
    times = []
    for _ in range(rounds):
        start = clock()
        for _ in range(calls):
            call()
        times.append((clock() - start) / calls * 1000)
    return median(times)


@contextmanager
def opened(lib, kind, **options):
    """A saver and a store."""
    with TemporaryDirectory() as folder:
        path = f"{folder}/app.db"
        if kind == "memory":
            yield lib.MemorySaver(), lib.InMemoryStore(**options)
        elif lib.name == "sharedgraph":
            with lib.SqliteSaver(path) as saver, lib.SqliteStore(path, **options) as store:
                yield saver, store
        else:
            from langgraph.checkpoint.sqlite import SqliteSaver
            from langgraph.store.sqlite import SqliteStore

            with SqliteSaver.from_conn_string(path) as saver:
                connection = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
                store = SqliteStore(connection, **options)
                store.setup()
                yield saver, store
                connection.close()


def fill(lib, store, size):
    if lib.name == "sharedgraph":
        from sharedgraph import PutOp
    else:
        from langgraph.store.base import PutOp
    for start in range(0, size, 100):
        numbers = range(start, min(size, start + 100))
        store.batch([PutOp(FACTS, str(n), {"text": f"fact {n}", "uses": 0}) for n in numbers])


def turn(lib, saver, store, size, lazy):
    if lib.name == "sharedgraph":

        class State(TypedDict):
            name: str
            facts: Annotated[dict, lib.SharedValue.on("user_id", lazy=lazy)]

        def use(state):
            fact = state["facts"][state["name"]]
            return {"facts": {state["name"]: {**fact, "uses": fact["uses"] + 1}}}
    else:

        class State(TypedDict):
            name: str

        def use(state, *, store):
            fact = store.get(FACTS, state["name"]).value
            store.put(FACTS, state["name"], {**fact, "uses": fact["uses"] + 1})

    graph = lib.StateGraph(State).add_node(use).add_edge("__start__", "use").compile(saver, store=store)
    turns = count()
    return lambda: graph.invoke({"name": str(next(turns) * 37 % size)}, new_thread(user_id="ann"))


def turns(lib):
    for kind in "memory", "sqlite":
        for size in 100, 5_000, 100_000:
            with opened(lib, kind) as (saver, store):
                fill(lib, store, size)
                forms = {"lazy": True, "eager": False} if lib.name == "sharedgraph" else {"store": None}
                for form, lazy in forms.items():
                    time = milliseconds(turn(lib, saver, store, size, lazy))
                    print(f"{kind:7} {size:7,} facts  {form:6} {time:8.3f} ms")
                assert store.get(FACTS, "0").value["uses"] > 0


def embedding(vectors):
    """The `index=` of a model that gives "fact 7" the vector in row 7."""

    def embed(texts):
        return [vectors[int(text.split()[-1])].tolist() for text in texts]

    return {"embed": embed, "dims": vectors.shape[1], "fields": ["text"]}


def search(lib):
    for kind, dims in ("memory", 384), ("memory", 1536), ("sqlite", 384), ("sqlite", 1536):
        if kind == "sqlite" and lib.name == "langgraph" and not hasattr(sqlite3.Connection, "load_extension"):
            print("LangGraph's SqliteStore searches with an extension, which this Python cannot load.")
            return
        vectors = numpy.random.default_rng(0).normal(size=(5000, dims))
        with opened(lib, kind, index=embedding(vectors)) as (_, store):
            fill(lib, store, 5000)

            def nearest(store=store):
                assert store.search(FACTS, query="fact 7", limit=5)[0].key == "7"

            print(f"{kind:7} {dims:5,} dimensions {milliseconds(nearest, rounds=5):8.2f} ms")


def recall(lib, size=10_000, queries=50, dims=384):
    """Random vectors in a subspace stand in for embeddings. Those of full rank are the worst case."""
    import psycopg

    url = os.environ["BENCH_POSTGRES"]
    random = numpy.random.default_rng(0)
    for rank in 32, dims:
        index = embedding(random.normal(size=(size + queries, rank)) @ random.normal(size=(rank, dims)))
        schema = f"bench_{uuid4().hex}"
        try:
            with lib.PostgresStore(url, schema=schema, index=index) as store:
                fill(lib, store, size)
                exact, exact_time = top_tens(store, range(size, size + queries))
                start = perf_counter()
                store.reindex()
                built = perf_counter() - start
                found, time = top_tens(store, range(size, size + queries))
        finally:
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
        hits = sum(len(ours & best) for ours, best in zip(found, exact, strict=True))
        print(
            f"rank {rank:3}: recall@10 {hits / queries / 10:.3f}, {time:.1f} ms by the clock "
            f"against {exact_time:.1f} exact, built in {built:.0f} s"
        )


def top_tens(store, numbers):
    start = perf_counter()
    found = [{item.key for item in store.search(FACTS, query=f"query {n}")} for n in numbers]
    return found, (perf_counter() - start) / len(found) * 1000


if __name__ == "__main__":
    commands = {"turns": turns, "search": search, "recall": recall}
    libraries = {"sharedgraph": Sharedgraph, "langgraph": LangGraph}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("--library", choices=libraries, default="sharedgraph")
    args = parser.parse_args()
    commands[args.command](libraries[args.library]())
