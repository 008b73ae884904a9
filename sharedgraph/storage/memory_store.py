"""A store that lives as long as its process."""

import threading
from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from math import inf
from typing import Any, NamedTuple

from sharedgraph.codec import is_tagged
from sharedgraph.storage.embeddings import similarity
from sharedgraph.storage.filters import fields_of
from sharedgraph.storage.items import Record, Vector, check_size, now
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store import BaseStore, Change, Place, Receipt


class _Kept(NamedTuple):
    order: int
    record: Record
    vectors: Sequence[Vector]

    def live(self) -> bool:
        return self.record.expires is None or self.record.expires > now()


class MemoryStore(BaseStore):
    """Keeps items in memory, encoded as a database would. `index` and `ttl` are as for `BaseStore`."""

    durable = False

    def __init__(
        self, *, index: Mapping[str, Any] | None = None, ttl: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(index=index, ttl=ttl)
        self.blocking = index is not None  # Embedding calls a model.
        self._items: dict[Namespace, dict[str, _Kept]] = {}
        self._sorted: list[Namespace] = []
        self._mortal: set[Place] = set()
        # Built by a search and dropped by a write: by namespace and field, the keys of the items whose
        # field has each text. Those that only decoding can tell are under None.
        self._by_text: dict[Namespace, dict[str, dict[str | None, list[str]]]] = {}
        self._receipts: dict[str, dict[str, int]] = {}  # The newest step, by thread and `ns`.
        self._order = count()
        self._lock = threading.RLock()

    def entries(self, namespace: Namespace) -> dict[str, bytes]:
        with self._lock:
            items = self._items.get(namespace)
            if items is None:
                check_size(namespace)
                return {}
            return {key: kept.record.value for key, kept in items.items() if not self._mortal or kept.live()}

    def apply(self, changes: Sequence[Change], receipt: Receipt | None = None) -> bool:
        self.sweep_if_due()
        embedded = self.embed_changes(changes)
        with self._lock:
            if receipt and receipt.step <= self._receipts.get(receipt.thread_id, {}).get(receipt.ns, -inf):
                return False
            for place, record, vectors in self.resolve(changes, embedded, self.fetch):
                if record:
                    self._keep(place, record, vectors)
                else:
                    self._remove(place)
            if receipt:
                self._receipts.setdefault(receipt.thread_id, {})[receipt.ns] = receipt.step
            return True

    def _keep(self, place: Place, record: Record, vectors: Sequence[Vector]) -> None:
        self._by_text.pop(record.namespace, None)
        items = self._items.get(record.namespace)
        if items is None:
            items = self._items[record.namespace] = {}
            insort(self._sorted, record.namespace)
        old = items.get(record.key)
        if old and old.live():
            items[record.key] = _Kept(old.order, record._replace(created=old.record.created), vectors)
        else:
            items.pop(record.key, None)
            items[record.key] = _Kept(next(self._order), record, vectors)
        (self._mortal.discard if record.expires is None else self._mortal.add)(place)

    def _remove(self, place: Place) -> None:
        namespace, key = place
        self._mortal.discard(place)
        self._by_text.pop(namespace, None)
        if self._items.get(namespace, {}).pop(key, None) and not self._items[namespace]:
            del self._items[namespace], self._sorted[bisect_left(self._sorted, namespace)]

    def erase(self, namespaces: Sequence[Namespace], thread_ids: Sequence[str]) -> None:
        with self._lock:
            for place in [(each, key) for each in namespaces for key in self._items.get(each, ())]:
                self._remove(place)
            for thread_id in thread_ids:
                self._receipts.pop(thread_id, None)

    def sweep_ttl(self) -> int:
        with self._lock:
            expired = [place for place in self._mortal if not self.fetch(*place)]
            for place in expired:
                self._remove(place)
            return len(expired)

    def fetch(self, namespace: Namespace, key: str) -> Record | None:
        with self._lock:
            kept = self._items.get(namespace, {}).get(key)
            return kept.record if kept and kept.live() else None

    def _under(self, prefix: Namespace) -> list[_Kept]:
        with self._lock:
            found = self.namespaces(prefix, None, expired=True)
            return sorted([kept for each in found for kept in self._items[each].values() if kept.live()])

    def scan(self, prefix: Namespace, start: int, end: int | None) -> Iterable[Record]:
        return [kept.record for kept in self._under(prefix)[start:end]]

    def candidates(self, prefix: Namespace, field: str, text: str) -> Iterable[Record]:
        found: list[_Kept] = []
        with self._lock:
            for namespace in self.namespaces(prefix, None, expired=True):
                items, fields = self._items[namespace], self._by_text.setdefault(namespace, {})
                if (keys := fields.get(field)) is None:
                    keys = fields[field] = {}
                    for key, kept in items.items():
                        if is_tagged(kept.record.value):
                            keys.setdefault(None, []).append(key)
                        elif type(own := fields_of(kept.record.decoded()).get(field)) is str:
                            keys.setdefault(own, []).append(key)
                found += [items[key] for key in (*keys.get(text, ()), *keys.get(None, ()))]
        return [kept.record for kept in sorted(found) if kept.live()]

    def rank(
        self, prefix: Namespace, query: Vector, start: int, end: int | None
    ) -> Iterable[tuple[Record, float]]:
        scored = [
            (kept.record, similarity(query, kept.vectors)) for kept in self._under(prefix) if kept.vectors
        ]
        return sorted(scored, key=lambda pair: -pair[1])[start:end]

    def namespaces(self, prefix: Namespace, label: str | None, expired: bool = False) -> Iterable[Namespace]:
        with self._lock:
            end = bisect_left(self._sorted, (*prefix[:-1], prefix[-1] + "\0")) if prefix else None
            found = self._sorted[bisect_left(self._sorted, prefix) : end]
            if expired or not self._mortal:
                return found
            return [each for each in found if any(kept.live() for kept in self._items[each].values())]

    def restart_ttl(self, places: Sequence[Place], time: int) -> None:
        with self._lock:
            for namespace, key in places:
                if (record := self.fetch(namespace, key)) and record.ttl:
                    items = self._items[namespace]
                    items[key] = items[key]._replace(record=record._replace(expires=time + record.ttl))


InMemoryStore = MemoryStore
