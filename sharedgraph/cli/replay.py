"""`sharedgraph replay`: runs a port on a trace, and prints the first difference."""

import argparse
import sys
from contextlib import redirect_stdout

from sharedgraph.cli._renames import add_rename_option
from sharedgraph.cli._targets import Commands, load_graph


def register(commands: Commands) -> None:
    parser = commands.add_parser("replay", help="check that a port does what the recorded JS app did")
    parser.add_argument("trace", metavar="TRACE")
    parser.add_argument("graph", metavar="module:graph")
    add_rename_option(parser)
    parser.add_argument(
        "--recorded-tools", action="store_true", help="do not run tools; use their recorded results"
    )
    parser.add_argument(
        "--ignore",
        metavar="PATH",
        action="append",
        default=[],
        help="a path not to compare, such as '*.elapsed'",
    )
    parser.add_argument(
        "--fresh", metavar="REGEX", action="append", default=[], help="the form of the app's own random ids"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=_replay)


def _replay(args: argparse.Namespace) -> int:
    from sharedgraph.porting.replay.replayer import replay

    with redirect_stdout(sys.stderr):  # What the port prints must not get into the result.
        result = replay(
            args.trace,
            load_graph(args.graph),
            rename=dict(args.rename),
            recorded_tools=args.recorded_tools,
            ignore=args.ignore,
            fresh=args.fresh,
        )
    print(result.to_json() if args.json else result)
    return 0 if result else 1
