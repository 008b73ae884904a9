"""The store of a replay. It compares the port's reads and writes with JS's."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from sharedgraph.codec import decode
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.replay.matching import MISSING, Matcher, Mismatch
from sharedgraph.porting.replay.pending import claim
from sharedgraph.porting.replay.recorded_store import RecordedStore
from sharedgraph.porting.replay.visit import Visit, describe_write
from sharedgraph.storage.items import Item, Labels, key_of, labels_of
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store_backend import Change


class StandInStore(RecordedStore):
    """Before each read it catches up with what JS read, which may date from outside the recording."""

    def __init__(self, matcher: Matcher, visiting: Callable[[], AbstractContextManager[list[Visit]]]) -> None:
        super().__init__(matcher)
        self._visiting = visiting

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

    def write(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.compute:
                self._read("get", change.namespace, {"key": change.key}, expected=False)
        super().write(changes)
        for change in changes:
            value = change.value and decode(change.value)
            self._check_write({"namespace": list(change.namespace), "key": change.key, "value": value})

    def _check_write(self, python: dict[str, Any]) -> None:
        def differs(write: trace.StoreUse) -> Mismatch | None:
            return self.compare_item("store.put", describe_write(write), python)

        with self._visiting() as visits:
            homes = [visit.writes for visit in visits]
            # A write needs no answer, so a surplus one can be ignored.
            if any(home.items for home in homes) or self.matcher.mismatch("store.put", MISSING, python):
                claim(homes, python, differs)

    def _read(
        self, op: str, namespace: Namespace, asked: dict[str, Any], expected: bool = True
    ) -> trace.StoreUse | None:
        """Catch up with JS's same read. A port may read more or less often, but only as JS did."""
        matcher = self.matcher

        def is_here(use: trace.StoreUse) -> bool:
            return not matcher.compare("", list(use.namespace), list(namespace))

        def differs(use: trace.StoreUse) -> Mismatch | None:
            js = {"query": use.query or None, "filter": from_js(use.filter or None)}
            js |= {"limit": use.limit, "offset": use.offset}
            return self.compare_item(f"store.{op}", {"key": use.key} if op == "get" else js, asked)

        with self._visiting() as visits:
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
