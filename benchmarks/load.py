"""Loads servers that it starts on loopback. Each scenario is bounded, and audits what it leaves behind.

    python -m benchmarks.load [chaos] [scaling] [memory] [concurrent] [costs] [langgraph]

It needs Linux, Postgres's programs, redis-server, and the `celery` and `postgres` extras.
`load_serve.py` does the same for `sharedgraph serve`.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from uuid import uuid4

from benchmarks.load_app import audit, build, connect, plan
from benchmarks.load_servers import Worker, servers, together, wait_until
from sharedgraph import AIMessage, PostgresSaver, PostgresStore, SqliteSaver, SqliteStore, StorageError

LIMIT_SECONDS = 600
LATENCY = 0.05


def drive(chat, calls, callers, done=None, seconds=LIMIT_SECONDS):
    """Take these turns on the workers, and return how many went by each second."""
    start = time.monotonic()

    def take(call):
        left = start + seconds - time.monotonic()
        if left < 0:
            raise TimeoutError(f"The load took more than {seconds} s.")
        run_id = uuid4().hex

        def submit():
            with suppress(StorageError):  # Postgres is restarting. The `run_id` makes a repeat safe.
                return chat.submit(*call, run_id=run_id)

        reply = wait_until(submit, "Postgres", left).result(left)["messages"][-1]
        assert (reply.text, reply.name) == (call[0]["messages"], call[1]["configurable"]["user_id"])
        if done is not None:
            done.append(call)

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(take, calls))
    return len(calls) / (time.monotonic() - start)


def chaos(
    workers=4, users=50, threads=200, turns=5000, kills=20, restarts=3, lease=10, seconds=LIMIT_SECONDS
):
    """Kill workers, whole or only the child that runs the task, and crash Postgres, all through the load."""
    calls, done = plan(users, threads, turns, burst=2), []
    with servers() as (folder, postgres, redis):
        args = postgres.url, redis.url, LATENCY
        _, graph, chat = connect(*args)
        crew = [Worker(folder, connect, *args, lease) for _ in range(workers)]
        blows = [((n + 1) / (restarts + 1.5), postgres.restart) for n in range(restarts)]
        for n in range(kills):
            victim = crew[n // 2 % workers]
            blows.append(((n + 1) / (kills + 2), victim.restart if n % 2 else victim.kill_children))
        with together(crew), ThreadPoolExecutor(1) as pool:
            load, mid_load = pool.submit(drive, chat, calls, 64, done, seconds), 0
            for share, blow in sorted(blows, key=lambda blow: blow[0]):
                wait_until(lambda at=share * turns: len(done) >= at or load.done(), "the load", seconds)
                mid_load += not load.done()
                blow()
            rate = load.result()
        report = {"turns": len(done), "seconds": round(turns / rate), "blows_under_load": mid_load}
        return {**report, "faults": audit(graph, calls)}


def scaling(turns=200):
    """Turns a second on one worker and on four, each of one process, with a model that takes 50 ms."""
    rates, everything = {}, []
    with servers() as (folder, postgres, redis):
        args = postgres.url, redis.url, LATENCY
        _, graph, chat = connect(*args)
        for count in (1, 4):
            warm, calls = (
                plan(50, 200, 20 * count, tag=f"w{count}-"),
                plan(50, 50 * count, turns * count, tag=f"{count}-"),
            )
            with together([Worker(folder, connect, *args) for _ in range(count)]):
                drive(chat, warm, 4 * count)
                rates[count] = round(drive(chat, calls, 4 * count), 1)
            everything += calls
        return {
            "turns_a_second": rates,
            "ratio": round(rates[4] / rates[1], 2),
            "faults": audit(graph, everything),
        }


def memory(rounds=6, turns=400, caches=(64, 1)):
    """A worker's megabytes, main process and child, after each round of ten turns on fresh threads.

    The saver's cache of threads takes long to fill, so a second worker gets a small one.
    """
    report, everything = {}, []
    with servers() as (folder, postgres, redis):
        _, graph, chat = connect(postgres.url, redis.url)
        for cache in caches:
            sizes = report[f"megabytes_with_cache_of_{cache}"] = {}
            with Worker(folder, connect, postgres.url, redis.url, 0, 10, cache) as worker:
                for number in range(1, rounds + 1):
                    calls = plan(50, turns // 10, turns, tag=f"{cache}-{number}-")
                    drive(chat, calls, 4)
                    sizes[number * turns] = worker.megabytes()
                    everything += calls
        return {**report, "faults": audit(graph, everything)}


def concurrent(runs=1000):
    """One asyncio process, where no model call returns until every run has made its own."""
    with (
        servers() as (_, postgres, _),
        PostgresSaver(postgres.url) as saver,
        PostgresStore(postgres.url) as store,
    ):
        calls, inside, connections = plan(50, runs, runs), [], []
        all_inside = asyncio.Event()

        async def reply(state):
            inside.append(state)
            if len(inside) == runs:
                others = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"
                connections.append(postgres.ask(others))
                all_inside.set()
            await all_inside.wait()
            return {"messages": AIMessage(state["messages"][-1].text, name=" ".join(state["counts"]))}

        async def main():
            await asyncio.wait_for(asyncio.gather(*[graph.ainvoke(*call) for call in calls]), LIMIT_SECONDS)

        graph, start = build(saver, store, reply=reply), time.monotonic()
        asyncio.run(main())
        report = {"at_once": len(inside), "connections": connections[0]}
        return {**report, "seconds": round(time.monotonic() - start, 1), "faults": audit(graph, calls)}


def costs(turns=2000):
    """What a turn costs in each deployment when the model takes no time. Threads grow to 20 turns."""
    with servers() as (folder, postgres, redis):
        _, on_postgres, chat = connect(postgres.url, redis.url)
        on_sqlite = build(SqliteSaver(f"{folder}/chat.db"), SqliteStore(f"{folder}/chat.db"))
        report, faults = {}, {}

        def measure(name, graph, take, **meters):
            calls = plan(50, turns // 20, turns, tag=name)
            meters["caller_cpu_ms"] = lambda: time.process_time() * 1000
            before, start = {key: meter() for key, meter in meters.items()}, time.monotonic()
            take(calls)
            report[name] = {"turns_a_second": round(turns / (time.monotonic() - start))}
            report[name] |= {
                key: round(float(meter() - before[key]) / turns, 2) for key, meter in meters.items()
            }
            for kind, count in audit(graph, calls).items():
                faults[kind] = faults.get(kind, 0) + count

        def here(graph, calls):
            for call in calls:
                graph.invoke(*call)

        database = {
            "postgres_cpu_ms": lambda: postgres.cpu_seconds() * 1000,
            "wal_kb": lambda: postgres.ask("SELECT (pg_current_wal_lsn() - '0/0') / 1000"),
            "table_kb": lambda: postgres.ask("SELECT pg_database_size('postgres') / 1000.0"),
        }
        measure("sqlite", on_sqlite, partial(here, on_sqlite))
        measure("postgres", on_postgres, partial(here, on_postgres), **database)
        with Worker(folder, connect, postgres.url, redis.url) as worker:
            queue = {
                "worker_cpu_ms": lambda: worker.cpu_seconds() * 1000,
                "redis_cpu_ms": lambda: redis.cpu_seconds() * 1000,
                "redis_kb": lambda: redis.client.info("memory")["used_memory"] / 1000,
            }
            measure("celery", on_postgres, lambda calls: drive(chat, calls, 4), **database, **queue)
        return {**report, "faults": faults}


def _take_turns(library, url, turns):
    """Send turns to one thread, and return how many of its user's messages it then has."""
    if library == "sharedgraph":
        graph = build(PostgresSaver(url), PostgresStore(url), LATENCY)
    else:
        from langgraph.checkpoint.postgres import PostgresSaver as TheirSaver
        from langgraph.graph import START, MessagesState, StateGraph
        from psycopg import connect

        saver = TheirSaver(connect(url, autocommit=True))
        saver.setup()
        builder = (
            StateGraph(MessagesState)
            .add_node("reply", lambda _: time.sleep(LATENCY))
            .add_edge(START, "reply")
        )
        graph = builder.compile(saver)
    config = {"configurable": {"thread_id": "one", "user_id": "ann"}}
    for _ in range(turns):
        graph.invoke({"messages": "hi"}, config)
    return sum(message.type == "human" for message in graph.get_state(config).values["messages"])


def langgraph(processes=4, turns=50):
    """The turns that one thread keeps when plain processes write to it at once. It needs LangGraph."""
    kept = {}
    with (
        servers() as (_, postgres, _),
        ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool,
    ):
        for library in ("langgraph", "sharedgraph"):
            take = partial(_take_turns, library, postgres.url)
            first = pool.submit(take, 1).result(LIMIT_SECONDS)  # This makes the tables.
            list(pool.map(take, [turns] * processes, timeout=LIMIT_SECONDS))
            kept[library] = pool.submit(take, 0).result(LIMIT_SECONDS) - first
    return {
        "sent": processes * turns,
        "kept": kept,
        "faults": {"lost": processes * turns - kept["sharedgraph"]},
    }


SCENARIOS = {each.__name__: each for each in (chaos, scaling, memory, concurrent, costs, langgraph)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenarios", nargs="+", choices=SCENARIOS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped too.
    failed = False
    for name in parser.parse_args().scenarios:
        load_average = round(os.getloadavg()[0], 1)
        report = SCENARIOS[name]()
        print(name, json.dumps({**report, "load_average_before": load_average}), flush=True)
        failed |= any(report["faults"].values())
    raise SystemExit(failed)
