"""Runs the workloads on sharedgraph and its peers, side by side, and prints the ratios.

    python -m benchmarks.run [WORKLOAD ...]

The first run installs the peers into .venv-benchmarks. LangGraph.js is measured if Node is there, and
Postgres if SHAREDGRAPH_TEST_POSTGRES is the URL of a server on which databases may be created.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path
from time import perf_counter
from urllib.parse import urlsplit
from uuid import uuid4

from benchmarks import report
from benchmarks.other_peers import PEERS
from benchmarks.workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
ENV = HERE.parent / ".venv-benchmarks"
PYTHON = ENV / "bin" / "python"
SERVER = os.environ.get("SHAREDGRAPH_TEST_POSTGRES")
LIBRARIES = ["sharedgraph", "langgraph", "js", "delta", *PEERS]


def install(libraries):
    if not (ENV / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", ENV], check=True)
        wanted = ["-e", f"{HERE.parent}[postgres]", "-r", HERE / "requirements.txt"]
        subprocess.run([PYTHON, "-m", "pip", "install", "-q", *wanted], check=True)
        (ENV / "installed").touch()
    # pip has compiled the peers, and a cold start should not include compiling ours.
    subprocess.run([PYTHON, "-m", "compileall", "-q", HERE, HERE.parent / "sharedgraph"], check=True)
    if "js" in libraries:
        shutil.copytree(HERE / "js", ENV / "js", dirs_exist_ok=True)
        if not (ENV / "js" / "node_modules").exists():
            subprocess.run(["npm", "install", "--silent"], cwd=ENV / "js", check=True)


@contextmanager
def database():
    def execute(statement):
        code = "import psycopg, sys; psycopg.connect(sys.argv[1], autocommit=True).execute(sys.argv[2])"
        subprocess.run([PYTHON, "-c", code, SERVER, statement], check=True)

    name = f"benchmark_{uuid4().hex}"
    execute(f"CREATE DATABASE {name}")
    try:
        yield urlsplit(SERVER)._replace(path=f"/{name}").geturl()
    finally:
        execute(f"DROP DATABASE {name} WITH (FORCE)")


def measure(library, name, size):
    """Milliseconds and peak megabytes, from a fresh process in an empty folder."""
    command = [PYTHON, "-m", "benchmarks.measure", library]
    if library == "js":
        command = ["node", "--max-old-space-size=12000", ENV / "js" / "measure.mjs"]
    with (
        tempfile.TemporaryDirectory(dir=ENV) as folder,
        database() if "postgres" in name else nullcontext("") as url,
    ):
        env = {**os.environ, "PYTHONPATH": str(HERE.parent), "BENCH_POSTGRES": url}
        start = perf_counter()
        printed = subprocess.check_output([*command, name, str(size)], cwd=folder, env=env)
        elapsed = (perf_counter() - start) * 1000
    milliseconds, megabytes = map(float, printed.split()[-2:])
    return elapsed if name == "cold_start" else milliseconds, megabytes


def compare(name, size, libraries, rounds):
    """The libraries take turns, and the best round of each counts, to leave out a machine's slow spells."""
    able = [
        lib for lib in libraries if name in PEERS.get(lib, WORKLOADS) and (lib != "delta" or "chat" in name)
    ]
    samples = {library: [] for library in able}
    for _ in range(rounds):
        for library, found in samples.items():
            if not found or found[0][0] < 3000:
                found.append(measure(library, name, size))
    return report.Row(
        name, size, {lib: tuple(map(min, zip(*found, strict=True))) for lib, found in samples.items()}
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--scale", type=int, nargs="+", default=[1, 10], help="multiples of the usual size")
    parser.add_argument("--peers", nargs="*", choices=LIBRARIES[1:], default=LIBRARIES[1:])
    parser.add_argument("--rounds", type=int, default=3, help="processes for each measurement under 3 s")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {min(unknown)}")
    libraries, names = ["sharedgraph", *args.peers], args.workloads or list(WORKLOADS)
    if "js" in libraries and not shutil.which("npm"):
        print("Leaving out LangGraph.js: Node is not installed.", file=sys.stderr)
        libraries.remove("js")
    if "chat_postgres" in names and not SERVER:
        print("Leaving out chat_postgres: SHAREDGRAPH_TEST_POSTGRES is not set.", file=sys.stderr)
        names.remove("chat_postgres")
    install(libraries)
    rows = []
    for name in names:
        for scale in args.scale:
            rows.append(compare(name, WORKLOADS[name][1] * scale, libraries, args.rounds))
            times = ", ".join(f"{library} {ms:.3f}" for library, (ms, _) in rows[-1].results.items())
            print(f"{name} {rows[-1].size}: {times} ms", file=sys.stderr)
    print(report.table(rows), report.text_chart(rows), sep="\n\n")
    if args.chart:
        args.chart.write_text(report.svg_chart(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
