"""Makes a large value cheaper to copy for its second reader, and for each one after that.

Most of a copy's time goes to finding the lists and dicts inside the value. Nobody edits the state's own
values, so a `Plan` finds them once. It then copies each level of nesting with a few loops that run in C.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import is_dataclass
from itertools import chain, compress, repeat
from operator import attrgetter, is_, setitem
from typing import Any, TypeAlias

from sharedgraph.codec.columns import MANY, exhaust, table_keys
from sharedgraph.codec.fields import is_bare_model, is_model
from sharedgraph.codec.instances import make_models, with_dict
from sharedgraph.state.isolation import ATOMS, copy_part, copy_value, is_copied_by_dict

Plan: TypeAlias = Callable[[], Iterable[Any]]  # Gives a copy of each of some values of one class.

_GIVEN = attrgetter("__pydantic_fields_set__")
_EXTRA = attrgetter("__pydantic_extra__")
_joined = chain.from_iterable


class Copier:
    """Copies the state's own values for the readers in one run and its subgraphs."""

    __slots__ = ("_latest", "_plans")

    def __init__(self) -> None:
        self._latest: dict[str, Any] = {}  # By key, the value that was read last.
        self._plans: dict[str, tuple[Any, Plan | None]] = {}  # The last that was read twice, with any plan.

    def clear(self) -> None:
        self._latest = {}
        self._plans = {}

    def copy_all(self, values: dict[str, Any]) -> dict[str, Any]:
        copied = values.copy()
        for name, value in values.items():
            if type(value) not in ATOMS:
                copied[name] = self.copy(name, value)
        return copied

    def copy(self, name: str, value: Any) -> Any:
        if self._latest.get(name) is not value:
            self._latest[name] = value
            return copy_value(value)
        planned, plan = self._plans.get(name, (None, None))
        try:
            if planned is not value:
                plan = _plan([value], type(value)) if _has_many(value) else None
                self._plans[name] = value, plan
            if plan:
                [copied] = plan()
                return copied
        except (_Repeated, RecursionError):  # It may contain itself, which `copy_value` allows for.
            self._plans[name] = value, None
        return copy_value(value)


class _Repeated(Exception):
    """One part is in the value twice. If it contains itself, each level could be larger than the last."""


def _has_many(value: Any) -> bool:
    """Whether a plan would pay. The first item of a short list stands for the others."""
    cls = type(value)
    if cls is list:
        return len(value) >= MANY or any(map(_has_many, value[:1]))
    if cls is dict:
        return len(value) >= MANY or any(map(_has_many, value.values()))
    return (is_model(cls) or is_dataclass(cls)) and _has_many(getattr(value, "__dict__", None))


def _plan(values: list[Any], cls: type) -> Plan:
    if cls is list or cls is dict:
        return _plan_containers(values, cls)
    if is_bare_model(cls) and not any(map(_EXTRA, values)):
        fields = _plan_containers(list(map(vars, values)), dict)
        given = list(map(_GIVEN, values))
        return lambda: make_models(cls, fields(), map(set.copy, given))
    if is_copied_by_dict(cls):
        fields = _plan_containers(list(map(vars, values)), dict)
        return lambda: map(with_dict, repeat(cls), fields())
    return lambda: map(copy_part, values)


def _plan_containers(containers: list[Any], cls: Any) -> Callable[[], list[Any]]:
    """Copy lists or dicts shallowly, and then replace those of their items that are not atoms.

    For `[{"id": 1}, {"id": 2, "tags": []}]`, the one nested item is at the place 1 and the key "tags".
    """
    if len(set(map(id, containers))) < len(containers):
        raise _Repeated
    nested = []
    for items, places, keys in _columns(containers, cls):
        kinds = set(map(type, items)) - ATOMS
        if not kinds:
            continue
        places, keys = list(places), list(keys)
        for kind in kinds:
            chosen = list(map(is_, map(type, items), repeat(kind)))
            inner = _plan(list(compress(items, chosen)), kind)
            nested.append((list(compress(places, chosen)), list(compress(keys, chosen)), inner))

    def copy_containers() -> list[Any]:
        copies = list(map(cls.copy, containers))
        for places, keys, inner in nested:
            exhaust(map(setitem, map(copies.__getitem__, places), keys, inner()))
        return copies

    return copy_containers


def _columns(containers: list[Any], cls: type) -> Iterator[tuple[list[Any], Iterable[int], Iterable[Any]]]:
    """Their items, with the place of each one's container and its key or index there.

    The rows of a table give a column for each key, since most of those hold only atoms. Others give one.
    """
    count = len(containers)
    if cls is dict and count >= MANY and (keys := table_keys(containers)):
        for key in keys:
            yield list(map(dict.get, containers, repeat(key))), range(count), repeat(key, count)
        return
    lengths = list(map(len, containers))
    yield (
        list(_joined(map(dict.values, containers) if cls is dict else containers)),
        _joined(map(repeat, range(count), lengths)),
        _joined(containers if cls is dict else map(range, lengths)),
    )
