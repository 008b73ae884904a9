"""The store as users call it. `store_backend.py` has what a backend supplies."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from inspect import iscoroutinefunction
from itertools import groupby, islice, repeat, takewhile
from typing import Any, TypeAlias

from sharedgraph.codec import decode, encode
from sharedgraph.errors import ConfigError
from sharedgraph.storage.awaitable import awaitable
from sharedgraph.storage.embeddings import BATCH, Index, check_fields
from sharedgraph.storage.filters import compile_filter, conditions_of
from sharedgraph.storage.items import (
    Default,
    Fields,
    GetOp,
    Labels,
    ListNamespacesOp,
    Op,
    PutOp,
    Record,
    SearchOp,
    Ttl,
    describe,
    key_of,
    labels_of,
    namespace_of,
    now,
)
from sharedgraph.storage.items import Item as Item
from sharedgraph.storage.progress import progress_bar, stoppable
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store_backend import Change, Place, StoreBackend, check_not_computing, ttl_duration

_Hit: TypeAlias = tuple[Record, Any, float | None]  # With its value, decoded, and its score.


class BaseStore(StoreBackend):
    """Keeps items under a namespace and a key, for all threads.

    `index={"embed": fn, "dims": n, "fields": [...]}` turns on semantic search.
    `ttl={"default_ttl": minutes, "refresh_on_read": True}` makes items expire once they go unused.

    A backend supplies the abstract methods, as `docs/backends.md` describes.
    """

    def get(self, namespace: Labels, key: object, *, refresh_ttl: bool | None = None) -> Item | None:
        """The item, or None if there is none or it has expired."""
        check_not_computing()
        record = self.fetch(namespace_of(namespace), key_of(key))
        return self._items_of([(record, record.decoded(), None)], refresh_ttl)[0] if record else None

    def put(
        self, namespace: Labels, key: object, value: Any, index: Fields = None, *, ttl: Ttl = Default.TTL
    ) -> None:
        """Store a copy of `value`. It expires after `ttl` minutes, or never if that is None.

        `index` names the fields to embed in place of the store's, or is False for none.
        """
        self.write([self._change(PutOp(namespace, key, value, index, ttl))])

    def delete(self, namespace: Labels, key: object) -> None:
        """Remove the item, if there is one."""
        self.put(namespace, key, None)

    def update(
        self,
        namespace: Labels,
        key: object,
        fn: Callable[[Any], Any],
        index: Fields = None,
        *,
        ttl: Ttl = Default.TTL,
    ) -> Any:
        """Replace the value with `fn(value_or_None)` atomically, and return the result. None deletes.

        Other writers wait while `fn` runs, so it should be quick, and it may not use a store.
        Without `index` or `ttl`, an item keeps the one that it has.
        """
        if not callable(fn) or iscoroutinefunction(fn):
            raise ConfigError(f"update takes a sync function from the old value to the new, not {fn!r}.")
        change = self._change(PutOp(namespace, key, None, index, ttl))
        what = describe(change.namespace, change.key)
        result = None

        def compute(stored: bytes | None) -> bytes | None:
            nonlocal result
            result = fn(None if stored is None else decode(stored, what))
            return None if result is None else encode(result, what)

        change.compute = compute
        self.write([change])
        return result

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
        """Items at or under a namespace: in the order first written, or those most like `query` first."""
        check_not_computing()
        prefix = labels_of(namespace_prefix)
        hits = self._find(prefix, query, filter, offset, page_end(limit, offset))
        return self._items_of(list(hits), refresh_ttl)

    def _find(
        self,
        prefix: Namespace,
        query: str | None,
        filter: Mapping[str, Any] | None,
        start: int,
        end: int | None,
    ) -> Iterator[_Hit]:
        test = compile_filter(filter) if filter else None
        conditions = conditions_of(filter) if filter else []
        window = (0, None) if test else (start, end)
        found: Iterable[tuple[Record, float | None]]
        if not query:
            records = self.candidates(prefix, conditions) if conditions else self.scan(prefix, *window)
            found = zip(records, repeat(None))
        elif not isinstance(query, str):
            raise ConfigError(f"A query is text, not {query!r}.")
        else:
            vector = self._need_index("query=").embed_query(query)
            self._embed_missing(prefix)
            found = self.rank(prefix, vector, *window, conditions)
        if test is None:
            return ((record, record.decoded(), score) for record, score in found)
        hits = ((record, value, score) for record, score in found if test(value := record.decoded()))
        return islice(hits, start, end)

    def find_entries(
        self, namespace: Namespace, query: str | None, filter: Mapping[str, Any] | None, limit: int | None
    ) -> list[tuple[Record, float | None]]:
        """`search` for a lazy shared key: in exactly this namespace, and without restarting any ttl."""
        check_not_computing()
        if not (query or filter):
            return [(record, None) for record in self.first_records(namespace, limit)]
        hits = list(self._find(namespace, query, filter, 0, limit))
        if any(record.namespace != namespace for record, _, _ in hits):
            everything = self._find(namespace, query, filter, 0, None)
            hits = list(islice((hit for hit in everything if hit[0].namespace == namespace), limit))
        return [(record, score) for record, _, score in hits]

    def _need_index(self, what: str) -> Index:
        if self.index is None:
            raise ConfigError(f'{what} needs a store that was made with index={{"embed": fn, "dims": n}}.')
        return self.index

    def _embed_missing(self, prefix: Namespace) -> None:
        """Embed a batch of the items that a search would miss, and warn of any that remain."""
        places = self.unembedded(prefix, None, BATCH + 1)
        records = [] if self.read_only else self._fetch_all(places[:BATCH])
        # Format 1 does not say which items had `index=False`, and those must not go to a model unasked.
        self._embed_records([record for record in records if record.fields])
        if places and self.unembedded(prefix, None, 1):
            warnings.warn(
                "This search leaves out items that were stored without an index, and have no embedding yet. "
                "Call store.reindex(), or run: sharedgraph reindex module:graph",
                RuntimeWarning,
                stacklevel=4,
            )

    def reindex(self, namespace_prefix: Labels = (), *, force: bool = False, progress: bool = False) -> int:
        """Embed the items that have no embedding, or one of other dimensions, and count them.

        `force` embeds every item, as a new model with the same dimensions needs. `progress` shows a bar.
        Values and times stay as they are, and it is safe to stop and to run beside other writers.
        """
        check_not_computing()
        prefix = labels_of(namespace_prefix)
        index = self._need_index("reindex")
        if force:
            places = [(record.namespace, record.key) for record in self.scan(prefix, 0, None)]
        else:
            places = self.unembedded(prefix, index.dims, None)
        with progress_bar(len(places), "item", progress) as advance:
            for start in range(0, len(places), BATCH):
                batch = places[start : start + BATCH]
                self._embed_records(self._fetch_all(batch))
                advance(len(batch))
        self.index_large_namespaces(prefix)
        return len(places)

    def _fetch_all(self, places: Sequence[Place]) -> list[Record]:
        return [record for place in places if (record := self.fetch(*place))]

    def _embed_records(self, records: Sequence[Record]) -> None:
        if records and (index := self.index):
            vectors = index.embed([index.texts(record.decoded(), record.own_fields()) for record in records])
            self.set_vectors(list(zip(records, vectors, strict=True)))

    def list_namespaces(
        self,
        *,
        prefix: Labels | None = None,
        suffix: Labels | None = None,
        max_depth: int | None = None,
        limit: int | None = 100,
        offset: int = 0,
    ) -> list[Namespace]:
        """The namespaces that hold items, sorted and cut to `max_depth`. `"*"` stands for any one label."""
        check_not_computing()
        start = labels_of(prefix or ())
        finish = labels_of(suffix or ())
        end = page_end(limit, offset)
        if max_depth is not None and (type(max_depth) is not int or max_depth < 1):
            raise ConfigError(f"max_depth is a whole number, 1 or more, not {max_depth!r}.")
        needed = next((label for label in finish if label != "*"), None)
        found = (
            namespace[:max_depth]
            for namespace in self.namespaces(tuple(takewhile("*".__ne__, start)), needed)
            if fits_pattern(namespace, start) and fits_pattern(namespace[::-1], finish[::-1])
        )
        return [namespace for namespace, _ in islice(groupby(found), offset, end)]

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        """Do the operations in order, and return a result for each. Adjacent writes are all or none."""
        steps = [self._change(op) if isinstance(op, PutOp) else self._reader(op) for op in ops]
        results: list[Any] = []
        for writes, group in groupby(steps, lambda step: isinstance(step, Change)):
            run: list[Any] = list(group)
            if writes:
                self.write(run)
            results += [None if writes else step() for step in run]
        return results

    aget = awaitable(get)
    aput = awaitable(put)
    adelete = awaitable(delete)
    aupdate = awaitable(update)
    asearch = awaitable(search)
    alist_namespaces = awaitable(list_namespaces)
    abatch = awaitable(batch)
    asweep_ttl = awaitable(StoreBackend.sweep_ttl)

    async def areindex(
        self, namespace_prefix: Labels = (), *, force: bool = False, progress: bool = False
    ) -> int:
        """`reindex`, without blocking the event loop. If it is cancelled, it ends after its present batch."""
        return await stoppable(partial(self.reindex, namespace_prefix, force=force, progress=progress))

    def _change(self, op: PutOp) -> Change:
        namespace = namespace_of(op.namespace)
        key = key_of(op.key)
        if op.ttl is not Default.TTL:
            ttl_duration(op.ttl)
        index: Fields = None if op.index is None else check_fields(op.index or ()) or False
        value = None if op.value is None else encode(op.value, describe(namespace, key))
        return Change(namespace, key, value, ttl=op.ttl, index=index)

    def write(self, changes: Sequence[Change]) -> None:
        """`apply`, for `put`, `delete`, `update` and `batch`. The writes of shared keys do not pass here."""
        check_not_computing()
        self.apply(changes)

    def _reader(self, op: Op) -> Callable[[], Any]:
        methods: dict[type, Callable[..., Any]] = {
            GetOp: self.get,
            SearchOp: self.search,
            ListNamespacesOp: self.list_namespaces,
        }
        if type(op) not in methods:
            raise ConfigError(f"A batch holds GetOp, PutOp, SearchOp and ListNamespacesOp, not {op!r}.")
        return partial(methods[type(op)], **op._asdict())

    def _items_of(self, hits: list[_Hit], refresh: bool | None) -> list[Item]:
        wanted = self._refreshes if refresh is None else refresh
        if (
            wanted
            and not self.read_only
            and (places := [(record.namespace, record.key) for record, _, _ in hits if record.ttl])
        ):
            self.restart_ttl(places, time := now())
            hits = [
                (each._replace(expires=time + each.ttl) if each.ttl else each, value, score)
                for each, value, score in hits
            ]
        return [record.item(value, score) for record, value, score in hits]


def fits_pattern(namespace: Namespace, pattern: Namespace) -> bool:
    pairs = zip(namespace, pattern, strict=False)
    return len(namespace) >= len(pattern) and all(wanted in ("*", label) for label, wanted in pairs)


def page_end(limit: int | None, offset: int) -> int | None:
    """Where a page ends, or None if it has no end."""
    for name, number in ("limit", 0 if limit is None else limit), ("offset", offset):
        if isinstance(number, bool) or not (isinstance(number, int) and 0 <= number <= sys.maxsize):
            raise ConfigError(f"{name} is a whole number, 0 or more, not {number!r}.")
    return None if limit is None or offset + limit > sys.maxsize else offset + limit
