"""`sharedgraph import-js`: copies the threads and store items that LangGraph.js saved."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import Any

from sharedgraph.cli._renames import add_rename_option
from sharedgraph.cli._targets import Commands, load_graph
from sharedgraph.errors import ConfigError

_BAR = 30


def register(commands: Commands) -> None:
    parser = commands.add_parser("import-js", help="copy threads and store items from LangGraph.js")
    add = parser.add_argument
    add("source", help="a SQLite file, a .langgraph_api folder, or a Postgres or Agent Server URL")
    add("graph", metavar="module:graph", help="the port, compiled with its saver and store")
    add("--thread", action="append", metavar="ID", help="import only this thread (repeatable)")
    add("--graph-id", metavar="NAME", help="import the threads of this one of a server's graphs")
    add(
        "--key-env",
        action="append",
        default=[],
        metavar="[HEADER=]VARIABLE",
        help="send a server the key in this environment variable, by default as x-api-key (repeatable)",
    )
    add_rename_option(parser)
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
    parser.set_defaults(run=_import)


def _import(args: argparse.Namespace) -> int:
    import json

    from sharedgraph.cli._owners import read_owners
    from sharedgraph.porting.importer.importing import import_js
    from sharedgraph.storage.memory_saver import MemorySaver
    from sharedgraph.storage.memory_store import MemoryStore

    graph = load_graph(args.graph)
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
        rename=dict(args.rename),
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
