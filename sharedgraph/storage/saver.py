"""The saver: what the engine asks of one, and the housekeeping that is built on that."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from sharedgraph.errors import (
    CheckpointNotFoundError,
    ConfigError,
    LeaseLostError,
    MissingScopeError,
    ThreadBusyError,
)
from sharedgraph.scope import read_scope
from sharedgraph.storage.awaitable import awaitable
from sharedgraph.storage.closing import Closing
from sharedgraph.storage.copying import needs_receipts, was_cut_short, with_receipts
from sharedgraph.storage.items import name_of
from sharedgraph.storage.pruning import detached, pruned
from sharedgraph.storage.rows import Checkpoint, OwnerRow, Row, RunRow, Saved
from sharedgraph.storage.store import BaseStore, page_end
from sharedgraph.storage.store_backend import Change, Receipt

BUSY_TIMEOUT = 30.0


@dataclass(eq=False)
class Lease:
    """The right to write one thread, with its owner at the time (empty if it has none).

    `birth` is random, and tells the thread from any other of its name: one that was deleted, or another
    saver's. A thread keeps that of the lease which first wrote it.
    """

    thread_id: str
    owner: Mapping[str, str]
    birth: int
    # By namespace, what `load(thread_id, ns)` would give, where the saver knows that without reading.
    heads: dict[str, Saved | None] = field(default_factory=dict)
    released: bool = False  # The last commit has released it, so the engine need not.

    def receipt(self, ns: str, step: int) -> Receipt:
        """What a store keeps of the step after this checkpoint."""
        return Receipt(self.thread_id, f"{self.birth}|{ns}", step)


class ThreadInfo(NamedTuple):
    """A thread in `list_threads`. `updated_at` is the time of its newest checkpoint."""

    thread_id: str
    owner: dict[str, str]
    updated_at: datetime


class BaseSaver(Closing, ABC):
    """Keeps threads. Every method is synchronous and may be called from any thread.

    Under `ainvoke` the engine moves calls off the event loop if the saver is `blocking`.
    A backend supplies the abstract methods, as `docs/backends.md` describes.
    """

    @abstractmethod
    def acquire(self, thread_id: str) -> Lease | None:
        """Take the thread, or return None at once if it is held. This alone does not create it."""

    @abstractmethod
    def release(self, lease: Lease) -> None:
        """Free the thread, unless this lease no longer holds it."""

    @abstractmethod
    def commit(
        self, lease: Lease, rows: Sequence[Row], changes: Sequence[Change] = (), last: bool = False
    ) -> None:
        """Write `rows` durably, all or none, or raise `LeaseLostError` if the lease has ended.

        `changes` are only given if `shares_database` said yes, and belong to the same transaction.
        `last` says that nothing more will be written, so the transaction may release the lease too.
        """

    @abstractmethod
    def owner(self, thread_id: str) -> Mapping[str, str]:
        """The thread's owner, empty if it has none."""

    @abstractmethod
    def load(self, thread_id: str, ns: str, checkpoint: int | None = None) -> Saved | None:
        """That checkpoint, or the newest in the namespace."""

    @abstractmethod
    def history(self, thread_id: str, ns: str, before: int | None, limit: int) -> list[Saved]:
        """Up to `limit` checkpoints with ids below `before`, newest first."""

    @abstractmethod
    def find_run(self, thread_id: str, run_id: str) -> RunRow | None:
        """What is on record for this run id."""

    def shares_database(self, store: BaseStore) -> bool:
        """Whether `commit` can apply changes to this store in its own transaction."""
        return False

    @abstractmethod
    def rows(self, thread_id: str) -> list[Row]:
        """All of the thread at one moment, or nothing if there is no such thread."""

    @abstractmethod
    def rewrite(self, lease: Lease, rows: Sequence[Row]) -> None:
        """Replace all of the thread in one step, and release the lease. No rows delete it."""

    @abstractmethod
    def threads_of(
        self, scope: Mapping[str, str], start: int = 0, end: int | None = None
    ) -> list[ThreadInfo]:
        """A slice of the threads whose owner has these values, most recently updated first."""

    @contextmanager
    def hold(self, thread_id: object, busy_timeout: float = BUSY_TIMEOUT) -> Iterator[Lease]:
        """Wait until no run has the thread, and keep runs out for the length of a `with` block."""
        name = name_of(thread_id, "A thread_id")
        deadline = time.monotonic() + busy_timeout
        while (lease := self.acquire(name)) is None:
            if time.monotonic() >= deadline:
                raise ThreadBusyError(
                    f'Thread "{name}" was still busy with a run after {busy_timeout:g} s. Try again.'
                )
            time.sleep(0.02)
        try:
            yield lease
        finally:
            self.release(lease)

    def list_threads(
        self, /, *, limit: int | None = None, offset: int = 0, **scope: object
    ) -> list[ThreadInfo]:
        """The threads, most recently updated first: all, or those of an owner such as `user_id="1"`."""
        return self.threads_of(read_scope(scope, scope, None), offset, page_end(limit, offset))

    def delete_thread(self, thread_id: object, *, busy_timeout: float = BUSY_TIMEOUT) -> None:
        """Remove a thread, if there is one, once no run has it. Its shared entries stay in the store."""
        with self.hold(thread_id, busy_timeout) as lease:
            self.rewrite(lease, ())

    def copy_thread(self, source_thread_id: object, target_thread_id: object) -> None:
        """Make a new thread with the history and the owner of another."""
        source = name_of(source_thread_id, "A thread_id")
        rows = self.rows(source)
        if needs_receipts(rows):
            with self.hold(source) as lease:
                rows = self.rows(source)
                if was_cut_short(rows):
                    raise ConfigError(
                        f'Thread "{source}" stopped while it was saving a step, and a copy could repeat that '
                        "step's shared writes. Go on with invoke(None, config), and then copy it."
                    )
                self.commit(lease, with_receipts(lease.receipt("", 0), rows))
                rows = self.rows(source)
        rows = [row for row in rows if not isinstance(row, RunRow)]
        if not rows:
            raise CheckpointNotFoundError(f'There is no thread "{source}" to copy.')
        with self.hold(target_thread_id) as lease:
            if self.load(lease.thread_id, ""):
                raise ConfigError(f'Thread "{lease.thread_id}" exists already. Copy to a new thread_id.')
            self.commit(lease, rows, last=True)

    def set_owner(self, thread_id: object, /, *, busy_timeout: float = BUSY_TIMEOUT, **scope: object) -> None:
        """Give a thread to an owner such as `user_id="1"`. Its owner's other keys stay as they are."""
        owner = read_scope(scope, scope, None)
        if not owner:
            raise MissingScopeError('Name the owner, such as user_id="1".')
        with self.hold(thread_id, busy_timeout) as lease:
            if not (lease.owner or self.load(lease.thread_id, "")):
                raise CheckpointNotFoundError(f'There is no thread "{lease.thread_id}" to give an owner.')
            self.commit(lease, [OwnerRow({**lease.owner, **owner})], last=True)

    def clear_owner(self, thread_id: object, *, busy_timeout: float = BUSY_TIMEOUT) -> None:
        """Make a thread nobody's, such as a group chat that its first user has come to own."""
        with self.hold(thread_id, busy_timeout) as lease:
            if lease.owner:
                self.commit(lease, [OwnerRow({})], last=True)

    def prune(self, thread_id: object, *, keep: int = 1, busy_timeout: float = BUSY_TIMEOUT) -> int:
        """Remove all but a thread's newest `keep` checkpoints, and say how many went. It can still go on."""
        if type(keep) is not int or keep < 1:
            raise ConfigError(f"keep is 1 or more, not {keep!r}. To keep nothing, use delete_thread.")
        with self.hold(thread_id, busy_timeout) as lease:
            rows = self.rows(lease.thread_id)
            left = pruned(rows, keep)
            if len(left) < len(rows):
                self.rewrite(lease, detached(left))
        return _count_checkpoints(rows) - _count_checkpoints(left)

    alist_threads = awaitable(list_threads)
    adelete_thread = awaitable(delete_thread, waits=True)
    acopy_thread = awaitable(copy_thread, waits=True)
    aset_owner = awaitable(set_owner, waits=True)
    aclear_owner = awaitable(clear_owner, waits=True)
    aprune = awaitable(prune, waits=True)


def _count_checkpoints(rows: Sequence[Row]) -> int:
    return sum(isinstance(row, Checkpoint) for row in rows)


def token() -> int:
    """A random number that fits a signed 64-bit column."""
    return int.from_bytes(os.urandom(8), "big") >> 1


def lost(lease: Lease) -> LeaseLostError:
    return LeaseLostError(
        f'This run no longer holds thread "{lease.thread_id}", so its step was not saved. '
        "Another run may have taken over while it was stalled. Read the thread to see where it stands."
    )
