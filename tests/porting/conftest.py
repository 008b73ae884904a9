import shutil
from pathlib import Path

import pytest

from parity.apps.record import HERE as APPS
from parity.apps.record import install, record_with
from parity.notebook.record import HERE as NOTEBOOK
from parity.threads import releases
from tests.support import service

SOURCES = {"0.2.5": NOTEBOOK, "0.3.12": APPS / "memory", "1.7.5": APPS / "research"}
PREAMBLE = 'import { Annotation, END, MemorySaver, START, Scripted, State, StateGraph, chain, lg, thread } from "./common.mjs";\n'  # noqa: E501


@pytest.fixture
def js_app(tmp_path):
    """Writes JS source as `app.mjs` in a folder that has real LangGraph.js, and returns the folder."""

    def write(source, version="1.7.5"):
        cache = Path(service("SHAREDGRAPH_TEST_NODE"))
        if version == "langchain":  # The newest release, with the package that has `createAgent`.
            folder = releases.install(cache, releases.NEWEST)
        else:
            folder = install(SOURCES[version], cache)
        (tmp_path / "node_modules").symlink_to(folder / "node_modules")
        shutil.copy(Path(__file__).parent / "js" / "common.mjs", tmp_path)
        (tmp_path / "app.mjs").write_text(PREAMBLE + source, encoding="utf-8")
        return tmp_path

    return write


@pytest.fixture
def recorded(js_app):
    """Records JS source, and returns the path of the trace."""

    def record(source, version="1.7.5", replies=()):
        folder = js_app(source, version)
        record_with(folder, ["node", "app.mjs"], folder / "trace.jsonl", replies)
        return folder / "trace.jsonl"

    return record
