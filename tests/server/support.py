"""Starts real servers on free ports, and calls them."""

import json
import os
import re
import signal
import sys
from pathlib import Path
from uuid import uuid4

import httpx

from benchmarks.load_servers import Service, wait_until

APP = Path(__file__).parent / "app"
GRAPHS = ("chat", "nested", "steps", "counter", "team", "hiding", "made_for")
DONE = ["in", "first", "second", "third"]

# Leases last ten seconds, which a test of recovery need not sit through.
_QUICK_LEASES = """
import sys
from sharedgraph.cli import main
from sharedgraph.storage.sql import leases
leases.LEASE_SECONDS = 2
sys.exit(main())
"""


def write_project(folder, auth=None, **settings):
    settings = {"graphs": {name: f"{APP}/graphs.py:{name}" for name in GRAPHS}, **settings}
    if auth:
        settings["auth"] = {"path": f"{APP}/{auth}"}
    (folder / "langgraph.json").write_text(json.dumps(settings))
    return folder / "langgraph.json"


def database_options(place):
    return ["--db", place.address, *(["--schema", place.schema] if place.schema else [])]


class Server(Service):
    """`sharedgraph serve`, whose `url` is known once it has started."""

    def __init__(self, project, *options, folder=None, quick_leases=False, env=None):
        program = ["-c", _QUICK_LEASES] if quick_leases else ["-m", "sharedgraph"]
        command = [sys.executable, *program, "serve", project, "--port", "0", *options]
        log = (folder or project.parent) / f"{uuid4()}.log"
        super().__init__(command, log, env={**os.environ, **(env or {})})
        self._clients = []

    def start(self):
        self.log.write_text("")
        super().start()

    def is_ready(self):
        found = re.findall(r"Serving on (\S+)", self.log.read_text())
        self.url = found[-1] if found else None
        return bool(found)

    def terminate(self):
        self._process.send_signal(signal.SIGTERM)

    def exit_status(self):
        return self._process.wait(60)

    def client(self, user=None):
        self._clients.append(Client(self.url, user))
        return self._clients[-1]

    def stop(self):
        super().stop()
        while self._clients:
            self._clients.pop().close()


class Client(httpx.Client):
    def __init__(self, url, user):
        headers = {"x-api-key": user} if user else {}
        super().__init__(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)
        self.user = user

    def ask(self, route, **body):
        """The JSON that "METHOD /path" answers with. It must succeed."""
        response = self.send_to(route, **body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def status(self, route, **body):
        return self.send_to(route, **body).status_code

    def send_to(self, route, **body):
        return self.request(*route.split(), json=body or None)

    def thread(self, **body):
        """The path of a new thread."""
        return "/threads/" + self.ask("POST /threads", **body)["thread_id"]

    def run(self, thread, graph, input, **body):
        return self.ask(f"POST {thread}/runs/wait", assistant_id=graph, input=input, **body)

    def hold(self, thread, gate, graph="steps", **configurable):
        """The path of a background run, which waits in its node "second" until the file `gate` exists."""
        config = {"configurable": {"gate": str(gate), **configurable}}
        body = {"input": {"log": ["in"]}, "config": config, "stream_mode": ["updates", "custom"]}
        run = self.ask(f"POST {thread}/runs", assistant_id=graph, **body)
        path = f"{thread}/runs/{run['run_id']}"
        for _, data, _ in self.events(f"GET {path}/stream", "-1"):
            if data == "second":
                return path
        raise AssertionError("The run ended before its gate.")

    def events(self, route, last_id=None, **body):
        """Yield the name, the data and the id of each event of a stream."""
        headers = {"Last-Event-ID": last_id} if last_id else {}
        with self.stream(*route.split(), json=body or None, headers=headers) as response:
            assert response.is_success, response.read()
            yield from read_events(response)

    def wait_for_status(self, path, status):
        wait_until(lambda: self.ask(f"GET {path}")["status"] == status, f"the status {status}")


def read_events(response):
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line and "event" in fields:
            yield fields["event"], json.loads(fields["data"]), fields["id"]
            fields = {}


def texts(values):
    return [message["content"] for message in values["messages"]]
