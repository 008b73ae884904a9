"""Tells whether the entries of lazy keys that a task read before a pause have changed since.

A task that is resumed runs from its top, and so makes its reads again. Its row keeps a digest of what each
read gave, and never an entry. A read that gives anything else means that the task's entries have changed.
From then on its answers and saved calls are only for the same interrupt or input; see `interrupts.py`.

What its own graphs wrote is no reason to call them again. So the row also has each read without those
entries, and a digest of what they wrote.

A called graph that saves nothing runs again with its caller, so what it loads counts as the caller's read.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from sharedgraph.codec.digests import digest
from sharedgraph.state.lazy import Read
from sharedgraph.storage.notes import Notes
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store_backend import Change

_UNKNOWN = ""  # The row was saved before a reducer had made the entry.


class Reads:
    """The reads of one task. `saved` are the notes of its row, if an earlier call left one."""

    __slots__ = (
        "_at_start",
        "_left",
        "_made",
        "_saved",
        "_seen",
        "_written",
        "by_others",
        "changed",
        "of_graphs",
    )

    def __init__(self, saved: Notes | None, changed: bool, by_others: bool) -> None:
        self._saved = saved
        self._at_start = changed, by_others  # As its eager keys have it.
        self._left = frozenset(saved.reads_left if saved else ())
        self._written: list[Change] = []
        self.of_graphs = False  # What the graphs that it calls read counts too.
        self.rewind()

    def include_graphs(self) -> None:
        self.of_graphs = True

    def rewind(self) -> None:
        self._made: list[tuple[Namespace, Read]] = []
        self._seen = Counter(self._saved.reads_seen if self._saved else ())
        self.changed, self.by_others = self._at_start

    def add(self, namespace: Namespace, read: Read) -> None:
        self._made.append((namespace, read))
        if self._saved is None:
            return
        entries = _digests(namespace, read)
        whole = _digest_without(entries, {})
        self._seen[whole] -= 1
        if self._seen[whole] >= 0:
            return
        self.changed = True
        own = self._saved.own_writes
        overwritten = any(own[name] not in (_UNKNOWN, entries[name]) for name in entries.keys() & own.keys())
        if overwritten or _digest_without(entries, own) not in self._left:
            self.by_others = True

    def add_own_writes(self, changes: Iterable[Change]) -> None:
        self._written += changes

    def saved_in(self, notes: Notes, seen: bool = True, left: bool = True) -> Notes:
        """The notes with what it has `seen`, and with what its graphs have `left` of that."""
        reads = [_digests(namespace, read) for namespace, read in self._made]
        if seen:
            notes = replace(notes, reads_seen=[_digest_without(entries, {}) for entries in reads])
        own = dict(self._saved.own_writes) if self._saved else {}
        for change in self._written:
            [(name, entry)] = _digests(change.namespace, [(change.key, change.value)]).items()
            own[name] = _UNKNOWN if change.compute and change.value is None else entry
        if left and own and reads:
            notes = replace(notes, own_writes=own, reads_left=[_digest_without(each, own) for each in reads])
        return notes


def _digests(namespace: Namespace, read: Read) -> dict[str, str]:
    return {digest(ascii((namespace, name)).encode()): digest(data or b"") for name, data in read}


def _digest_without(entries: dict[str, str], names: Mapping[str, str]) -> str:
    return digest(" ".join([name + entry for name, entry in entries.items() if name not in names]).encode())
