"""The entries of a lazy shared key, which are loaded as users' code asks for them.

- An entry is loaded once in a run, so it reads the same each time, as an eager one does.
- What has been loaded is held just as `Entries` holds it. So `handouts.py` knows it when it comes back.
- Each read is reported to the task that made it, which can then tell after a pause whether it has changed.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from sharedgraph.codec import decode
from sharedgraph.codec.types import add_plain_form
from sharedgraph.concurrency.pool import STORAGE_THREADS
from sharedgraph.state.entries import Edits, Entries
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.schema import Key
from sharedgraph.storage.filters import compile_filter
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.scoring import similarity
from sharedgraph.storage.store import BaseStore, page_end

T = TypeVar("T")
R = TypeVar("R")

Filter: TypeAlias = Mapping[str, Any] | None
Read: TypeAlias = Sequence[tuple[str, bytes | None]]
"""What one read gave: names with their encoded entries, or with None for one that is not there."""


class Reader(Protocol):
    def note_read(self, namespace: Namespace, read: Read) -> None: ...


class LazyEntries(Entries):
    """One scope's entries, of which `stored` has those that have been loaded. It only ever grows."""

    __slots__ = ("_absent", "_lock", "_pending", "store")

    def __init__(self, key: Key, namespace: Namespace, store: BaseStore) -> None:
        super().__init__(key, namespace)
        self.store = store
        self._absent: set[str] = set()
        self._pending: Edits = {}  # A node's writes, which its routers see before the store has them.
        self._lock = threading.Lock()

    def edited(self, edits: Mapping[str, bytes | None], pending: bool = False) -> "LazyEntries":
        with self._lock:
            edited = self._copy()
            edited._absent = self._absent - edits.keys()
        edited._edit(edits)
        edited._absent.update([name for name, data in edits.items() if data is None])
        edited._pending = {**self._pending, **edits} if pending else {}
        return edited

    def _empty(self) -> "LazyEntries":
        return LazyEntries(self.key, self.namespace, self.store)

    def lacks(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self.stored and name not in self._absent]

    def load(self, names: Iterable[str]) -> None:
        for name in self.lacks(names):
            record = self.store.fetch(self.namespace, name)
            self._keep(name, record.value if record else None)

    def load_now(self, names: Iterable[str]) -> None:
        """`load`, for a caller that cannot await."""
        if lacking := self.lacks(names):
            _warn_if_on_loop(self)
            self.load(lacking)

    def _keep(self, name: str, data: bytes | None) -> None:
        with self._lock:
            if not self.lacks([name]):
                return
            if data is None:
                self._absent.add(name)
            else:
                self.add(name, data)

    def find(self, query: str | None, filter: Filter, limit: int | None) -> list[str]:
        """Load the entries that a search finds, and return their names in order."""
        page_end(limit, 0)
        # Entries that the run has deleted or rewritten may take up some of the places.
        spare = len(self._pending) + len(self._absent)
        hits = self.store.find_entries(self.namespace, query, filter, limit and limit + spare)
        scores: dict[str, float] = {}
        for record, score in hits:
            if limit is not None and len(scores) == limit + len(self._pending):
                break
            self._keep(record.key, record.value)
            if record.key in self.stored:
                scores[record.key] = score or 0.0
        for name, data in self._pending.items():
            if data is not None:
                scores.setdefault(name, 0.0)
        names = list(scores)
        if filter:  # The run's own entry may differ from the store's.
            matches = compile_filter(filter)
            names = [name for name in names if matches(decode(self.stored[name]))]
        if query and self._pending:
            names = self._rank_with_pending(query, {name: scores[name] for name in names})
        return names[:limit]

    def _rank_with_pending(self, query: str, scores: dict[str, float]) -> list[str]:
        index = self.store.index
        assert index
        pending = [name for name in scores if name in self._pending]
        embedded = index.embed([index.texts(decode(self.stored[name]), None) for name in pending])
        wanted = index.embed_query(query)
        for name, vectors in zip(pending, embedded, strict=True):
            if vectors:
                scores[name] = similarity(wanted, vectors)
            else:
                del scores[name]
        return sorted(scores, key=lambda name: -scores[name])


class SharedEntries(Mapping[str, T]):
    """What a node, a router or a tool gets for a lazy shared key: a read-only mapping of its user's entries.

    `entries[name]`, `get` and `in` load one entry, and `search` a few. `len` and iteration load them all.
    Async code awaits `aget` and `asearch`. To write, return the changed entries as for any shared key.
    """

    __slots__ = ("_all_copies", "_copies", "_entries", "_listed", "_noted", "_reader")

    def __init__(self, entries: LazyEntries, all_copies: list[dict[str, Any]], reader: Reader | None) -> None:
        self._entries = entries
        self._copies: dict[str, Any] = {}  # What it has given out.
        self._all_copies = all_copies  # Those of its handout, by which they are known when they come back.
        all_copies.append(self._copies)
        self._reader = reader
        self._noted: set[str] = set()
        self._listed: list[str] | None = None

    def __getitem__(self, name: str) -> T:
        if isinstance(name, str) and name not in self._noted:
            self._entries.load_now([name])
            self._note([name])
        if name not in self._entries.stored:
            raise KeyError(name)
        return self._copy_of(name)

    async def aget(self, name: str, default: Any = None) -> T | Any:
        """`get`, without blocking the event loop."""
        if isinstance(name, str) and self._entries.lacks([name]):
            await self._off_loop(self._entries.load, [name])
        return self.get(name, default)

    def search(
        self, query: str | None = None, *, filter: Filter = None, limit: int | None = 10
    ) -> dict[str, T]:
        """Entries by name: in the order first written, or those most like `query` first.

        The arguments are those of `store.search`, and `limit=None` gives all.
        """
        return {name: self._copy_of(name) for name in self._find(query, filter, limit)}

    async def asearch(
        self, query: str | None = None, *, filter: Filter = None, limit: int | None = 10
    ) -> dict[str, T]:
        """`search`, without blocking the event loop."""
        names = await self._off_loop(self._entries.find, query, filter, limit)
        self._note(names)
        return {name: self._copy_of(name) for name in names}

    def __iter__(self) -> Iterator[str]:
        return iter([self._entries.names[name] for name in self._all_names()])

    def __len__(self) -> int:
        return len(self._all_names())

    def __bool__(self) -> bool:
        return bool(self._find(None, None, 1))

    def __repr__(self) -> str:
        return f'<the entries of the lazy shared key "{self._entries.key.name}">'

    def __deepcopy__(self, memo: object) -> "SharedEntries[T]":
        copied: SharedEntries[T] = SharedEntries(self._entries, self._all_copies, self._reader)
        copied._copies.update(copy_value(self._copies))
        return copied

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> dict[str, Any]:
        as_json = {"type": "function-plain", "function": dict, "when_used": "json"}
        return {"type": "any", "serialization": as_json}  # Validation would load every entry.

    def _all_names(self) -> list[str]:
        if self._listed is None:
            self._listed = self._find(None, None, None)
        return self._listed

    def _find(self, query: str | None, filter: Filter, limit: int | None) -> list[str]:
        _warn_if_on_loop(self._entries)
        names = self._entries.find(query, filter, limit)
        self._note(names)
        return names

    async def _off_loop(self, read: Callable[..., R], *args: Any) -> R:
        return await STORAGE_THREADS.call(read, *args) if self._entries.store.blocking else read(*args)

    def _note(self, names: list[str]) -> None:
        self._noted.update(names)
        if self._reader:
            stored = self._entries.stored
            self._reader.note_read(self._entries.namespace, [(name, stored.get(name)) for name in names])

    def _copy_of(self, name: str) -> T:
        entries = self._entries
        if name not in self._copies:
            self._copies.setdefault(entries.names[name], copy_value(entries.objects[name]))
        entry: T = self._copies[name]
        return entry


def given_by(mapping: SharedEntries[Any]) -> tuple[LazyEntries, dict[str, Any]]:
    """The entries behind a mapping, and the copies of them that it has given out."""
    return mapping._entries, mapping._copies


def _warn_if_on_loop(entries: LazyEntries) -> None:
    asyncio = sys.modules.get("asyncio")
    if entries.store.blocking and asyncio and asyncio._get_running_loop():
        warnings.warn(
            f'A read of the lazy shared key "{entries.key.name}" is blocking the event loop. '
            "In async code, await its aget or asearch. Run a graph there with ainvoke or astream.",
            RuntimeWarning,
            stacklevel=4,
        )


add_plain_form(SharedEntries, dict)
