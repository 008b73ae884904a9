"""What the engine asks of a saver."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sharedgraph.storage.rows import Row, RunRow, Saved
from sharedgraph.storage.store import BaseStore, Change


@dataclass(slots=True, eq=False)
class Lease:
    """The right to write one thread, with its owner at the time (empty if it has none)."""

    thread_id: str
    owner: Mapping[str, str]


class BaseSaver(ABC):
    """Keeps threads. Every method is synchronous and may be called from any thread.

    Under `ainvoke` the engine moves calls off the event loop if the saver is `blocking`.
    """

    blocking = True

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
