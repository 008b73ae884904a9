"""The `--rename old=new` option of the porting commands."""

import argparse


def add_rename_option(parser: argparse.ArgumentParser) -> None:
    """Afterwards `dict(args.rename)` is the map."""
    parser.add_argument(
        "--rename",
        metavar="OLD=NEW",
        type=_pair,
        action="append",
        default=[],
        help="the port's name for a JS key or node; repeat it for each (camelCase to snake_case is built in)",
    )


def _pair(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not (old and new):
        raise argparse.ArgumentTypeError(f'expected OLD=NEW, such as chatLog=messages, not "{text}"')
    return old, new
