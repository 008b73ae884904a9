"""Imports point one way, and heavy packages wait until they are used."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sharedgraph

PACKAGE = Path(__file__).parent.parent / "sharedgraph"
LAYERS = [
    {"errors", "concurrency", "messages", "codec", "control", "scope"},
    {"state", "storage"},
    {"program", "engine"},
    {"graph"},
    {"models", "runs"},
    {"agents"},
    {"porting", "deploy", "cli", "__main__"},
]
INTERFACES = {
    f"sharedgraph.storage.{name}" for name in ("saver", "store", "rows", "deltas", "addresses", "cache")
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (
                [f"sharedgraph.{a.name}" for a in node.names]
                if node.module == "sharedgraph"
                else [node.module]
            )
        elif isinstance(node, ast.Import):
            yield from [alias.name for alias in node.names]


def layer(name):
    [rank] = [rank for rank, names in enumerate(LAYERS) if name in names]
    return rank


@pytest.mark.parametrize("part", sorted(set().union(*LAYERS)))
def test_a_layer_imports_only_from_itself_and_those_below(part):
    paths = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    assert paths
    for path in paths:
        for module in [name for name in imports(path) if name.startswith("sharedgraph.")]:
            assert layer(module.split(".")[1]) <= layer(part), f"{path} imports {module}"
            if part == "engine" and module.startswith("sharedgraph.storage"):
                assert module in INTERFACES, f"{path} imports the backend {module}"


def test_every_part_has_a_layer():
    parts = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert parts - {"__init__"} == set().union(*LAYERS)


FIRST_RUN = """
import sys
from sharedgraph import START, MemorySaver, MemoryStore, MessagesState, ScriptedModel, StateGraph
model = ScriptedModel(["hello"])
builder = StateGraph(MessagesState).add_node("talk", lambda s: {"messages": model.invoke(s["messages"])})
graph = builder.add_edge(START, "talk").compile(MemorySaver(), store=MemoryStore())
graph.invoke({"messages": "hi"}, {"configurable": {"thread_id": "1"}})
print(*sys.modules)
"""


def test_a_first_run_loads_nothing_heavy():
    loaded = subprocess.run(
        [sys.executable, "-c", FIRST_RUN], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "sharedgraph.engine.run" in loaded
    heavy = {
        "asyncio",
        "pydantic",
        "sqlite3",
        "psycopg",
        "openai",
        "anthropic",
        "langchain_core",
        "opentelemetry",
    }
    assert heavy.isdisjoint(loaded)


def test_import_star_needs_no_extra():
    blocked = ("mcp", "psycopg", "celery", "opentelemetry", "syrupy", "openai", "anthropic")
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked})); from sharedgraph import *; print(END)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "__end__\n"


def test_type_checkers_see_the_names_that_python_does():
    tree = ast.parse((PACKAGE / "__init__.py").read_bytes())
    typed = {
        alias.name: node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sharedgraph.")
        for alias in node.names
    }
    assert sorted(typed) == dir(sharedgraph)
    for name, module in typed.items():
        assert getattr(sharedgraph, name) is getattr(__import__(module, fromlist=[name]), name)


def test_the_package_runs_from_a_zip(tmp_path):
    archive = shutil.make_archive(tmp_path / "app", "zip", PACKAGE.parent, "sharedgraph")
    code = f"import sys; sys.path.insert(0, {archive!r}){FIRST_RUN}print(sys.modules['sharedgraph'].__file__)"
    assert "app.zip" in subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path)
