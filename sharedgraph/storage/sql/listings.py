"""What a server keeps about a thread beside its checkpoints: its metadata, and who made it.

- A thread exists if it has checkpoints, a listing, or both. So one that was saved without a server shows up.
- The owner in the thread's own row wins over the listing's, so `set_owner` moves a thread between users.
- No status is stored. It follows from the thread's runs and its newest checkpoint, so it is never stale.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from sharedgraph.codec import decode, encode
from sharedgraph.scope import USER_KEYS, user_of
from sharedgraph.storage.bodies import Damaged, seal, unseal
from sharedgraph.storage.items import now
from sharedgraph.storage.sql.database import Database, Transaction, chunks, marks, slot

GRAPH_KEYS = ("graph_id", "assistant_id")
"""The metadata that says which graph reads a thread. Most threads share it, so it is not indexed."""

_JOINS = "LEFT JOIN {listings} l ON l.thread = ids.thread LEFT JOIN {threads} t ON t.slot = ids.thread"
_SAVED = "coalesce(t.updated, 0) / 1000"
_UPDATED = f"CASE WHEN l.updated > {_SAVED} THEN l.updated ELSE {_SAVED} END"
_CREATED = f"coalesce(l.created, {_SAVED})"
_BUSY = "EXISTS (SELECT 1 FROM {runs} WHERE thread = ids.thread AND ended IS NULL)"
_FAILED_AT = """(SELECT CASE WHEN status IN ('error', 'timeout') THEN ended END FROM {runs}
    WHERE thread = ids.thread ORDER BY position DESC LIMIT 1)"""
_COLUMNS = f"l.body, t.body, t.updated, {_CREATED}, {_UPDATED}, {_BUSY}, {_FAILED_AT}"
_ALL = """SELECT thread FROM {listings} UNION ALL
    SELECT slot FROM {threads} WHERE NOT EXISTS (SELECT 1 FROM {listings} WHERE thread = slot)"""
_LABELLED = "SELECT thread FROM {labels} WHERE slot = ?"
_OWNED = "SELECT t.slot FROM {owners} o JOIN {threads} t ON t.id = o.thread WHERE o.slot IN (?, ?)"
_PAGE = 50
_FIRST_ROWS = 1100  # Few searches read further, and these are found without sorting all.


@dataclass(frozen=True, slots=True)
class Listing:
    """A thread as a server lists it. Times are microseconds since 1970."""

    thread_id: str
    metadata: Mapping[str, Any] = field(default_factory=dict)
    user: str | None = None  # Who made it, if they were authenticated.
    created: int = field(default_factory=now)
    updated: int = field(default_factory=now)
    ttl: int | None = None  # The thread is deleted once it has not changed for this long.
    temporary: bool = False  # It is a stateless run's, and no search finds it.

    def dump(self) -> bytes:
        fields = {name: getattr(self, name) for name in self.__slots__}
        return seal(encode({**fields, "metadata": dict(self.metadata)}, "the thread's metadata"))

    def labels(self) -> set[bytes]:
        labels = set(_metadata_labels(self.metadata))
        if self.user is not None:
            labels.add(_label(self.user))
        return labels


class ListedThread(NamedTuple):
    """A thread's listing, with what the saver and its runs say of it now."""

    listing: Listing
    owner: Mapping[str, str]
    saved: bool  # It has checkpoints.
    updated: int
    busy: bool  # It has a run that has not ended.
    failed: bool  # Its last run failed, and nothing has been saved since.

    @property
    def thread_id(self) -> str:
        return self.listing.thread_id


class ListingTable:
    """The listings in a saver's database, as `saver.listings`. Its methods block, and check no rights."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, thread_id: str) -> ListedThread | None:
        return next(self._read([slot(thread_id)]), None)

    def search(
        self,
        user: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        ids: Sequence[str] | None = None,
        order: Literal["created", "updated"] = "created",
        descending: bool = True,
    ) -> Iterator[ListedThread]:
        """The threads of this user, or of anyone, that may have this metadata. The caller checks that.

        With a user, or with a text in the metadata, the time does not depend on how many others there are.
        """
        labels = list(_metadata_labels(metadata or {}))
        params: list[bytes] = []
        if ids is not None:
            params = [slot(thread_id) for thread_id in ids] * 2
            candidates = _among(ids)
        elif user is not None:
            candidates = f"{_LABELLED} UNION {_OWNED}"
            params = [_label(user), *[_label(key, user) for key in USER_KEYS]]
        elif labels:
            candidates = _LABELLED
            params = [labels.pop()]
        else:
            candidates = _ALL
        query = f"SELECT ids.thread FROM ({candidates}) ids {_JOINS}"
        if labels:
            query += " WHERE EXISTS (SELECT 1 FROM {labels} WHERE slot = ? AND thread = ids.thread)"
            params.append(labels[0])
        query += (
            f" ORDER BY {_CREATED if order == 'created' else _UPDATED} {'DESC' if descending else 'ASC'}, 1"
        )
        for page in self._pages(query, params):
            for thread in self._read(page):
                if user is None or user_of(thread.owner) == user:
                    yield thread

    def _pages(self, query: str, params: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
        """The slots that a query selects. Those after the first are read only if they are asked for."""
        first = [thread for (thread,) in self._database.read(f"{query} LIMIT {_FIRST_ROWS}", *params)]
        yield from chunks(first, _PAGE)
        if len(first) == _FIRST_ROWS:
            seen = set(first)  # The order may have changed since, so an offset could skip a thread.
            rest = [thread for (thread,) in self._database.read(query, *params) if thread not in seen]
            yield from chunks(rest, _PAGE)

    def with_ids(self, thread_ids: Iterable[str]) -> Iterator[ListedThread]:
        if self._database.has_table(self._database.read, "listings"):
            for page in chunks(map(slot, thread_ids), _PAGE):
                yield from self._read(page)

    def of_scope(self, scope: Mapping[str, str]) -> list[ListedThread]:
        """The threads that a server has made for a scope, if that is one user."""
        user = user_of(scope)
        if user is None or not self._database.has_table(self._database.read, "listings"):
            return []
        others = {key: value for key, value in scope.items() if key not in USER_KEYS}
        found = self.search(user)
        return [each for each in found if each.listing.user == user and others.items() <= each.owner.items()]

    def expired(self) -> list[str]:
        """The ids of some threads whose `ttl` has passed."""
        time = now()
        rows = self._database.read(
            f"SELECT l.body FROM (SELECT thread FROM {{listings}} WHERE expires < ?) ids {_JOINS} "
            f"WHERE {_SAVED} + l.expires - l.updated < ? AND NOT {_BUSY} LIMIT 1000",
            time,
            time,
        )
        return [self._listing(body).thread_id for (body,) in rows]

    def _read(self, slots: Sequence[bytes]) -> Iterator[ListedThread]:
        query = f"SELECT ids.thread, {_COLUMNS} FROM ({_among(slots)}) ids {_JOINS}"
        rows = {row[0]: row[1:] for row in self._database.read(query, *slots, *slots)}
        return (self._thread(*rows[each]) for each in slots if each in rows)

    def _thread(
        self,
        listed: bytes | None,
        identity: bytes | None,
        saved: int | None,
        created: int,
        updated: int,
        busy: bool,
        failed_at: int | None,
    ) -> ListedThread:
        owner: dict[str, str] = {}
        if identity:
            thread_id, owner, _ = self._load(identity)
            listing = Listing(thread_id, created=created, updated=updated)
        if listed:
            listing = self._listing(listed)
        if listing.user is not None and user_of(owner) is None:
            owner = {**owner, "user_id": listing.user}
        failed = failed_at is not None and failed_at >= (saved or 0) // 1_000_000 - 1
        return ListedThread(listing, owner, bool(saved), updated, bool(busy), failed)

    def _listing(self, body: bytes) -> Listing:
        return Listing(**self._load(body))

    def _load(self, body: bytes) -> Any:
        try:
            return decode(unseal(body))
        except Damaged:
            raise self._database.damaged("the listing of a thread") from None

    def add(self, listing: Listing, if_saved: bool = True) -> bool:
        """List a thread unless it is listed already, and say whether that happened.

        Without `if_saved`, a thread that has checkpoints is left alone too: they could be anyone's.
        """
        thread = slot(listing.thread_id)
        with self._database.transaction() as transaction:
            if self._locked(transaction, thread) or (not if_saved and _is_saved(transaction, thread)):
                return False
            self._write(transaction, listing)
        return True

    def update_metadata(self, listing: Listing, metadata: Mapping[str, Any]) -> None:
        """Merge `metadata` into that of a thread which was read as `listing`, if it is still there."""
        thread = slot(listing.thread_id)
        with self._database.transaction() as transaction:
            current = self._locked(transaction, thread)
            if current is None and _is_saved(transaction, thread):
                current = listing
            if current and current.user == listing.user:
                self.delete_thread(transaction, thread)
                merged = {**current.metadata, **metadata}
                self._write(transaction, replace(current, metadata=merged, updated=now()))

    def catch_up(self, listing: Listing) -> None:
        """List a thread as an import finds it. Where its metadata is here already, the later change wins."""
        thread = slot(listing.thread_id)
        with self._database.transaction() as transaction:
            current = self._locked(transaction, thread) or replace(listing, updated=0)
            older, newer = sorted([listing, current], key=lambda each: each.updated)
            metadata = {**older.metadata, **newer.metadata}
            user = current.user or listing.user
            self.delete_thread(transaction, thread)
            self._write(transaction, replace(current, metadata=metadata, user=user, updated=newer.updated))

    def delete_thread(self, transaction: Transaction, thread: bytes) -> None:
        """Delete a listing, as part of the transaction that deletes its thread."""
        self._database.erase(transaction, "listings", "thread = ?", thread)
        transaction.add("DELETE FROM {labels} WHERE thread = ?", thread)

    def _locked(self, transaction: Transaction, thread: bytes) -> Listing | None:
        self._database.lock(transaction, [thread])
        rows = transaction.ask("SELECT body FROM {listings} WHERE thread = ?", thread)
        return self._listing(rows[0][0]) if rows else None

    def _write(self, transaction: Transaction, listing: Listing) -> None:
        thread = slot(listing.thread_id)
        expires = None if listing.ttl is None else listing.updated + listing.ttl
        transaction.insert(
            "{listings}", [(thread, listing.created, listing.updated, expires, listing.dump())]
        )
        transaction.insert("{labels}", [(label, thread) for label in listing.labels()])


def _is_saved(transaction: Transaction, thread: bytes) -> bool:
    return bool(transaction.ask("SELECT 1 FROM {threads} WHERE slot = ?", thread))


def _among(threads: Sequence[object]) -> str:
    """SQL for those of these threads that exist. It takes their slots twice."""
    chosen = marks(threads) or "NULL"
    return (
        f"SELECT thread FROM {{listings}} WHERE thread IN ({chosen}) "
        f"UNION SELECT slot FROM {{threads}} WHERE slot IN ({chosen})"
    )


def _metadata_labels(metadata: Mapping[str, Any]) -> Iterator[bytes]:
    for key, value in metadata.items():
        if isinstance(value, str) and key not in GRAPH_KEYS:
            yield _label(key, value)


def _label(*parts: str) -> bytes:
    return slot(encode(list(parts)))
