"""An entrypoint's input, result and state need not be objects."""

from tests.server.support import Server, write_project

FLOW = """
from sharedgraph import entrypoint, interrupt, task

@task
def double(number):
    return number * 2

@entrypoint()
def flow(number: int, previous):
    return double(number).result() + interrupt("Add?") + (previous or 0)
"""


def test_an_entrypoint_is_served(tmp_path):
    (tmp_path / "flow.py").write_text(FLOW)
    with Server(write_project(tmp_path, graphs={"flow": "./flow.py:flow"})) as server:
        client = server.client()
        thread = client.thread()
        assert client.run(thread, "flow", 2)["__interrupt__"][0]["value"] == "Add?"
        assert client.ask(f"GET {thread}")["status"] == "interrupted"
        assert client.ask(f"GET {thread}/state")["next"] == ["flow"]
        modes = ["updates", "values", "events", "tasks", "checkpoints", "messages"]
        body = {"assistant_id": "flow", "command": {"resume": 1}, "stream_mode": modes}
        events = [(name, data) for name, data, _ in client.events(f"POST {thread}/runs/stream", **body)]
        assert ("updates", {"flow": 5}) in events
        assert ("values", 5) in events
        assert [data["data"].get("output") for name, data in events if name == "events"][-1] == 5
        assert client.ask(f"GET {thread}")["values"] == 5
        assert [each["values"] for each in client.ask(f"POST {thread}/history", limit=5)] == [5, None]
        client.run(thread, "flow", 0)
        assert client.run(thread, "flow", None, command={"resume": 1}) == 6
