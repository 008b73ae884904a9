"""`sharedgraph replay`: runs a port on a trace, and prints what differs."""

import argparse
import sys
import traceback
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from sharedgraph.cli._renames import GRAPH_HELP, add_rename_options, name_in_project
from sharedgraph.cli._targets import Commands, load_graph
from sharedgraph.errors import SharedGraphError

if TYPE_CHECKING:
    from sharedgraph.porting.replay.results import ReplayResult


def register(commands: Commands) -> None:
    parser = commands.add_parser("replay", help="check that a port does what the recorded JS app did")
    parser.add_argument("trace", metavar="TRACE")
    parser.add_argument("graph", metavar="GRAPH", help=GRAPH_HELP)
    add_replay_options(parser)
    parser.add_argument(
        "--each-node", action="store_true", help="also run each node on its recorded input, and report on all"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=_replay)


def add_replay_options(parser: argparse.ArgumentParser) -> None:
    add_rename_options(parser)
    parser.add_argument(
        "--recorded-tools",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="give tools their recorded results, as is the default, or run their code",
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


def run_replay(args: argparse.Namespace, trace: str, each_node: bool) -> "ReplayResult":
    from sharedgraph.porting.replay.replayer import replay

    return replay(
        trace,
        name_in_project(args) or load_graph(args.graph),
        project=args.project,
        rename=dict(args.rename),
        each_node=each_node,
        recorded_tools=args.recorded_tools,
        ignore=args.ignore,
        fresh=args.fresh,
    )


def _replay(args: argparse.Namespace) -> int:
    try:
        with redirect_stdout(sys.stderr):  # What the port prints must not get into the result.
            result = run_replay(args, args.trace, args.each_node)
    except (SharedGraphError, OSError):
        raise
    except (Exception, SystemExit):
        # Such as a factory that fails. Python's own status, 1, would say that the port differs.
        traceback.print_exc()
        return 2
    print(result.to_json() if args.json else result)
    return 0 if result else 1
