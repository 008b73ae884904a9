"""Applies a step's updates to the state.

With a saver, each key has a value and that value encoded, and the two always agree. Neither is ever
edited: `isolation.py` keeps the values from users' code, and a reducer that might edit gets a copy.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import is_
from typing import Any, NoReturn, Protocol, TypeAlias

from sharedgraph.codec import decode, encode, is_plain_dict
from sharedgraph.errors import InvalidUpdateError, SerializationError, SharedGraphError
from sharedgraph.state import conversations
from sharedgraph.state.isolation import ATOMS, are_equal, copy_value, encode_alike
from sharedgraph.state.message_list import MessageList, appended, blob_if_it_continues, peek_messages
from sharedgraph.state.reducers import Overwrite, only_adds
from sharedgraph.state.schema import Key, describe_invalid
from sharedgraph.storage.deltas import Blob, Ref, Unread, extend, pack
from sharedgraph.storage.rows import TYPES_KEY

Write: TypeAlias = tuple[str, Any, Blob | None]  # A key, its update, and that encoded if there is a saver.
Validate: TypeAlias = Callable[[dict[str, Any], Iterable[str]], dict[str, Any]]  # See `validate.py`.

_PLAIN = ATOMS | {list, dict}
_UNSET: Any = object()
_NONE: Mapping[str, SerializationError] = {}


class Update(Protocol):
    """What one task wrote."""

    @property
    def label(self) -> str: ...
    @property
    def writes(self) -> Sequence[Write]: ...
    @property
    def unchanged(self) -> Sequence[str]: ...


class Upgrader(Protocol):
    """Brings saved values to the types that their keys have now."""

    stamps: str  # What a checkpoint has to record of those types, if anything.
    reads_messages: bool  # The state's class validates a whole conversation at each step.

    def outdated(self, stamps: str | None) -> Iterable[str]:
        """The keys that may have had another type in a checkpoint with these stamps."""

    def upgrade(self, name: str, values: dict[str, Any]) -> Any: ...


class Rejected(Exception):
    """Carries `error` to the engine, with the updates that caused it."""

    def __init__(self, error: SharedGraphError, culprits: Iterable[Update]) -> None:
        self.error = error
        self.culprits = list(dict.fromkeys(culprits))

    def raise_error(self) -> NoReturn:
        """Raise the error with its own cause, and with no word of this carrier in its traceback."""
        raise self.error from self.error.__cause__


_Reductions: TypeAlias = list[tuple[Update, Any, Blob | None]]  # A step's updates to one reducer key.


class State:
    """The values between two steps. `blobs` is None without a saver.

    `unreadable` has the error of each saved value that no longer loads. Such a value can only be replaced.
    """

    __slots__ = ("blobs", "unreadable", "values")

    def __init__(
        self,
        values: dict[str, Any],
        blobs: dict[str, Blob] | None,
        unreadable: Mapping[str, SerializationError] = _NONE,
    ) -> None:
        self.values = values
        self.blobs = blobs
        self.unreadable = unreadable

    @classmethod
    def load(
        cls,
        keys: Mapping[str, Key],
        refs: Mapping[str, Ref] | None,
        upgrader: Upgrader | None = None,
        for_run: bool = False,
        load_messages: Callable[[Ref, str], Any] | None = None,
    ) -> "State":
        """Saved values, and defaults for the rest. A key that is no longer declared is carried along.

        `for_run` keeps a long conversation decoded for the next run, unless all of it is read anyway.
        `load_messages` decodes the keys that hold messages, unless an upgrade may have to read them.
        """
        blobs: dict[str, Blob] = {}
        for name, ref in refs.items() if refs else ():
            blobs[name] = ref, ref if type(ref) is bytes else Unread(ref)
        state = cls({}, None if refs is None else blobs)
        for name, key in keys.items():
            for former in key.aliases if name not in blobs else ():
                if former in blobs and former not in keys:
                    blobs[name] = blobs.pop(former)
            if key.untracked:
                blobs.pop(name, None)  # An earlier version of the graph saved it.
                if key.default:
                    state.values[name] = key.default()
            elif name in blobs and not key.shared:
                ref, data = blobs[name]
                what = f'the key "{name}"'
                try:
                    if isinstance(ref, bytes):
                        state.values[name] = decode(ref, what)
                    elif key.holds_messages and for_run and not (upgrader and upgrader.reads_messages):
                        state.values[name], blobs[name] = conversations.load(ref, what)
                    elif key.holds_messages and load_messages and not upgrader:
                        state.values[name] = load_messages(ref, what)
                    else:
                        state.values[name] = decode(bytes(data), what)
                except SerializationError as error:
                    state._give_up_on(name, error)
            elif key.default:
                state._set(name, copy_value(key.default()))
        if upgrader and refs is not None:
            state._upgrade(upgrader, blobs, is_new=not refs)
        return state

    def _upgrade(self, upgrader: Upgrader, blobs: dict[str, Blob], is_new: bool) -> None:
        stamps = decode(bytes(blobs[TYPES_KEY][1])) if TYPES_KEY in blobs else None
        for name in () if is_new else upgrader.outdated(stamps):
            if name not in self.values:
                continue
            try:
                upgraded = upgrader.upgrade(name, self.values)
                if upgraded is not self.values[name]:
                    self._set(name, upgraded)
            except SerializationError as error:
                self._give_up_on(name, error)
        # The old stamps stay while a value has yet to be replaced.
        if upgrader.stamps and upgrader.stamps != stamps and not self.unreadable:
            blobs[TYPES_KEY] = pack(encode(upgrader.stamps))

    def _give_up_on(self, name: str, error: SerializationError) -> None:
        self.values.pop(name, None)
        self.unreadable = {**self.unreadable, name: error}

    def require_readable(self, names: Iterable[str] | None = None) -> None:
        """Raise if one of these values, or by default any, no longer loads."""
        for name in self.unreadable if names is None else self.unreadable.keys() & names:
            error = self.unreadable[name]
            raise SerializationError(
                f'{error} Or replace the value: update_state(config, {{"{name}": Overwrite(...)}}).'
            ) from error.__cause__

    def replacing(self, values: Mapping[str, Any]) -> "State":
        """A new state in which these keys have these values."""
        new = State(self.values.copy(), self.blobs and self.blobs.copy(), self.unreadable)
        for name, value in values.items():
            new._set(name, value)
        return new

    def refs(self) -> dict[str, Ref]:
        refs = {}
        for name, (ref, _) in self.blobs.items() if self.blobs else ():
            refs[name] = ref
        return refs

    def _set(self, name: str, value: Any, blob: Blob | None = None) -> None:
        self.values[name] = value
        if self.blobs is not None:
            self.blobs[name] = blob or pack(encode(value, f'the key "{name}"'), self.blobs.get(name))

    def merge(
        self,
        keys: Mapping[str, Key],
        updates: Sequence[Update],
        validate: Validate | None,
        preview: bool = False,
    ) -> "State":
        """A new state with `updates` applied in order, or `Rejected`.

        A `preview` is for a router while other tasks run: it is not encoded, and is merged again later.
        """
        new = State(self.values.copy(), None if self.blobs is None or preview else self.blobs.copy())
        writers: dict[str, Update] = {}
        reductions: dict[str, _Reductions] = {}
        contested: tuple[str, ...] = ()
        for update in updates:
            for name, value, blob in update.writes:
                if keys[name].reducer is not None:
                    reductions.setdefault(name, []).append((update, value, blob))
                elif name in writers:
                    if name not in contested:
                        contested += (name,)
                else:
                    writers[name] = update
                    new.values[name] = value
                    if blob and new.blobs is not None:
                        new.blobs[name] = blob
        if contested:
            for name in contested:
                self._settle(new, keys[name], updates)
        for name in reductions:
            self._apply_reducer(new, keys[name], reductions[name])
        if self.unreadable:
            new.unreadable = self._unreadable_in(new)
        if validate:
            self._validate(new, keys, validate, updates, [*writers, *reductions])
        return new

    def _unreadable_in(self, new: "State") -> Mapping[str, SerializationError]:
        return {name: error for name, error in self.unreadable.items() if name not in new.values}

    def _apply_reducer(self, new: "State", key: Key, items: _Reductions) -> None:
        name = key.name
        try:
            if key.merges_dicts and self._merge_dicts(new, name, items):
                return
            if (key.joins_lists or key.holds_messages) and self._append(new, key, items):
                return
            if key.only_reads and _are_plain(self.values.get(name), items):
                value = self._reduce(key, items, may_edit=False)
                new._set(name, value, self._known_blob(name, value, items) if new.blobs else None)
            else:
                new._set(name, self._reduce(key, items, may_edit=not key.holds_messages))
        except SerializationError as error:
            raise Rejected(error, [update for update, _, _ in items]) from None
        _, _, written = items[-1]
        if written and new.blobs and new.blobs[name][1] == written[1]:
            new.blobs[name] = written  # The result equals the update, so their bytes are stored once.
        if key.holds_messages and type(before := self.values.get(name)) is MessageList:
            new.values[name] = conversations.revised(before, new.values[name])
            if self.blobs and new.blobs:
                conversations.keep(new.values[name], new.blobs[name], instead_of=self.blobs[name][0])

    def _settle(self, new: "State", key: Key, updates: Sequence[Update]) -> None:
        """Decide a plain key that was written more than once. A graph that only read it has no say."""
        name = key.name
        writes = [
            (update, value, blob)
            for update in updates
            for written, value, blob in update.writes
            if written == name and name not in update.unchanged
        ]
        if len(writes) > 1 and not (key.untracked and not key.untracked.guard):
            raise _conflict(name, [update for update, _, _ in writes])
        value = self.values.get(name, _UNSET)
        blob = self.blobs.get(name) if self.blobs else None
        if writes:
            _, value, blob = writes[-1]
        if value is not _UNSET:
            new.values[name] = value
        if blob and new.blobs is not None:
            new.blobs[name] = blob

    def merge_what_fits(
        self,
        keys: Mapping[str, Key],
        updates: Sequence[Update],
        validate: Validate | None,
        preview: bool = False,
    ) -> tuple["State", list[Rejected]]:
        """The state with all the updates but those that are rejected, and each rejection."""
        rejections: list[Rejected] = []
        while updates:
            try:
                return self.merge(keys, updates, validate, preview), rejections
            except Rejected as rejected:
                rejections.append(rejected)
                culprits = set(rejected.culprits)
                updates = [update for update in updates if update not in culprits]
        return self, rejections

    def _append(self, new: "State", key: Key, items: _Reductions) -> bool:
        """Take the short way if the step only adds to a list, and say whether it did."""
        name = key.name
        left = self.values.get(name)
        if type(left) is not list and type(left) is not MessageList:
            return False
        _, first, blob = items[0]
        is_conversation = key.holds_messages and type(first) is MessageList and len(items) == 1
        if is_conversation and (not left or blob_if_it_continues(first, left)):
            new._set(name, first, blob)
            return True
        added: list[Any] = []
        lists: list[Blob] = []
        for _, value, blob in items:
            if type(value) is not list:
                return False
            added += value
            if blob:
                lists.append(blob)
        saved = self.blobs[name] if self.blobs else None
        if key.holds_messages and type(left) is MessageList and saved:
            return _continue_conversation(new, name, left, saved, added, lists)
        if not key.holds_messages or only_adds(left, added):
            new._set(name, left + added, extend(saved, lists) if saved and new.blobs else None)
            return True
        if saved and _hands_back(lists, saved) and only_adds([], added):
            new._set(name, added, lists[0])
            return True
        return False

    def _merge_dicts(self, new: "State", name: str, items: _Reductions) -> bool:
        """Take the short way if the step only lays dicts over a dict, and say whether it did."""
        dicts: list[Any] = [self.values.get(name), *[value for _, value, _ in items]]
        if any(type(each) is not dict for each in dicts):
            return False
        merged: dict[Any, Any] = {}
        for each in dicts:
            merged.update(each)
        blob = None
        if self.blobs and new.blobs and len(merged) == sum(map(len, dicts)):
            saved = self.blobs[name]
            added = [each for _, _, each in items if each]
            if len(added) == len(items) and all(is_plain_dict(bytes(data)) for _, data in [saved, *added]):
                blob = extend(saved, added, empty=b"{}")
        new._set(name, merged, blob)
        return True

    def _known_blob(self, name: str, value: Any, items: _Reductions) -> Blob | None:
        """How a reducer's result is saved, if it is the last update, or the old value with any more items."""
        _, update, blob = items[-1]
        if value is update:
            return blob
        old = self.values.get(name)
        saved = self.blobs.get(name) if self.blobs else None
        if value is old:
            return saved
        if saved and type(value) is type(old) is list and _begins_with(value, old):
            return _with_items(saved, value[len(old) :], name)
        return None

    def _reduce(self, key: Key, items: _Reductions, may_edit: bool) -> Any:
        """A reducer that `may_edit` either side in place gets copies.

        `add_messages` may get a transcript's own messages, and so its result cannot go into a state as it is.
        """
        name = key.name
        assert key.reducer
        overwrites = [(update, value) for update, value, _ in items if type(value) is Overwrite]
        if len(overwrites) > 1:
            culprits = [update for update, _ in overwrites]
            message = f'{culprits[0].label} and {culprits[1].label} both overwrote "{name}" in one step.'
            raise Rejected(InvalidUpdateError(f"{message} Only one may."), culprits)
        if overwrites:
            return overwrites[0][1].value  # As in JS, it wins over the step's other updates.
        self.require_readable([name])
        value = self.values.get(name, _UNSET)
        value = copy_value(value) if may_edit else peek_messages(value)
        failures = []
        for update, right, _ in items:
            if may_edit:
                right = copy_value(right)
            try:
                value = right if value is _UNSET else key.reducer(value, right)
            except Exception as cause:
                failures.append((update, cause))
        if failures:
            update, reason = failures[0]
            error = InvalidUpdateError(
                f'The reducer of "{name}" raised {reason!r} on the update from {update.label}.'
            )
            error.__cause__ = reason
            raise Rejected(error, [update for update, _ in failures])
        return value

    def _keep_converted(self, new: "State", name: str, value: Any, validate: Validate) -> None:
        """Set a key to what validation made of it, without converting the old items of a list twice."""
        merged = new.values.get(name)
        before = self.values.get(name)
        if not (type(value) is list and type(merged) is list and len(value) == len(merged)):
            new._set(name, value)
            return
        if all(map(is_, value, merged)):
            return
        if type(before) is not list or before is merged:
            before = []
        count = len(before)
        grew = count > 0 and (_begins_with(merged, before) or encode_alike(merged[:count], before))
        # If a second validation changes nothing more, the first was about the whole list, such as a sort.
        if grew and (
            are_equal(value[:count], before)
            or not are_equal(validate({**new.values, name: value}, [name])[name], value)
        ):
            saved = self.blobs.get(name) if self.blobs and new.blobs else None
            added = value[count:]
            blob = saved and _with_items(saved, added, name)
            new._set(name, before + added, blob)
        else:
            new._set(name, value)

    def _validate(
        self,
        new: "State",
        keys: Mapping[str, Key],
        validate: Validate,
        updates: Sequence[Update],
        written: list[str],
    ) -> None:
        try:
            for name, value in validate(new.values, written).items():
                if keys[name].untracked:
                    new.values[name] = value
                elif value is not new.values.get(name, _UNSET):
                    self._keep_converted(new, name, value, validate)
        except SerializationError as error:
            raise Rejected(error, updates) from None
        except Exception as cause:
            named = {e["loc"][0] for e in cause.errors() if e["loc"]} if hasattr(cause, "errors") else set()
            writers = [update for update in updates if update.writes] or list(updates)
            culprits = [update for update in writers if any(w[0] in named for w in update.writes)] or writers
            labels = " and ".join(update.label for update in culprits[:3])
            failure = InvalidUpdateError(
                f"The update from {labels} makes the state invalid: {describe_invalid(cause)}."
            )
            failure.__cause__ = cause
            raise Rejected(failure, culprits) from None


def _are_plain(old: Any, items: _Reductions) -> bool:
    """Whether operators can run no code of these values. An `Overwrite` or a `MessageList` is not plain."""
    return type(old) in _PLAIN and _PLAIN.issuperset([type(value) for _, value, _ in items])


def _begins_with(items: list[Any], start: list[Any]) -> bool:
    return len(start) <= len(items) and all(map(is_, start, items))


def _with_items(saved: Blob, added: list[Any], name: str) -> Blob:
    """A key's saved list with more items. Only those are encoded."""
    return extend(saved, [pack(encode(added, f'the key "{name}"'))])


def _hands_back(lists: list[Blob], saved: Blob) -> bool:
    """Whether a step wrote the whole list with more items at its end, as a subgraph does."""
    if len(lists) != 1 or len(lists[0][1]) < len(saved[1]):
        return False
    return bytes(lists[0][1]).startswith(bytes(saved[1])[:-1])


def _continue_conversation(
    new: State, name: str, left: MessageList, saved: Blob, added: list[Any], lists: list[Blob]
) -> bool:
    """`State._append`, for a conversation that stays decoded between runs."""
    is_whole = _hands_back(lists, saved)
    longer = appended(left, added[len(left) :] if is_whole else added)
    if longer is None:
        return False
    new.values[name] = longer
    if new.blobs:
        new.blobs[name] = lists[0] if is_whole else extend(saved, lists)
        conversations.keep(longer, new.blobs[name], instead_of=saved[0])
    return True


def _conflict(name: str, writers: list[Update]) -> Rejected:
    first, second = writers[:2]
    who = (
        f'{first.label} wrote "{name}" twice'
        if first is second
        else f'{first.label} and {second.label} both wrote "{name}"'
    )
    error = InvalidUpdateError(
        f"{who} in one step, but that key takes one value per step. Give it a reducer, such as "
        "Annotated[list[str], operator.add], or write to separate keys."
    )
    return Rejected(error, writers)
