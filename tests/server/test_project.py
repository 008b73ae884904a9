"""Reading `langgraph.json`, and the JSON that clients get."""

import json
import os
import sys
from dataclasses import dataclass
from uuid import uuid4

import pytest

from sharedgraph import AIMessage, ConfigError, MemorySaver, MemoryStore
from sharedgraph.concurrency.host import BLOCKING, run_sync
from sharedgraph.project.json_text import to_json
from sharedgraph.project.loading import Project
from sharedgraph.project.redaction import redact
from tests.support import thread

SOURCE = """
from sharedgraph import START, MessagesState, StateGraph

def build(text):
    talk = lambda state: {"messages": [("ai", text)]}
    return StateGraph(MessagesState).add_node("talk", talk).add_edge(START, "talk")

builder = build("builder")
compiled = build("compiled").compile()
plain = lambda: build("plain").compile()
configured = lambda config: build(config["configurable"]["text"])
embed = lambda texts: [[1.0, len(text)] for text in texts]
number = 3
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes a project. In its settings, `APP` stands for the path of a module in a package under `src`."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    package = tmp_path / "src" / f"app_{uuid4().hex}"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "source.py").write_text(SOURCE)
    (package / "graph.py").write_text("from .source import *")
    (package / "broken.py").write_text("\n1 / 0")

    def write(encoding="utf-8", **settings):
        text = json.dumps(settings, indent=1).replace("APP", f"./src/{package.name}")
        (tmp_path / "langgraph.json").write_text(text, encoding=encoding, newline="\r\n")
        return Project(tmp_path)

    return write


@pytest.mark.parametrize("name", ["builder", "compiled", "plain", "configured"])
def test_a_graph_or_a_factory_gets_storage(project, name):
    source = project(graphs={"a": {"path": f"APP/graph.py:{name}"}}).graph("a")
    made = run_sync(source.make(BLOCKING, thread(text="configured")))
    store = MemoryStore()
    graph = made.with_storage(checkpointer=MemorySaver(), store=store)
    graph.invoke({"messages": "hi"}, thread())
    assert graph.get_state(thread()).values["messages"][-1].text == name
    assert (graph.store, made.store, made.checkpointer) == (store, None, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_env_and_index(project, tmp_path, encoding):
    lines = ["A=1 # note", "", "# B=2", "export C = 'x # y'", 'D="a\\nb', 'c"', "E=p#q", "F=", "KEPT=file"]
    (tmp_path / ".env").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    index = {"embed": "APP/graph.py:embed", "dims": 2}
    made = project(encoding, graphs={"a": "x:y"}, env=".env", store={"index": index})
    os.environ["KEPT"] = "shell"
    made.apply_env()
    found = [os.environ.get(name) for name in ("A", "B", "C", "D", "E", "F", "KEPT")]
    assert found == ["1", None, "x # y", "a\nb\nc", "p#q", "", "shell"]
    assert MemoryStore(**made.store_options()).index is not None


@pytest.mark.parametrize(
    ("graphs", "cause"),
    [
        ({}, "graphs: .* at least 1"),
        ({"a": 3}, "graphs.a"),
        ({"a": "APP/graph.py"}, "file.py:name"),
        ({"a": "./agent.ts:graph"}, "Python port"),
        ({"a": "./missing.py:graph"}, "no file"),
        ({"a": "APP/graph.py:compild"}, 'nearest is "compiled"'),
        ({"a": "APP/graph.py:number"}, "It is a int"),
        ({"a": "APP/broken.py:graph"}, r"ZeroDivisionError.*broken.py, line 2"),
    ],
)
def test_a_mistake_is_named(project, graphs, cause):
    with pytest.raises(ConfigError, match=cause):
        project(graphs=graphs).graph("a")


def test_any_value_becomes_json():
    @dataclass
    class Point:
        x: object

    value = {"point": Point({1}), "bytes": b"hi", "client": object(), "reply": AIMessage("a", id="1")}
    reply = {"type": "ai", "id": "1", "content": "a", "additional_kwargs": {}, "response_metadata": {}}
    expected = {
        "point": {"x": [1]},
        "bytes": "aGk=",
        "client": "<object>",
        "reply": {**reply, "tool_calls": [], "invalid_tool_calls": []},
    }
    assert json.loads(to_json(value)) == expected
    rare = {"big": 2**70, "half": "\ud800"}
    assert json.loads(to_json({**value, **rare})) == {**expected, **rare}


def test_errors_lose_their_secrets(monkeypatch):
    monkeypatch.setenv("SEARCH_API_KEY", "tvly-0123456789")
    text = "tvly-0123456789 at postgresql://app:hunter2@db/x with sk-abcdefghijk"
    assert redact(text) == "[hidden] at postgresql://[hidden]@db/x with [hidden]"
