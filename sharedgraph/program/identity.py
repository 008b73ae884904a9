"""Tells whether a graph is the one that a saved call was made to, perhaps by another process.

- A graph has *names*: its own, its nodes' and their functions'. Those of one factory have the same names.
- It also has a *definition*: its functions' code with the plain values that are bound to it, and the
  *setup* of its built-in nodes, such as an agent's prompt.
- A deploy may change either, and so may a request that builds its own graph. So a difference proves nothing,
  unless this process has the saved graph beside it.
"""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property, partial
from itertools import count
from types import CodeType, FunctionType, MethodType
from typing import Any, Protocol
from weakref import WeakSet

from sharedgraph.codec.digests import digest
from sharedgraph.program.callables import Action, Native
from sharedgraph.state.schema import Key
from sharedgraph.storage.store import BaseStore

_PLAIN = (str, int, float, Enum)
_DEPTH = 4  # Of functions that hold functions.

_alive: "WeakSet[Identity]" = WeakSet()
_alive_lock = threading.Lock()
_ticks = count()
_last_start = -1  # The tick at which a run last began.


def note_run_start() -> None:
    """Graphs that are compiled with no run between them belong together, as those of one module do."""
    global _last_start
    _last_start = next(_ticks)


class Likeness(Enum):
    """How a graph relates to that of a saved call."""

    SAME = auto()  # That includes a later version with a node in common.
    OTHER = auto()
    OTHER_NAMES = auto()  # It is another graph, or a deploy has renamed all of it.
    OTHER_BUILD = auto()  # A node has built it otherwise than before, on purpose or after a deploy.
    OTHER_SETUP = auto()  # A node has built the same agent with another prompt, model or tools.


class _Node(Protocol):
    action: Action | None


class Identity:
    """What one compiled graph is known by.

    It also has the graph's `shared` keys and own `store`, for the pending writes of a saved call.
    """

    def __init__(
        self,
        name: str,
        nodes: Mapping[str, _Node],
        shared: Sequence[Key],
        store: BaseStore | None,
        is_built_by_node: bool,
    ) -> None:
        self.shared = shared
        self.store = store
        self._name = name
        self._nodes = nodes
        self._is_built_by_node = is_built_by_node
        self._compiled_at = next(_ticks)
        self._compiled_after = _last_start
        self._saved_at: int | None = None  # When a call to it was first saved.
        with _alive_lock:
            _alive.add(self)

    def _sources(self) -> dict[str, Any]:
        return {name: node.action.source for name, node in self._nodes.items() if node.action}

    @cached_property
    def names(self) -> list[str]:
        """A digest for each node."""
        return [_digest_names(self._name, node, source) for node, source in self._sources().items()]

    @cached_property
    def _definition(self) -> str:
        """A digest of its code, then a space, then a digest of its setup."""
        code: list[Any] = []
        setup: list[Any] = []
        for source in self._sources().values():
            part = setup if isinstance(source, Native) else code
            part.append(list(_traits(source, _DEPTH)))
        return " ".join(digest(ascii(part).encode())[:12] for part in (code, setup))

    def texts_from_node(self) -> list[str]:
        """The texts in its definition, such as a prompt, if a node has built it."""
        sources = self._sources().values() if self._is_built_by_node else ()
        return [each for source in sources for each in _traits(source, _DEPTH) if isinstance(each, str)]

    def definition_to_save(self) -> str:
        if self._saved_at is None:
            self._saved_at = next(_ticks)
        return self._definition

    def compare(self, names: list[str], definition: str) -> Likeness:
        """Compare it with what a call has saved. An earlier release saved no `definition`."""
        if names == self.names and definition in ("", self._definition):
            return Likeness.SAME
        for each in () if self._is_built_by_node else graphs_named(names, definition):
            if each.names == names and each._definition == definition and self._stands_beside(each):
                return Likeness.OTHER
        if set(names).isdisjoint(self.names):
            return Likeness.OTHER_NAMES
        if not (self._is_built_by_node and definition):
            return Likeness.SAME
        if names == self.names and definition.split()[0] == self._definition.split()[0]:
            return Likeness.OTHER_SETUP
        return Likeness.OTHER_BUILD

    def _stands_beside(self, other: "Identity") -> bool:
        """Whether the program has both. If not, `other` may be another request's, and not yet freed."""
        if self._compiled_after == other._compiled_after:
            return True
        return other._saved_at is not None and self._compiled_at < other._saved_at


def graphs_named(names: list[str], definition: str) -> list[Identity]:
    """The graphs of this process that a saved call may have been to, the likeliest last."""
    with _alive_lock:
        alive = list(_alive) if names else []
    found = [each for each in alive if not set(names).isdisjoint(each.names)]
    return sorted(found, key=lambda each: (each._definition == definition, each._compiled_at))


def graphs_with_nodes(nodes: Collection[str]) -> list[Identity]:
    """As `graphs_named`, for a call that release 0.1.0 saved. Only the nodes that were due tell its graph."""
    with _alive_lock:
        alive = list(_alive) if nodes else []
    found = [each for each in alive if all(node in each._nodes for node in nodes)]
    return sorted(found, key=lambda each: each._compiled_at)


def _digest_names(graph: str, node: str, source: Any) -> str:
    """A lambda has no name, so its constants stand in."""
    names: list[Any] = [graph, node, getattr(source, "__name__", "")]
    if names[-1] == "<lambda>":
        names += [each for each in source.__code__.co_consts if not isinstance(each, (CodeType, frozenset))]
    return digest(ascii(names).encode())[:8]


def _traits(value: Any, depth: int) -> Iterator[Any]:
    """What defines a function or a value that it holds, the same in every process."""
    if isinstance(value, _PLAIN):
        yield value
    elif depth:
        for part in _parts(value):
            yield from _traits(part, depth - (not isinstance(part, (tuple, CodeType))))


def _parts(value: Any) -> Sequence[Any]:
    """What a list holds, and an object below its own fields, is left out. It is mostly state that changes."""
    if isinstance(value, tuple):
        return value
    if isinstance(value, CodeType):
        return value.co_code.hex(), *value.co_names, *value.co_consts
    if isinstance(value, FunctionType):
        bound = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values(), *closure_values(value))
        return value.__module__, value.__qualname__, value.__code__, *bound
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, Native):
        return value.definition()
    if isinstance(value, type):
        return value.__module__, value.__qualname__
    if isinstance(value, list):
        return [each for each in value if isinstance(each, FunctionType)]
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    values = list(dict.values(fields)) if isinstance(fields, dict) else []  # A state is not read by this.
    return type(value), *[each for each in values if isinstance(each, (*_PLAIN, FunctionType))]


def closure_values(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable is not set yet.
            continue
