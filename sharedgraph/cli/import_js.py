"""`sharedgraph import-js`: copies the threads and store items that LangGraph.js saved."""

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import sharedgraph
from sharedgraph.cli._renames import GRAPH_HELP, add_rename_options, name_in_project
from sharedgraph.cli._targets import Commands, load_graph
from sharedgraph.errors import ConfigError

_BAR = 30


def register(commands: Commands) -> None:
    parser = commands.add_parser("import-js", help="copy threads and store items from LangGraph.js")
    add = parser.add_argument
    add("source", help="a SQLite file, a .langgraph_api folder, or a Postgres or Agent Server URL")
    add("graph", metavar="GRAPH", help=GRAPH_HELP)
    add("--db", metavar="PATH_OR_URL", help="the database to import into (the server's, or the port's own)")
    add("--thread", action="append", metavar="ID", help="import only this thread (repeatable)")
    add("--graph-id", metavar="NAME", help="import the threads of this one of a server's graphs")
    add(
        "--key-env",
        action="append",
        default=[],
        metavar="[HEADER=]VARIABLE",
        help="send a server the key in this environment variable, by default as x-api-key (repeatable)",
    )
    add_rename_options(parser)
    owners = parser.add_mutually_exclusive_group().add_argument
    owners("--owners", metavar="FILE.csv", help="a table with the columns thread_id and, say, user_id")
    owners(
        "--owner-from-state",
        action="append",
        metavar="KEY[=STATE_KEY]",
        help="take this owner key, such as user_id, from each thread's state (repeatable)",
    )
    owners(
        "--owner-from-metadata",
        action="append",
        metavar="KEY[=METADATA_KEY]",
        help="take this owner key from each thread's metadata on a server (repeatable)",
    )
    add(
        "--allow-unowned",
        action="store_true",
        help="import threads whose owner is unknown",
    )
    add("--no-items", action="store_true", help="leave the store alone")
    add("--schema", default="public", help="the Postgres schema that JS used")
    add("--dry-run", action="store_true", help="report what would happen, and write nothing")
    add("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    with ExitStack() as closing:
        return _import(args, *_load_port(args, closing))


def _import(args: argparse.Namespace, graph: Any, rename: Any) -> int:
    import json

    from sharedgraph.cli._owners import read_owners
    from sharedgraph.porting.importer.importing import import_js
    from sharedgraph.storage.memory_saver import MemorySaver
    from sharedgraph.storage.memory_store import MemoryStore

    in_memory = isinstance(graph.checkpointer, MemorySaver) or (
        isinstance(graph.store, MemoryStore) and not args.no_items
    )
    if in_memory and not args.dry_run:
        raise ConfigError(
            "The graph's saver or store is in memory, so the import would end with this command. "
            "Compile it with SQLite or Postgres ones, or pass --dry-run."
        )
    report = import_js(
        args.source,
        graph,
        args.thread,
        rename=rename,
        owners=read_owners(args.owners) if args.owners else _from_state(_places(args.owner_from_state)),
        owner_from_metadata=_places(args.owner_from_metadata),
        allow_unowned=args.allow_unowned,
        items=not args.no_items,
        schema=args.schema,
        graph_id=args.graph_id,
        headers=dict(map(_header, args.key_env)),
        dry_run=args.dry_run,
        progress=_draw_bar if sys.stderr.isatty() else None,
    )
    print(json.dumps(vars(report)) if args.json else report)
    return 0 if report.ok else 1


def _load_port(args: argparse.Namespace, closing: ExitStack) -> tuple[Any, Any]:
    """The graph, on the storage to import into, and its renames."""
    import asyncio

    from sharedgraph.porting.renames import Renames
    from sharedgraph.project.loading import Project

    rename: Any = dict(args.rename)
    database = args.db
    store_options = {}
    if name := name_in_project(args):
        project = Project(args.project)
        project.apply_env()
        source = project.graph(name)
        rename = Renames(rename, source.translation).declared  # It refuses `--rename` beside these.
        graph = asyncio.run(_make(source))
        store_options = project.store_options()
        if name == args.graph or graph.checkpointer is None:
            database = database or project.default_database()
    else:
        graph = load_graph(args.graph)
    if database:
        graph = graph.with_storage(**_open_storage(database, store_options, args.dry_run, closing))
    return graph, rename


def _open_storage(
    database: str, store_options: dict[str, Any], dry_run: bool, closing: ExitStack
) -> dict[str, Any]:
    from tempfile import TemporaryDirectory

    backend = "Postgres" if "://" in database else "Sqlite"
    if dry_run and backend == "Sqlite" and not os.path.exists(database):
        # Opening the file would make it.
        database = os.path.join(closing.enter_context(TemporaryDirectory()), "empty.db")
    saver = closing.enter_context(getattr(sharedgraph, f"{backend}Saver")(database))
    store = closing.enter_context(getattr(sharedgraph, f"{backend}Store")(database, **store_options))
    return {"checkpointer": saver, "store": store}


async def _make(source: Any) -> Any:
    from sharedgraph.concurrency.host import AsyncHost

    return await source.make(AsyncHost(), {"configurable": {}})


def _header(spec: str) -> tuple[str, str]:
    """A key comes from the environment, because other users of a machine can read a command line."""
    header, _, variable = spec.rpartition("=")
    if variable not in os.environ:
        # It is not quoted, in case it is the key itself.
        raise ConfigError(
            "--key-env takes the name of an environment variable that holds the key. It is not set."
        )
    return header or "x-api-key", os.environ[variable]


def _places(specs: list[str] | None) -> dict[str, str]:
    """Where each owner key is found. `user_id` stands for `user_id=user_id`."""
    return {spec.partition("=")[0]: spec.rpartition("=")[2] for spec in specs or ()}


def _from_state(places: dict[str, str]) -> Callable[[str, dict[str, Any]], dict[str, Any]] | None:
    def owner(thread_id: str, values: dict[str, Any]) -> dict[str, Any]:
        return {key: values[place] for key, place in places.items() if values.get(place) not in (None, "")}

    return owner if places else None


def _draw_bar(done: int, total: int) -> None:
    if done * 1000 // total > (done - 1) * 1000 // total:
        bar = "#" * (done * _BAR // total)
        print(
            f"\r[{bar:{_BAR}}] {done:,}/{total:,} threads",
            end="\n" * (done == total),
            file=sys.stderr,
            flush=True,
        )
