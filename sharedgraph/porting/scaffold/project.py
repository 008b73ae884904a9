"""Writes the port's folder: its package, `langgraph.json`, `pyproject.toml` and a replay test."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from sharedgraph.errors import ConfigError
from sharedgraph.porting.scaffold.definitions import Export, Graph, Server
from sharedgraph.porting.scaffold.evidence import Evidence, GraphEvidence
from sharedgraph.porting.scaffold.graphs import Graphs, Written
from sharedgraph.porting.scaffold.guesses import definition_of
from sharedgraph.porting.scaffold.package import PACKAGE, Package
from sharedgraph.porting.scaffold.syntax import WIDTH, block, call, identifier, string
from sharedgraph.porting.trace import TraceError, read_trace

_EXTRAS = {"openai": r'init_chat_model\(\s*"(?!anthropic:)', "anthropic": r'init_chat_model\(\s*"anthropic:'}
_PYPROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{name}"
version = "0.1.0"
requires-python = ">=3.10"
dependencies = ["sharedgraph[{extras}]"]

[project.optional-dependencies]
test = ["pytest", "ruff"]

[tool.hatch.build.targets.wheel]
packages = ["{package}"]

[tool.pytest.ini_options]
pythonpath = ["."]

[tool.ruff]
line-length = {width}

[tool.ruff.lint]
select = ["B", "E", "F", "I", "UP", "W"]
ignore = ["E501"]  # Prompts have long lines.
"""
_TESTS = '''\
"""Proves that each graph does what its JS original did."""

import json
from pathlib import Path

import pytest
from sharedgraph import assert_replays

FOLDER = Path(__file__).parent.parent
PROJECT = FOLDER / "langgraph.json"


@pytest.mark.parametrize("graph", json.loads(PROJECT.read_bytes())["graphs"])
def test_it_matches_js(graph):
    assert_replays(FOLDER / "tests" / "trace.jsonl", graph, project=PROJECT, each_node=True)


def test_no_stub_is_left():
    """A replay runs no tool, and only the nodes that the trace reached."""
    files = FOLDER.glob("app/**/*.py")
    assert [file.name for file in files if b"raise NotImplementedError" in file.read_bytes()] == []
'''


class Scaffold(NamedTuple):
    """What was written. `graphs` has the `module:name` of each, and `notes` what the files do not say."""

    graphs: list[str]
    stubs: int
    guesses: int
    notes: list[str]


def scaffold(trace: str | os.PathLike[str], folder: Path) -> Scaffold:
    """Write a project into a folder that is new or empty."""
    _check_folder(folder)
    evidence = _read(Path(trace))
    package = Package()
    graphs = Graphs(package, evidence)
    roots = [seen for seen in evidence.graphs.values() if seen.calls]
    definitions = [definition_of(seen, evidence) for seen in roots]
    server = next((graph.server for graph in definitions if graph.server), Server())
    notes: list[str] = []
    served: dict[str, Written] = {}
    for seen, graph in zip(roots, definitions, strict=True):
        for name in _served_names(seen, graph, server, served, notes):
            served[name] = graphs.write(graph, name)
    settings = _settings(served, server, package, notes)
    files = package.files()
    code = "".join(files.values())
    extras = ["server", *[extra for extra, sign in _EXTRAS.items() if re.search(sign, code)]]
    files[f"{PACKAGE}/__init__.py"] = '"""The port of a LangGraph.js app."""\n'
    files["tests/test_replay.py"] = _TESTS
    files["langgraph.json"] = json.dumps(settings, indent=2) + "\n"
    files[".gitignore"] = ".env\n.venv\n__pycache__\nsharedgraph.db*\n"
    files["pyproject.toml"] = _PYPROJECT.format(
        name=identifier(folder.resolve().name, "port").replace("_", "-"),
        extras=",".join(extras),
        package=PACKAGE,
        width=WIDTH,
    )
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with open(folder / name, "x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    shutil.copyfile(trace, folder / "tests" / "trace.jsonl")
    return Scaffold(
        graphs=[f"{PACKAGE}.{each.module}:graph" for each in served.values()],
        stubs=len(re.findall(r"^ +raise NotImplementedError\(", code, re.MULTILINE)),
        guesses=len(re.findall(r"^ *# (?:GUESS|TODO): ", code, re.MULTILINE)),
        notes=notes,
    )


def _check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"{folder} is a file. Name a folder that is new or empty.")
    if folder.exists() and (names := sorted(path.name for path in folder.iterdir() if path.name != ".git")):
        raise ConfigError(f"{folder} is not empty: it has {names[0]}. Name a folder that is new or empty.")


def _read(trace: Path) -> Evidence:
    if not trace.is_file():
        cause = "is a folder" if trace.is_dir() else "does not exist"
        raise TraceError(f"{trace} {cause}. Name a trace that `sharedgraph record` wrote.")
    if not trace.stat().st_size:
        raise TraceError(f"{trace} is empty. Make a trace with `sharedgraph record`.")
    recorded = read_trace(trace)
    calls = [call for call in recorded if not call.graph.is_entrypoint]
    if recorded and not calls:
        raise TraceError(f"{trace} has only entrypoints. Port those by hand, and check them with replay.")
    evidence = Evidence(calls)
    if not evidence.graphs:
        raise TraceError(f"{trace} has no run of a graph. Record the app while it runs one.")
    return evidence


def _served_names(
    seen: GraphEvidence, graph: Graph, server: Server, served: dict[str, Written], notes: list[str]
) -> list[str]:
    """The names by which clients ask for a graph. A server puts them in each config."""
    ids = [call.config.configurable.get("graph_id") for call in seen.calls]
    names = [name for name in dict.fromkeys(map(str, filter(None, ids))) if name not in served]
    if any(ids):
        return names
    files = {node.code.file for node in graph.nodes}
    free = [export for export in server.graphs if export.name not in served]
    exports = [export for export in free if export.file in files]
    if len(exports) == 1 or (free and len(server.graphs) == 1):
        return [(exports or free)[0].name]
    wanted = graph.name or "agent"
    name = wanted if wanted not in served else f"{wanted}_{len(served) + 1}"
    notes.append(
        f"The graph's name {json.dumps(name)} is a guess. In langgraph.json, use the one that clients use."
    )
    return [name]


def _settings(
    served: dict[str, Written], server: Server, package: Package, notes: list[str]
) -> dict[str, Any]:
    """The content of `langgraph.json`."""
    exports = {export.name: export for export in server.graphs}
    settings: dict[str, Any] = {
        "dependencies": ["."],
        "graphs": {name: _entry(written, exports.get(name)) for name, written in served.items()},
        "env": server.env or ".env",
        **{name: values for name, values in server.settings.items() if values},
    }
    if renames := {name: written.renames for name, written in served.items() if written.renames}:
        settings["renames"] = renames
    if "auth" in server.others:
        # Without this, a port of a protected server would be open to all.
        failure = call("raise NotImplementedError", string("Port the JS app's Auth object as `auth`."))
        package["auth"].add(block("def auth()", [failure]))
        settings["auth"] = {"path": f"./{PACKAGE}/auth.py:auth"}
    if others := [name for name in server.others if name != "auth"]:
        notes.append(f"These settings of JS's langgraph.json are left to port: {json.dumps(others)}.")
    if unseen := [name for name in exports if name not in served]:
        notes.append(f"These graphs never ran, so they are left out: {json.dumps(unseen)}.")
    return settings


def _entry(written: Written, export: Export | None) -> Any:
    path = f"./{PACKAGE}/{written.module}.py:graph"
    return {"path": path, "description": export.description} if export and export.description else path
