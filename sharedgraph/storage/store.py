"""What the engine asks of a store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sharedgraph.storage.rows import Namespace


@dataclass(slots=True)
class Change:
    """Sets one item to the encoded `value`, or deletes it if that is None.

    With `compute`, the store calls it with the item's current bytes (or None) while no one else can
    write the item, and leaves the result in `value`. If it raises, none of the changes is made.
    """

    namespace: Namespace
    key: str
    value: bytes | None = None
    compute: Callable[[bytes | None], bytes | None] | None = None


class Receipt(NamedTuple):
    """Names a step whose changes must land once. Within a thread and namespace, `step` only grows."""

    thread_id: str
    ns: str
    step: int


class BaseStore(ABC):
    """Keeps items under a namespace and a key, for all threads."""

    blocking = True

    @abstractmethod
    def entries(self, namespace: Namespace) -> dict[str, bytes]:
        """Every live item in exactly this namespace, encoded, in the order first written."""

    @abstractmethod
    def apply(self, changes: Sequence[Change], receipt: Receipt | None = None) -> bool:
        """Make the changes in order, all or none.

        The receipt is kept in the same transaction. If that step or a later one has left its
        receipt already, nothing changes and the answer is False.
        """
