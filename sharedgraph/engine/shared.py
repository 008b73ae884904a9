"""A run's shared entries, and the views of the state that its nodes get."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from sharedgraph.codec import decode, encode
from sharedgraph.codec.digests import digest
from sharedgraph.concurrency.host import Host
from sharedgraph.engine.call import Call
from sharedgraph.errors import ConfigError
from sharedgraph.program.model import Program
from sharedgraph.scope import require_scope, scope_of
from sharedgraph.state.entries import Entries, dump_entry, load_entry
from sharedgraph.state.entry_cache import load_entries
from sharedgraph.state.handouts import (
    HOLDERS,
    Handout,
    Handouts,
    Placeholder,
    fill,
    has_placeholders,
    names_to_load,
)
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.lazy import LazyEntries, Reader, SharedEntries
from sharedgraph.state.merge import Validate
from sharedgraph.state.message_list import with_own_stand_ins
from sharedgraph.state.plans import Copier
from sharedgraph.state.schema import Key, Schema
from sharedgraph.state.stand_ins import UNHELD, count_references
from sharedgraph.state.view import StateView, fork, is_flat, isolated, peek, view_of
from sharedgraph.storage.items import check_size
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.scope_tokens import need_token, token_place
from sharedgraph.storage.store_backend import Change

Latest: TypeAlias = dict[Namespace, Entries]
"""The entries that a run or any of its subgraphs read or wrote last."""

_EMPTY: Mapping[Any, Any] = {}


class SharedState:
    """The shared entries that one run can see.

    `entries` are those of its own shared keys. `lent` are those of a graph around it, which it declares as
    a plain key: its state holds placeholders for them. `keys` and `validate` are the program's, made able
    to work on those placeholders. `lazy` are those of either kind that load on demand.
    """

    __slots__ = (
        "_computed_keys",
        "_digests",
        "_latest",
        "copier",
        "entries",
        "handouts",
        "keys",
        "lazy",
        "lent",
        "scope",
        "tokens",
        "validate",
    )

    def __init__(self, program: Program, outer: "SharedState | None") -> None:
        self.scope: Mapping[str, str] = _EMPTY
        self.entries: Mapping[str, Entries] = _EMPTY
        self.lent: Mapping[str, Entries] = _EMPTY
        self.lazy: Mapping[str, LazyEntries] = _EMPTY
        self.tokens: Mapping[str, str] = _EMPTY  # By key, where its scope does not own the thread.
        self.keys: Mapping[str, Key] = program.keys
        self.validate: Validate | None = program.validate
        # Below a graph that has no entries, each subgraph keeps track of its own.
        self.handouts: Handouts = outer.handouts if outer and (outer.entries or outer.lent) else Handouts()
        self._latest: Latest = outer._latest if outer else {}
        self.copier: Copier = outer.copier if outer else Copier()
        self._computed_keys: set[str] = outer._computed_keys if outer else set()  # With its subgraphs'.
        self._computed_keys |= program.computed_keys
        self._digests: dict[Any, str] = {}  # By the arguments of `digest_of`.
        if outer and (outer.entries or outer.lent):
            self._borrow({**outer.lent, **outer.entries})

    def _borrow(self, visible: Mapping[str, Entries]) -> None:
        keys = dict(self.keys)
        self.lent = {name: each for name, each in visible.items() if name in keys and not keys[name].shared}
        for name in self.lent:
            if reducer := keys[name].reducer:
                keys[name] = replace(keys[name], reducer=partial(self._reduce_lent, name, reducer))
        self.keys = keys
        self._find_lazy()
        if self.lent and self.validate:
            self.validate = partial(self._validate_lent, self.validate)

    def _reduce_lent(self, name: str, reducer: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        sides = self.expose({name: left})[name], self.expose({name: right})[name]
        return self.handouts.strip(reducer(*sides), self.lent[name])

    def _validate_lent(self, validate: Validate, values: dict[str, Any], written: Iterable[str]) -> Any:
        held = [name for name in self.lent if has_placeholders(values.get(name))]
        filled = {name: copy_value(fill(values[name], self.lent[name])) for name in held}
        converted = validate({**values, **filled}, written)
        return {name: value for name, value in converted.items() if name not in held}

    # Loading

    async def load(
        self,
        call: Call,
        host: Host,
        scope: Mapping[str, str] | None,
        owner: Mapping[str, str] | None,
        reads: bool,
    ) -> None:
        """Read the entries of the call's scope, or of this one. Unless it `reads`, `reload` must follow.

        `owner` is that of a saved thread whose graph chooses its own owner keys.
        """
        program = call.program
        self.scope = call.scope(program.scope_keys) if scope is None else scope
        empty = {}
        for key in program.shared:
            assert key.shared
            require_scope(key.shared.scope, self.scope)
            if call.store is None:
                raise ConfigError(
                    f'The shared key "{key.name}" needs a store. '
                    "Pass store= to compile, such as MemoryStore()."
                )
            namespace = key.shared.namespace(key.name, self.scope)
            check_size(namespace)
            empty[key.name] = Entries(key, namespace)
        self.entries = empty
        if owner is not None:
            await self._read_tokens(call, host, owner)
        if reads:
            await self.reload(call, host)

    async def _read_tokens(self, call: Call, host: Host, owner: Mapping[str, str]) -> None:
        store = call.store
        tokens = {}
        for name, entries in self.entries.items():
            assert store
            if not scope_of(entries.namespace).keys() <= owner.keys():
                place = token_place(entries.namespace)
                check_size(place)
                tokens[name] = await host.storage(store.blocking, need_token, store, place)
        self.tokens = tokens

    async def reload(self, call: Call, host: Host) -> None:
        self._set(await self.read(call, host))

    async def read(self, call: Call, host: Host) -> dict[str, Entries]:
        """The entries as the store has them now."""
        found: dict[str, Entries] = {}
        for entries in self.entries.values():
            key = entries.key
            namespace = entries.namespace
            assert key.shared and call.store
            if key.shared.lazy:
                found[key.name] = LazyEntries(key, namespace, call.store)
            else:
                # Entries that are decoded already are reused, or each subgraph would decode them all.
                earlier = self._latest.get(namespace)
                found[key.name] = await load_entries(host, call.store, key, namespace, earlier)
        return found

    async def load_placeholders(self, host: Host, saved: Sequence[Any]) -> None:
        """Load the lazy entries that a saved state or `Send` argument names, before a node needs them."""
        for name, entries in self.lazy.items():
            held = [_value_in(each, name) for each in saved]
            await load_lazily(host, entries, [entry for value in held for entry in names_to_load(value)])

    async def keep_unknown_fields(self, host: Host, changes: Sequence[Change]) -> None:
        """Do for a lazy, typed entry that is overwritten unread what `dump_entry` does for any other."""
        for entries in self.lazy.values():
            key = entries.key
            for change in changes if key.adapter else ():
                name = change.key
                is_blind = change.namespace == entries.namespace and entries.lacks([name])
                if is_blind and change.value and not change.compute:
                    store = entries.store
                    if record := await host.storage(store.blocking, store.fetch, change.namespace, name):
                        change.value = dump_entry(
                            key, load_entry(key, name, change.value), name, record.value
                        )

    def apply(self, changes: Sequence[Change]) -> None:
        """Follow changes that the store has made."""
        self._set({name: each.after(changes) for name, each in self.entries.items()})

    def _set(self, entries: dict[str, Entries]) -> None:
        self.entries = entries
        self._digests = {}
        for each in entries.values():
            self._latest[each.namespace] = each
        self._find_lazy()

    def _find_lazy(self) -> None:
        lazy = {}
        for name, each in self._visible():
            if isinstance(each, LazyEntries):
                lazy[name] = each
        self.lazy = lazy

    def _visible(self) -> Iterable[tuple[str, Entries]]:
        return (*self.entries.items(), *self.lent.items()) if self.lent else self.entries.items()

    def forget_handouts(self) -> None:
        """The outermost graph has completed a step, so nothing that it gave out can come back."""
        if self.handouts.has_given:
            self.handouts = Handouts()

    # Telling whether they have changed

    @property
    def has_entries(self) -> bool:
        return bool(self.entries or self.lent)

    def has_entry(self, name: str) -> bool:
        return any(name in entries.stored for _, entries in self._visible())

    def digests_for(self, reader: Reader, earlier: str) -> tuple[str, str]:
        """Two digests for a task's row: one that guards its answers, and one that guards its saved calls.

        The first is of all its entries. A read in C may go unnoticed, and asking again does no harm.
        Calling again may, so the second is only of the keys that it has read, with its subgraphs' writes.
        A key that the `earlier` one covers still counts, since this attempt may not have come as far.
        """
        names = (*self.entries, *self.lent)
        unread = self._unread_by(reader)
        if earlier:
            unread.intersection_update(_keys_left_out(earlier))
        left_out = tuple(sorted(unread))
        visible = {**self.entries, **self.lent}
        latest = {name: self._latest.get(each.namespace, each) for name, each in visible.items()}
        left = self.digest_of(names, left_out) if latest == visible else _digest_entries(latest, left_out)
        return self.digest_of(names), left

    def note_dumps(self, reader: Reader, texts: Iterable[bytes]) -> None:
        """Count as read each key whose JSON is in the texts that `reader` has given to graphs.

        A serializer in C, such as `orjson.dumps(state)`, looks no key up. Its output is the only sign.
        """
        unread = self._unread_by(reader)
        for text in texts if unread else ():
            for name, entries in self._visible():
                if name in unread and _has_dump(text, name, entries):
                    self.handouts.note_read(reader, name)

    def _unread_by(self, reader: Reader) -> set[str]:
        return {*self.entries, *self.lent} - self.handouts.keys_read_by(reader) - self.lazy.keys()

    def has_changed(self, saved: str) -> bool:
        """Whether the entries differ from those of which `digests_for` gave this digest."""
        if not self.has_entries:
            return saved != ""
        return saved != self.digest_of((*self.entries, *self.lent), _keys_left_out(saved))

    def digest_of(self, names: tuple[str, ...], left_out: tuple[str, ...] = ()) -> str:
        if (names, left_out) not in self._digests:
            visible = {name: entries for name in names if (entries := self.of(name))}
            self._digests[names, left_out] = _digest_entries(visible, left_out)
        return self._digests[names, left_out]

    # Giving values to users' code, and taking them back

    def of(self, name: str) -> Entries | None:
        return self.entries.get(name) or self.lent.get(name)

    def view(
        self,
        schema: Schema,
        values: dict[str, Any],
        reader: Reader,
        entries: Mapping[str, Entries] | None = None,
    ) -> Any:
        """The state as a node or a router with this schema gets it."""
        if len(schema.keys) != len(self.keys):
            values = only(values, schema.keys)
        if self.entries or self.lent:
            return self._view_with_entries(schema, values, reader, entries or self.entries)
        if schema.cls is None:
            return isolated(values, self.copier)
        return schema.build(self.copier.copy_all(values))

    def _view_with_entries(
        self, schema: Schema, values: dict[str, Any], reader: Reader, entries: Mapping[str, Entries]
    ) -> Any:
        if entries:
            values = values.copy()
            for name, each in entries.items():
                if name in schema.keys:
                    values[name] = Placeholder(each)
        view = self.expose(values, reader)
        if schema.cls is None:
            return view
        fields = dict(view)
        if self.lent and isinstance(self.validate, partial):
            # The class converts a lent key now, since only its placeholders were written.
            [validate] = self.validate.args
            held = [name for name in self.lent if has_placeholders(values.get(name))]
            unloaded: dict[str, Any] = {name: {} for name in held if type(fields[name]) is SharedEntries}
            converted = validate({**fields, **unloaded}, [name for name in held if name not in unloaded])
            for name in converted.keys() & held:
                self.handouts.note_copy(fields[name], converted[name], self.lent[name])
            fields.update({name: value for name, value in converted.items() if name not in unloaded})
        return schema.build(fields)

    def expose(self, values: dict[str, Any], reader: Reader | None = None) -> dict[str, Any]:
        """A dict of the state's own values for users' code, with entries in the place of placeholders."""
        if not (self.entries or self.lent):
            return isolated(values, self.copier)
        originals = dict(values)
        handouts = {}
        for name, entries in self._visible():
            if has_placeholders(values.get(name)):
                handout = handouts[name] = self.handouts.give(values[name], entries, reader)
                is_mapping = isinstance(entries, LazyEntries) and type(values[name]) is Placeholder
                originals[name] = handout() if is_mapping else fill(values[name], entries)
        return view_of(originals, handouts, self.copier)

    def for_caller(self, values: dict[str, Any]) -> dict[str, Any]:
        """The result of an outermost run: the state's own values, but for any that others may still read."""
        # A view that somebody has kept holds the copier, and so does a subgraph in the background.
        if count_references([self.copier], 0) > UNHELD + 1:
            return self.copier.copy_all(values)
        for name in self._computed_keys:
            if name in values:
                values[name] = self.copier.copy(name, values[name])
        return with_own_stand_ins(values)

    def fork(self, state: Any) -> Any:
        """A node's input, for one of several readers. Each may hand back the entries that it is given."""
        forked = fork(state)
        for name, entries in self._visible():
            given = _value_in(state, name)
            copied = _value_in(forked, name)
            if copied is not given:
                self.handouts.note_copy(given, copied, entries)
        return forked

    def show(self, values: dict[str, Any]) -> dict[str, Any]:
        """`expose`, for a stream."""
        view = self.expose(values)
        if self.lazy:
            hide_lazy_keys(view)
        return view

    def expose_argument(self, arg: Any, reader: Reader | None = None) -> Any:
        """The argument of a `Send`, for its node."""
        if type(arg) is dict:
            return self.expose(arg, reader) if self.entries or self.lent else isolated(arg, self.copier)
        arg = copy_value(arg)
        for name in self._keys_on(arg):
            object.__setattr__(arg, name, self.expose({name: getattr(arg, name)}, reader)[name])
        return arg

    def capture(self, arg: Any, copies: dict[int, Any]) -> Any:
        """The argument of a `Send` or the input of a subgraph, as the engine's own, with placeholders.

        `copies` serves several arguments that hold the same large value.
        """
        if type(arg) is StateView:
            return dict(self._capture_items(unread_items(arg, self), copies))
        if type(arg) is dict and is_flat(arg):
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
        return [name for name in (*self.entries, *self.lent) if type(getattr(arg, name, None)) in HOLDERS]


def only(values: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """The values of these keys, in their order."""
    return {name: values[name] for name in keys if name in values}


def _value_in(state: Any, name: str) -> Any:
    return peek(state, name) if isinstance(state, dict) else getattr(state, name, None)


def hide_lazy_keys(view: Any) -> Any:
    """Take the lazy keys out of a stream's view, since sending one would load all its entries."""
    for name in view.handouts if type(view) is StateView else ():
        if type(peek(view, name)) is SharedEntries:
            del view[name]
    return view


async def load_lazily(host: Host, entries: Entries, names: Iterable[str]) -> None:
    """See that these entries are loaded, as an eager key's all are."""
    if isinstance(entries, LazyEntries) and (lacking := entries.lacks(names)):
        await host.storage(entries.store.blocking, entries.load, lacking)


def unread_items(view: StateView, shared: SharedState) -> list[tuple[str, Any, bool]]:
    """A view's items, each with whether its value is still the state's own, and so needs no copy.

    Shared entries that were never read come as placeholders, where `shared` can make sense of those.
    The view of another run, such as a cached result, holds none of this run's own values.
    """
    items = []
    for name, value in dict.items(view):
        handout = view.handouts.get(name)
        if not view.is_unread(name):
            items.append((name, value, False))
        elif isinstance(handout, Handout) and shared.of(name):
            items.append((name, handout.value, True))
        else:
            items.append((name, value, view.copier is shared.copier))
    return items


def _digest_entries(visible: Mapping[str, Entries], left_out: tuple[str, ...]) -> str:
    """The keys that are `left_out` count only by their scope. Their names follow the digest."""
    if not visible:
        return ""
    parts = []
    for name, entries in visible.items():
        # Of a lazy key, each task keeps track of what it has read.
        stored = {} if name in left_out or isinstance(entries, LazyEntries) else entries.stored
        parts += [encode([entries.namespace, list(stored)]), *stored.values()]
    text = digest(b"\0".join(parts))
    return f"{text} {encode(list(left_out)).decode()}" if left_out else text


def _has_dump(text: bytes, key: str, entries: Entries) -> bool:
    """Whether the text has the key followed by its first entry's name, in stored or in sorted order."""
    if key.encode() not in text:
        return False
    if entries.stored:
        starts = [f'"{key}":{{"{name}":' for name in (next(iter(entries.stored)), min(entries.stored))]
    else:
        starts = [f'"{key}":{{}}']
    text = _without_layout(text)
    return any(_without_layout(start.encode(errors="replace")) in text for start in starts)


def _without_layout(json: bytes) -> bytes:
    """JSON less its indentation, and less the backslashes that it gains inside other JSON."""
    return json.replace(b"\\n", b"").translate(None, b"\\ \n")


def _keys_left_out(digest_text: str) -> tuple[str, ...]:
    _, _, names = digest_text.partition(" ")
    return tuple(decode(names.encode())) if names else ()
