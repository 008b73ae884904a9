"""Imports point one way, and heavy packages wait until they are used."""

import ast
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import sharedgraph
from tests.support import HAS_MCP

PACKAGE = Path(__file__).parent.parent / "sharedgraph"
LAYERS = [
    {"errors", "messages", "codec", "control", "scope", "concurrency"},
    {"storage"},
    {"state"},
    {"program"},
    {"engine"},
    {"graph"},
    {"models", "runs"},
    {"agents", "project"},
    {"porting", "deploy", "server", "view", "cli", "__main__"},
]
BACKENDS = ("sharedgraph.storage.sql", "sharedgraph.storage.memory")
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports(path):
    """Each module that a file imports, wherever it does so, with the names that it takes from it."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield (inner, "") if inner in MODULES else (node.module, alias.name)
        elif isinstance(node, ast.Import):
            yield from [(alias.name, "") for alias in node.names]


IMPORTS = {
    name: [(module, taken) for module, taken in imports(path) if module.startswith("sharedgraph.")]
    for name, path in MODULES.items()
    if name != "sharedgraph"
}


def part_of(module):
    return module.split(".")[1]


def layer(name):
    [rank] = [rank for rank, names in enumerate(LAYERS) if name in names]
    return rank


def test_a_layer_imports_only_from_itself_and_those_below():
    for name, imported in IMPORTS.items():
        for module, _ in imported:
            assert layer(part_of(module)) <= layer(part_of(name)), f"{name} imports {module}"


def test_there_is_no_import_cycle():
    graph = {name: {module for module, _ in imported} for name, imported in IMPORTS.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(IMPORTS)


def test_the_engine_has_one_boundary_and_knows_no_backend():
    for name, imported in IMPORTS.items():
        for module, _ in imported:
            if part_of(name) == "engine":
                assert not module.startswith(BACKENDS), f"{name} imports {module}"
            else:
                assert not module.startswith("sharedgraph.engine."), f"{name} imports {module}"


def test_no_package_imports_a_private_name_of_another():
    for name, imported in IMPORTS.items():
        for module, taken in imported:
            is_private = taken.startswith("_") or "._" in module
            assert not is_private or part_of(module) == part_of(name), f"{name} imports {module} {taken}"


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
        if HAS_MCP or ".mcp." not in module:
            assert getattr(sharedgraph, name) is getattr(__import__(module, fromlist=[name]), name)


def test_the_package_runs_from_a_zip(tmp_path):
    archive = shutil.make_archive(tmp_path / "app", "zip", PACKAGE.parent, "sharedgraph")
    code = f"import sys; sys.path.insert(0, {archive!r}){FIRST_RUN}print(sys.modules['sharedgraph'].__file__)"
    assert "app.zip" in subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path)
