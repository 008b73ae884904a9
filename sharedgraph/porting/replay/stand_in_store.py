"""The store of a replay. It compares the port's reads and writes, and holds what JS's store held."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sharedgraph.codec import decode, encode
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.replay.matching import MISSING, Mismatch
from sharedgraph.porting.replay.pending import claim
from sharedgraph.porting.replay.visit import describe_write
from sharedgraph.storage.items import Item, Labels, key_of, labels_of
from sharedgraph.storage.memory_store import MemoryStore
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store import Change, Place

if TYPE_CHECKING:
    from sharedgraph.porting.replay.follower import Follower


class StandInStore(MemoryStore):
    """Before each read it catches up with what JS read, which may date from outside the recording."""

    def __init__(self, follower: "Follower") -> None:
        super().__init__()
        self._follower, self._matcher = follower, follower.matcher

    def get(self, namespace: Labels, key: object, **options: Any) -> Item | None:
        self._read("get", labels_of(namespace), {"key": key_of(key)})
        return super().get(namespace, key, **options)

    def search(
        self,
        namespace_prefix: Labels = (),
        *,
        query: str | None = None,
        filter: Mapping[str, Any] | None = None,
        limit: int | None = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[Item]:
        asked = {"query": query or None, "filter": filter or None, "limit": limit, "offset": offset}
        use = self._read("search", labels_of(namespace_prefix), asked)
        if not query:
            return super().search(namespace_prefix, filter=filter, limit=limit, offset=offset)
        # Ranking takes an embedding model, so it is recorded as a model's reply is.
        found = [(self._peek(self._place(item)), item.score) for item in (use.items if use else ())]
        return [replace(item, score=score) for item, score in found if item]

    def _write(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.compute:
                self._read("get", change.namespace, {"key": change.key}, expected=False)
        super()._write(changes)
        for change in changes:
            value = change.value and decode(change.value)
            self._check_write({"namespace": list(change.namespace), "key": change.key, "value": value})

    def _check_write(self, python: dict[str, Any]) -> None:
        def differs(write: trace.StoreUse) -> Mismatch | None:
            return self._matcher.compare("store.put", describe_write(write), python)

        with self._follower.visiting() as visits:
            homes = [visit.writes for visit in visits]
            # A write needs no answer, so a surplus one can be ignored.
            if any(home.items for home in homes) or self._matcher.mismatch("store.put", MISSING, python):
                claim(homes, python, differs)

    def _read(
        self, op: str, namespace: Namespace, asked: dict[str, Any], expected: bool = True
    ) -> trace.StoreUse | None:
        """Catch up with JS's same read. A port may read more or less often, but only as JS did."""
        matcher = self._matcher

        def is_here(use: trace.StoreUse) -> bool:
            return not matcher.compare("", list(use.namespace), list(namespace))

        def differs(use: trace.StoreUse) -> Mismatch | None:
            js = {"query": use.query or None, "filter": from_js(use.filter or None)}
            js |= {"limit": use.limit, "offset": use.offset}
            return matcher.compare(f"store.{op}", {"key": use.key} if op == "get" else js, asked)

        with self._follower.visiting() as visits:
            for visit in visits:
                for index, use in enumerate(visit.reads):
                    if use.op == op and is_here(use) and not differs(use):
                        self._catch_up(use)
                        return visit.reads.pop(index)
            if not (visits and expected):
                return None
            reads = [use for visit in visits for use in visit.all_reads]
            here = list(filter(is_here, reads))
            alike = [use for use in here if use.op == op]
            if repeated := next((use for use in alike if not differs(use)), None):
                return repeated
            if not here:
                first = list(reads[0].namespace) if reads else MISSING
                visits[0].report(matcher.mismatch(f"store.{op}.namespace", first, list(namespace)))
            elif alike:
                visits[0].report(differs(alike[0]))
            elif asked.get("query"):
                visits[0].report(matcher.mismatch("store.search.query", MISSING, asked["query"]))
        return None

    def _catch_up(self, use: trace.StoreUse) -> None:
        namespace = tuple(self._matcher.carry(list(use.namespace)))
        held = [(namespace, self._matcher.carry(use.key))] if use.op == "get" else []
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
            if own is None or self._matcher.compare("store.put.value", value, own.value):
                data = encode(self._matcher.carry(value))
                changes.append(Change(*place, data, created_at=item.created_at, updated_at=item.updated_at))
        self.apply(changes)

    def _peek(self, place: Place) -> Item | None:
        """A read that is not the port's, and so is not compared."""
        return super().get(*place)

    def _place(self, item: trace.StoredItem) -> Place:
        return tuple(self._matcher.carry(list(item.namespace))), self._matcher.carry(item.key)
