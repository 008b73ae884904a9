"""Times `sharedgraph import-js` from SQLite to SQLite, and takes its peak memory, at two sizes.

    python -m benchmarks.import_threads [THREADS]

The threads are copies of a three-turn chat that LangGraph.js 1.7.5 wrote: nine checkpoints each.
"""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from parity.threads.recording import unpack

APP = """
from parity.threads.graphs import port
from sharedgraph import SqliteSaver

graph = port("chat", checkpointer=SqliteSaver({!r}))
"""


def make_source(folder, threads):
    path = unpack("1.7.5", folder)
    with closing(sqlite3.connect(path)) as db, db:
        for table in ("checkpoints", "writes"):
            rows = db.execute(f"SELECT * FROM {table} WHERE thread_id = 'chat'").fetchall()
            db.execute(f"DELETE FROM {table}")
            db.executemany(
                f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})",
                ((f"thread-{number}", *row[1:]) for number in range(threads) for row in rows),
            )
    return path


def run(source, app):
    """Seconds on the clock, seconds of CPU and peak megabytes of one import."""
    command = [sys.executable, "-m", "sharedgraph", "import-js", source, f"{app}:graph"]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=Path(__file__).parent.parent)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("The import failed.")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak


def main(most=10_000):
    print("| Threads | Source MB | Imported MB | Seconds | CPU seconds | Peak MB | Repeat, seconds |")
    print("|---:" * 7 + "|")
    for threads in (most // 10, most):
        with TemporaryDirectory() as folder:
            source, app, target = (
                make_source(folder, threads),
                Path(folder, "app.py"),
                Path(folder, "port.db"),
            )
            app.write_text(APP.format(str(target)))
            first = run(source, app)
            sizes = [
                sum(f.stat().st_size for f in Path(folder).glob(f"{p.name}*")) / 1e6 for p in (source, target)
            ]
            figures = [*sizes, *first, run(source, app)[0]]
        print(f"| {threads:,} | {' | '.join(f'{figure:.1f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
