"""Finds the graphs that a node's code refers to, without running any of it.

A thread needs its owner from its first run, though the graph that names the owner's keys may not be
called until a later one.
"""

import dis
import sys
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any

from sharedgraph.program.callables import Native

_FARTHEST = 2000  # How many objects are looked into beyond the nodes, nearest first.
_TABLES = (dict, list, tuple)
_WIDEST = 64  # A larger table is data rather than graphs, and so is one inside another.
_DATA = (str, bytes, int, float, bool, type(None))
_WRAPPED = frozenset({"__call__", "__wrapped__", "func", "afunc", "coroutine"})  # As tools hold their code.
_LIBRARIES = sys.stdlib_module_names | {"sharedgraph"}


def reachable(roots: list[Any]) -> list[Any]:
    found, seen = roots.copy(), set[object]()
    for thing in islice(found, len(roots) + _FARTHEST):
        for part in _parts(thing):
            key = (id(part.__func__), id(part.__self__)) if type(part) is MethodType else id(part)
            if key not in seen and type(part) not in _DATA:
                seen.add(key)
                found.append(part)
    return found


def _parts(thing: Any) -> Iterable[Any]:
    cls = type(thing)  # Unlike `isinstance`, this wakes no proxy.
    if cls is FunctionType:
        return _referred_to(thing, [])
    if cls is MethodType and type(thing.__func__) is FunctionType:
        return _referred_to(thing.__func__, [thing.__self__])
    if cls is partial:
        return [thing.func, *thing.args, *thing.keywords.values()]
    if cls in _TABLES:
        items = list(thing.values() if cls is dict else thing) if len(thing) <= _WIDEST else ()
        return [item for item in items if type(item) not in _TABLES]
    return thing.parts() if Native in cls.__mro__ else _members(thing, _WRAPPED)


def _referred_to(function: FunctionType, selves: list[Any]) -> list[Any]:
    """Its closure, defaults and globals, and two levels of those of their attributes that it names."""
    held = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It has no value yet.
            held.append(cell.cell_contents)
    if str(function.__globals__.get("__name__")).partition(".")[0] in _LIBRARIES:
        return [*selves, *held]
    used = list(_named(function.__code__))
    names = {each.argval for each in used if each.opname != "LOAD_GLOBAL"}
    held += [function.__globals__.get(each.argval) for each in used if each.opname == "LOAD_GLOBAL"]
    held += function.__defaults__ or ()
    near = [member for each in (*selves, *held) for member in _members(each, names)]
    return [*held, *near, *[member for each in near for member in _members(each, names)]]


def _members(thing: Any, names: Set[str]) -> Iterator[Any]:
    classes = type(thing).__mro__[:-1]
    if type(thing) in _DATA or Native in classes or any(map(_is_proxy, classes)):
        return
    with suppress(AttributeError, TypeError):
        own = object.__getattribute__(thing, "__dict__")
        yield from [own[name] for name in sorted(own.keys() & names)]
    for cls in classes:
        for member in [vars(cls)[name] for name in sorted(vars(cls).keys() & names)]:
            yield MethodType(member, thing) if type(member) is FunctionType else member


def _is_proxy(cls: type) -> bool:
    return "__class__" in vars(cls) or type(vars(cls).get("__dict__")) is property


def _named(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions that use a global or an attribute."""
    for each in dis.get_instructions(code):
        if type(each.argval) is CodeType:
            yield from _named(each.argval)
        elif each.opcode in dis.hasname:
            yield each
