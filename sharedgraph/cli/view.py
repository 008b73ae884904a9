"""`sharedgraph view`: writes a thread or a replay as one HTML page."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sharedgraph.cli._databases import open_database
from sharedgraph.cli._renames import name_in_project
from sharedgraph.cli._targets import Commands, load_graph
from sharedgraph.cli.replay import add_replay_options, run_replay
from sharedgraph.errors import CheckpointNotFoundError, ConfigError

if TYPE_CHECKING:
    from sharedgraph.project.loading import Graph, GraphSource


def register(commands: Commands) -> None:
    parser = commands.add_parser("view", help="write a thread or a replay as one HTML page")
    parser.add_argument("graph", metavar="GRAPH", help="its name in langgraph.json, or module:graph")
    parser.add_argument("shown", metavar="THREAD_ID", help="the thread, or with --replay a trace")
    parser.add_argument("--replay", action="store_true", help="show the graph beside a recorded JS app")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="where to write the page (thread.html or replay.html)"
    )
    parser.add_argument(
        "--db",
        dest="database",
        metavar="PATH_OR_URL",
        help="a SQLite file or a Postgres URL (the graph's own checkpointer, or the server's database)",
    )
    parser.add_argument("--schema", help="the Postgres schema that has the tables")
    add_replay_options(parser)
    parser.set_defaults(run=_view)


def _view(args: argparse.Namespace) -> None:
    from sharedgraph.view.rendering import require_extra

    require_extra()
    with redirect_stdout(sys.stderr):  # Only the page's path is printed, for a script to open.
        page = _replay_page(args) if args.replay else _thread_page(args)
    output = Path(args.output or ("replay.html" if args.replay else "thread.html"))
    output.write_text(page, encoding="utf-8")
    print(output)


def _replay_page(args: argparse.Namespace) -> str:
    from sharedgraph.view.replay_page import replay_page

    return replay_page(args.graph, Path(args.shown).name, run_replay(args, args.shown, each_node=True))


def _source(args: argparse.Namespace) -> "GraphSource":
    from sharedgraph.project.loading import GraphSource, Project

    name = name_in_project(args)
    if name is None:
        return GraphSource(args.graph, load_graph(args.graph))
    project = Project(args.project)
    project.apply_env()
    return project.graph(name)


def _make(source: "GraphSource", configurable: dict[str, Any]) -> "Graph":
    from sharedgraph.concurrency.host import AsyncHost
    from sharedgraph.porting.sandbox import complete
    from sharedgraph.project.loading import describe_failure

    async def make() -> "Graph":
        return await source.make(AsyncHost(), {"configurable": configurable})

    try:
        return complete(make())
    except Exception as error:
        raise ConfigError(f'Cannot make the graph "{source.name}": {describe_failure(error)}') from error


def _thread_page(args: argparse.Namespace) -> str:
    from sharedgraph.storage.saver import BaseSaver
    from sharedgraph.view.thread_page import thread_page

    source = _source(args)
    thread_id = args.shown
    if not (args.database or source.takes_config):
        graph = _make(source, {})
        if isinstance(graph.checkpointer, BaseSaver) and graph.checkpointer.load(thread_id, ""):
            return thread_page(source.name, graph.program, thread_id)
    args.database = args.database or _served_database(args)
    with open_database(args, "Saver") as saver, open_database(args, "Store") as store:
        graph = _make(source, {**saver.owner(thread_id), "thread_id": thread_id})
        graph = graph.with_storage(checkpointer=saver, store=store)
        return thread_page(source.name, graph.program, thread_id)


def _served_database(args: argparse.Namespace) -> str:
    from sharedgraph.project.loading import Project

    if Path(args.project).exists():
        database = Project(args.project).default_database()
        if "://" in database or Path(database).exists():
            return database
    raise CheckpointNotFoundError(
        f"The graph's checkpointer has no thread {args.shown!r}, and there is no server's database here. "
        "Name the database with --db."
    )
