"""The renames of `langgraph.json` hold alike for replay, import and what a client sends and sees."""

import json
import re
import sys

import pytest
from starlette.testclient import TestClient

from parity.threads.graphs import asking
from parity.threads.recording import unpack
from sharedgraph import AgentServer, MemorySaver, SqliteSaver, assert_replays, replay
from sharedgraph.cli import main
from sharedgraph.project.loading import Project
from tests.porting.test_scenarios import where

APP = """
    const Notes = Annotation.Root({ noteText: Annotation(), lastReply: Annotation() });
    const askUser = (_, { configurable }) => ({
      lastReply: { isOk: lg.interrupt({ forUser: configurable.userName ?? "default" }).isOk },
    });
    const graph = chain({ askUser }, { checkpointer: new MemorySaver() }, Notes);
    await graph.invoke({ noteText: "a", extra: 1 }, thread("t", { userName: "ana" }));
    await graph.invoke(new lg.Command({ resume: { isOk: true } }), thread("t", { userName: "ana" }));
"""
PORT = """
from typing import TypedDict
from sharedgraph import START, StateGraph, interrupt

class State(TypedDict):
    note_text: str
    last_reply: dict

def ask_user(state, config):
    answer = interrupt({"for_user": config["configurable"].get("user_name", "default")})
    return {"last_reply": {"is_ok": answer["is_ok"]}}

graph = StateGraph(State).add_node(ask_user).add_edge(START, "ask_user").compile()

async def make(config):
    assert config["configurable"]["user_name"] == "ana"
    return graph
"""
RENAMES = {
    "nodes": {"askUser": "ask_user"},
    "state": {"noteText": "note_text", "lastReply": "last_reply"},
    "config": {"userName": "user_name"},
    "fields": {"forUser": "for_user", "isOk": "is_ok"},
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes the port and its `langgraph.json` in the current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(renames=RENAMES, port=PORT, export="graph"):
        (tmp_path / "notes_port.py").write_text(port)
        settings = {"graphs": {"notes": f"./notes_port.py:{export}"}, "renames": {"notes": renames}}
        (tmp_path / "langgraph.json").write_text(json.dumps(settings))

    yield write
    sys.modules.pop("notes_port", None)


def test_a_served_graph_is_replayed_with_the_declared_renames_and_no_others(recorded, project, capsys):
    trace = recorded(APP)
    project()
    assert (
        str(assert_replays(trace, "notes")) == "The port matches JS in 2 runs, 2 node calls, 0 model calls."
    )
    assert main(["replay", str(trace), "notes", "--rename", "a=b"]) == 2
    project(export="make")
    assert_replays(trace, "notes")

    project({**RENAMES, "config": {}})
    assert replay(trace, "notes").difference.python == "default"
    project({**RENAMES, "fields": {"isOk": "is_ok"}})
    result = replay(trace, "notes")
    assert where(result) == (1, "ask_user", "interrupts[0].forUser")
    assert '{"fields": {"forUser": "for_user"}}' in str(result)
    project({**RENAMES, "fields": {"forUser": "for_user"}})
    assert where(replay(trace, "notes")) == (2, "ask_user", "error")
    project({**RENAMES, "state": {}})
    assert main(["replay", str(trace), "notes_port:graph"]) == 2
    assert 'lacks the JS state key "noteText"' in capsys.readouterr().err


def test_any_other_replay_lists_what_it_translated(recorded, project):
    trace = recorded(APP)
    project()
    graph = Project().load("notes_port:graph").with_storage(checkpointer=MemorySaver())
    result = assert_replays(trace, graph, rename={"isOk": "is_ok"})
    assert result.translated == RENAMES
    assert 'The input key "extra" is not in the state' in str(result)


def test_the_server_speaks_the_names_of_js(project, tmp_path):
    project()
    with TestClient(AgentServer(tmp_path), base_url="http://localhost", client=("127.0.0.1", 1)) as client:
        thread = "/threads/" + client.post("/threads", json={}).json()["thread_id"]
        run = {"assistant_id": "notes", "config": {"configurable": {"userName": "ana"}}}
        paused = client.post(
            f"{thread}/runs/wait", json={**run, "input": {"noteText": "a", "extra": 1}}
        ).json()
        [asked] = paused.pop("__interrupt__")
        assert (paused, asked["value"]) == ({"noteText": "a"}, {"forUser": "ana"})
        state = client.get(f"{thread}/state").json()
        assert state["next"] == ["askUser"]
        assert state["interrupts"] == state["tasks"][0]["interrupts"] == [asked]
        assert list(client.get(thread).json()["interrupts"].values()) == [[asked]]

        answer = {**run, "command": {"resume": {"isOk": True}}, "stream_mode": "updates"}
        assert (
            '{"askUser":{"lastReply":{"isOk":true}}}'
            in client.post(f"{thread}/runs/stream", json=answer).text
        )


def test_no_python_name_reaches_a_client_by_any_route(project, tmp_path):
    nested = (
        'graph = StateGraph(State).add_node("inner_graph", graph).add_edge(START, "inner_graph").compile()'
    )
    renames = {**RENAMES, "nodes": {"askUser": "ask_user", "innerGraph": "inner_graph"}}
    project(renames, PORT + nested)
    modes = ["values", "updates", "tasks", "checkpoints", "debug", "events", "messages-tuple"]
    run = {"assistant_id": "notes", "stream_mode": modes, "stream_subgraphs": True}
    with TestClient(AgentServer(tmp_path), base_url="http://localhost", client=("127.0.0.1", 1)) as client:
        thread = "/threads/" + client.post("/threads", json={}).json()["thread_id"]
        seen = [client.post(f"{thread}/runs/stream", json={**run, "input": {"noteText": "a"}})]
        inner = client.get(f"{thread}/state").json()["tasks"][0]["checkpoint"]
        assert inner["checkpoint_ns"].startswith("innerGraph:")
        seen.append(client.post(f"{thread}/state/checkpoint", json={"checkpoint": inner}))
        assert seen[-1].json()["next"] == ["askUser"]
        seen.append(client.get(f"{thread}/state?subgraphs=true"))
        seen.append(client.post(f"{thread}/runs/stream", json={**run, "command": {"resume": {"isOk": 1}}}))
        seen += [client.get(thread), client.get(f"{thread}/history")]
        seen += [
            client.get(f"/assistants/notes/{path}") for path in ("graph?xray=true", "schemas", "subgraphs")
        ]
    python_names = "|".join(name for names in renames.values() for name in names.values())
    for response in seen:
        assert response.is_success
        # A task's id ends in a dot and the port's name for its node, but clients only hand it back.
        assert re.findall(rf"(?<!\.)(?:{python_names})", response.text) == []


def test_an_import_renames_what_the_server_will_rename_back(project, tmp_path):
    source = str(unpack("1.7.5", tmp_path))
    renames = {"state": {"topicName": "topic_name"}, "fields": {"q": "question"}}
    project(renames, "from parity.threads.graphs import asking\ngraph = asking(1)")
    assert main(["import-js", source, "notes", "--thread", "asked", "--dry-run"]) == 0
    assert not (tmp_path / "sharedgraph.db").exists()
    assert main(["import-js", source, "notes", "--thread", "asked"]) == 0
    with SqliteSaver("sharedgraph.db") as saver:
        graph = asking(1).compile(checkpointer=saver)
        [asked] = graph.get_state({"configurable": {"thread_id": "asked"}}).interrupts
    assert asked.value == {"question": "q", "n": 0}
    assert Project().graph("notes").translation.to_js.value(asked.value) == {"q": "q", "n": 0}
