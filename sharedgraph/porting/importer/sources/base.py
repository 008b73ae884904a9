"""What the importer asks of a source, and what the sources that hold JS's own rows have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from sharedgraph.porting.importer.records import (
    AssistantRecord,
    JsCheckpoint,
    JsItem,
    ThreadError,
    ThreadRecord,
)
from sharedgraph.porting.importer.steps import JsThread
from sharedgraph.porting.js_values import UNDEFINED, parse


class Source(ABC):
    """An open source. It raises `SourceError` if it cannot be read, and `ThreadError` if one part cannot."""

    has_store = False
    is_server = False  # It has graphs, assistants and thread metadata.
    notes: Sequence[str] = ()  # What it cannot give, for the report.

    @abstractmethod
    def threads(self) -> dict[str, ThreadRecord]:
        """Its threads, by the ids that the port gives them."""

    @abstractmethod
    def read(self, thread_id: str, thread: JsThread) -> None:
        """Fill in `thread` as it was at one moment. It stays empty if there is no such thread."""

    def version(self, thread_id: str) -> str | None:
        """Text that changes whenever the thread does, if that is much quicker to get than the thread."""
        return None

    def items(self) -> Iterator[JsItem]:
        """The store's items that have not expired."""
        return iter(())

    def assistants(self) -> Iterator[AssistantRecord]:
        return iter(())

    @abstractmethod
    def close(self) -> None: ...


def read_payload(kind: str, data: bytes) -> Any:
    """A value as a JS saver's serializer wrote it."""
    if kind == "bytes":
        return data
    if kind != "json":
        raise ThreadError(
            f'It holds a value of type "{kind}", but LangGraph.js writes JSON. '
            "LangGraph Python or a custom serializer wrote it."
        )
    value = parse(data)
    if type(value) is str and value.startswith("[unable to serialize"):
        raise ThreadError("JS failed to save one of its values, as it does with a BigInt.")
    return value


def read_checkpoint(ns: str, id: str, parent: str | None, body: Any, metadata: Any) -> JsCheckpoint:
    if body["v"] not in (1, 2, 3, 4):
        raise ThreadError(f"Its checkpoints have format {body['v']}, and the known ones are 1 to 4.")
    # Before 0.4, `writes` is a second copy of what the step wrote.
    metadata = {name: value for name, value in metadata.items() if name != "writes" and value != UNDEFINED}
    return JsCheckpoint(ns, id, parent, body["v"], body["channel_versions"], body["versions_seen"], metadata)
