"""Copies store items: those of a JS store, and the shared entries that 0.3's threads wrote."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta, timezone
from hashlib import blake2b
from typing import Any, NamedTuple

from sharedgraph.codec import decode, encode
from sharedgraph.porting.importer.records import JsItem, ThreadError
from sharedgraph.porting.importer.typed import respell
from sharedgraph.porting.js_values import from_js, parse
from sharedgraph.porting.renames import Renames
from sharedgraph.program.model import Program
from sharedgraph.state.entries import load_entry
from sharedgraph.state.schema import Key
from sharedgraph.storage.items import key_of, microseconds, namespace_of
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store import BaseStore
from sharedgraph.storage.store_backend import Change, Receipt

_EPOCH = datetime.fromtimestamp(0, timezone.utc)


class Entry(NamedTuple):
    """One write to a shared key, at `time` in nanoseconds. Without a value, it deletes."""

    namespace: Namespace
    key: str
    value: bytes | None
    time: int


def read_entries(key: Key, scope: Mapping[str, str], update: Any, time: int, renames: Renames) -> list[Entry]:
    """What a JS node wrote to a shared key."""
    assert key.shared
    if unknown := [name for name in key.shared.scope if name not in scope]:
        raise ThreadError(
            f'It wrote to the shared key "{key.name}", and JS does not record for which {unknown[0]}. '
            "Give that as the thread's owner, or leave shared entries out with --no-items or items=False."
        )
    namespace = key.shared.namespace(key.name, scope)
    return [
        Entry(namespace, name, None if value is None else _entry(key, name, value, renames), time)
        for name, value in renames.stored(from_js(update) or {}).items()
    ]


def _entry(key: Key, name: str, value: Any, renames: Renames) -> bytes:
    data = encode(respell(value, key.entry_type, renames), f'entry {name!r} of "{key.name}"')
    load_entry(key, name, data)  # One that does not fit its type would stop every run of that user.
    return data


class LatestEntries:
    """Finds the last write to each entry among all threads, on disk because there may be many."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE entries (place PRIMARY KEY, value, created, updated)")

    def close(self) -> None:
        self._db.close()

    def add(self, entries: Iterable[Entry]) -> None:
        self._db.executemany(
            """INSERT INTO entries VALUES (:place, :value, :time, :time) ON CONFLICT (place) DO UPDATE SET
            value = CASE WHEN :time >= updated THEN :value ELSE value END,
            created = min(created, :time), updated = max(updated, :time)""",
            [{"place": encode(entry[:2]), "value": entry.value, "time": entry.time} for entry in entries],
        )

    def changes(self) -> Iterator[Change]:
        for place, value, *times in self._db.execute("SELECT * FROM entries ORDER BY created, rowid"):
            created, updated = (_EPOCH + timedelta(microseconds=time // 1000) for time in times)
            namespace, key = decode(place)
            yield Change(namespace, key, value, created_at=created, updated_at=updated)


def shared_keys(program: Program) -> list[Key]:
    """Those of a graph and of its subgraphs."""
    inner = [each for node in program.nodes.values() for each in node.subgraphs]
    return [*program.shared, *[key for each in inner for key in shared_keys(each)]]


def read_item(item: JsItem, keys: list[Key], renames: Renames) -> Change:
    """An item of a JS store. An entry of one of the shared `keys` moves to where the port looks for it."""
    labels = list(item.namespace)
    value = parse(item.value)
    name = item.key
    data = None
    if len(labels) >= 4 and labels[0] == "scoped":
        for key in keys:
            if (
                key.shared
                and renames.find(labels[2], [key.name])
                and renames.find(labels[1], key.shared.scope)
            ):
                if len(key.shared.scope) > 1:
                    raise ValueError(
                        f'The port shares "{key.name}" by {key.shared.scope}, and JS by one key.'
                    )
                # The id may hold a colon, which early JS stores did not escape.
                labels = list(key.shared.namespace(key.name, {key.shared.scope[0]: ":".join(labels[3:])}))
                [(name, value)] = renames.stored({item.key: value}).items()
                data = _entry(key, name, value, renames)
                break
    change = Change(namespace_of(labels), key_of(name), data or encode(value, "the item"), ttl=None)
    change.created_at, change.updated_at, change.expires_at = item[3:]
    return change


class _Overtaken(Exception):
    """The port wrote the item while it was being imported."""


def copy_item(store: BaseStore, change: Change, dry_run: bool) -> bool:
    """Make the change unless the store has moved on from it, and say whether it was made."""
    assert change.updated_at
    item, value = store.get(change.namespace, change.key, refresh_ttl=False), change.value
    if (item.updated_at >= change.updated_at) if item else value is None:
        return False
    if dry_run:
        return True

    def compute(stored: bytes | None) -> bytes | None:
        if (stored and encode(decode(stored))) != (item and encode(item.value)):
            raise _Overtaken
        return value

    change.value, change.compute = None, compute
    # The receipt keeps a repeated import from bringing back what was deleted since. It holds no user's id.
    place = blake2b(encode([change.namespace, change.key]), digest_size=16).hexdigest()
    try:
        return store.apply([change], Receipt(f"import_js:{place}", "", microseconds(change.updated_at)))
    except _Overtaken:
        return False
