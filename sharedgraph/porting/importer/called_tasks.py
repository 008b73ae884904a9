"""Finds the tasks of the functional API that a node had called when its thread stopped.

JS files a task's writes under a hash of its name and its place among its caller's calls, and saves neither.
So each name that the port's function can call is tried at each place. JS saves no arguments either, and an
imported result is therefore for the task of that name in that place, as it is in JS.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from inspect import getclosurevars, isfunction, unwrap
from itertools import product
from typing import Any, NamedTuple

from sharedgraph.engine import make_label
from sharedgraph.graph.functional import TaskFunction
from sharedgraph.porting.importer.checkpoints import js_spellings, stringify
from sharedgraph.porting.importer.ids import uuid5
from sharedgraph.porting.importer.records import ThreadError
from sharedgraph.porting.importer.steps import JsTask, JsThread, Step, Writes
from sharedgraph.state.schema import Key
from sharedgraph.storage.addresses import CALLED_ROUND, round_key, subtask_key
from sharedgraph.storage.rows import TaskRow

_PUSH = "__pregel_push"
_SPARE_PLACES = 100  # For the tasks that were still running, and so left nothing.


class _Caller(NamedTuple):
    """A node's task or a called one: its namespace and path in JS, and its row here."""

    ns: str
    path: list[Any]
    row: TaskRow


def called_task_rows(thread: JsThread, task: JsTask, row: TaskRow) -> list[TaskRow]:
    """The rows of the tasks that this node's task had called. Their writes are taken from its step."""
    program = task.step.space.program
    node = program.nodes.get(task.node) if program else None
    if not (task.step.writes and node and node.action):
        return []
    functions = _tasks_reached_from(node.action.source)
    known = thread.channels.js_names.get((program, task.node))
    above = task.step.js.ns
    ids = [id for id, each in thread.tasks.items() if each is task]
    rows: list[TaskRow] = []
    for name, id in product([known] if known else js_spellings(thread, task.node), ids):
        caller = _Caller(f"{above}|{name}:{id}".removeprefix("|"), ["__pregel_pull", name], row)
        rows += _rows_under(thread, task.step, functions, caller)
    return rows


def _rows_under(
    thread: JsThread, step: Step, functions: Mapping[str, TaskFunction[..., Any]], caller: _Caller
) -> Iterator[TaskRow]:
    number = str(step.js.metadata["step"] + 1)
    names = [(js, name) for name in functions for js in js_spellings(thread, name)]
    for place, (js_name, name) in product(range(len(step.writes) + _SPARE_PLACES), names):
        if not step.writes:
            return
        ns = f"{caller.ns}|{js_name}"
        id = uuid5(step.js.id, stringify([ns, number, js_name, _PUSH, caller.path, place]))
        writes = step.writes.pop(id, None)
        if writes is None:
            continue
        if not writes.finished and any(id in each for each in thread.spaces):
            raise ThreadError("It is half way through a graph that a task calls. Let JS finish that call.")
        row = _row(thread, functions[name], writes, place, caller.row)
        if row.asked and row.asked == caller.row.asked:
            caller.row.asked = None  # It only repeats this task's interrupt.
        yield row
        yield from _rows_under(
            thread, step, functions, _Caller(f"{ns}:{id}", [_PUSH, caller.path, place, True], row)
        )


def _row(
    thread: JsThread, function: TaskFunction[..., Any], writes: Writes, place: int, caller: TaskRow
) -> TaskRow:
    channels = thread.channels
    label = make_label(place, function.name, "", None)._replace(name="")
    result = channels.update(Key(function.name, hint=function.result_hint), writes.result)
    key = subtask_key(round_key(caller.key, CALLED_ROUND), place)
    row = TaskRow(caller.ns, caller.checkpoint, key, "done", ((str(label), result),))
    if writes.finished:
        return row
    row.status = "paused" if writes.questions else "due"
    row.questions = tuple(writes.questions)
    row.asked = next((id for id, _ in writes.questions), None)
    row.answers = tuple(
        channels.plain("an answer", each) for each in (writes.answers.value if writes.answers else ())
    )
    return row


def _tasks_reached_from(source: Any) -> dict[str, TaskFunction[..., Any]]:
    """The tasks that a function names, itself or through the functions of its module and other tasks."""
    found: dict[str, TaskFunction[..., Any]] = {}
    seen = set()
    todo = [source]
    while todo:
        function = todo.pop()
        if id(function) in seen or not isfunction(function):
            continue
        seen.add(id(function))
        for value in _named_values(function):
            if isinstance(value, TaskFunction):
                found[value.name] = value
                todo.append(value.func)
            elif isfunction(value) and value.__module__ == function.__module__:
                todo.append(value)
    return found


def _named_values(function: Any) -> list[Any]:
    """A comprehension or a lambda has code of its own, so all the globals of the function's module count."""
    values = list(unwrap(function).__globals__.values())
    with suppress(ValueError):  # A cell that is still empty.
        values += getclosurevars(function).nonlocals.values()
    return values
