"""Nothing is lost when a server stops or dies, and any process serves any request."""

import shutil
import sys
import time
from pathlib import Path

import httpx
import pytest

from benchmarks.load_servers import Redis, Service, together, wait_until
from sharedgraph import SqliteSaver
from sharedgraph.storage.sql.listings import Listing
from tests.backends import DATABASES, fresh_place
from tests.server.support import DONE, Server, database_options, texts, write_project
from tests.support import service

ROOT = Path(__file__).parent.parent.parent


@pytest.mark.parametrize("kind", DATABASES)
def test_runs_go_on_after_kill_9(kind, tmp_path, gate):
    project = write_project(tmp_path, auth="logins.py:plain")
    with fresh_place(kind) as place, Server(project, *database_options(place), quick_leases=True) as server:
        ann = server.client("ann")
        thread = ann.thread()
        run = ann.hold(thread, gate, "counter")
        queued = ann.ask(f"POST {thread}/runs", assistant_id="counter", input={"log": ["next"]})
        seen = []
        for event in ann.events(f"GET {run}/stream", "-1"):
            seen.append(event)
            if event[1] == "second":
                break
        server.restart()
        gate.touch()

        ann = server.client("ann")
        rest = list(ann.events(f"GET {run}/stream", seen[-1][2]))
        assert [name for name, _, _ in rest] == ["metadata", "custom", "updates", "end"]
        assert (rest[0][1]["attempt"], rest[-1][1]["status"]) == (2, "success")
        assert ann.ask(f"GET {thread}/runs/{queued['run_id']}/join") == {
            "log": ["in", "second", "next", "second"]
        }
        assert ann.ask("GET /store/items?namespace=scoped.user_id.counts.ann&key=turns")["value"] == {"n": 2}
        assert ann.ask(f"GET {thread}")["status"] == "idle"


def test_sigterm_lets_a_run_end_and_leaves_the_queue_to_the_next_start(tmp_path, gate):
    with Server(write_project(tmp_path)) as server:
        client = server.client()
        thread = client.thread()
        run = client.hold(thread, gate)
        queued = client.ask(f"POST {thread}/runs", assistant_id="steps", input={"log": ["in"]})
        events = client.events(f"GET {run}/stream", "-1")
        endless = client.events(f"POST {thread}/stream/events", channels=["lifecycle"])
        next(events), next(endless)
        server.terminate()
        wait_until(lambda: not is_listening(server), "the server to stop listening")
        gate.touch()
        assert list(events)[-1][1]["status"] == "success"
        assert server.exit_status() == 0
        assert "ERROR" not in server.log.read_text()

        server.restart()
        assert server.client().ask(f"GET {thread}/runs/{queued['run_id']}/join") == {"log": DONE * 2}


def is_listening(server):
    try:
        return httpx.get(server.url + "/ok", trust_env=False, verify=False).is_success
    except httpx.TransportError:
        return False


def test_a_run_that_outlasts_the_drain_goes_on_after_the_next_start(tmp_path, gate):
    with Server(write_project(tmp_path), "--drain-timeout", "0.2") as server:
        run = server.client().hold(server.client().thread(), gate)
        server.terminate()
        assert server.exit_status() == 0
        gate.touch()
        server.restart()
        assert server.client().ask(f"GET {run}/join") == {"log": DONE}


def test_a_run_times_out(tmp_path, gate):
    with Server(write_project(tmp_path), "--run-timeout", "0.2") as server:
        client = server.client()
        thread = client.thread()
        result = client.run(thread, "steps", {}, config={"configurable": {"gate": str(gate)}})
        assert result["__error__"]["error"] == "RunTimeoutError"
        assert (client.ask(f"GET {thread}/runs")[0]["status"], client.ask(f"GET {thread}")["status"]) == (
            "timeout",
            "error",
        )


@pytest.mark.parametrize("kind", ["postgres", "pgbouncer"])
def test_two_servers_share_their_runs(kind, tmp_path, gate):
    project = write_project(tmp_path)
    with fresh_place(kind) as place:
        servers = [Server(project, *database_options(place)) for _ in range(2)]
        with together(servers):
            one, other = (server.client() for server in servers)
            cancelled = one.hold(one.thread(), gate)
            assert other.status(f"POST {cancelled}/cancel?wait=1") == 204
            assert one.ask(f"GET {cancelled}")["status"] == "interrupted"

            run = one.hold(one.thread(), gate)
            events = other.events(f"GET {run}/stream", "-1")
            first = next(events)
            gate.touch()
            assert [first, *events] == list(one.events(f"GET {run}/stream", "-1"))
            assert other.ask(f"GET {run}/join") == {"log": DONE}


def test_with_a_broker_runs_go_to_workers(tmp_path, gate):
    service("SHAREDGRAPH_TEST_REDIS")
    project = write_project(tmp_path, auth="logins.py:plain")
    with fresh_place("postgres") as place, Redis(tmp_path) as redis:
        options = [*database_options(place), "--broker", redis.url]
        worker = Service(
            [sys.executable, "-m", "sharedgraph", "worker", project, *options], tmp_path / "worker.log"
        )
        with Server(project, *options) as server:
            ann = server.client("ann")
            thread = ann.thread()
            run = ann.ask(f"POST {thread}/runs", assistant_id="team", input={})
            assert ann.ask(f"GET {thread}/runs/{run['run_id']}")["status"] == "pending"
            with worker:
                assert ann.ask(f"GET {thread}/runs/{run['run_id']}/join")["seen"]["identity"] == "ann"
                body = {"assistant_id": "chat", "input": {"messages": "hi"}, "stream_mode": "messages-tuple"}
                events = ann.events("POST /runs/stream", **body)
                assert [data[0]["content"] for name, data, _ in events if name == "messages"] == [
                    "Echo: ",
                    "hi",
                ]
                held = ann.hold(ann.thread(), gate)
                ann.ask(f"POST {held}/cancel")
                gate.touch()
                assert ann.ask(f"GET {held}/join")["log"][:2] == ["in", "first"]


def test_a_database_of_format_1_is_served(tmp_path):
    shutil.copy(ROOT / "tests/storage/format1.db", tmp_path / "sharedgraph.db")
    with SqliteSaver(tmp_path / "sharedgraph.db", read_only=True) as saver:
        saved = sorted(info.thread_id for info in saver.list_threads())
    with Server(write_project(tmp_path)) as server:
        found = server.client().ask("POST /threads/search", sort_by="thread_id", sort_order="asc", limit=100)
    assert [thread["thread_id"] for thread in found] == saved != []


def test_threads_expire(tmp_path):
    with SqliteSaver(tmp_path / "sharedgraph.db") as saver:
        saver.listings.add(Listing("old", created=1, updated=1, ttl=1))
    with Server(write_project(tmp_path, checkpointer={"ttl": {"default_ttl": 60}})) as server:
        client = server.client()
        client.thread(thread_id="new")
        wait_until(lambda: client.status("GET /threads/old") == 404, "the thread to expire")
        with SqliteSaver(tmp_path / "sharedgraph.db") as saver:
            assert (saver.listings.get("new").listing.ttl, saver.listings.expired()) == (3_600_000_000, [])


def test_reload(tmp_path):
    source = "from tests.server.app.graphs import {} as graph"
    (tmp_path / "app.py").write_text(source.format("steps"))
    project = write_project(tmp_path, graphs={"a": "./app.py:graph"}, dependencies=[str(ROOT)])
    with Server(project, "--reload") as server:

        def has_restarted():
            if server.log.read_text().count("Serving on") > 1:
                return server.is_ready()
            (tmp_path / "app.py").write_text(source.format("chat"))
            time.sleep(2)

        wait_until(has_restarted, "the reload")
        assert texts(server.client().run("", "a", {"messages": "hi"})) == ["hi", "Echo: hi"]


def test_the_example(tmp_path):
    project = ROOT / "examples/served_agent/langgraph.json"
    keys = {"API_KEYS": "ann:one,bob:two"}
    with Server(project, "--db", tmp_path / "app.db", folder=tmp_path, env=keys) as server:
        ann, bob = server.client("one"), server.client("two")
        thread = ann.thread()
        [asked] = ann.run(thread, "agent", {"messages": "Remember that I like tea"})["__interrupt__"]
        assert asked["value"]["action_requests"][0]["args"] == {"fact": "I like tea"}
        ann.run(thread, "agent", None, command={"resume": {"decisions": [{"type": "approve"}]}})
        replies = [texts(user.run("", "agent", {"messages": "hi"}))[-1] for user in (ann, bob)]
        assert replies == ["The user has told you: I like tea", "The user has told you: nothing"]
        assert server.client("three").status("POST /threads") == 401
