"""Measures `sharedgraph serve` on a SQLite file, among many open streams and among many threads.

    python -m benchmarks.serve_crowds [--publish]

It needs Linux.
"""

import argparse
import json
import resource
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack
from statistics import median

from benchmarks.load_app import build
from benchmarks.load_http import Client, events, sharedgraph_server
from benchmarks.load_servers import ROOT, together
from benchmarks.report import markdown, number, write_sections
from benchmarks.serve import Thread, first_token_milliseconds
from sharedgraph import SqliteSaver, SqliteStore
from sharedgraph.storage.sql.listings import Listing

SEARCH = (
    "POST /threads/search",
    {"metadata": {"graph_id": "chat"}, "limit": 100},
)  # As agent-chat-ui sends it.


def held_run(text):
    input = {"messages": [{"type": "human", "content": text}]}
    return {"assistant_id": "held", "input": input, "stream_mode": ["custom", "values", "messages-tuple"]}


def streams(folder, count=1000, idle_seconds=3):
    """That many runs wait in a node, each with its reader. Then all reply at once."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def look():
        first_token = first_token_milliseconds(server)
        cpu = server.cpu_seconds()
        time.sleep(idle_seconds)
        return server.megabytes()[0], (server.cpu_seconds() - cpu) / idle_seconds * 100, first_token

    with sharedgraph_server(folder, "streams.db") as server, ExitStack() as stack:
        alone = look()
        readers = []
        for user in range(count):
            client = stack.enter_context(Client(server.port, f"user{user}"))
            reader = events(client.open(f"POST {client.new_thread()}/runs/stream", held_run("hi")))
            next(event for event in reader if event["event"] == "custom")
            readers.append(reader)
        crowded = look()
        stack.enter_context(Client(server.port)).ask("POST /runs/wait", held_run("release"))
        endings = [json.loads(list(reader)[-1]["data"])["status"] for reader in readers]
        assert endings == ["success"] * count
    titles = "Memory, MB", "Waiting, % of a core", "Another user's first token, ms"
    return [(f"{count:,} open streams", *row) for row in zip(titles, alone, crowded, strict=True)]


def threads(folder, others=100_000, own=20):
    """One user's requests, in a file of their threads alone and in a full one."""
    _add_threads(f"{folder}/crowded.db", others)
    requests = {
        f"A search that finds the user's {own} threads, ms": SEARCH,
        "A count of them, ms": ("POST /threads/count", {}),
        "A search of the user's shared entries, ms": (
            "POST /store/items/search",
            {"namespace_prefix": ["scoped"]},
        ),
    }
    servers = [sharedgraph_server(folder, f"{name}.db") for name in ("alone", "crowded")]
    with together(servers), ExitStack() as stack:
        clients = [stack.enter_context(Client(server.port)) for server in servers]
        for client in clients:
            for _ in range(own):
                Thread(client, "chat", messages=10)
            assert len(client.ask(*SEARCH)) == client.ask("POST /threads/count", {}) == own
        return [
            (f"{others:,} threads", title, *[_milliseconds(client, request) for client in clients])
            for title, request in requests.items()
        ]


def _milliseconds(client, request, rounds=20):
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        client.ask(*request)
        seconds.append(time.perf_counter() - start)
    return median(seconds) * 1000


def _add_threads(file, count, users=10_000):
    """Other users' threads. Each user's first has a turn. They are made in memory, to spare the syncs."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        made = f"{memory}/made.db"
        with SqliteSaver(made) as saver, SqliteStore(made) as store:
            graph = build(saver, store)
            for index in range(count):
                scope = {"thread_id": f"thread{index}", "user_id": f"user{index % users}"}
                saver.listings.add(Listing(scope["thread_id"], {"graph_id": "chat"}, scope["user_id"]))
                if index < users:
                    graph.invoke({"messages": "hi"}, {"configurable": scope}, durability="exit")
        shutil.copy(made, file)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--publish", action="store_true", help="write the table into docs/performance.md")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped too.
    with tempfile.TemporaryDirectory() as folder:
        rows = streams(folder) + threads(folder)
    lines = [[crowd, title, *map(number, figures)] for crowd, title, *figures in rows]
    table = markdown(["Crowd", "Measure", "Alone", "In the crowd"], lines, 2)
    print(table)
    if options.publish:
        write_sections(ROOT / "docs" / "performance.md", {"crowds": table})


if __name__ == "__main__":
    main()
