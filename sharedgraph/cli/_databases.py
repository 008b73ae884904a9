"""What the commands that work on a database have in common."""

import argparse
from typing import Any, Literal


def add_database_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("database", help="the path of a SQLite file, or a Postgres URL")
    parser.add_argument("--schema", help="the Postgres schema that has the tables")


def is_postgres(args: argparse.Namespace) -> bool:
    # `--schema` also marks a connection string of the form "host=... dbname=...".
    return bool("://" in args.database or args.schema)


def open_database(args: argparse.Namespace, kind: Literal["Saver", "Store"], read_only: bool = True) -> Any:
    import sharedgraph

    if is_postgres(args):
        return getattr(sharedgraph, f"Postgres{kind}")(args.database, schema=args.schema, read_only=read_only)
    return getattr(sharedgraph, f"Sqlite{kind}")(args.database, read_only=read_only)


def printable(text: str) -> str:
    """Users wrote this text, and it must not reach a terminal as control codes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
