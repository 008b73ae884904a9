"""`sharedgraph serve` and `sharedgraph worker`: serve a project's graphs, and execute its runs on Celery."""

import argparse
import os
import sys
from importlib.util import find_spec
from typing import Any

from sharedgraph.cli._targets import Commands
from sharedgraph.errors import ConfigError, MissingExtraError, SharedGraphError

_SERVER_OPTIONS = ("allow_hosts", "allow_unauthenticated", "drain_timeout", "max_user_runs")
_COMMON_OPTIONS = ("db", "schema", "broker", "run_timeout")


def register(commands: Commands) -> None:
    parser = commands.add_parser("serve", help="serve the graphs of a langgraph.json over HTTP")
    _add_common_arguments(parser)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (127.0.0.1)")
    parser.add_argument("--port", type=int, default=2024, help="the port (2024), or 0 for any that is free")
    parser.add_argument("--reload", action="store_true", help="start again when a file changes")
    parser.add_argument(
        "--allow-host",
        dest="allow_hosts",
        action="append",
        default=[],
        metavar="NAME",
        help="a name other than localhost by which clients reach the server, or * for any",
    )
    parser.add_argument(
        "--allow-unauthenticated",
        action="store_true",
        help="without auth, let anyone on the network read and change every thread",
    )
    parser.add_argument(
        "--drain-timeout", type=float, metavar="SECONDS", help="how long runs may go on after SIGTERM (25)"
    )
    parser.add_argument(
        "--max-user-runs", type=int, metavar="N", help="how many unfinished runs a user may have (1000)"
    )
    parser.set_defaults(run=_serve)

    parser = commands.add_parser("worker", help="execute the runs of a server that has a broker")
    _add_common_arguments(parser)
    parser.add_argument("--concurrency", type=int, default=16, help="how many runs at once (16)")
    parser.set_defaults(run=_work)


def _add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("project", nargs="?", default="langgraph.json", help="the project's langgraph.json")
    parser.add_argument(
        "--db",
        metavar="PATH_OR_URL",
        help="a SQLite file or a Postgres URL ($SHAREDGRAPH_DB, or sharedgraph.db beside the project)",
    )
    parser.add_argument("--schema", help="the Postgres schema that has the tables")
    parser.add_argument("--broker", metavar="URL", help="Redis, for runs on workers ($SHAREDGRAPH_BROKER)")
    parser.add_argument("--run-timeout", type=float, metavar="SECONDS", help="how long a run may take (3600)")


def _given(args: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _require_extra() -> None:
    if not all(map(find_spec, ("starlette", "uvicorn"))):
        raise MissingExtraError(
            'The server needs Starlette and uvicorn. Run: pip install "sharedgraph[server]"'
        )


def _serve(args: argparse.Namespace) -> None:
    _require_extra()
    from sharedgraph.project.loading import Project
    from sharedgraph.server.process import serve

    options = _given(args, (*_COMMON_OPTIONS, *_SERVER_OPTIONS))
    if not args.reload:
        serve(args.project, args.host, args.port, options)
        return
    from watchfiles import run_process

    options.setdefault("drain_timeout", 1)
    run_process(
        Project(args.project).folder,
        target=_serve_until_changed,
        args=(args.project, args.host, args.port, options),
        watch_filter=_is_source,
    )


def _serve_until_changed(*arguments: Any) -> None:
    from sharedgraph.server.process import serve

    try:
        serve(*arguments)
    except SharedGraphError as error:
        print(f"sharedgraph: {error}\nWaiting for a change.", file=sys.stderr)


def _is_source(change: object, path: str) -> bool:
    name = os.path.basename(path)
    return "site-packages" not in path and (name.endswith((".py", ".env")) or name.startswith("langgraph."))


def _work(args: argparse.Namespace) -> None:
    from sharedgraph.deploy.celery.remote_worker import RemoteWorker
    from sharedgraph.project.loading import Project
    from sharedgraph.server.service import Service

    worker = Service(Project(args.project), **_given(args, _COMMON_OPTIONS)).worker
    if not isinstance(worker, RemoteWorker):
        raise ConfigError("A worker needs the server's broker. Pass --broker, or set SHAREDGRAPH_BROKER.")
    # Runs mostly wait for models, and a process for each would take far more memory than a thread.
    worker.app.worker_main(["worker", "--pool=threads", f"--concurrency={args.concurrency}"])
