"""The store: what users and the engine call, and the few things that a backend supplies."""

import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from inspect import iscoroutinefunction
from itertools import groupby, islice, takewhile
from typing import Any, NamedTuple, TypeAlias

from sharedgraph.codec import decode, encode, is_tagged
from sharedgraph.errors import ConfigError, StorageError
from sharedgraph.scope import scope_of
from sharedgraph.storage.awaitable import awaitable
from sharedgraph.storage.closing import Closing
from sharedgraph.storage.embeddings import BATCH, Index, check_fields
from sharedgraph.storage.filters import Condition, compile_filter, conditions_of, required_text
from sharedgraph.storage.items import (
    SCOPE_TOKEN,
    Changed,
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
    Vector,
    Version,
    describe,
    key_of,
    labels_of,
    microseconds,
    namespace_of,
    now,
    shared_key_of,
)
from sharedgraph.storage.items import Item as Item
from sharedgraph.storage.progress import progress_bar, stoppable
from sharedgraph.storage.rows import Namespace

_MINUTE = 60_000_000
_FENCE = "|"  # No namespace begins with it.
_LAST_STEP = 2**63 - 1
_MAX_TTL = 1000 * 365 * 24 * 60
_COMPUTING: ContextVar[bool] = ContextVar("computing", default=False)


@dataclass(slots=True)
class Change:
    """Sets one item to the encoded `value`, or deletes it if that is None.

    With `compute`, the store calls it with the item's current bytes (or None) while no one else can
    write the item, and leaves the result in `value`. If it raises, none of the changes is made.

    `ttl` and `index` are as in `put`. An importer may give the item's own times, which must have a
    zone: `created_at` counts only if the item is new, and `expires_at` takes the place of `ttl`.
    """

    namespace: Namespace
    key: str
    value: bytes | None = None
    compute: Callable[[bytes | None], bytes | None] | None = None
    ttl: Ttl = Default.TTL
    index: Fields = None
    created_at: datetime | None = None
    updated_at: datetime | None = None
    expires_at: datetime | None = None
    store: "BaseStore | None" = None  # Set when a saver is to make the change, in its own transaction.


class Receipt(NamedTuple):
    """Names a step whose changes must land once.

    Within a thread and `ns`, steps come in rising order, and none begins until the one before is over.
    So the newest receipt stands for all, even against a stalled process that wakes much later.
    """

    thread_id: str
    ns: str
    step: int

    @property
    def fence(self) -> "Receipt":
        """The receipt that stands for every step of its thread, which `forget_scope` leaves behind."""
        birth, _, _ = self.ns.partition("|")
        return Receipt(self.thread_id, f"{birth}|{_FENCE}", _LAST_STEP)


Place: TypeAlias = tuple[Namespace, str]
_Hit: TypeAlias = tuple[Record, Any, float | None]  # With its value, decoded, and its score.
Vectors: TypeAlias = Sequence[Vector] | None  # None if the item has yet to be embedded.
Write: TypeAlias = tuple[Place, Record | None, Vectors]  # Without a record, it deletes.


class BaseStore(Closing, ABC):
    """Keeps items under a namespace and a key, for all threads.

    `index={"embed": fn, "dims": n, "fields": [...]}` turns on semantic search.
    `ttl={"default_ttl": minutes, "refresh_on_read": True}` makes items expire once they go unused.

    A backend supplies the abstract methods, as `docs/backends.md` describes.
    """

    read_only = False
    """Whether it cannot write, in which case a read does not restart an item's time."""

    def __init__(
        self, *, index: Mapping[str, Any] | None = None, ttl: Mapping[str, Any] | None = None
    ) -> None:
        if ttl and not (isinstance(ttl, Mapping) and ttl.keys() <= {"default_ttl", "refresh_on_read"}):
            raise ConfigError(f'ttl= takes {{"default_ttl": minutes, "refresh_on_read": bool}}, not {ttl!r}.')
        self.index = None if index is None else Index(index)
        self._default_ttl = _duration(ttl.get("default_ttl")) if ttl else None
        self._refreshes = bool(ttl and ttl.get("refresh_on_read", True))
        self._next_sweep = 0

    def get(self, namespace: Labels, key: object, *, refresh_ttl: bool | None = None) -> Item | None:
        """The item, or None if there is none or it has expired."""
        _check_not_computing()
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
        _check_not_computing()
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
            found = ((record, None) for record in records)
        elif not isinstance(query, str):
            raise ConfigError(f"A query is text, not {query!r}.")
        else:
            vector = self._need_index("query=").embed_query(query)
            self._embed_missing(prefix)
            found = self.rank(prefix, vector, *window, conditions)
        hits = ((record, record.decoded(), score) for record, score in found)
        if test:
            return islice((hit for hit in hits if test(hit[1])), start, end)
        return hits

    def find_entries(
        self, namespace: Namespace, query: str | None, filter: Mapping[str, Any] | None, limit: int | None
    ) -> list[tuple[Record, float | None]]:
        """`search` for a lazy shared key: in exactly this namespace, and without restarting any ttl."""
        _check_not_computing()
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
        _check_not_computing()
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
        _check_not_computing()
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

    @abstractmethod
    def sweep_ttl(self) -> int:
        """Remove the expired items, which no read shows, and count them. Writes do this once a minute."""

    aget = awaitable(get)
    aput = awaitable(put)
    adelete = awaitable(delete)
    aupdate = awaitable(update)
    asearch = awaitable(search)
    alist_namespaces = awaitable(list_namespaces)
    abatch = awaitable(batch)
    asweep_ttl = awaitable(sweep_ttl)

    async def areindex(
        self, namespace_prefix: Labels = (), *, force: bool = False, progress: bool = False
    ) -> int:
        """`reindex`, without blocking the event loop. If it is cancelled, it ends after its present batch."""
        return await stoppable(partial(self.reindex, namespace_prefix, force=force, progress=progress))

    @abstractmethod
    def entries(self, namespace: Namespace) -> dict[str, bytes]:
        """Every live item in exactly this namespace, encoded, in the order first written."""

    def entries_since(self, namespace: Namespace, version: Version | None) -> Changed:
        """Bring a copy of a shared key's `entries` up to date. This default reads them all again."""
        return Changed(self.entries(namespace), True, None)

    @abstractmethod
    def apply(self, changes: Sequence[Change], receipt: Receipt | None = None) -> bool:
        """Make the changes in order, all or none.

        The receipt is kept in the same transaction. If that step or a later one has left its receipt,
        or the store has the receipt's `fence`, nothing changes and the answer is False.
        """

    def rehearse(self, changes: Sequence[Change]) -> None:
        """Raise what `apply` would, and change nothing."""
        self.resolve(changes, self.embed_changes(changes), self.fetch)

    @abstractmethod
    def erase(self, namespaces: Sequence[Namespace], thread_ids: Sequence[str]) -> None:
        """Remove the items in exactly these namespaces, expired ones too, and these threads' receipts."""

    def shared_namespaces(self, scope: Mapping[str, str], expired: bool = False) -> list[Namespace]:
        """The namespaces of the shared keys whose scope has these values, whichever graph wrote them."""
        found = self.namespaces(("scoped",), max(scope.values(), key=len, default=None), expired)
        return [each for each in found if (own := scope_of(each)) and scope.items() <= own.items()]

    def shared_records(self, scope: Mapping[str, str]) -> Iterator[Record]:
        """The entries in `shared_namespaces`, still encoded."""
        for namespace in self.shared_namespaces(scope):
            if shared_key_of(namespace) != SCOPE_TOKEN:
                yield from self.first_records(namespace, None)

    @abstractmethod
    def fetch(self, namespace: Namespace, key: str) -> Record | None:
        """The item, if it is live."""

    @abstractmethod
    def scan(self, prefix: Namespace, start: int, end: int | None) -> Iterable[Record]:
        """A slice of the live items under a prefix, in the order first written."""

    def first_records(self, namespace: Namespace, limit: int | None) -> Iterable[Record]:
        """The first live items in exactly this namespace, in the order first written."""
        return islice((each for each in self.scan(namespace, 0, None) if each.namespace == namespace), limit)

    def candidates(self, prefix: Namespace, conditions: list[Condition]) -> Iterable[Record]:
        """All of `scan`, less some that fail the conditions."""
        records = self.scan(prefix, 0, None)
        if not (required := required_text(conditions)):
            return records
        encoded = encode(required[1])
        return (each for each in records if encoded in each.value or is_tagged(each.value))

    def rank(
        self, prefix: Namespace, query: Vector, start: int, end: int | None, conditions: list[Condition]
    ) -> Iterable[tuple[Record, float]]:
        """A slice of the live, embedded items under a prefix, with their scores, best first.

        Those that fail the conditions may be left out.
        """
        raise self._no_search()

    def unembedded(self, prefix: Namespace, dims: int | None, limit: int | None) -> list[Place]:
        """The live items under a prefix whose vectors are None or, if `dims` is given, of another length."""
        raise self._no_search()

    def set_vectors(self, embedded: Sequence[tuple[Record, Sequence[Vector]]]) -> None:
        """Give each item its vectors, unless it has been written since its record was read."""
        raise self._no_search()

    def index_large_namespaces(self, prefix: Namespace) -> None:
        """Build whatever makes `rank` quicker under a prefix. `reindex` ends with this."""

    def _no_search(self) -> ConfigError:
        return ConfigError(f"A {type(self).__name__} has no semantic search.")

    @abstractmethod
    def namespaces(self, prefix: Namespace, label: str | None, expired: bool = False) -> Iterable[Namespace]:
        """The sorted namespaces under a prefix that hold live items, or any if `expired` ones count.

        Those that lack `label` may be left out.
        """

    @abstractmethod
    def restart_ttl(self, places: Sequence[Place], time: int) -> None:
        """Let those of these items that are live and have a `ttl` count it from `time`."""

    def embed_changes(self, changes: Sequence[Change]) -> Sequence[Vectors]:
        """The vectors of the changes whose values are known. This is slow, so it precedes any lock."""
        index = self.index
        if index is None:
            return [() if change.index is False else None for change in changes]
        return index.embed(
            [index.texts(decode(change.value), change.index) if change.value else () for change in changes]
        )

    def _embed_computed(self, value: bytes | None, fields: Fields) -> Vectors:
        if value is None or fields is False:
            return ()
        # The event loop may itself be waiting for the lock that is held now. The next search embeds the item.
        if self.index is None or self.index.needs_loop:
            return None
        return self.index.embed([self.index.texts(decode(value), fields)], locked=True)[0]

    def resolve(
        self,
        changes: Sequence[Change],
        embedded: Sequence[Vectors],
        fetch: Callable[[Namespace, str], Record | None],
    ) -> list[Write]:
        """What `apply` must write, in order. Call it with the items locked, and a `fetch` that sees them."""
        time = now()
        writes: list[Write] = []
        staged: dict[Place, Record | None] = {}
        for change, vectors in zip(changes, embedded, strict=True):
            place = change.namespace, change.key
            before = None
            record = None
            fields = change.index
            if change.compute:
                before = staged[place] if place in staged else fetch(*place)
                token = _COMPUTING.set(True)
                try:
                    change.value = change.compute(before.value if before else None)
                finally:
                    _COMPUTING.reset(token)
                if before and fields is None:
                    fields = before.own_fields()
                vectors = self._embed_computed(change.value, fields)
            if change.value is not None:
                created = microseconds(change.created_at) if change.created_at else time
                updated = microseconds(change.updated_at) if change.updated_at else time
                expiry = self._expiry(change, before, time)
                own_fields = b"null" if fields is None else encode(fields and list(fields))
                record = Record(*place, change.value, created, updated, *expiry, own_fields)
            staged[place] = record
            writes.append((place, record, vectors))
        return writes

    def _expiry(self, change: Change, before: Record | None, time: int) -> tuple[int | None, int | None]:
        if change.expires_at:
            return microseconds(change.expires_at), None
        if before and change.ttl is Default.TTL:
            return time + before.ttl if before.ttl and self._refreshes else before.expires, before.ttl
        ttl = self._default_ttl if change.ttl is Default.TTL else _duration(change.ttl)
        return ttl and time + ttl, ttl

    def _change(self, op: PutOp) -> Change:
        namespace = namespace_of(op.namespace)
        key = key_of(op.key)
        if op.ttl is not Default.TTL:
            _duration(op.ttl)
        index: Fields = None if op.index is None else check_fields(op.index or ()) or False
        value = None if op.value is None else encode(op.value, describe(namespace, key))
        return Change(namespace, key, value, ttl=op.ttl, index=index)

    def write(self, changes: Sequence[Change]) -> None:
        """`apply`, for `put`, `delete`, `update` and `batch`. The writes of shared keys do not pass here."""
        _check_not_computing()
        self.apply(changes)

    def sweep_if_due(self) -> None:
        """Sweep once a minute at most. `apply` calls it before it takes any lock."""
        if now() > self._next_sweep:
            self._next_sweep = now() + _MINUTE
            self.sweep_ttl()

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


def _duration(minutes: float | None) -> int | None:
    if minutes is None:
        return None
    if isinstance(minutes, bool) or not isinstance(minutes, (int, float)) or not 0 < minutes <= _MAX_TTL:
        raise ConfigError(f"A ttl is a positive number of minutes, or None for no expiry, not {minutes!r}.")
    return max(1, round(minutes * _MINUTE))


def fits_pattern(namespace: Namespace, pattern: Namespace) -> bool:
    pairs = zip(namespace, pattern, strict=False)
    return len(namespace) >= len(pattern) and all(wanted in ("*", label) for label, wanted in pairs)


def _check_not_computing() -> None:
    if _COMPUTING.get():
        raise StorageError(
            "A store cannot be used inside the function of store.update or a shared reducer, which runs "
            "while the item is locked. Read what it needs beforehand."
        )


def page_end(limit: int | None, offset: int) -> int | None:
    """Where a page ends, or None if it has no end."""
    for name, number in ("limit", 0 if limit is None else limit), ("offset", offset):
        if type(number) is not int or not 0 <= number <= sys.maxsize:
            raise ConfigError(f"{name} is a whole number, 0 or more, not {number!r}.")
    return None if limit is None or offset + limit > sys.maxsize else offset + limit
