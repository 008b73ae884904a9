"""Finds the calls of `task()` in a step that is unfinished.

JS saves neither the name nor the arguments of such a call. Its id is a hash of its caller, its name and its
place among the caller's calls. So each name that the port has is tried at each place.
"""

from typing import Any, NamedTuple

from sharedgraph.porting.importer.steps import Call, JsTask, JsThread
from sharedgraph.porting.importer.task_functions import js_spellings, tasks_of
from sharedgraph.porting.importer.task_ids import PUSH, called_task_id, js_ns
from sharedgraph.storage.addresses import CALLED_ROUND, round_key, subtask_key

_LONGEST_GAP = 64  # So many calls in a row may have left no write, because JS stopped while they ran.


class Caller(NamedTuple):
    """A task, with the namespace and the `path` that JS may have given it."""

    task: JsTask
    ns: str
    path: list[Any]


def add_called_tasks(thread: JsThread, caller: Caller) -> None:
    """Give a node's task the calls that it made, at any depth, out of the writes that no task has."""
    step = caller.task.step
    renames = thread.channels.renames
    hints = tasks_of(step.space.program, caller.task.node)
    # A rename also names a task that the node's code does not show.
    names = {js: name for name in [*renames.given.values(), *hints] for js in js_spellings(name, renames)}
    callers = [caller]
    while callers and step.writes:
        caller = callers.pop()
        place = 0
        end = _LONGEST_GAP
        while place < end and step.writes:
            for js_name, name in names.items():
                id = called_task_id(step, caller.ns, caller.path, js_name, place)
                if id in step.writes:
                    task = _add(thread, caller.task, id, name, Call(place, hints.get(name)))
                    ns = js_ns(caller.ns, f"{js_name}:{id}")
                    path = [PUSH, caller.path, place]
                    callers += [Caller(task, ns, path), Caller(task, ns, [*path, True])]  # By release.
                    end = place + 1 + _LONGEST_GAP
            place += 1


def _add(thread: JsThread, caller: JsTask, id: str, name: str, call: Call) -> JsTask:
    key = subtask_key(round_key(caller.key, CALLED_ROUND), call.place)
    task = JsTask(caller.step, key, name, caller.step.writes.pop(id), call=call)
    caller.called.append(task)
    thread.tasks[id] = task
    return task
