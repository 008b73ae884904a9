"""Finds the graphs that a node's code refers to, without running any of it.

A thread needs its owner from its first run, though the graph that names the owner's keys may not be
called until a later one.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from sharedgraph.engine.action import Native

_DEPTH = 6
_TABLES = (dict, list, tuple)
_WIDEST = 64  # A larger table is data rather than graphs, and so is one inside another.


def reachable(roots: Iterable[Any]) -> list[Any]:
    found: dict[int, Any] = {}
    level = [part for root in roots for part in (root, *_attributes(root))]
    for _ in range(_DEPTH):
        fresh = {id(thing): thing for thing in level if id(thing) not in found}
        found.update(fresh)
        level = [part for thing in fresh.values() for part in _parts(thing)]
    return list(found.values())


def _parts(thing: Any) -> Iterable[Any]:
    cls = type(thing)  # Unlike `isinstance`, this wakes no proxy.
    if cls is FunctionType:
        held = [thing.__globals__.get(name) for name in _names(thing.__code__)]
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # It has no value yet.
                held.append(cell.cell_contents)
        return [*held, *(thing.__defaults__ or ())]
    if cls is MethodType:
        return [thing.__func__, thing.__self__, *_attributes(thing.__self__)]
    if cls is partial:
        return [thing.func, *thing.args, *thing.keywords.values()]
    if cls in _TABLES and len(thing) <= _WIDEST:
        items = list(thing.values() if cls is dict else thing)
        return [item for item in items if type(item) not in _TABLES]
    return thing.parts() if issubclass(cls, Native) else ()


def _attributes(thing: Any) -> Iterable[Any]:
    return () if isinstance(thing, Native) else list(getattr(thing, "__dict__", {}).values())


def _names(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if type(each) is CodeType for name in _names(each)]
    return [*code.co_names, *inner]
