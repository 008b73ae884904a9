"""Measures `sharedgraph serve` on a SQLite file, over loopback.

    python -m benchmarks.serve [turns] [streams] [listing] [--peers js python aegra]

It needs Linux. The peer `js` needs `npm install` in benchmarks/served. The other two need the programs
`langgraph` (of `langgraph-cli[inmem]`) and `aegra` (of `aegra-cli`) on the PATH, and Aegra needs Postgres's.
"""

import argparse
import json
import os
import resource
import shutil
import signal
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

from benchmarks.load_app import build
from benchmarks.load_http import Client, aegra_server, events, js_server, python_server, sharedgraph_server
from benchmarks.load_servers import Postgres, together
from sharedgraph import SqliteSaver, SqliteStore
from sharedgraph.storage.sql.listings import Listing

TURNS_A_THREAD = 5
_CLIENTS = 8
_QUESTION = "what is the weather like in Rome today"


def run_body(graph, text, *modes):
    input = {"messages": [{"type": "human", "content": text}]}
    return {"assistant_id": graph, "input": input, "stream_mode": modes or ["values", "messages-tuple"]}


def take_turn(client, thread):
    """Stream a reply as `useStream` does, and return the seconds until its first token."""
    start = time.perf_counter()
    tokens = []
    for event in events(client.open(f"POST {thread}/runs/stream", run_body("chat", _QUESTION))):
        if event["event"] == "messages":
            tokens.append((time.perf_counter(), event["data"]))
    assert "".join(json.loads(data)[0]["content"] for _, data in tokens) == f"You said: {_QUESTION}"
    return tokens[0][0] - start


def take_turns(server, seconds):
    """The first-token times of one client's conversations, for about that long."""
    waits = []
    deadline = time.monotonic() + seconds
    with Client(server.port) as client:
        while time.monotonic() < deadline:
            thread = client.new_thread()
            waits += [take_turn(client, thread) for _ in range(TURNS_A_THREAD)]
    return waits


def keep_busy(server, seconds):
    """How many turns several clients take at once. A server's polling then counts for little."""
    with ThreadPoolExecutor(_CLIENTS) as pool:
        return sum(map(len, pool.map(take_turns, [server] * _CLIENTS, [seconds] * _CLIENTS)))


def turns(folder, peers, rounds=3, seconds=1.5):
    """The servers take it in turns, so that a change in the machine's load meets them all."""
    with ExitStack() as stack:
        servers = {"sharedgraph": sharedgraph_server(folder, "turns.db")}
        databases = {}
        if "js" in peers:
            servers["js"] = js_server(folder)
        if "python" in peers:
            servers["python"] = python_server(folder)
        if "aegra" in peers:
            databases["aegra"] = stack.enter_context(Postgres(folder))
            servers["aegra"] = aegra_server(folder, databases["aegra"])
        stack.enter_context(together(servers.values()))
        for server in servers.values():
            keep_busy(server, seconds)  # To warm it up.
        waits = defaultdict(list)
        taken = Counter()
        cpu = defaultdict(Counter)
        for _ in range(rounds):
            for name, server in servers.items():
                waits[name] += take_turns(server, seconds)
                meters = {"cpu_ms": server}
                if name in databases:
                    meters["postgres_cpu_ms"] = databases[name]
                cpu[name].subtract({key: each.cpu_seconds() for key, each in meters.items()})
                taken[name] += keep_busy(server, seconds)
                cpu[name].update({key: each.cpu_seconds() for key, each in meters.items()})
    return {
        name: {
            "first_token_ms": round(median(waits[name]) * 1000, 1),
            **{key: round(spent / taken[name] * 1000, 1) for key, spent in cpu[name].items()},
            "turns": [len(waits[name]), taken[name]],
        }
        for name in servers
    }


def streams(folder, count=1000, idle_seconds=10):
    """That many runs wait in a node, each with its reader. Then all reply at once."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with sharedgraph_server(folder, "streams.db") as server, ExitStack() as stack:
        other_before = median(take_turns(server, 1))
        [before] = server.megabytes()
        readers = []
        for number in range(count):
            client = stack.enter_context(Client(server.port, f"user{number}"))
            body = run_body("held", "hi", "custom", "values", "messages-tuple")
            reader = events(client.open(f"POST {client.new_thread()}/runs/stream", body))
            next(event for event in reader if event["event"] == "custom")
            readers.append(reader)
        cpu = server.cpu_seconds()
        time.sleep(idle_seconds)
        report = {
            "megabytes": {"before": before, "open": server.megabytes()[0]},
            "idle_share_of_a_core": round((server.cpu_seconds() - cpu) / idle_seconds, 3),
            "another_first_token_ms": {
                "before": round(other_before * 1000, 1),
                "open": round(median(take_turns(server, 2)) * 1000, 1),
            },
        }
        start = time.monotonic()
        stack.enter_context(Client(server.port)).ask("POST /runs/wait", run_body("held", "release"))
        endings = [json.loads(list(reader)[-1]["data"])["status"] for reader in readers]
        report["seconds_for_all_to_reply"] = round(time.monotonic() - start, 1)
        return {"streams": count, "succeeded": endings.count("success"), **report}


def listing(folder, others=100_000, own=20, rounds=20):
    """One user's search, as agent-chat-ui sends it, in a file of their threads alone and in a full one."""
    servers = {crowd: sharedgraph_server(folder, f"{crowd}.db") for crowd in (0, others)}
    _add_threads(f"{folder}/{others}.db", others)
    requests = {
        "search_ms": ("POST /threads/search", {"metadata": {"graph_id": "chat"}, "limit": 100}),
        "count_ms": ("POST /threads/count", {}),
        "own_entries_ms": ("POST /store/items/search", {"namespace_prefix": ["scoped"]}),
    }
    times = {name: {crowd: [] for crowd in servers} for name in requests}
    with together(servers.values()), ExitStack() as stack:
        clients = {crowd: stack.enter_context(Client(server.port)) for crowd, server in servers.items()}
        for client in clients.values():
            for _ in range(own):
                take_turn(client, client.new_thread())
            assert len(client.ask(*requests["search_ms"])) == client.ask(*requests["count_ms"]) == own
        for _ in range(rounds):
            for name, request in requests.items():
                for crowd, client in clients.items():
                    start = time.perf_counter()
                    client.ask(*request)
                    times[name][crowd].append(time.perf_counter() - start)
    return {
        name: {crowd: round(median(each) * 1000, 2) for crowd, each in by_crowd.items()}
        for name, by_crowd in times.items()
    }


def _add_threads(file, count, users=10_000):
    """Other users' threads. Each user's first has a turn. They are made in memory, to spare the syncs."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        made = f"{memory}/made.db"
        with SqliteSaver(made) as saver, SqliteStore(made) as store:
            graph = build(saver, store)
            for number in range(count):
                scope = {"thread_id": f"thread{number}", "user_id": f"user{number % users}"}
                saver.listings.add(Listing(scope["thread_id"], {"graph_id": "chat"}, scope["user_id"]))
                if number < users:
                    graph.invoke({"messages": "hi"}, {"configurable": scope}, durability="exit")
        shutil.copy(made, file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenarios", nargs="+", choices=("turns", "streams", "listing"))
    parser.add_argument("--peers", nargs="*", choices=("js", "python", "aegra"), default=[])
    options = parser.parse_args()
    scenarios = {"turns": lambda folder: turns(folder, options.peers), "streams": streams, "listing": listing}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped too.
    for name in options.scenarios:
        load_average = round(os.getloadavg()[0], 1)
        with tempfile.TemporaryDirectory() as folder:
            report = scenarios[name](folder)
        print(name, json.dumps({**report, "load_average_before": load_average}), flush=True)
