"""The protocol with one SSE response for each run: how a run's events are encoded, and how they are read.

An event's kind in the log is its stream mode, and its data is its SSE lines but for the id. The last
events, `error` and `end`, are not in the log. A reader makes them from the record, and so only once the
thread is saved and free, which clients rely on.
"""

from collections.abc import AsyncGenerator, Collection, Sequence
from typing import Any, get_args

from sharedgraph.concurrency.host import AsyncHost
from sharedgraph.messages import BaseMessage
from sharedgraph.models.chunks import AIMessageChunk
from sharedgraph.project.json_text import to_json
from sharedgraph.project.redaction import redact
from sharedgraph.project.wire import Wire
from sharedgraph.runs.failures import RunNotFoundError, describe_error
from sharedgraph.runs.following import Follower
from sharedgraph.runs.queue import Runs
from sharedgraph.runs.reporting import Publish
from sharedgraph.server.bodies import RunMode
from sharedgraph.storage.sql.run_records import RunRecord

LAST_ID = "end"  # That of the `error` and `end` events.

_LIBRARY_MODES = {
    "messages-tuple": ["messages"],
    "messages": ["messages", "tasks"],  # A streamed message is complete when its task ends.
}


class RunEncoder:
    """Publishes one attempt's events in the modes that were `asked` for. It needs the library's `modes`."""

    def __init__(
        self, record: RunRecord, publish: Publish, wire: Wire, asked: Sequence[str], subgraphs: bool
    ) -> None:
        self.modes = {mode for each in asked for mode in _LIBRARY_MODES.get(each, [each])}
        self._publish = publish
        self._wire = wire
        self._asked = asked
        self._subgraphs = subgraphs
        self._partial: dict[str, dict[str | None, AIMessageChunk]] = {}  # By their task's id, then their own.
        self._send("metadata", (), {"run_id": record.submission.id, "attempt": record.attempt})

    def chunk(self, namespace: Sequence[str], mode: str, payload: Any) -> None:
        if mode == "messages":
            message, metadata = payload
            metadata = self._wire.show_metadata(metadata)
            if "messages-tuple" in self._asked:
                self._send("messages-tuple", namespace, [message, metadata], "messages")
            if "messages" in self._asked:
                self._add_to_message(namespace, message, metadata)
            return
        if mode == "tasks" and "result" in payload:
            for whole in self._partial.pop(payload["id"], {}).values():
                self._send("messages", namespace, [whole], "messages/complete")
        if mode in self._asked:
            self._send(mode, namespace, self._wire.show_chunk(mode, payload))

    def _add_to_message(
        self, namespace: Sequence[str], message: BaseMessage, metadata: dict[str, Any]
    ) -> None:
        partial = self._partial.setdefault(metadata["langgraph_checkpoint_ns"].rpartition(":")[2], {})
        if message.id not in partial:
            self._send("messages", namespace, {message.id: {"metadata": metadata}}, "messages/metadata")
        if not isinstance(message, AIMessageChunk):
            self._send("messages", namespace, [message], "messages/complete")
            return
        partial[message.id] = partial.get(message.id, AIMessageChunk()) + message
        self._send("messages", namespace, [partial[message.id]], "messages/partial")

    def _send(self, mode: str, namespace: Sequence[str], data: Any, name: str | None = None) -> None:
        if namespace and not self._subgraphs:
            if mode != "custom":  # The thread's stream has asked for it.
                return
            namespace = ()
        self._publish(mode, _lines("|".join([name or mode, *self._wire.show_namespace(namespace)]), data))


def _lines(name: str, data: Any) -> bytes:
    return b"event: %s\ndata: %s\n" % (name.replace("\n", " ").encode(), to_json(data))


async def read_run(
    runs: Runs, record: RunRecord, after: int, modes: Collection[str] = ()
) -> AsyncGenerator[bytes, None]:
    """The run's events after that id, in these modes or in all that it has, until it ends."""
    kinds = {"metadata", *(modes or get_args(RunMode))}
    with runs.follow(record, AsyncHost(), after) as follower:
        try:
            while not follower.done:
                events = [event for event in await follower.read() if event.kind in kinds]
                parts = [b"%sid: %d\n\n" % (event.data, event.id) for event in events]
                if follower.done:
                    parts.append(_ending(record, follower.record.status, failure_of(follower)))
                if parts:
                    yield b"".join(parts)
        except RunNotFoundError:  # It was rolled back, or its thread was deleted.
            yield _ending(record, "interrupted", None)


def _ending(record: RunRecord, status: str, failure: dict[str, str] | None) -> bytes:
    events = [_lines("end", {"run_id": record.submission.id, "status": status})]
    if failure:
        events.insert(0, _lines("error", failure))
    return b"".join([b"%sid: %s\n\n" % (lines, LAST_ID.encode()) for lines in events])


def failure_of(follower: Follower) -> dict[str, str] | None:
    """What a client is told of a run that has ended, if it failed."""
    if follower.record.status not in ("error", "timeout"):
        return None
    if follower.outcome is None:
        return {"error": "RunFailed", "message": "The run failed. Its error is no longer kept."}
    name, text = describe_error(follower.outcome)
    if name in ("StorageError", "LeaseLostError", "Fenced"):  # Their text names the database.
        text = "The database could not be used."
    return {"error": name, "message": redact(text)}
