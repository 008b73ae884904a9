"""Times the `sharedgraph` command as a process, at a usual size and at ten times that.

    python -m benchmarks.commands [COMMAND ...] [--publish]

It needs Linux and Postgres's programs. The commands on traces need `npm install` in benchmarks/served.
"""

import argparse
import asyncio
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import command_app
from benchmarks.load_http import SERVED
from benchmarks.load_servers import ROOT, Postgres
from benchmarks.report import markdown, number, write_sections
from benchmarks.services import question
from benchmarks.workloads import UNLIMITED, text
from parity.threads.recording import unpack
from sharedgraph import PostgresSaver, PostgresStore, SqliteSaver, SqliteStore

APP = "benchmarks.command_app"
# A child starts with its parent's peak memory, so a small process comes between.
_TIMER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def timed(*arguments):
    command = [sys.executable, "-c", _TIMER, sys.executable, "-m", "sharedgraph", *map(str, arguments)]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(f"sharedgraph {arguments[0]} failed:\n{ended.stderr}")
    return Timing(*map(float, ended.stdout.split()))


class Data:
    """What the commands work on, at one scale. Each part is made when a command first needs it."""

    def __init__(self, folder, scale, postgres=None):
        self.folder = Path(folder, f"{scale}-{'postgres' if postgres else 'sqlite'}")
        self.folder.mkdir()
        self.scale = scale
        self.database = postgres.new_database(f"scale{scale}") if postgres else self.folder / "app.db"
        self._kinds = (PostgresSaver, PostgresStore) if postgres else (SqliteSaver, SqliteStore)

    @cached_property
    def importing(self):
        """The timing of an import of three-turn chats, which LangGraph.js 1.7.5 wrote."""
        source = unpack("1.7.5", self.folder)
        with closing(sqlite3.connect(source)) as db, db:
            for table in ("checkpoints", "writes"):
                rows = db.execute(f"SELECT * FROM {table} WHERE thread_id = 'chat'").fetchall()
                db.execute(f"DELETE FROM {table}")
                copies = ((f"thread-{index}", *row[1:]) for index in range(1000 * self.scale) for row in rows)
                db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", copies)
        return timed("import-js", source, f"{APP}:imported", "--db", self.database)

    @cached_property
    def in_use(self):
        """The database, once it has a chat, a plan whose steps each edit one item, and a user's facts."""
        items = [{"title": text(60), "status": "open"} for _ in range(100 * self.scale)]
        facts = {f"fact{index}": {"text": text(80)} for index in range(500 * self.scale)}

        async def fill(saver, store):
            chat = command_app.chat.with_storage(checkpointer=saver)
            for _ in range(50 * self.scale):
                await chat.ainvoke(question(), {"configurable": {"thread_id": "chat"}})
            plan = command_app.plan.with_storage(checkpointer=saver, store=store)
            config = {"configurable": {"thread_id": "plan", "user_id": "ann"}, **UNLIMITED}
            await plan.ainvoke({"items": items, "done": 0, "facts": facts}, config)

        open_saver, open_store = self._kinds
        with open_saver(self.database) as saver, open_store(self.database) as store:
            asyncio.run(fill(saver, store))
        return self.database

    @cached_property
    def recording(self):
        """The timing of a recording, which includes Node and the app."""
        return timed(
            "record",
            "-o",
            self.folder / "trace.jsonl",
            "--",
            "node",
            SERVED / "recorded.mjs",
            20 * self.scale,
        )

    @property
    def trace(self):
        assert self.recording
        return self.folder / "trace.jsonl"

    @property
    def with_threads(self):
        assert self.importing
        return self.database

    def view(self, graph, thread_id):
        return timed(
            "view", f"{APP}:{graph}", thread_id, "--db", self.in_use, "-o", self.folder / "page.html"
        )


class Row(NamedTuple):
    command: str
    size: str  # The usual one.
    needs: str  # "database", "node" or "".
    measure: object


ROWS = [
    Row("--help", "", "", lambda data: timed("--help")),
    Row("draw", "", "", lambda data: timed("draw", f"{APP}:plan")),
    Row("import-js", "1,000 threads", "database", lambda data: data.importing),
    Row("threads", "1,000 threads", "database", lambda data: timed("threads", data.with_threads)),
    Row("history", "A chat of 50 turns", "database", lambda data: timed("history", data.in_use, "chat")),
    Row("history", "A plan of 100 steps", "database", lambda data: timed("history", data.in_use, "plan")),
    Row("entries", "500 entries", "database", lambda data: timed("entries", data.in_use, "user_id=ann")),
    Row("view", "A chat of 50 turns", "database", lambda data: data.view("chat", "chat")),
    Row("view", "A plan of 100 steps", "database", lambda data: data.view("plan", "plan")),
    Row("record", "A chat of 20 turns", "node", lambda data: data.recording),
    Row("replay", "A chat of 20 turns", "node", lambda data: timed("replay", data.trace, f"{APP}:chat")),
    Row(
        "scaffold",
        "A chat of 20 turns",
        "node",
        lambda data: timed("scaffold", data.trace, "-o", data.folder / "port"),
    ),
]


def measure(rows):
    lines = []
    with TemporaryDirectory() as folder, Postgres(folder) as postgres:
        on_sqlite = [Data(folder, scale) for scale in (1, 10)]
        on_postgres = [Data(folder, scale, postgres) for scale in (1, 10)]
        for row in rows:
            places = (
                {"SQLite": on_sqlite, "Postgres": on_postgres} if row.needs == "database" else {"": on_sqlite}
            )
            for name, (usual, large) in places.items():
                figures = [row.measure(usual).seconds, *(row.measure(large) if row.size else ())]
                cells = [*map(number, figures), "", "", ""][:4]
                lines.append([f"`{row.command}`", row.size, name, *cells])
                print(*lines[-1], file=sys.stderr)
    titles = [
        "Command",
        "Usual size",
        "Database",
        "Seconds",
        "At ten times",
        "Its CPU seconds",
        "Its peak MB",
    ]
    return markdown(titles, lines, 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commands", nargs="*", metavar="COMMAND", help="such as view")
    parser.add_argument("--publish", action="store_true", help="write the table into docs/performance.md")
    options = parser.parse_args()
    rows = [row for row in ROWS if row.command in options.commands or not options.commands]
    if not (SERVED / "node_modules").exists():
        print("Leaving out the commands on traces: run `npm install` in benchmarks/served.", file=sys.stderr)
        rows = [row for row in rows if row.needs != "node"]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that Postgres is stopped too.
    table = measure(rows)
    print(table)
    if options.publish:
        write_sections(ROOT / "docs" / "performance.md", {"commands": table})


if __name__ == "__main__":
    main()
