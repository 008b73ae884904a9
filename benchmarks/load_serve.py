"""Loads two `sharedgraph serve` processes on one Postgres, kills them at random, and audits what is left.

    python -m benchmarks.load_serve [--seconds 45] [--seed N]

It needs Linux, Postgres's programs, and the `server`, `postgres` and `celery` extras.
"""

import argparse
import json
import random
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from itertools import count

from benchmarks.load_app import FILLER, audit, build
from benchmarks.load_http import Client, Refused, events, sharedgraph_server
from benchmarks.load_servers import Postgres, together
from sharedgraph import PostgresSaver, PostgresStore

PATIENCE_SECONDS = 30  # How long after the load's end a caller still waits for its last turn.
_COMMIT_SECONDS = 1  # Postgres may yet commit what a server sent just before it died.


class Caller:
    """A front end that streams turns on one thread. Each request goes to any server, as behind a balancer."""

    def __init__(self, ports, user, thread_id, deadline):
        self.calls = []  # Its turns, as `audit` takes them.
        self.seen = Counter()
        self._ports = ports
        self._user = user
        self._thread_id = thread_id
        self._deadline = deadline

    def take_turns(self, name):
        for number in count():
            if time.monotonic() > self._deadline:
                return
            turn = _Turn(f"{name}-{number}", f"/threads/{self._thread_id}")
            scope = {"thread_id": self._thread_id, "user_id": self._user}
            self.calls.append((turn.input, {"configurable": scope}))
            self._finish(turn)
            self._judge(turn)

    def _finish(self, turn):
        while not turn.has_ended():
            if time.monotonic() > self._deadline + PATIENCE_SECONDS:
                raise TimeoutError(f"The turn {turn.name} did not end.")
            try:
                with Client(random.choice(self._ports), self._user) as client:
                    turn.follow(client)
            except ConnectionRefusedError:
                time.sleep(0.05)
                continue
            except (OSError, HTTPException):
                pass
            self.seen["streams_broken"] += not turn.has_ended()

    def _judge(self, turn):
        *logged, end = turn.events
        ids = [int(event["id"]) for event in logged if event["event"] != "error"]
        states = [json.loads(event["data"]) for event in logged if event["event"] == "values"]
        messages = [message for state in states for message in state["messages"]]
        replies = [message for message in messages if message["type"] == "ai"]
        self.seen["runs_taken_over"] += sum(event["event"] == "metadata" for event in logged) > 1
        self.seen["failed"] += json.loads(end["data"])["status"] != "success"
        self.seen["events_repeated"] += ids != sorted(set(ids))
        self.seen["replies_not_streamed"] += all(
            each["content"] != turn.input["messages"] for each in replies
        )
        self.seen["leaks"] += any(each["name"] != self._user for each in replies)


class _Turn:
    """One input, and the events that have come of it over any number of connections."""

    def __init__(self, name, thread):
        self.name = name
        self.input = {"messages": name + FILLER}
        self.events = []
        self._thread = thread
        self._run = None  # Its path, once the server has acknowledged it.
        self._may_be_recorded = False

    def has_ended(self):
        return bool(self.events) and self.events[-1]["event"] == "end"

    def follow(self, client):
        client.connect()  # If this fails, nothing has been sent.
        if self._may_be_recorded and not self._run:
            self._run = self._find(client)
        if self._run:
            last_id = self.events[-1]["id"] if self.events else "-1"
            response = client.open(f"GET {self._run}/stream", headers={"Last-Event-ID": last_id})
        else:
            self._may_be_recorded = True
            body = {
                "assistant_id": "counted",
                "input": self.input,
                "metadata": {"turn": self.name},
                "stream_mode": ["values", "messages-tuple"],
                "if_not_exists": "create",
            }
            response = client.open(f"POST {self._thread}/runs/stream", body)
            self._run = response.headers["Content-Location"]
        for event in events(response):
            self.events.append(event)

    def _find(self, client):
        """The run of a request that got no answer, if it was recorded."""
        time.sleep(_COMMIT_SECONDS)
        try:
            runs = client.ask(f"GET {self._thread}/runs?limit=1000")
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return None
        own = [f"{self._thread}/runs/{run['run_id']}" for run in runs if run["metadata"]["turn"] == self.name]
        return next(iter(own), None)


def kill_at_random(servers, deadline, chance):
    """Each is started again at once. One time in five, both die together."""
    kills = 0
    while time.monotonic() + (pause := chance.uniform(0.5, 3)) < deadline:
        time.sleep(pause)
        victims = servers if chance.random() < 0.2 else [chance.choice(servers)]
        for server in victims:
            server.stop()
            server.start()
        for server in victims:
            server.wait()
        kills += len(victims)
    return kills


def audit_server(port, postgres, calls):
    """What the routes and the tables show once all turns have ended."""
    owned = {}
    for _, config in calls:
        scope = config["configurable"]
        owned.setdefault(scope["user_id"], set()).add(scope["thread_id"])
    faults = Counter()
    for user, thread_ids in owned.items():
        with Client(port, user) as client:
            threads = client.ask("POST /threads/search", {"limit": 1000, "select": ["thread_id", "status"]})
        faults["leaks"] += {thread["thread_id"] for thread in threads} != thread_ids
        faults["threads_not_idle"] += sum(thread["status"] != "idle" for thread in threads)
    runs = "SELECT count(*) FROM sharedgraph_runs"
    faults["runs_not_one_a_turn"] = abs(postgres.ask(runs) - len(calls))
    faults["configs_kept"] = postgres.ask(f"{runs} WHERE request IS NOT NULL")
    return faults


def chaos(seconds=45, seed=0, users=8, threads=32, lease=3):
    """Every fourth thread has two callers, whose runs queue. Short leases fit more recoveries in."""
    with tempfile.TemporaryDirectory() as folder, Postgres(folder) as postgres:
        servers = [sharedgraph_server(folder, postgres.url, LEASE_SECONDS=str(lease)) for _ in range(2)]
        ports = [server.port for server in servers]
        numbers = [*range(threads), *range(0, threads, 4)]
        with together(servers), ThreadPoolExecutor(len(numbers)) as pool:
            deadline = time.monotonic() + seconds
            callers = [Caller(ports, f"user{n % users}", f"thread{n}", deadline) for n in numbers]
            loads = [pool.submit(caller.take_turns, f"caller{n}") for n, caller in enumerate(callers)]
            kills = kill_at_random(servers, deadline, random.Random(seed))
            for load in loads:
                load.result()
            calls = [call for caller in callers for call in caller.calls]
            faults = audit_server(ports[0], postgres, calls)
        faults["tracebacks"] = sum(server.log.read_text().count("Traceback") for server in servers)
        with PostgresSaver(postgres.url) as saver, PostgresStore(postgres.url) as store:
            faults.update(audit(build(saver, store), calls))
    for caller in callers:
        faults.update(caller.seen)
    report = {"turns": len(calls), "kills": kills}
    report.update({name: faults.pop(name) for name in ("streams_broken", "runs_taken_over")})
    return {**report, "faults": dict(faults)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=45)
    parser.add_argument("--seed", type=int, default=0, help="of the kills")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped too.
    report = chaos(**vars(parser.parse_args()))
    print(json.dumps(report))
    raise SystemExit(any(report["faults"].values()))
