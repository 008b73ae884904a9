"""Runs the workloads on sharedgraph and its peers, side by side, and prints the ratios.

    python -m benchmarks.run [WORKLOAD ...]

The first run installs the peers into a venv of their own. LangGraph.js is measured if Node is there, and
Postgres if SHAREDGRAPH_TEST_POSTGRES is the URL of a server on which databases may be created.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, nullcontext
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from time import perf_counter
from urllib.parse import urlsplit
from uuid import uuid4

from benchmarks import report
from benchmarks.agent_peers import AGENT_PEERS
from benchmarks.floors import FLOORS
from benchmarks.other_peers import PEERS
from benchmarks.services import SERVICES
from benchmarks.workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
ENV = Path(os.environ.get("BENCH_VENV") or HERE.parent / ".venv-benchmarks")
PYTHON = ENV / "bin" / "python"
SERVER = os.environ.get("SHAREDGRAPH_TEST_POSTGRES")
EVERYTHING = {**SERVICES, **WORKLOADS}
# The workloads that each library can run.
LIBRARIES = {
    "sharedgraph": EVERYTHING,
    "langgraph": EVERYTHING,
    "js": WORKLOADS,
    "delta": [name for name in WORKLOADS if "chat" in name],
    **PEERS,
    **AGENT_PEERS,
    "floor": FLOORS,
}
LONG_CHAT = 100  # Chats are also run at this many times their usual size, to show how a turn's cost grows.
ENOUGH_MILLISECONDS = 3000  # Once any library's medians add up to this, there is no further round.


def install(libraries):
    requirements = HERE / "requirements.txt"
    installed = ENV / "requirements.txt"
    if not installed.exists() or installed.read_bytes() != requirements.read_bytes():
        subprocess.run([sys.executable, "-m", "venv", ENV], check=True)
        wanted = ["-e", f"{HERE.parent}[openai,postgres,search]", "-r", requirements]
        subprocess.run([PYTHON, "-m", "pip", "install", "-q", *wanted], check=True)
        shutil.copy(requirements, installed)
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


@contextmanager
def process(library, name):
    """A fresh process in an empty folder. This gives the function that has it time a round."""
    command = [PYTHON, "-m", "benchmarks.measure", library, name]
    if library == "js":
        command = ["node", "--max-old-space-size=12000", ENV / "js" / "measure.mjs", name]
    # A child of this process would begin with its peak memory, so a shell comes between.
    command = ["sh", "-c", '"$@"; exit', "sh", *command]
    with (
        tempfile.TemporaryDirectory(dir=ENV) as folder,
        database() if "postgres" in name else nullcontext("") as url,
    ):
        env = {**os.environ, "PYTHONPATH": str(HERE.parent), "BENCH_POSTGRES": url}
        env.update(LANGSMITH_TRACING="false", OPENBLAS_NUM_THREADS="1")
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=folder, env=env, stdin=pipe, stdout=pipe, text=True) as child:

            def one_round(size):
                print(size, file=child.stdin, flush=True)
                answer = child.stdout.readline() or sys.exit(f"{name} failed on {library}.")
                return report.Sample(*map(float, answer.split()))

            yield one_round


def cold_start(library, size):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    cpu = used()
    start = perf_counter()
    with process(library, "cold_start") as one_round:
        megabytes = one_round(size).megabytes
    return report.Sample((used() - cpu) * 1000, (perf_counter() - start) * 1000, megabytes)


def compare(name, scales, libraries, rounds):
    """The libraries take turns, and the best round of each counts, to leave out a machine's slow spells."""
    _, usual, unit, *_ = EVERYTHING[name]
    able = [library for library in libraries if name in LIBRARIES[library]]
    with ExitStack() as stack:
        if name == "cold_start":
            timers = {library: partial(cold_start, library) for library in able}
        else:
            timers = {library: stack.enter_context(process(library, name)) for library in able}
        rows = []
        for size in sorted(usual * scale for scale in scales):
            best = take_turns(timers, size, rounds)
            times = ", ".join(f"{library} {sample.cpu:.3f}" for library, sample in best.items())
            print(f"{name} {size}: {times} ms", file=sys.stderr)
            rows.append(report.Row(name, size, unit, best))
    return rows


def take_turns(timers, size, rounds):
    """All get as many rounds, since the best of more would favour the faster library."""
    samples = {library: [] for library in timers}
    for _ in range(rounds):
        for library, found in samples.items():
            found.append(timers[library](size))
        if any(sum(sample.cpu for sample in found) >= ENOUGH_MILLISECONDS for found in samples.values()):
            break
    return {library: report.Sample(*map(min, zip(*found, strict=True))) for library, found in samples.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="a name, or a pattern: 'agent/*'")
    parser.add_argument("--scale", type=int, nargs="+", default=[1, 10], help="multiples of the usual size")
    parser.add_argument("--peers", nargs="*", choices=[*LIBRARIES][1:], default=[*LIBRARIES][1:])
    parser.add_argument("--rounds", type=int, default=10, help="the most turns that each library gets")
    parser.add_argument("--publish", action="store_true", help="write the figures into docs/ and the README")
    args = parser.parse_args()
    names = [name for name in EVERYTHING if any(fnmatch(name, each) for each in args.workloads or ["*"])]
    if not names:
        parser.error(f"the workloads are {', '.join(EVERYTHING)}")
    libraries = ["sharedgraph", *args.peers]
    if "js" in libraries and not shutil.which("npm"):
        print("Leaving out LangGraph.js: Node is not installed.", file=sys.stderr)
        libraries.remove("js")
    if not SERVER:
        print("Leaving out Postgres: SHAREDGRAPH_TEST_POSTGRES is not set.", file=sys.stderr)
        names = [name for name in names if "postgres" not in name]
    if args.publish and (len(names) < len(EVERYTHING) or len(libraries) < len(LIBRARIES)):
        parser.error("--publish needs every workload and every peer")
    install(libraries)
    rows = [row for name in names for row in compare(name, args.scale, libraries, args.rounds)]
    results = report.Results(
        services=[row for row in rows if row.name in SERVICES],
        overhead=[row for row in rows if row.name in WORKLOADS],
        chats=[
            compare(name, [1, LONG_CHAT], ["sharedgraph"], 2 * args.rounds)
            for name in names
            if "chat/" in name
        ],
    )
    print(*report.sections(results).values(), sep="\n\n")
    if args.publish:
        report.publish(results, HERE.parent)


if __name__ == "__main__":
    main()
