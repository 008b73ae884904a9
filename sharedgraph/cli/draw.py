"""`sharedgraph draw`: prints a graph as Mermaid source."""

import argparse

from sharedgraph.cli._targets import Commands, load_graph


def register(commands: Commands) -> None:
    parser = commands.add_parser("draw", help="print a graph as a Mermaid flowchart")
    parser.add_argument("graph", metavar="module:graph")
    parser.set_defaults(run=_draw)


def _draw(args: argparse.Namespace) -> None:
    print(load_graph(args.graph).get_graph().draw_mermaid(), end="")
