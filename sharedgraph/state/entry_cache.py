"""Keeps large memories decoded between runs.

A copy is never trusted. Each load asks the store what has changed since the copy's version, so a write by
any process is seen, and only the entries that it changed are read and decoded.
"""

import threading
from collections import OrderedDict
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sharedgraph.concurrency.forks import in_forked_child
from sharedgraph.concurrency.host import Host
from sharedgraph.state.entries import Entries
from sharedgraph.state.schema import Key
from sharedgraph.storage.items import Version
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store import BaseStore

_MOST_BYTES = 64 << 20  # For each store.
_BYTES_PER_ENTRY = 500  # Roughly what its objects take, beyond twice its encoded size.


class _Copy(NamedTuple):
    version: Version
    entries: Entries
    encoded_bytes: int

    @property
    def size(self) -> int:
        return 2 * self.encoded_bytes + _BYTES_PER_ENTRY * len(self.entries.stored)


class _Copies:
    """One store's copies, the least recently used first."""

    def __init__(self) -> None:
        self.by_namespace: OrderedDict[Namespace, _Copy] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def replace(self, namespace: Namespace, copy: _Copy | None) -> None:
        with self._lock:
            if old := self.by_namespace.pop(namespace, None):
                self._size -= old.size
            if copy and copy.size <= _MOST_BYTES:
                self.by_namespace[namespace] = copy
                self._size += copy.size
            while self._size > _MOST_BYTES:
                self._size -= self.by_namespace.popitem(last=False)[1].size


_by_store: WeakKeyDictionary[BaseStore, _Copies] = WeakKeyDictionary()

in_forked_child(_by_store.clear)  # Another thread may have held a lock.


async def load_entries(
    host: Host, store: BaseStore, key: Key, namespace: Namespace, earlier: Entries | None
) -> Entries:
    """The entries as the store has them now. Those of `earlier` that are the same are not decoded again."""
    copies = _by_store.get(store)
    copy = copies.by_namespace.get(namespace) if copies else None
    if copy and not copy.entries.is_read_as(key):
        copy = None
    changed = await host.storage(store.blocking, store.entries_since, namespace, copy and copy.version)
    if copy and not changed.is_whole:
        entries = copy.entries.edited(changed.entries)
        replaced = [copy.entries.stored.get(name, b"") for name in changed.entries]
        unchanged_bytes = copy.encoded_bytes - sum(map(len, replaced))
    else:
        entries = Entries.of(key, namespace, changed.entries, copy.entries if copy else earlier)
        unchanged_bytes = 0
    if changed.version:
        encoded_bytes = unchanged_bytes + sum(map(len, changed.entries.values()))
        copies = copies or _by_store.setdefault(store, _Copies())
        copies.replace(namespace, _Copy(changed.version, entries, encoded_bytes))
    elif copy:
        drop_copies(store, [namespace])
    return entries


def drop_copies(store: BaseStore, namespaces: list[Namespace]) -> None:
    """Let erased entries leave this process's memory too."""
    if copies := _by_store.get(store):
        for namespace in namespaces:
            copies.replace(namespace, None)
