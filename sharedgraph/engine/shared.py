"""A run's shared entries, and the views of the state that its nodes get."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from sharedgraph.codec import encode
from sharedgraph.concurrency.host import Host
from sharedgraph.engine.call import Call
from sharedgraph.engine.digests import digest
from sharedgraph.errors import ConfigError
from sharedgraph.program.model import Program
from sharedgraph.scope import require_scope
from sharedgraph.state.entries import Entries
from sharedgraph.state.handouts import Handout, Handouts, Placeholder, fill, has_placeholders
from sharedgraph.state.isolation import ATOMS, StateView, copy_value, isolated, view_of
from sharedgraph.state.merge import Validate
from sharedgraph.state.schema import Key, Schema
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store import Change

Latest: TypeAlias = dict[Namespace, Entries]
"""The entries that a run or any of its subgraphs read or wrote last."""

_EMPTY: Mapping[Any, Any] = {}


class SharedState:
    """The shared entries that one run can see.

    `entries` are those of its own shared keys. `lent` are those of a graph around it, which it declares as
    a plain key: its state holds placeholders for them. `keys` and `validate` are the program's, made able
    to work on those placeholders.
    """

    __slots__ = ("_digest", "_latest", "entries", "handouts", "keys", "lent", "scope", "validate")

    def __init__(self, program: Program, outer: "SharedState | None") -> None:
        self.scope: Mapping[str, str] = _EMPTY
        self.entries: Mapping[str, Entries] = _EMPTY
        self.lent: Mapping[str, Entries] = _EMPTY
        self.keys: Mapping[str, Key] = program.keys
        self.validate: Validate | None = program.validate
        # Below a graph that has no entries, each subgraph keeps track of its own.
        self.handouts: Handouts = outer.handouts if outer and (outer.entries or outer.lent) else Handouts()
        self._latest: Latest = outer._latest if outer else {}
        self._digest: str | None = None
        if outer and (outer.entries or outer.lent):
            self._borrow({**outer.lent, **outer.entries})

    def _borrow(self, visible: Mapping[str, Entries]) -> None:
        keys = dict(self.keys)
        self.lent = {name: each for name, each in visible.items() if name in keys and not keys[name].shared}
        for name in self.lent:
            if reducer := keys[name].reducer:
                keys[name] = replace(keys[name], reducer=partial(self._reduce_lent, name, reducer))
        self.keys = keys
        if self.lent and self.validate:
            self.validate = partial(self._validate_lent, self.validate)

    def _reduce_lent(self, name: str, reducer: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        sides = self.expose({name: left})[name], self.expose({name: right})[name]
        return self.handouts.strip(reducer(*sides), self.lent[name])

    def _validate_lent(self, validate: Validate, values: dict[str, Any], written: Iterable[str]) -> Any:
        held = [name for name in self.lent if has_placeholders(values.get(name))]
        filled = {name: fill(values[name], self.lent[name]) for name in held}
        converted = validate({**values, **filled}, written)
        return {name: value for name, value in converted.items() if name not in held}

    # Loading

    async def load(self, call: Call, host: Host, scope: Mapping[str, str] | None = None) -> None:
        """Read the entries of the call's scope, or of this one."""
        program = call.program
        self.scope = call.scope(program.scope_keys) if scope is None else scope
        for key in program.shared:
            assert key.shared
            require_scope(key.shared.scope, self.scope)
            if call.store is None:
                raise ConfigError(
                    f'The shared key "{key.name}" needs a store. '
                    "Pass store= to compile, such as MemoryStore()."
                )
        await self.reload(call, host)

    async def reload(self, call: Call, host: Host) -> None:
        self._set(await self.read(call, host))

    async def read(self, call: Call, host: Host) -> dict[str, Entries]:
        """The entries as the store has them now."""
        found = {}
        for key in call.program.shared:
            assert key.shared and call.store
            namespace = key.shared.namespace(key.name, self.scope)
            stored = await host.storage(call.store.blocking, call.store.entries, namespace)
            # Entries that are decoded already are reused, or each subgraph would decode them all.
            earlier = self._latest.get(namespace)
            if earlier and (earlier.key.entry_type, earlier.key.shared) != (key.entry_type, key.shared):
                earlier = None
            found[key.name] = Entries(key, namespace, stored, earlier)
        return found

    def apply(self, changes: Sequence[Change]) -> None:
        """Follow changes that the store has made."""
        self._set({name: each.after(changes) for name, each in self.entries.items()})

    def _set(self, entries: dict[str, Entries]) -> None:
        self.entries = entries
        self._digest = None
        self._latest.update({each.namespace: each for each in entries.values()})

    def forget_handouts(self) -> None:
        """The outermost graph has completed a step, so nothing that it gave out can come back."""
        self.handouts = Handouts()

    # Telling whether they have changed

    def digest(self) -> str:
        """A digest of the entries that the run's nodes are given. It is empty if it has no such keys."""
        if self._digest is None:
            self._digest = _digest_entries([*self.entries.values(), *self.lent.values()])
        return self._digest

    def digest_of_latest(self) -> str:
        """`digest`, with what subgraphs have written since."""
        visible = [*self.entries.values(), *self.lent.values()]
        latest = [self._latest.get(each.namespace, each) for each in visible]
        return self.digest() if latest == visible else _digest_entries(latest)

    # Giving values to users' code, and taking them back

    def of(self, name: str) -> Entries | None:
        return self.entries.get(name) or self.lent.get(name)

    def view(
        self, schema: Schema, values: dict[str, Any], entries: Mapping[str, Entries] | None = None
    ) -> Any:
        """The state as a node or a router with this schema gets it."""
        keys = schema.keys
        if len(keys) != len(self.keys):
            values = {name: values[name] for name in keys if name in values}
        if self.entries:
            own = (entries or self.entries).items()
            values = {**values, **{name: Placeholder(each) for name, each in own if name in keys}}
        if not (self.entries or self.lent):
            return isolated(values) if schema.cls is None else schema.build(copy_value(values))
        view = self.expose(values)
        if schema.cls is None:
            return view
        fields = dict(view)
        if self.lent and isinstance(self.validate, partial):
            # The class converts a lent key now, since only its placeholders were written.
            [validate] = self.validate.args
            fields.update(
                validate(fields, [name for name in self.lent if has_placeholders(values.get(name))])
            )
        return schema.build(fields)

    def expose(self, values: dict[str, Any]) -> dict[str, Any]:
        """A dict of the state's own values for users' code, with entries in the place of placeholders."""
        if not (self.entries or self.lent):
            return isolated(values)
        originals = dict(values)
        handouts = {}
        for name, entries in (*self.entries.items(), *self.lent.items()):
            if has_placeholders(values.get(name)):
                originals[name] = fill(values[name], entries)
                handouts[name] = self.handouts.give(values[name], entries)
        return view_of(originals, handouts)

    def expose_argument(self, arg: Any) -> Any:
        """The argument of a `Send`, for its node."""
        if type(arg) is dict:
            return self.expose(arg) if self.entries or self.lent else isolated(arg)
        arg = copy_value(arg)
        for name in self._keys_on(arg):
            object.__setattr__(arg, name, self.expose({name: getattr(arg, name)})[name])
        return arg

    def capture(self, arg: Any, copies: dict[int, Any]) -> Any:
        """The argument of a `Send` or the input of a subgraph, as the engine's own, with placeholders.

        `copies` serves several arguments that hold the same large value.
        """
        if type(arg) is StateView:
            return dict(self._capture_items(unread_items(arg, self.of), copies))
        if type(arg) is dict and ATOMS.issuperset(map(type, arg.values())):
            return arg.copy()
        if type(arg) is dict:
            return dict(self._capture_items([(name, value, False) for name, value in arg.items()], copies))
        if names := self._keys_on(arg):
            arg = copy(arg)
            for name, value in self._capture_items([(n, getattr(arg, n), False) for n in names], copies):
                object.__setattr__(arg, name, value)
        return copy_value(arg)

    def _capture_items(
        self, items: Iterable[tuple[str, Any, bool]], copies: dict[int, Any]
    ) -> Iterator[tuple[str, Any]]:
        for name, value, is_own in items:
            if not is_own:
                if id(value) not in copies:
                    entries = self.of(name)
                    stripped = self.handouts.strip(value, entries) if entries else value
                    copies[id(value)] = value, copy_value(stripped)  # The value is kept, so that its id is.
                _, value = copies[id(value)]
            yield name, value

    def _keys_on(self, arg: Any) -> list[str]:
        """The attributes of an instance of a state class that may hold entries."""
        if isinstance(arg, tuple):
            return []
        return [name for name in (*self.entries, *self.lent) if type(getattr(arg, name, None)) is dict]


def unread_items(view: StateView, entries_of: Callable[[str], Entries | None]) -> list[tuple[str, Any, bool]]:
    """A view's items, each with whether its value is still the state's own, and so needs no copy.

    Shared entries that were never read come as placeholders, where `entries_of` can make sense of those.
    """
    items = []
    for name, value in dict.items(view):
        handout = view.handouts.get(name)
        if not view.is_unread(name):
            items.append((name, value, False))
        elif isinstance(handout, Handout) and entries_of(name):
            items.append((name, handout.value, True))
        else:
            items.append((name, value, True))
    return items


def _digest_entries(visible: Sequence[Entries]) -> str:
    if not visible:
        return ""
    parts = []
    for entries in visible:
        parts += [encode([entries.namespace, list(entries.stored)]), *entries.stored.values()]
    return digest(b"\0".join(parts))
