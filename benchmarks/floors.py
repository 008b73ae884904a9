"""Times what no runtime in Python can avoid, beside sharedgraph doing the whole job.

python -m benchmarks.floors
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import orjson

from benchmarks import workloads
from benchmarks.libraries import Sharedgraph

ROOT = Path(__file__).resolve().parent.parent
TURNS = 100
FIRST_RUN = """
from typing import TypedDict
from sharedgraph import StateGraph
builder = StateGraph(TypedDict("State", {"n": int})).add_node("a", dict).add_edge("__start__", "a")
builder.compile().invoke({"n": 0})
"""


def commits():
    """A turn's two durable commits, of one message each."""
    database = sqlite3.connect("floor.db", isolation_level=None)
    database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE said (text)")
    return lambda: [database.execute("INSERT INTO said VALUES (?)", ["x" * 300]) for _ in range(2 * TURNS)]


def parsing():
    """Fresh plain dicts for the conversation so far, on each turn."""
    message = {"type": "human", "content": workloads.text(300), "id": workloads.text(36)}
    histories = [orjson.dumps([message] * 2 * turn) for turn in range(TURNS)]
    return lambda: [len(orjson.loads(history)) for history in histories]


def process(code):
    return lambda: subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def compare(name, floor, whole):
    best = [float("inf")] * 2
    for _ in range(15):
        for index, run in enumerate((floor, whole)):
            start = perf_counter()
            run()
            best[index] = min(best[index], (perf_counter() - start) * 1000)
    print(f"{name}: {best[0]:.1f} ms of sharedgraph's {best[1]:.1f} ms")


if __name__ == "__main__":
    lib = Sharedgraph()
    with tempfile.TemporaryDirectory(dir=ROOT) as folder:
        os.chdir(folder)
        compare(f"fsync in {TURNS} SQLite turns", commits(), workloads.chat(lib, TURNS, "sqlite"))
        compare(f"orjson in {TURNS} turns in memory", parsing(), workloads.chat(lib, TURNS, "memory"))
        imports = process("import dataclasses, orjson, threading, typing")
        compare("Python's start with its imports", imports, process(FIRST_RUN))
        os.chdir(ROOT)
