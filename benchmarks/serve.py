"""Measures a front end's requests on `sharedgraph serve` and on its peers, side by side, over loopback.

    python -m benchmarks.serve [REQUEST ...] [--peers python js aegra] [--publish]

It needs Linux, and Postgres's programs. The peer `js` needs `npm install` in benchmarks/served. The other
two need the programs `langgraph` (of `langgraph-cli[inmem]`) and `aegra` (of `aegra-cli`) on the PATH.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import geometric_mean, median
from typing import NamedTuple
from uuid import uuid4

from benchmarks.load_http import Client, aegra_server, events, js_server, python_server, sharedgraph_server
from benchmarks.load_servers import ROOT, Postgres, together
from benchmarks.report import markdown, number, times, write_sections
from benchmarks.served.shapes import TOKENS
from benchmarks.services import conversation, question

CLIENTS = 8  # With several at once, a server's polling counts for little.
ROUND_SECONDS = 1.5
ENOUGH_SECONDS = 2  # Once a server has spent this long on a row, it gets no further round.
MOST_REQUESTS = 5  # On one thread, which grows with each.
PEERS = {"python": "langgraph dev", "js": "JS dev server", "aegra": "Aegra"}
UNABLE = {("aegra", "listing")}  # Its search leaves out the states.


class Thread:
    """A thread, which makes the requests that `useStream` does with `fetchStateHistory`."""

    def __init__(self, client, graph, messages=0, **metadata):
        self.client = client
        self.graph = graph
        self.path = client.new_thread(metadata={"graph_id": graph, **metadata})
        self.head = None
        if messages:
            body = {"assistant_id": graph, "input": {"messages": conversation(messages - 1)}}
            client.ask(f"POST {self.path}/runs/wait", body)

    def submit(self, **body):
        """Yield the events of a run, and then read the history."""
        body.update(assistant_id=self.graph, stream_mode=["values", "messages-tuple"])
        if self.head:
            checkpoint = self.head["checkpoint"]
            body["checkpoint"] = {"checkpoint_id": checkpoint["checkpoint_id"], "checkpoint_ns": ""}
        yield from events(self.client.open(f"POST {self.path}/runs/stream", body))
        self.head = self.client.ask(f"POST {self.path}/history", {"limit": 10})[0]

    def take_turn(self):
        """Stream a reply, and return the seconds until its first token."""
        start = time.perf_counter()
        run = self.submit(input=question())
        tokens = [(time.perf_counter(), event["data"]) for event in run if event["event"] == "messages"]
        said = "".join(json.loads(data)[0]["content"] for _, data in tokens)
        assert said == "".join(TOKENS) == self.head["values"]["messages"][-1]["content"]
        return tokens[0][0] - start

    def approve(self):
        list(self.submit(command={"resume": "Approved."}))
        assert self.head["values"]["messages"][-1]["content"] == "Approved."

    def ask_and_approve(self):
        list(self.submit(input=question()))
        assert self.head["tasks"][0]["interrupts"]
        self.approve()


# Each of these prepares its clients, and returns the request of each.


def turn(clients, size):
    return each(lambda client: Thread(client, "chat", size).take_turn, clients)


def approval(clients, size):
    def begin(client):
        thread = Thread(client, "approval", size)
        thread.approve()
        return thread.ask_and_approve

    return each(begin, clients)


def listing(clients, size):
    """The search with which agent-chat-ui fills its sidebar. It gets the state of each thread."""
    label = uuid4().hex  # The peers have no users.

    def begin(client):
        for _ in range(size // len(clients)):
            Thread(client, "chat", 40, label=label)

        def search():
            found = client.ask("POST /threads/search", {"metadata": {"label": label}, "limit": 100})
            assert [len(thread["values"]["messages"]) for thread in found] == [40] * size

        return search

    return each(begin, clients)


REQUESTS = {
    "turn": (turn, 40, "messages"),
    "approval": (approval, 40, "messages"),
    "listing": (listing, 8, "threads"),
}


def each(function, items):
    """`map`, side by side."""
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


class Stack(NamedTuple):
    """A server, with its database if that is another program."""

    server: object
    postgres: object = None

    def cpu_seconds(self):
        return sum(service.cpu_seconds() for service in self if service)


@contextmanager
def stacks(peers):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        postgres = stack.enter_context(Postgres(folder))
        found = {
            "SQLite": Stack(sharedgraph_server(folder, "served.db")),
            "Postgres": Stack(sharedgraph_server(folder, postgres.url), postgres),
        }
        if "python" in peers:
            found["python"] = Stack(python_server(folder))
        if "js" in peers:
            found["js"] = Stack(js_server(folder))
        if "aegra" in peers:
            found["aegra"] = Stack(aegra_server(folder, postgres), postgres)
        with together([each.server for each in found.values()]):
            yield found


def cpu_milliseconds(stack, prepare, size):
    """The CPU time of one request, while several clients make them."""

    def repeat(request):
        count = 0
        while count < MOST_REQUESTS and time.monotonic() < deadline:
            request()
            count += 1
        return count

    with ExitStack() as opened:
        clients = [opened.enter_context(Client(stack.server.port)) for _ in range(CLIENTS)]
        requests = prepare(clients, size)
        before = stack.cpu_seconds()
        deadline = time.monotonic() + ROUND_SECONDS
        count = sum(each(repeat, requests))
        return (stack.cpu_seconds() - before) / count * 1000


def compare(servers, prepare, size, rounds):
    """The servers take turns, and the best round of each counts, which leaves out its warming up."""
    samples = {name: [] for name in servers}
    spent = dict.fromkeys(servers, 0)
    for _ in range(rounds):
        for name, stack in servers.items():
            if spent[name] < ENOUGH_SECONDS:
                start = time.monotonic()
                samples[name].append(cpu_milliseconds(stack, prepare, size))
                spent[name] += time.monotonic() - start
    return {name: min(found) for name, found in samples.items()}


def first_token_milliseconds(server, turns=5):
    """By the clock, for one client."""
    with Client(server.port) as client:
        thread = Thread(client, "chat", 40)
        return median(thread.take_turn() for _ in range(turns)) * 1000


def measure(names, peers, rounds=3):
    """The table of the requests with these names."""
    with stacks(peers) as servers:
        # This also warms each server up.
        waits = [number(first_token_milliseconds(stack.server)) for stack in servers.values()]
        rows = {}
        for name in names:
            prepare, usual, unit = REQUESTS[name]
            able = {server: stack for server, stack in servers.items() if (server, name) not in UNABLE}
            for size in usual, 10 * usual:
                row = compare(able, prepare, size, rounds)
                rows[name, f"{size} {unit}"] = row
                print(name, size, {server: number(cpu) for server, cpu in row.items()}, file=sys.stderr)
    lines = [
        [*label, *[number(row[name]) if name in row else "" for name in servers]]
        for label, row in rows.items()
    ]
    ratios = [[row[name] / row["SQLite"] for row in rows.values() if name in row] for name in servers]
    means = [f"**{times(geometric_mean(each))}**" if each else "" for each in ratios]
    lines.append(["**Against SQLite**", "Geometric mean", *means])
    lines.append(["First token, by the clock", "40 messages", *waits])
    titles = [PEERS.get(name, f"Ours, on {name}") for name in servers]
    return markdown(["Request", "Size", *titles], lines, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("requests", nargs="*", metavar="REQUEST", help=", ".join(REQUESTS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=[])
    parser.add_argument("--publish", action="store_true", help="write the table into docs/performance.md")
    options = parser.parse_args()
    if not REQUESTS.keys() >= set(options.requests):
        parser.error(f"the requests are {', '.join(REQUESTS)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped too.
    table = measure(options.requests or REQUESTS, options.peers)
    print(table)
    if options.publish:
        write_sections(ROOT / "docs" / "performance.md", {"server": table})


if __name__ == "__main__":
    main()
