"""The `sharedgraph` command. Each module beside this one adds its subcommands in `register`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

from sharedgraph.errors import SharedGraphError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand. The status is 0 for success, 1 for a finding and 2 for an error."""
    parser = argparse.ArgumentParser(prog="sharedgraph", description="Inspect, draw and port graphs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in iter_modules(__path__):
        if not module.name.startswith("_"):
            import_module(f"{__name__}.{module.name}").register(commands)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = args.run(args) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (SharedGraphError, OSError) as error:
        print(f"sharedgraph: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
