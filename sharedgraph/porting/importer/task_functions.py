"""Finds the port's `@task` functions, which no graph lists, and what JS may have called them.

JS saves a task's result under a hash of its name. So the importer guesses, and the hash confirms it.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from sharedgraph.graph.functional import TaskFunction
from sharedgraph.porting.renames import Renames
from sharedgraph.program.callables import Action
from sharedgraph.program.identity import closure_values
from sharedgraph.program.model import Program

_NOT_THE_APPS = {"sharedgraph", *sys.stdlib_module_names}


def tasks_of(program: Program | None, node: str) -> Mapping[str, Any]:
    """The type of the result of each task that a node can reach, by the task's name."""
    action = program.nodes[node].action if program and node in program.nodes else None
    return _tasks_reached(action) if action else {}


def js_spellings(name: str, renames: Renames) -> list[str]:
    """What JS may have called a task or an entrypoint of the port."""
    first, *rest = name.split("_")
    camel = first + "".join(word.capitalize() for word in rest)
    given = [js for js, python in renames.given.items() if python == name]
    return list(dict.fromkeys([*given, name, camel]))


@lru_cache(256)
def _tasks_reached(action: Action) -> dict[str, Any]:
    found = {}
    seen = {}
    todo = [action.source]
    while todo:
        each = todo.pop()
        if id(each) not in seen:
            seen[id(each)] = each
            todo += _referred_to(each)
            if isinstance(each, TaskFunction):
                found[each.name] = each.result_hint
    return found


def _referred_to(source: Any) -> list[Any]:
    """The values that a function's code names, and their attributes that it names."""
    if isinstance(source, TaskFunction):
        return [source.func]
    if isinstance(source, partial):
        return [source.func, *source.args, *source.keywords.values()]
    values = []
    if isinstance(source, MethodType):
        values.append(source.__self__)
        source = source.__func__
    if not isinstance(source, FunctionType) or str(source.__module__).partition(".")[0] in _NOT_THE_APPS:
        return []
    names = set(_names(source.__code__))
    values += [source.__globals__[name] for name in names & source.__globals__.keys()]
    values += closure_values(source)
    items = [item for value in values if type(value) is dict for item in value.values()]
    return [
        *values,
        *items,
        *[inspect.getattr_static(value, name, None) for value in values for name in names],
    ]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
