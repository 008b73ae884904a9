"""`sharedgraph scaffold`: writes the mechanical part of a port from a trace."""

import argparse
from pathlib import Path

from sharedgraph.cli._targets import Commands


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "scaffold",
        help="start a port: write a Python project from a trace",
        epilog="example: sharedgraph scaffold trace.jsonl -o port",
    )
    parser.add_argument("trace", metavar="TRACE")
    parser.add_argument(
        "-o", "--output", metavar="DIR", type=Path, required=True, help="a folder that is new or empty"
    )
    parser.set_defaults(run=_scaffold)


def _scaffold(args: argparse.Namespace) -> None:
    from sharedgraph.porting.scaffold.project import scaffold
    from sharedgraph.porting.wording import count_of

    result = scaffold(args.trace, args.output)
    print(f"Wrote {count_of(len(result.graphs), 'graph')} to {args.output}: {', '.join(result.graphs)}.")
    print(f"Left to write: {count_of(result.stubs, 'function')}. Search for NotImplementedError.")
    if result.guesses:
        print(f"Left to check: {count_of(result.guesses, 'place')}. Search for GUESS and TODO.")
    for note in result.notes:
        print(note)
