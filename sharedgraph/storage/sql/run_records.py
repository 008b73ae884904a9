"""What is kept of a submitted run, and how that is spelled in the `runs` table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from sharedgraph.codec import decode, encode
from sharedgraph.storage.bodies import seal, unseal
from sharedgraph.storage.sql.database import slot

Status: TypeAlias = Literal["pending", "running", "success", "error", "timeout", "interrupted"]
Action: TypeAlias = Literal["interrupt", "rollback"]
Strategy: TypeAlias = Literal["enqueue", "reject", "interrupt", "rollback"]


@dataclass(frozen=True, slots=True)
class Submission:
    """The part of a run's record that never changes. It outlives the run, so it must hold no secret."""

    id: str
    thread_id: str
    graph: str
    scope: Mapping[str, str]  # Who submitted it. `forget_scope` finds it by these.
    strategy: Strategy = "enqueue"
    metadata: Mapping[str, Any] = field(default_factory=dict)  # The caller's own.
    details: Mapping[str, Any] = field(default_factory=dict)  # For Celery or a server, such as an assistant.
    keep_events: float = 3600  # Seconds for which the events and the outcome outlive the run.
    keep_record: bool = False  # Whether the record then stays until its thread is deleted.

    @property
    def key(self) -> bytes:
        return slot(self.id)

    def dump(self) -> bytes:
        fields = {name: getattr(self, name) for name in self.__slots__}
        return seal(encode(fields, "the run's metadata"))


class Request(NamedTuple):
    """What a run needs in order to begin. API keys travel here, so it is kept only until the run ends."""

    input: Any
    config: dict[str, Any]
    interrupts: list[Any] | None  # For an answer without an id: those that were open when it was sent.

    @classmethod
    def load(cls, data: bytes) -> "Request":
        return cls(*decode(data, "the submitted run"))


class RunRecord(NamedTuple):
    """A submitted run, as it was when read. Times are milliseconds by the database's clock."""

    submission: Submission
    position: int  # Its place in its thread's order.
    status: Status  # A run that pauses is a success. "interrupted" means cancelled.
    cancel: Action | None  # Set from when a running run is asked to stop.
    attempt: int  # How often it has begun.
    created: int
    updated: int  # When it was last submitted, woken, begun or ended.
    due: int  # It does not begin before this.
    expires: int | None  # When it is given up or, once it has ended, when its events are deleted.
    read_at: int

    @property
    def key(self) -> bytes:
        return self.submission.key

    @property
    def thread_id(self) -> str:
        return self.submission.thread_id

    @property
    def ended(self) -> bool:
        return self.status not in ("pending", "running")

    @property
    def expired(self) -> bool:
        return self.expires is None or self.expires <= self.read_at


class Event(NamedTuple):
    """One entry of a run's log. Ids rise through all of a thread's runs, and fit a JavaScript number."""

    id: int
    kind: str
    data: bytes


COLUMNS = "body, position, status, cancel, attempt, created, updated, due, expires, {now}"


def load_record(row: Sequence[Any]) -> RunRecord:
    """A record from a row that starts with `COLUMNS`."""
    submission = Submission(**decode(unseal(row[0]), "a run's record"))
    return RunRecord(submission, *row[1 : len(RunRecord._fields)])
