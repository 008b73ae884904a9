"""Works out the ids that JS files a task's writes under: hashes of how the task came to be due."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from sharedgraph.porting.importer import early_releases
from sharedgraph.porting.importer.ids import uuid5
from sharedgraph.porting.importer.steps import SENDS, Step

PULL = "__pregel_pull"
PUSH = "__pregel_push"

_stringify = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def node_task_ids(step: Step, name: str, fired: list[str], places: range) -> Iterator[str]:
    """The ids that a release may have given to a node's task, the likeliest first."""
    for channel in fired:
        yield _task_id(step, step.js.ns, name, PULL, [channel])
    if step.js.format < 4:
        if len(fired) > 1:
            yield _task_id(step, step.js.ns, name, PULL, sorted(fired))
        yield from _early_task_ids(step, name, sorted(fired), places)


def send_task_ids(step: Step, name: str, place: int) -> Iterator[str]:
    yield _task_id(step, step.js.ns, name, PUSH, str(place))
    yield from _early_task_ids(step, name, [SENDS], [place])


def called_task_id(step: Step, caller_ns: str, caller_path: list[Any], name: str, place: int) -> str:
    """The id of a call of `task()`, which is its caller's call at this place."""
    return _task_id(step, caller_ns, name, PUSH, caller_path, place)


def js_ns(above: str, part: str) -> str:
    return f"{above}|{part}" if above else part


def _early_task_ids(step: Step, name: str, triggers: list[str], places: Iterable[int]) -> Iterator[str]:
    """The first releases of 0.2 hash a task's place in its step, which for a node is not saved."""
    if not early_releases.is_earliest(step.js):
        return
    for place in places:
        description = {
            "langgraph_step": step.js.metadata["step"] + 1,
            "langgraph_node": name,
            "langgraph_triggers": triggers,
            "langgraph_task_idx": place,
        }
        yield uuid5(step.js.id, _stringify([js_ns(step.js.ns, name), description]))


def _task_id(step: Step, ns: str, name: str, *cause: Any) -> str:
    number = str(step.js.metadata["step"] + 1)
    return uuid5(step.js.id, _stringify([js_ns(ns, name), number, name, *cause]))
