"""A store that lives as long as its process."""

import threading
from collections.abc import Sequence

from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store import BaseStore, Change, Receipt


class MemoryStore(BaseStore):
    """Keeps items in memory, encoded as a database would."""

    blocking = False

    def __init__(self) -> None:
        self._items: dict[Namespace, dict[str, bytes]] = {}
        self._receipts: dict[tuple[str, str], int] = {}
        self._lock = threading.RLock()

    def entries(self, namespace: Namespace) -> dict[str, bytes]:
        with self._lock:
            return dict(self._items.get(namespace, ()))

    def apply(self, changes: Sequence[Change], receipt: Receipt | None = None) -> bool:
        with self._lock:
            if receipt and self._receipts.get(receipt[:2], -1) >= receipt.step:
                return False
            staged: dict[tuple[Namespace, str], bytes | None] = {}
            for change in changes:
                place = change.namespace, change.key
                if change.compute:
                    stored = self._items.get(change.namespace, {}).get(change.key)
                    change.value = change.compute(staged.get(place, stored))
                staged[place] = change.value
            for change in changes:
                items = self._items.setdefault(change.namespace, {})
                if change.value is None:
                    items.pop(change.key, None)
                else:
                    items[change.key] = change.value
            if receipt:
                self._receipts[receipt[:2]] = receipt.step
            return True


InMemoryStore = MemoryStore
