"""`sharedgraph set-owners`: give threads their owners from a table."""

import argparse
import os
import sys
from collections.abc import Mapping

from sharedgraph.cli._databases import add_database_arguments, is_postgres, open_database, printable
from sharedgraph.cli._targets import Commands
from sharedgraph.errors import (
    CheckpointNotFoundError,
    MissingScopeError,
    ScopeMismatchError,
    StorageError,
    ThreadBusyError,
)


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "set-owners",
        help="give threads their owners from a CSV file",
        description="Give threads their owners. It is safe to run again, and while the app is running.",
    )
    add_database_arguments(parser)
    parser.add_argument(
        "owners", metavar="FILE.csv", help="a table with the columns thread_id and, say, user_id"
    )
    parser.add_argument("--replace", action="store_true", help="take threads from a different owner too")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from sharedgraph.cli._owners import read_owners

    owners = read_owners(args.owners)
    if not (is_postgres(args) or os.path.exists(os.path.expanduser(args.database))):
        raise StorageError(f'There is no database "{args.database}".')  # Opening it would create it.
    skipped = 0
    with open_database(args, "Saver", read_only=False) as saver:
        for thread_id, owner in owners.items():
            try:
                if not owner:
                    raise MissingScopeError("The file names no owner for it.")
                if not args.replace:
                    _check_not_anothers(saver.owner(thread_id), owner)
                saver.set_owner(thread_id, **owner)
            except (CheckpointNotFoundError, MissingScopeError, ScopeMismatchError, ThreadBusyError) as error:
                skipped += 1
                print(printable(f'Skipped "{thread_id}": {error}'), file=sys.stderr)
    print(f"Set the owners of {len(owners) - skipped} of {len(owners)} threads.")
    return 1 if skipped else 0


def _check_not_anothers(present: Mapping[str, str], owner: Mapping[str, str]) -> None:
    for key, value in present.items():
        if owner.get(key, value) != value:
            raise ScopeMismatchError(f'It belongs to {key} "{value}". Pass --replace to change that.')
