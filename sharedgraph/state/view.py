"""The dict in which users' code gets the state. It copies a value only when that value is read."""

import sys
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from typing import Any

from sharedgraph.codec.types import add_plain_form
from sharedgraph.state.isolation import ATOMS, add_copier, copy_value
from sharedgraph.state.plans import Copier

_SHORT_LIST = 16
_ABSENT = object()
_get_item = dict.__getitem__


class StateView(dict[str, Any]):
    """The state as users' code gets it: a dict that copies each value when it is first read.

    A node therefore pays only for the keys that it reads. Every method of `dict` that gives out a value
    is overridden, and so is `__iter__`, which makes `dict(view)` and `{**view}` go through `__getitem__`.
    """

    originals: Mapping[str, Any] = {}
    """The state's own values. A key whose value is still its original has not been read."""
    handouts: Mapping[str, Callable[[], Any]] = {}
    """For keys that hold shared entries, the function that makes the copy."""
    copier: Copier | None = None
    """That of its run, which makes the other copies."""

    def __getitem__(self, name: str) -> Any:
        value = _get_item(self, name)
        if type(value) not in ATOMS and value is self.originals.get(name):
            if handout := self.handouts.get(name):
                value = handout()
            else:
                value = self.copier.copy(name, value) if self.copier else copy_value(value)
            self[name] = value
        return value

    def is_unread(self, name: str) -> bool:
        return dict.get(self, name) is self.originals.get(name, _ABSENT)

    def fork(self) -> "StateView":
        """A view of its own for another reader."""
        forked = StateView()
        vars(forked).update(vars(self))
        for name, value in dict.items(self):
            forked[name] = value if self.is_unread(name) else copy_value(value)
        if may_be_read_unnoticed():
            forked._copy_ahead()
        return forked

    def _copy_ahead(self) -> None:
        """Leave none of the state's own values in it. Shared entries get a spare, and so stay unread."""
        spares = {}
        for name in self:
            if name not in self.handouts:
                self[name]
            elif self.is_unread(name) and type(self.originals[name]) is dict:
                spares[name] = copy_value(self.originals[name])
        self.update(spares)
        self.originals = {**self.originals, **spares}

    def __iter__(self) -> Iterator[str]:
        return dict.__iter__(self)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def setdefault(self, name: str, default: Any = None) -> Any:
        dict.setdefault(self, name, default)
        return self[name]

    def pop(self, name: str, *default: Any) -> Any:
        self.get(name)
        return dict.pop(self, name, *default)

    def popitem(self) -> tuple[str, Any]:
        self._read_all()
        return dict.popitem(self)

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        self._read_all()
        return dict.items(self)

    def values(self) -> ValuesView[Any]:  # type: ignore[override]
        self._read_all()
        return dict.values(self)

    def _read_all(self) -> None:
        for name in self:
            self[name]

    @property  # type: ignore[misc]
    def __class__(self) -> type["StateView"]:
        """Pydantic makes a dataclass of a dict without looking a key up, but asks for its class first.

        All keys then count as read. `model_validate` asks too, and is left out: it looks up those it needs.
        """
        caller = sys._getframe(1)
        is_pydantic = caller.f_globals.get("__name__", "").startswith("pydantic.")
        if is_pydantic and caller.f_code.co_name != "model_validate":
            self._read_all()
        return StateView

    def raw(self) -> dict[str, Any]:
        """A plain dict of its values, not to be edited. Its shared keys count as read."""
        for name in self.handouts if type(self.handouts) is dict else ():
            self.get(name)
        return dict(dict.items(self))

    def __repr__(self) -> str:
        return repr(self.raw())

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy or a pickle of it is a plain dict."""
        return dict, (dict(self),)


def view_of(
    originals: Mapping[str, Any],
    handouts: Mapping[str, Callable[[], Any]] | None = None,
    copier: Copier | None = None,
) -> StateView:
    """A view of values that nobody will edit."""
    view = StateView(originals)
    view.originals = originals
    view.copier = copier
    if handouts:
        view.handouts = handouts
    if may_be_read_unnoticed():
        view._copy_ahead()
    return view


def may_be_read_unnoticed() -> bool:
    """Whether a library is loaded that takes a dict's values in C, calls none of its methods, and keeps them.

    It would give out the state's own values, so a view then makes all its copies at once.
    """
    return "msgspec" in sys.modules or "immutables" in sys.modules


def isolated(originals: dict[str, Any], copier: Copier | None = None) -> dict[str, Any]:
    """A dict of these values for users' code. It is a plain one if copying costs less than a view."""
    copied = originals.copy()
    for name, value in originals.items():
        if type(value) not in ATOMS:
            if not _is_short_and_flat(value):
                return view_of(originals, None, copier)
            copied[name] = value.copy()
    return copied


def is_flat(mapping: dict[Any, Any]) -> bool:
    for value in mapping.values():  # noqa: SIM110 - `all` takes three times as long on a short dict.
        if type(value) not in ATOMS:
            return False
    return True


def _is_short_and_flat(value: Any) -> bool:
    return type(value) is list and len(value) <= _SHORT_LIST and ATOMS.issuperset(map(type, value))


def peek(state: Mapping[str, Any], name: str) -> Any:
    """A value of the state, or None, without the cost of a copy. Do not edit it or give it out."""
    return dict.get(state, name) if type(state) is StateView else state.get(name)


def fork(state: Any) -> Any:
    """A node's input, for one of several readers that must not see each other's edits."""
    return state.fork() if type(state) is StateView else copy_value(state)


add_copier(StateView, lambda view: copy_value(view.raw()))
add_plain_form(StateView, StateView.raw)
