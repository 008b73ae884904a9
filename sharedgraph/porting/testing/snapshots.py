"""A syrupy extension whose snapshots of runs, threads and entries are the same on every run."""

import re
from typing import Any

from sharedgraph.control import Interrupt
from sharedgraph.engine import StateSnapshot
from sharedgraph.errors import MissingExtraError
from sharedgraph.messages import BaseMessage
from sharedgraph.porting.replay.fresh import FORMS, is_recent, seconds_of
from sharedgraph.porting.stringify import as_js
from sharedgraph.storage.items import Item
from sharedgraph.storage.store import BaseStore

try:
    from syrupy.extensions.amber import AmberSnapshotExtension
except ImportError as error:
    raise MissingExtraError(
        'GraphSnapshotExtension needs syrupy: pip install "sharedgraph[snapshots]"'
    ) from error

_CHANGING = re.compile(
    rf"(?P<id>{FORMS['id']}|(?<![0-9a-f])[0-9a-f]{{32}}(?![0-9a-f]))|(?P<checkpoint>\b[0-7][0-9a-f]{{15}}\b)"
    rf"|(?P<time>{FORMS['moment']})"
)
_PROVIDERS = ("response_metadata", "usage_metadata")


class GraphSnapshotExtension(AmberSnapshotExtension):
    """Snapshots results, chunks, `get_state`, store items, whole stores and `export_scope`.

    Random ids become `<id 1>`, `<id 2>` and so on in the order met, and readings of the clock `<now>`.

        assert graph.get_state(config) == snapshot.use_extension(GraphSnapshotExtension)
    """

    def serialize(self, data: Any, **options: Any) -> str:
        return super().serialize(_Steadier().steady(data), **options)


class _Steadier:
    def __init__(self) -> None:
        self._ids: dict[str, int] = {}

    def steady(self, value: Any) -> Any:
        value = as_js(_essence(value))
        if isinstance(value, str):
            return _CHANGING.sub(self._label, value)
        if isinstance(value, dict):
            return {self.steady(key): self.steady(item) for key, item in value.items()}
        return [self.steady(item) for item in value] if isinstance(value, list) else value

    def _label(self, found: re.Match[str]) -> str:
        if found["time"]:
            return "<now>" if is_recent(seconds_of(found[0])) else found[0]
        if found["checkpoint"] and not is_recent(int(found[0], 16) / 1e9):
            return found[0]
        return f"<id {self._ids.setdefault(found[0], len(self._ids) + 1)}>"


def _essence(value: Any) -> Any:
    """What a test is about, without the bookkeeping that changes from run to run."""
    if isinstance(value, BaseMessage):
        return {name: item for name, item in value.model_dump().items() if name not in _PROVIDERS}
    if isinstance(value, StateSnapshot):
        return {"values": value.values, "next": value.next, "interrupts": value.interrupts}
    if isinstance(value, Interrupt):
        return {"interrupt": value.value}
    if isinstance(value, Item):
        return {"namespace": value.namespace, "key": value.key, "value": value.value}
    return value.search(limit=None) if isinstance(value, BaseStore) else value
