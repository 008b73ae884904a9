"""Keeps a replay's store in step with what the trace shows of JS's store."""

from collections.abc import Mapping, Sequence
from typing import Any

from sharedgraph.codec import encode
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.replay.matching import Matcher
from sharedgraph.storage.items import Item
from sharedgraph.storage.memory_store import MemoryStore
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store import Change, Place


class RecordedStore(MemoryStore):
    """A store that can be given the items that JS saw, under the port's ids and names."""

    def __init__(self, matcher: Matcher) -> None:
        super().__init__()
        self.matcher = matcher

    def _catch_up(self, use: trace.StoreUse) -> None:
        namespace = tuple(self.matcher.carry(list(use.namespace)))
        held = [(namespace, self.matcher.carry(use.key))] if use.op == "get" else []
        if use.complete:
            held += [(item.namespace, item.key) for item in super().search(namespace, limit=None)]
        self._hold(use.items, held)

    def load_shared(self, namespace: Namespace, entries: Mapping[str, Any], alone: bool) -> None:
        """Hold the entries that a JS run began with, and no others unless a sibling may have written them."""
        items = [
            trace.StoredItem(namespace=namespace, key=key, value=value) for key, value in entries.items()
        ]
        self._hold(items, [(namespace, key) for key in self.entries(namespace)] if alone else [])

    def _hold(self, items: Sequence[trace.StoredItem], held: Sequence[Place]) -> None:
        """Add or replace the items that JS saw, and drop the others of `held`."""
        seen = {self._place(item): item for item in items}
        changes = [Change(*place) for place in held if place not in seen]
        for place, item in seen.items():
            own, value = self._peek(place), from_js(item.value)
            if own is None or self.matcher.compare("store.put.value", value, own.value):
                data = encode(self.matcher.carry(value))
                changes.append(Change(*place, data, created_at=item.created_at, updated_at=item.updated_at))
        self.apply(changes)

    def _peek(self, place: Place) -> Item | None:
        """A read that is not the port's, and so is not compared."""
        return super().get(*place)

    def _place(self, item: trace.StoredItem) -> Place:
        return tuple(self.matcher.carry(list(item.namespace))), self.matcher.carry(item.key)
