"""`sharedgraph threads`, `history` and `entries`: look inside a database without the app's code."""

import argparse
import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sharedgraph.cli._databases import add_database_arguments, open_database, printable
from sharedgraph.cli._targets import Commands
from sharedgraph.errors import CheckpointNotFoundError, StorageError

if TYPE_CHECKING:
    from sharedgraph.storage.rows import Saved

_CELL = 80
_CELL_BYTES = 1000  # Of a stored value, this many are more than enough to fill a cell.


def register(commands: Commands) -> None:
    def command(name: str, run: Callable[[argparse.Namespace], None], help: str) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=help, description=f"{help.capitalize()}. Nothing is written.")
        add_database_arguments(parser)
        parser.add_argument("--json", action="store_true", help="print JSON, with nothing cut short")
        parser.set_defaults(run=run)
        return parser

    threads = command("threads", _threads, "list threads, most recently updated first")
    threads.add_argument("scope", nargs="*", type=_pair, metavar="KEY=VALUE", help="only this owner's")
    history = command("history", _history, "show a thread's checkpoints, newest first")
    history.add_argument("thread_id")
    history.add_argument("--ns", default="", help="a subgraph's checkpoint_ns")
    entries = command("entries", _entries, "show the shared entries of a scope")
    entries.add_argument("scope", nargs="+", type=_pair, metavar="KEY=VALUE", help="such as user_id=1")
    for parser in threads, history:
        parser.add_argument("--limit", type=_count, metavar="N", help="show only the newest N")


def _pair(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not (key and value):
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, such as user_id=1, not {text!r}")
    return key, value


def _count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def _threads(args: argparse.Namespace) -> None:
    with open_database(args, "Saver") as saver:
        found = saver.threads_of(dict(args.scope), 0, args.limit)
    rows = [{**thread._asdict(), "updated_at": thread.updated_at.isoformat()} for thread in found]
    _show(args, rows, ("thread_id", "updated_at", "owner"))


def _history(args: argparse.Namespace) -> None:
    with open_database(args, "Saver") as saver:
        found = saver.history(args.thread_id, args.ns, None, args.limit or 2**31)
    if not found:
        where = f" in the namespace {args.ns!r}" if args.ns else ""
        raise CheckpointNotFoundError(
            f"There is no thread {args.thread_id!r}{where}. See `sharedgraph threads`."
        )
    parse = _plain if args.json else _start_of
    rows = [_checkpoint(saved, parse, with_values=args.json and saved is found[0]) for saved in found]
    _show(args, rows, ("checkpoint_id", "created_at", "step", "source", "next", "outcome"), _outcome)


def _checkpoint(saved: "Saved", parse: Callable[[bytes], Any], with_values: bool) -> dict[str, Any]:
    from sharedgraph.storage.addresses import (
        checkpoint_text,
        checkpoint_time,
        gate_target,
        send_key,
        task_name,
    )
    from sharedgraph.storage.deltas import read

    checkpoint, tasks = saved
    sent = {send_key(index): name for index, (name, _) in enumerate(checkpoint.sends)}
    opened = [gate_target(name) for name, (_, released) in checkpoint.gates.items() if released]
    row: dict[str, Any] = {
        "checkpoint_id": checkpoint_text(checkpoint.id),
        "parent_id": checkpoint.parent and checkpoint_text(checkpoint.parent),
        "created_at": checkpoint_time(checkpoint.id),
        "step": checkpoint.step,
        "source": checkpoint.source,
        "next": [*checkpoint.nodes, *opened, *sent.values()],
        "tasks": [
            {
                "name": sent.get(task.key, task_name(task.key)),
                "status": task.status,
                "writes": [[name, parse(read(ref))] for name, ref in task.update],
                "interrupts": [parse(read(ref)) for _, ref in task.questions],
                "error": task.error,
            }
            for task in [tasks[key].for_people() for key in sorted(tasks) if key]
        ],
    }
    if with_values:
        row["values"] = {name: _plain(read(ref)) for name, ref in checkpoint.state_values().items()}
    return row


def _outcome(row: dict[str, Any]) -> dict[str, Any]:
    """What came of the step after a checkpoint, in one cell."""
    outcomes = [_task_outcome(task) for task in row["tasks"]]
    return {**row, "next": ", ".join(row["next"]), "outcome": "; ".join(outcomes)}


def _task_outcome(task: dict[str, Any]) -> str:
    if task["status"] == "failed":
        return f"failed: {task['error']}"
    if task["status"] == "paused":
        return f"asks: {_text(task['interrupts'])}"
    return _text(dict(task["writes"]))


def _entries(args: argparse.Namespace) -> None:
    from sharedgraph.storage.items import shared_entry

    with open_database(args, "Store") as store:
        rows = [
            shared_entry(record, _plain(record.value)) for record in store.shared_records(dict(args.scope))
        ]
    _show(args, rows, ("scope", "key", "name", "updated_at", "value"))


def _plain(data: bytes) -> Any:
    """A value in its stored form. Tags stay as they are, so no class is needed."""
    try:
        return json.loads(data)
    except (ValueError, TypeError) as error:
        raise StorageError(f"A stored value is damaged: {error}.") from error


def _start_of(data: bytes) -> Any:
    """As much of a value as a cell can show. Each step of a thread may have written a long one."""
    if len(data) <= _CELL_BYTES:
        return _plain(data)
    from pydantic_core import from_json

    return from_json(data[:_CELL_BYTES].decode(errors="ignore"), allow_partial="trailing-strings")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _show(
    args: argparse.Namespace,
    rows: list[dict[str, Any]],
    columns: Sequence[str],
    summarise: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> None:
    if args.json:
        print(json.dumps(rows, indent=2))
        return
    table = [[name.upper() for name in columns]]
    table += [[_cell(name, row[name]) for name in columns] for row in map(summarise, rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(column: str, value: Any) -> str:
    text = value[:19] + "Z" if column.endswith("_at") else _text(value)
    if len(text) > _CELL and not column.endswith("_id"):
        text = text[: _CELL - 3] + "..."
    return printable(text)
