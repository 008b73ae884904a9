"""Agent Servers on loopback, and a client for them that is light enough to measure with."""

import json
import os
import shutil
import sys
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.load_servers import ROOT, Service, free_port

SERVED = ROOT / "benchmarks" / "served"
_QUIET = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
}


class Refused(Exception):
    """The server answered with this status, which is no success."""

    def __init__(self, status, text):
        super().__init__(f"{status} {text}")
        self.status = status


class Client(HTTPConnection):
    """One user's connection to one server."""

    def __init__(self, port, user="ann"):
        super().__init__("127.0.0.1", port, timeout=60)
        self._headers = {"x-api-key": user, "content-type": "application/json"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def open(self, route, body=None, headers=()):
        """The response to "METHOD /path", which has yet to be read."""
        data = None if body is None else json.dumps(body).encode()
        self.request(*route.split(), data, {**self._headers, **dict(headers)})
        response = self.getresponse()
        if response.status >= 300:
            raise Refused(response.status, response.read())
        return response

    def ask(self, route, body=None):
        return json.loads(self.open(route, body).read() or "null")

    def new_thread(self, **body):
        return "/threads/" + self.ask("POST /threads", body)["thread_id"]


def events(response):
    """Yield the fields of each server-sent event, as text."""
    fields = {}
    for line in response:
        if line.strip():
            name, _, value = line.decode().partition(":")
            fields[name] = value.strip()
        elif "event" in fields:
            yield fields
            fields = {}


class HttpServer(Service):
    """A program that takes `--host` and `--port`. It keeps its port when it restarts."""

    def __init__(self, command, folder, **env):
        self.port = free_port()
        env = {**os.environ, **_QUIET, "PYTHONPATH": str(ROOT), **env}
        command = [*command, "--host", "127.0.0.1", "--port", str(self.port)]
        super().__init__(command, Path(folder, f"{self.port}.log"), cwd=folder, env=env)

    def is_ready(self):
        with suppress(OSError, Refused), Client(self.port) as client:
            return client.ask("POST /assistants/search", {})


def sharedgraph_server(folder, database, **env):
    command = [sys.executable, "-m", "sharedgraph", "serve", SERVED / "langgraph.json", "--db", database]
    return HttpServer(command, folder, **env)


def js_server(folder):
    project = _peer_project(folder, "js", "peer.mjs", node_version="20")
    shutil.copy(SERVED / "package.json", project)
    (project / "node_modules").symlink_to(SERVED / "node_modules")
    return HttpServer(["node_modules/.bin/langgraphjs", "dev", "--no-browser", "--no-reload"], project)


def python_server(folder):
    project = _peer_project(folder, "python", "peer.py", dependencies=["."])
    # Its help gives ten jobs as the default, but it then runs one at a time.
    command = ["langgraph", "dev", "--no-browser", "--no-reload", "--n-jobs-per-worker", "10"]
    return HttpServer(command, project)


def aegra_server(folder, postgres):
    project = _peer_project(folder, "aegra", "peer.py", dependencies=["."])
    return HttpServer(["aegra", "serve"], project, DATABASE_URL=postgres.url)


def _peer_project(folder, name, source, **settings):
    project = Path(folder, name)
    project.mkdir()
    shutil.copy(SERVED / source, project)
    graphs = {graph: f"./{source}:{graph}" for graph in ("chat", "approval")}
    (project / "langgraph.json").write_text(json.dumps({"graphs": graphs, **settings}))
    return project
