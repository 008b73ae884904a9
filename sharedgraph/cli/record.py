"""`sharedgraph record`: runs a JS app and writes a trace of what its graphs did."""

import argparse
import sys
from pathlib import Path

from sharedgraph.cli._targets import Commands


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "record",
        help="record the runs of an unchanged LangGraph.js app",
        usage="%(prog)s [-o TRACE] [--no-source] -- COMMAND ...",
        epilog="example: sharedgraph record -o trace.jsonl -- node app.mjs",
    )
    parser.add_argument("-o", "--output", metavar="TRACE", type=Path, default="trace.jsonl")
    parser.add_argument(
        "--no-source", action="store_true", help="leave out the JS source and constants that `scaffold` uses"
    )
    parser.add_argument("command", metavar="COMMAND", nargs="+", help="whatever starts the app")
    parser.set_defaults(run=_record)


def _record(args: argparse.Namespace) -> int:
    from sharedgraph.porting.recorder.recording import record
    from sharedgraph.porting.wording import count_of

    runs, status = record(args.command, args.output, with_source=not args.no_source)
    ending = f", but the app then exited with status {status}" if status else ""
    print(f"Recorded {count_of(runs, 'run')} in {args.output}{ending}.", file=sys.stderr)
    return 1 if status else 0
