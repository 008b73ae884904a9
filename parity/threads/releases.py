"""Installs a release of LangGraph.js from each minor line, with the packages that were current beside it."""

import json
import shutil
from pathlib import Path

from parity.apps.record import npm_install

HERE = Path(__file__).parent
_PACKAGES = (
    "@langchain/core",
    "@langchain/langgraph-checkpoint",
    "@langchain/langgraph-checkpoint-sqlite",
    "@langchain/langgraph-checkpoint-postgres",
)
# Oldest first. 0.2 has three, because it changed how it saves edges, Sends and interrupts on the way.
RELEASES = {
    "0.2.5": ("0.2.36", "0.0.10", "0.1.1", "0.0.1"),
    "0.2.44": ("0.3.80", "0.0.15", "0.1.4", "0.0.3"),
    "0.2.74": ("0.3.80", "0.0.17", "0.1.5", "0.0.5"),
    "0.3.12": ("0.3.80", "0.0.18", "0.1.5", "0.0.5"),
    "0.4.9": ("0.3.80", "0.1.1", "0.2.1", "0.1.2"),
    "1.0.7": ("1.5.1", "1.0.0", "1.0.0", "1.0.0"),
    "1.1.5": ("1.5.1", "1.0.0", "1.0.1", "1.0.1"),
    "1.2.9": ("1.5.1", "1.0.1", "1.0.1", "1.0.1"),
    "1.3.7": ("1.5.1", "1.0.4", "1.0.1", "1.0.2"),
    "1.4.7": ("1.5.1", "1.1.3", "1.0.3", "1.0.4"),
    "1.5.3": ("1.5.1", "1.2.1", "1.0.4", "1.0.5"),
    "1.6.0": ("1.5.1", "1.2.2", "1.0.4", "1.1.0"),
    "1.7.5": ("1.5.1", "1.2.3", "1.0.4", "1.2.0"),
}
NEWEST = "1.7.5"
_ONLY_BESIDE_THE_NEWEST = {
    "@langchain/langgraph-cli": "1.7.0",
    "jest": "30.5.2",
    "langchain": "1.6.7",
    "typescript": "5.9.3",
    "vitest": "3.2.7",
}


def install(cache, version):
    """Return a folder in `cache` that has the release's packages and this folder's scripts."""
    packages = {
        "@langchain/langgraph": version,
        **dict(zip(_PACKAGES, RELEASES[version], strict=True)),
        "better-sqlite3": f"file:{_sqlite_driver(cache)}",
        "zod": "3.25.76",
    }
    if version == NEWEST:
        packages |= _ONLY_BESIDE_THE_NEWEST
    folder = Path(cache, f"release-{version}")
    _write_manifest(folder, dependencies=packages, overrides={"better-sqlite3": "$better-sqlite3"})
    npm_install(folder)
    for script in HERE.glob("*.mjs"):
        shutil.copy(script, folder)
    return folder


def _sqlite_driver(cache):
    """All releases share one copy, because it may have to be compiled, which takes minutes."""
    folder = Path(cache, "sqlite-driver").absolute()
    _write_manifest(folder, dependencies={"better-sqlite3": "12.11.1"})
    npm_install(folder, scripts=True)
    return folder / "node_modules" / "better-sqlite3"


def _write_manifest(folder, **fields):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "package.json").write_text(json.dumps({"private": True, "type": "module", **fields}))
