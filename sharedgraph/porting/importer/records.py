"""What the importer reads from a source, in JS's own names, and the errors of reading it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import AwareDatetime, BaseModel, TypeAdapter

from sharedgraph.errors import SharedGraphError

read_time = TypeAdapter[datetime](AwareDatetime).validate_python


class SourceError(SharedGraphError):
    """The source cannot be read, or LangGraph.js did not write it."""


class ThreadError(SharedGraphError):
    """One thread cannot be imported, which does not stop the others."""


class ThreadRecord(BaseModel):
    """A thread as its source lists it. Only a server keeps more than the id.

    A server also keeps the config of a thread's last run. That may hold API keys, and so is never read.
    """

    thread_id: str
    metadata: dict[str, Any] | None = None
    status: str | None = None
    created_at: AwareDatetime | None = None
    updated_at: AwareDatetime | None = None

    @property
    def graph_id(self) -> Any:
        """The graph that last ran on it, by its name in `langgraph.json`."""
        return (self.metadata or {}).get("graph_id")

    @property
    def is_unused(self) -> bool:
        """Whether a server has made it, but has started no run on it."""
        return self.created_at is not None and "assistant_id" not in (self.metadata or {})


class VersionRecord(BaseModel):
    """The settings that a server's assistant had at one time."""

    assistant_id: str
    graph_id: str
    version: int = 1
    name: str | None = None
    description: str | None = None
    config: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    created_at: AwareDatetime


class AssistantRecord(VersionRecord):
    """A server's assistant as it is now, with all of its versions."""

    updated_at: AwareDatetime
    versions: list[VersionRecord] = []

    @property
    def is_default(self) -> bool:
        """Whether it is the one that every server makes for a graph."""
        return (self.metadata or {}).get("created_by") == "system"


@dataclass(slots=True, eq=False)
class JsCheckpoint:
    """A checkpoint without its values. `versions` is by channel, and `seen` by node and then channel."""

    ns: str
    id: str
    parent: str | None
    format: int
    versions: dict[str, Any]
    seen: dict[str, dict[str, Any]]
    metadata: dict[str, Any]


class JsValue(NamedTuple):
    """What a channel holds in some checkpoints of one namespace."""

    holders: Sequence[JsCheckpoint]
    channel: str
    value: Any


class JsWrite(NamedTuple):
    """What a task wrote to a channel in the step after a checkpoint."""

    checkpoint: str
    task: str
    channel: str
    value: Any
    turn: int = 0  # Greater for a later write. A restored Postgres dump gives all the same.
    path: str = ""  # Sorts the tasks of a step, if the saver keeps it.


class JsItem(NamedTuple):
    """An item of a JS store, whose value is JSON text."""

    namespace: Sequence[str]
    key: str
    value: str
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None = None
