"""Keeps a replay's store in step with what the trace shows of JS's store."""

from collections.abc import Mapping
from typing import Any

from sharedgraph.codec import decode, encode
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.replay.matching import Matcher, Mismatch
from sharedgraph.storage.items import Item
from sharedgraph.storage.memory_store import MemoryStore
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store_backend import Change, Place


class RecordedStore(MemoryStore):
    """A store that can be given the items that JS saw, under the port's ids and names."""

    def __init__(self, matcher: Matcher) -> None:
        super().__init__()
        self.matcher = matcher

    def compare_item(self, path: str, js: Any, python: Any) -> Mismatch | None:
        """Neither the server nor the import renames anything in a store's item."""
        return self.matcher.compare(path, js, python, exact=self.matcher.renames.is_declared)

    def load_shared(self, namespace: Namespace, entries: Mapping[str, Any], alone: bool) -> None:
        """Hold the entries that a JS run began with, and no others unless a sibling may have written them.

        An entry that the port wrote keeps the port's spelling, since that is all it could ever find.
        """
        matcher = self.matcher
        stored = self.entries(namespace)
        changes = []
        seen = set()
        for js_name, value in from_js(dict(entries)).items():
            [(name, carried)] = matcher.carry({js_name: value}).items()
            name = matcher.renames.match("fields", matcher.with_ids(js_name), stored) or name
            seen.add(name)
            if name not in stored or matcher.compare("store.put.value", value, decode(stored[name])):
                changes.append(Change(namespace, name, encode(carried)))
        if alone:
            changes += [Change(namespace, name) for name in stored if name not in seen]
        self.apply(changes)

    def _catch_up(self, use: trace.StoreUse) -> None:
        """Add or replace the items that a JS read found, and drop those that it would have found."""
        matcher = self.matcher
        namespace = tuple(matcher.with_ids(list(use.namespace)))
        covered = []
        if use.op == "get":
            covered.append((namespace, matcher.with_ids(use.key)))
        if use.complete:
            covered += [(item.namespace, item.key) for item in super().search(namespace, limit=None)]
        seen = {self._place(item): item for item in use.items}
        changes = [Change(*place) for place in covered if place not in seen]
        for place, item in seen.items():
            own = self._peek(place)
            value = from_js(item.value)
            if own is None or self.compare_item("store.put.value", value, own.value):
                value = matcher.with_ids(value) if matcher.renames.is_declared else matcher.carry(value)
                changes.append(
                    Change(*place, encode(value), created_at=item.created_at, updated_at=item.updated_at)
                )
        self.apply(changes)

    def _peek(self, place: Place) -> Item | None:
        """A read that is not the port's, and so is not compared."""
        return super().get(*place)

    def _place(self, item: trace.StoredItem) -> Place:
        return tuple(self.matcher.with_ids(list(item.namespace))), self.matcher.with_ids(item.key)
