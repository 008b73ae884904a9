"""The options by which the porting commands learn the port's names."""

import argparse
from pathlib import Path

GRAPH_HELP = "the port: its name in langgraph.json, or module:graph"


def add_rename_options(parser: argparse.ArgumentParser) -> None:
    """Afterwards `dict(args.rename)` is the map, and `name_in_project` reads the rest."""
    parser.add_argument(
        "--project",
        metavar="langgraph.json",
        default="langgraph.json",
        help="the file that names the graph and declares its renames",
    )
    parser.add_argument(
        "--rename",
        metavar="OLD=NEW",
        type=_pair,
        action="append",
        default=[],
        help="for any other graph, its name for a JS key or node (repeatable; snake_case is built in)",
    )


def name_in_project(args: argparse.Namespace) -> str | None:
    """The graph's name in `langgraph.json`, whether the command gives that name or the graph's path."""
    from sharedgraph.project.loading import Project

    if ":" not in args.graph:
        return str(args.graph)
    if not Path(args.project).exists():
        return None
    wanted = _dotted(args.graph)
    for name, entry in Project(args.project).settings.graphs.items():
        if _dotted(entry.path) == wanted:
            return name
    return None


def _dotted(target: str) -> str:
    """`./src/app/port.py:graph` becomes `app.port:graph`."""
    return target.replace(".py:", ":").replace("/", ".").lstrip(".").removeprefix("src.")


def _pair(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not (old and new):
        raise argparse.ArgumentTypeError(f'expected OLD=NEW, such as chatLog=messages, not "{text}"')
    return old, new
