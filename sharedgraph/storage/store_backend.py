"""What a store's backend supplies, and the steps of a write that all backends share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from sharedgraph.codec import decode, encode, is_tagged
from sharedgraph.errors import ConfigError, StorageError
from sharedgraph.scope import scope_of
from sharedgraph.storage.closing import Closing
from sharedgraph.storage.embeddings import Index
from sharedgraph.storage.filters import Condition, required_text
from sharedgraph.storage.items import (
    SCOPE_TOKEN,
    Changed,
    Default,
    Fields,
    Record,
    Ttl,
    Vector,
    Version,
    microseconds,
    now,
    shared_key_of,
)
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
    store: "StoreBackend | None" = None  # Set when a saver is to make the change, in its own transaction.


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
Vectors: TypeAlias = Sequence[Vector] | None  # None if the item has yet to be embedded.
Write: TypeAlias = tuple[Place, Record | None, Vectors]  # Without a record, it deletes.


class StoreBackend(Closing, ABC):
    """The half of `BaseStore` that works on encoded items."""

    read_only = False
    """Whether it cannot write, in which case a read does not restart an item's time."""

    def __init__(
        self, *, index: Mapping[str, Any] | None = None, ttl: Mapping[str, Any] | None = None
    ) -> None:
        if ttl and not (isinstance(ttl, Mapping) and ttl.keys() <= {"default_ttl", "refresh_on_read"}):
            raise ConfigError(f'ttl= takes {{"default_ttl": minutes, "refresh_on_read": bool}}, not {ttl!r}.')
        self.index = None if index is None else Index(index)
        self._default_ttl = ttl_duration(ttl.get("default_ttl")) if ttl else None
        self._refreshes = bool(ttl and ttl.get("refresh_on_read", True))
        self._next_sweep = 0

    @abstractmethod
    def sweep_ttl(self) -> int:
        """Remove the expired items, which no read shows, and count them. Writes do this once a minute."""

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
        ttl = self._default_ttl if change.ttl is Default.TTL else ttl_duration(change.ttl)
        return ttl and time + ttl, ttl

    def sweep_if_due(self) -> None:
        """Sweep once a minute at most. `apply` calls it before it takes any lock."""
        if now() > self._next_sweep:
            self._next_sweep = now() + _MINUTE
            self.sweep_ttl()


def ttl_duration(minutes: float | None) -> int | None:
    if minutes is None:
        return None
    if isinstance(minutes, bool) or not isinstance(minutes, (int, float)) or not 0 < minutes <= _MAX_TTL:
        raise ConfigError(f"A ttl is a positive number of minutes, or None for no expiry, not {minutes!r}.")
    return max(1, round(minutes * _MINUTE))


def check_not_computing() -> None:
    if _COMPUTING.get():
        raise StorageError(
            "A store cannot be used inside the function of store.update or a shared reducer, which runs "
            "while the item is locked. Read what it needs beforehand."
        )
