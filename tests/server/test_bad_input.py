"""Mistakes stop the start with their cause, and bad requests start nothing."""

import asyncio
import json
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest

from sharedgraph import AgentServer
from tests.server.support import DONE, Server, write_project


def refusal(project, *options):
    command = [sys.executable, "-m", "sharedgraph", "serve", project, "--port", "0", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    return done.stderr


def test_what_stops_the_start(tmp_path):
    project = write_project(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(project, "--port", str(taken.getsockname()[1]))
    assert "--allow-unauthenticated" in refusal(project, "--host", "0.0.0.0")
    assert "must name an Auth object" in refusal(write_project(tmp_path, auth="logins.py:ORGS"))
    (tmp_path / "broken.py").write_text("def make():\n    return {}['model']")
    assert "KeyError: 'model'" in refusal(write_project(tmp_path, graphs={"a": "./broken.py:make"}))
    project.write_text('{"graphs": {"a": "./a.py:a"},\n}')
    assert "is not JSON" in refusal(project)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"assistant_id": ', 422, "not JSON"),
        (b"\xff\xfe", 422, "not JSON"),
        (b"[]", 422, "valid dictionary"),
        (b"[" * 100_000, 422, "not JSON"),
        ({"input": {"log": json.loads("[" * 80 + "]" * 80)}}, 422, "64 levels"),
        ({"input": {"log": ["x" * (11 << 20)]}}, 413, "larger than"),
        ({"stream_mode": ["lifecycle"]}, 422, "stream_mode"),
        ({"interrupt_before": ["secnd"]}, 422, "second"),
        ({"command": {"goto": 3}}, 422, "goto"),
        ({"command": {"update": [1]}}, 422, "pairs"),
        ({"config": {"recursion_limit": 0}}, 422, "recursion_limit"),
        ({"assistant_id": "counter"}, 422, "user_id"),
        ({"after_seconds": -1}, 422, "after_seconds"),
        ({"webhook": "/done"}, 501, "webhooks"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_run_starts_nothing(client, body, status, cause):
    if isinstance(body, dict):
        body = json.dumps({"assistant_id": "steps", "input": {}, "if_not_exists": "create", **body})
    response = client.post("/threads/never/runs", content=body)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text
    assert client.status("GET /threads/never") == 404


def test_a_body_without_a_length_has_the_same_limit(client):
    assert client.post("/threads", content=(b" " * (1 << 20) for _ in range(11))).status_code == 413


def test_other_bad_requests(client):
    thread = client.thread()
    client.run(thread, "steps", {})
    assert client.status("POST /threads", thread_id="a/b") == 422
    assert client.status("POST /threads/search", limit=1001) == 422
    assert client.status(f"GET {thread}/state/nonsense") == 404
    assert client.status(f"POST {thread}/state", values={}, as_node="nobody") == 422
    assert client.status(f"POST {thread}/history", before={"a": 1}) == 422
    assert client.status("POST /store/items/search", filter={"a": {"$near": 1}}) == 422
    assert client.ask(f"POST {thread}/commands", id=1, method="state.fork")["error"] == "not_supported"
    assert client.ask(f"POST {thread}/commands", id=1, method="run.start")["error"] == "invalid_argument"
    steps = [{"updates": [{"values": {}, "as_node": "nobody"}]}]
    assert (
        client.status("POST /threads", thread_id="half", metadata={"graph_id": "steps"}, supersteps=steps)
        == 422
    )
    assert client.status("GET /threads/half") == 404
    for route in "POST /runs/crons", "POST /runs/batch", "POST /threads/prune", f"GET {thread}/stream":
        assert client.status(route) == 501


def test_a_queue_has_a_limit(client):
    thread = client.thread()
    later = {"assistant_id": "steps", "input": {}, "after_seconds": 3600}
    assert [client.status(f"POST {thread}/runs", **later) for _ in range(101)] == [200] * 100 + [409]
    client.ask(f"DELETE {thread}")


def test_an_unknown_key_is_dropped_and_logged_once(server, client):
    for _ in range(2):
        assert client.run(client.thread(), "steps", {"log": ["in"], "surplus": 1}) == {"log": DONE}
    assert server.log.read_text().count("'surplus'") == 1


def test_an_error_has_no_traceback_or_secret(client):
    thread = client.thread()
    config = {"configurable": {"fail": "refused tvly-0123456789"}}
    expected = {"error": "RuntimeError", "message": "refused [hidden]"}
    assert client.run(thread, "steps", {}, config=config) == {"__error__": expected}
    modes = ["tasks", "debug", "checkpoints", "events"]
    shown = client.send_to(
        f"POST {thread}/runs/stream", assistant_id="steps", config=config, stream_mode=modes
    ).text
    shown += client.send_to(f"POST {thread}/history").text
    assert ("refused [hidden]" in shown, "tvly" in shown, "Traceback" in shown) == (True, False, False)


def test_other_sites_are_kept_out(client, tmp_path):
    def status(client, **headers):
        return client.post("/threads/search", headers=headers).status_code

    assert status(client, origin="http://localhost:3000") == 200
    assert status(client, origin="http://localhost.example.com") == 403
    assert status(client, host="example.com") == 403
    assert client.get("/ok", headers={"host": "example.com"}).status_code == 200

    project = write_project(tmp_path, http={"cors": {"allow_origins": ["https://app.example.com"]}})
    with Server(project, "--allow-host", "api.example.com") as server:
        client = server.client()
        assert status(client, host="api.example.com:443", origin="https://app.example.com") == 200
        assert status(client, origin="http://localhost:3000") == 403


@pytest.mark.parametrize("allowed", [False, True])
def test_mounted_without_auth_it_answers_only_its_own_machine(tmp_path, monkeypatch, allowed):
    from fastapi import FastAPI

    monkeypatch.setattr(sys, "path", list(sys.path))
    project = write_project(tmp_path, graphs={"steps": "tests.server.app.graphs:steps"})
    server = AgentServer(project, allow_unauthenticated=allowed)
    app = FastAPI(lifespan=server.lifespan)
    app.mount("/agents", server)

    async def run_from(address):
        # No socket is opened: the transport only tells the app of this address.
        transport = httpx.ASGITransport(app, client=(address, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost/agents") as client:
            return await client.post("/runs/wait", json={"assistant_id": "steps", "input": {"log": ["in"]}})

    async def main():
        async with app.router.lifespan_context(app):
            return await run_from("127.0.0.1"), await run_from("192.0.2.1")

    near, far = asyncio.run(main())
    assert (near.json(), far.status_code) == ({"log": DONE}, 200 if allowed else 403)


def test_a_reader_that_takes_nothing_does_not_stall_its_run(server, client):
    thread = client.thread()
    config = {"configurable": {"flood": 300}}
    body = json.dumps({"assistant_id": "steps", "input": {}, "config": config, "stream_mode": "custom"})
    address = urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port)) as reader:
        head = f"POST {thread}/runs/stream HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        reader.sendall((head + body).encode())
        assert reader.recv(12) == b"HTTP/1.1 200"
        client.wait_for_status(thread, "idle")
    [run] = client.ask(f"GET {thread}/runs")
    events = list(client.events(f"GET {thread}/runs/{run['run_id']}/stream", "-1"))
    assert (run["status"], len(events)) == ("success", 304)
