"""A store that lives as long as its process."""

import threading
from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping, Sequence
from itertools import count, islice, takewhile
from math import inf
from typing import Any, NamedTuple

from sharedgraph.codec import is_tagged
from sharedgraph.storage.filters import Condition, fields_of, required_text
from sharedgraph.storage.items import (
    MANY_ENTRIES,
    Changed,
    Record,
    Vector,
    Version,
    check_size,
    is_shared,
    now,
)
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.scoring import Matrix, pack
from sharedgraph.storage.store import BaseStore
from sharedgraph.storage.store_backend import Change, Place, Receipt, Vectors


class _Kept(NamedTuple):
    order: int
    record: Record
    vectors: bytes

    def live(self) -> bool:
        return self.record.expires is None or self.record.expires > now()


class _Journal(NamedTuple):
    """The keys that one epoch of a namespace has written, each with its newest number, oldest first."""

    epoch: int
    numbers: dict[str, int]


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
        self._matrices: dict[Namespace, tuple[list[str], Matrix]] = {}  # Likewise, with their keys.
        self._unembedded: set[Place] = set()
        self._journals: dict[Namespace, _Journal] = {}
        self._receipts: dict[str, dict[str, int]] = {}  # The newest step, by thread and `ns`.
        self._order = count()
        self._lock = threading.RLock()

    def entries(self, namespace: Namespace) -> dict[str, bytes]:
        with self._lock:
            items = self._items.get(namespace)
            if items is None:
                check_size(namespace)
                return {}
            if self._mortal:
                return {key: kept.record.value for key, kept in items.items() if kept.live()}
            return {key: kept.record.value for key, kept in items.items()}

    def entries_since(self, namespace: Namespace, version: Version | None) -> Changed:
        with self._lock:
            journal = self._journals.get(namespace)
            if journal is None:
                return Changed(self.entries(namespace), True, None)
            items = self._items[namespace]
            number = next(self._order)
            if version and version.epoch == journal.epoch:
                numbers = journal.numbers
                keys = takewhile(lambda key: numbers[key] > version.number, reversed(numbers))
                records = [kept.record for kept in sorted([items[key] for key in keys])]
                expires = min([version.expires, *[record.expires or inf for record in records]])
                if expires > now():
                    written = {record.key: record.value for record in records}
                    return Changed(written, False, Version(journal.epoch, number, expires))
            records = [kept.record for kept in items.values() if kept.live()]
            expires = min([record.expires or inf for record in records], default=inf)
            entries = {record.key: record.value for record in records}
            return Changed(entries, True, Version(journal.epoch, number, expires))

    def apply(self, changes: Sequence[Change], receipt: Receipt | None = None) -> bool:
        self.sweep_if_due()
        embedded = self.embed_changes(changes)
        with self._lock:
            steps = self._receipts.get(receipt.thread_id) if receipt else None
            if (
                receipt
                and steps
                and (receipt.step <= steps.get(receipt.ns, -inf) or receipt.fence.ns in steps)
            ):
                return False
            for place, record, vectors in self.resolve(changes, embedded, self.fetch):
                if record:
                    self._keep(place, record, vectors)
                else:
                    self._remove(place)
            if receipt:
                self._receipts.setdefault(receipt.thread_id, {})[receipt.ns] = receipt.step
            return True

    def _keep(self, place: Place, record: Record, vectors: Vectors) -> None:
        self._forget_derived(place)
        if vectors is None and self.index:
            self._unembedded.add(place)
        packed = pack(vectors) if vectors else b""
        items = self._items.get(record.namespace)
        if items is None:
            items = self._items[record.namespace] = {}
            insort(self._sorted, record.namespace)
        if record.namespace in self._journals or (
            len(items) + 1 >= MANY_ENTRIES and is_shared(record.namespace)
        ):
            self._note_write(*place)
        old = items.get(record.key)
        if old and old.live():
            items[record.key] = _Kept(old.order, record._replace(created=old.record.created), packed)
        else:
            items.pop(record.key, None)
            items[record.key] = _Kept(next(self._order), record, packed)
        (self._mortal.discard if record.expires is None else self._mortal.add)(place)

    def _note_write(self, namespace: Namespace, key: str) -> None:
        number = next(self._order)
        journal = self._journals.setdefault(namespace, _Journal(number, {}))
        journal.numbers.pop(key, None)
        journal.numbers[key] = number

    def _remove(self, place: Place) -> None:
        namespace, key = place
        self._mortal.discard(place)
        self._forget_derived(place)
        if not self._items.get(namespace, {}).pop(key, None):
            return
        if not self._items[namespace]:
            del self._items[namespace], self._sorted[bisect_left(self._sorted, namespace)]
            self._journals.pop(namespace, None)
        elif namespace in self._journals:
            self._journals[namespace] = _Journal(next(self._order), {})

    def _forget_derived(self, place: Place) -> None:
        self._by_text.pop(place[0], None)
        self._matrices.pop(place[0], None)
        self._unembedded.discard(place)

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

    def first_records(self, namespace: Namespace, limit: int | None) -> Iterable[Record]:
        with self._lock:
            items = self._items.get(namespace, {})
            return list(islice((kept.record for kept in items.values() if kept.live()), limit))

    def candidates(self, prefix: Namespace, conditions: list[Condition]) -> Iterable[Record]:
        if not (required := required_text(conditions)):
            return self.scan(prefix, 0, None)
        field, text = required
        found: list[_Kept] = []
        with self._lock:
            for namespace in self.namespaces(prefix, None, expired=True):
                try:
                    by_text = self._by_text[namespace][field]
                except KeyError:
                    by_text = self._index_by_text(namespace, field)
                if text in by_text or None in by_text:
                    items = self._items[namespace]
                    found += [items[key] for key in (*by_text.get(text, ()), *by_text.get(None, ()))]
        return [kept.record for kept in sorted(found) if kept.live()]

    def _index_by_text(self, namespace: Namespace, field: str) -> dict[str | None, list[str]]:
        by_text: dict[str | None, list[str]] = {}
        for key, kept in self._items[namespace].items():
            if is_tagged(kept.record.value):
                by_text.setdefault(None, []).append(key)
            elif type(own := fields_of(kept.record.decoded()).get(field)) is str:
                by_text.setdefault(own, []).append(key)
        self._by_text.setdefault(namespace, {})[field] = by_text
        return by_text

    def rank(
        self, prefix: Namespace, query: Vector, start: int, end: int | None, conditions: list[Condition]
    ) -> Iterable[tuple[Record, float]]:
        scored: list[tuple[_Kept, float]] = []
        with self._lock:
            for namespace in self.namespaces(prefix, None, expired=True):
                items = self._items[namespace]
                if namespace not in self._matrices:
                    keys = [key for key, kept in items.items() if kept.vectors]
                    self._matrices[namespace] = keys, Matrix([items[key].vectors for key in keys], len(query))
                keys, matrix = self._matrices[namespace]
                best = matrix.best(query, None if end is None else end + len(self._mortal))
                found = ((items[keys[position]], score) for position, score in best)
                scored += islice((pair for pair in found if pair[0].live()), end)
        scored.sort(key=lambda pair: (-pair[1], pair[0].order))
        return [(kept.record, score) for kept, score in scored[start:end]]

    def unembedded(self, prefix: Namespace, dims: int | None, limit: int | None) -> list[Place]:
        with self._lock:
            under = (place for place in self._unembedded if place[0][: len(prefix)] == prefix)
            return list(islice((place for place in under if self.fetch(*place)), limit))

    def set_vectors(self, embedded: Sequence[tuple[Record, Sequence[Vector]]]) -> None:
        with self._lock:
            for record, vectors in embedded:
                items = self._items.get(record.namespace, {})
                kept = items.get(record.key)
                if kept and (kept.record.value, kept.record.fields) == (record.value, record.fields):
                    items[record.key] = kept._replace(vectors=pack(vectors))
                    self._forget_derived((record.namespace, record.key))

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
"""Another name for `MemoryStore`."""
