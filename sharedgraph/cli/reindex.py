"""`sharedgraph reindex`: embed the items that a store's index lacks."""

import argparse

from sharedgraph.cli._targets import Commands, load_graph
from sharedgraph.errors import ConfigError


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "reindex",
        help="embed the items that a graph's store has not indexed",
        description="Embed the items that the index of a graph's store lacks. It is safe to stop, to run "
        "again, and to run while the app is running.",
    )
    parser.add_argument("graph", help='a graph that was compiled with the store, such as "app:graph"')
    parser.add_argument("prefix", nargs="*", metavar="LABEL", help="only the items under this namespace")
    parser.add_argument(
        "--force", action="store_true", help="embed every item, as for a new model with the same dimensions"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    import asyncio

    store = load_graph(args.graph).store
    if store is None:
        raise ConfigError(f'"{args.graph}" has no store. Pass store= to compile.')
    # On an event loop, since the embedder may be async.
    count = asyncio.run(store.areindex(args.prefix, force=args.force, progress=True))
    print(f"Embedded {count:,} items.")
