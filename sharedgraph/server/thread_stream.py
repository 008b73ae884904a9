"""The thread protocol's lasting stream: how a run's events are encoded for it, and how they are read.

- An event's kind in the log is `thread/CHANNEL|NAMESPACE`, so a reader filters without parsing its data.
- Its `seq` comes from its id in the log, so it is the same on every connection and in every process.
- A run's last `lifecycle` is not in the log. A reader makes it from the record, once the thread is free.
"""

import time
from collections.abc import AsyncGenerator, Sequence
from functools import partial
from typing import Any

import orjson

from sharedgraph.concurrency.host import AsyncHost
from sharedgraph.control import INTERRUPT
from sharedgraph.messages import BaseMessage
from sharedgraph.models.chunks import AIMessageChunk
from sharedgraph.project.json_text import to_json
from sharedgraph.project.wire import Wire
from sharedgraph.runs.failures import RunNotFoundError
from sharedgraph.runs.following import Follower
from sharedgraph.runs.queue import Runs
from sharedgraph.runs.reporting import Publish
from sharedgraph.server.bodies import Subscription
from sharedgraph.server.message_events import MessageEvents
from sharedgraph.server.run_stream import failure_of
from sharedgraph.storage.addresses import node_of, ns_path
from sharedgraph.storage.sql.run_records import RunRecord

Namespace = tuple[str, ...]

_PREFIX = "thread/"
_MODES = frozenset({"values", "updates", "custom", "messages", "tools", "tasks", "checkpoints"})
_FIRST_ID = 1_700_000_000_000_000  # Counting from here keeps a `seq` exact in JavaScript.
_SEQ_STEP = 3  # Two more events can follow a run's last one in the log.


class ThreadEncoder:
    """Publishes one attempt's events: all of them if it is `full`, and otherwise its start and interrupts."""

    def __init__(self, record: RunRecord, publish: Publish, wire: Wire, full: bool) -> None:
        self.modes = _MODES if full else frozenset()
        self._publish = publish
        self._wire = wire
        self._started: set[Namespace] = {()}
        self._messages: dict[Namespace, dict[str | None, MessageEvents]] = {}  # Unfinished, by their task.
        self._values: dict[Namespace, Any] = {}  # Each waits for its checkpoint, which must go first.
        self._requested: set[str] = set()
        self._send("lifecycle", (), {"event": "running", "graph_name": record.submission.graph})

    def answered(self, interrupt_ids: list[str]) -> None:
        self._send("input.answered", (), {"interrupt_ids": interrupt_ids})

    def paused(self, result: Any, namespace: Namespace = ()) -> None:
        interrupts = result.get(INTERRUPT, ()) if isinstance(result, dict) else ()
        for interrupt in self._wire.show_interrupts(interrupts):
            if interrupt.id not in self._requested:
                self._requested.add(interrupt.id)
                data = {"interrupt_id": interrupt.id, "payload": interrupt.value}
                self._send("input.requested", namespace, data)

    def flush(self) -> None:
        for namespace in list(self._values):
            self._send_values(namespace)
        for task in list(self._messages):
            self._finish_messages(task)

    def chunk(self, namespace: Namespace, mode: str, payload: Any) -> None:
        if mode == "checkpoints":
            self._send_checkpoint(namespace, payload)
        self._send_values(namespace)
        if mode in ("values", "updates") and isinstance(payload, dict) and INTERRUPT in payload:
            self.paused(payload, namespace)
        elif mode == "values":
            self._values[namespace] = self._wire.show_values(payload)
        elif mode == "updates":
            self._send_updates(namespace, payload)
        elif mode == "messages":
            self._add_to_message(*payload)
        elif mode == "tasks":
            self._send_task(namespace, payload)
        elif mode == "tools":
            self._send_tool(namespace, self._wire.show_chunk(mode, payload))
        elif mode == "custom":
            self._send_custom(namespace, self._wire.show_chunk(mode, payload))

    def _send_checkpoint(self, namespace: Namespace, checkpoint: dict[str, Any]) -> None:
        if namespace not in self._values:
            return
        data = {
            "id": checkpoint["config"]["configurable"]["checkpoint_id"],
            "step": checkpoint["metadata"]["step"],
            "source": checkpoint["metadata"]["source"],
        }
        if parent := checkpoint["parent_config"]:
            data["parent_id"] = parent["configurable"]["checkpoint_id"]
        self._send("checkpoints", namespace, data)

    def _send_values(self, namespace: Namespace) -> None:
        if namespace in self._values:
            self._send("values", namespace, self._values.pop(namespace))

    def _send_updates(self, namespace: Namespace, updates: dict[str, Any]) -> None:
        for node, update in self._wire.show_chunk("updates", updates).items():
            if node != "__metadata__":
                self._send("updates", namespace, update, node=node)

    def _send_custom(self, namespace: Namespace, payload: Any) -> None:
        match payload:
            case {"name": str(name), "payload": _} if "|" not in name:
                self._send("custom", namespace, payload, channel=f"custom:{name}")
            case _:
                self._send("custom", namespace, {"payload": payload})

    def _add_to_message(self, message: BaseMessage, metadata: dict[str, Any]) -> None:
        if message.type == "tool":  # It is on the `tools` channel.
            return
        task = ns_path(metadata["langgraph_checkpoint_ns"])
        unfinished = self._messages.setdefault(task, {})
        if message.id not in unfinished:
            unfinished[message.id] = MessageEvents(message, partial(self._send, "messages", task))
        unfinished[message.id].add(message)
        if not isinstance(message, AIMessageChunk):
            unfinished.pop(message.id).finish()

    def _finish_messages(self, task: Namespace) -> None:
        for message in self._messages.pop(task, {}).values():
            message.finish()

    def _send_task(self, namespace: Namespace, payload: dict[str, Any]) -> None:
        task = (*namespace, f"{payload['name']}:{payload['id']}")
        self._send("tasks", namespace, self._wire.show_chunk("tasks", payload))
        if "result" in payload and task in self._started:
            self._finish_messages(task)
            self._send_lifecycle(task, "failed" if payload["error"] else "completed")

    def _send_tool(self, namespace: Namespace, tool: dict[str, Any]) -> None:
        match tool["event"]:
            case "on_tool_start":
                data = {"event": "tool-started", "tool_name": tool["name"], "input": tool["input"]}
            case "on_tool_event":
                delta = tool["data"]
                if not isinstance(delta, str):
                    delta = to_json(delta).decode()
                data = {"event": "tool-output-delta", "delta": delta}
            case "on_tool_end":
                data = {"event": "tool-finished", "output": tool["output"]}
            case "on_tool_error":
                data = {"event": "tool-error", "message": tool["error"]}
            case _:
                return
        self._send("tools", namespace, {**data, "tool_call_id": tool["toolCallId"]})

    def _send_lifecycle(self, namespace: Namespace, event: str) -> None:
        name = self._wire.show_node(node_of(namespace[-1]))
        self._send("lifecycle", namespace, {"event": event, "graph_name": name})

    def _send(self, method: str, namespace: Namespace, data: Any, channel: str = "", **params: Any) -> None:
        if namespace not in self._started:
            for depth in range(1, len(namespace) + 1):
                if namespace[:depth] not in self._started:
                    self._started.add(namespace[:depth])
                    self._send_lifecycle(namespace[:depth], "started")
        shown = tuple(self._wire.show_namespace(namespace))
        kind = _PREFIX + "|".join([channel or method.partition(".")[0], *shown])
        self._publish(kind, _encode(method, shown, data, time.time_ns() // 1_000_000, **params))


def _encode(method: str, namespace: Namespace, data: Any, timestamp: int, **params: Any) -> bytes:
    params.update(namespace=namespace, timestamp=timestamp, data=data)
    return to_json({"type": "event", "method": method, "params": params})


def seq_through(event_id: int) -> int:
    """A `seq` at or above that of this event and of its run's end, and below that of any later event."""
    return max(_seq(event_id) + _SEQ_STEP - 1, 1)


def _seq(event_id: int) -> int:
    return (event_id - _FIRST_ID) * _SEQ_STEP


async def read_run_events(runs: Runs, record: RunRecord, wanted: Subscription) -> AsyncGenerator[bytes, None]:
    """Those of one run's events that a subscription wants, from its first until it ends."""

    def frame(seq: int, kind: str, data: bytes) -> bytes:
        channel, *namespace = kind.removeprefix(_PREFIX).split("|")
        if not (kind.startswith(_PREFIX) and seq > wanted.since and _is_wanted(wanted, channel, namespace)):
            return b""
        name = channel.partition(":")[0].encode()
        event_id = b"%d" % seq
        if channel == "lifecycle" and not namespace:
            # From an id of this form the hook learns whose end it is, and ignores those that are replayed.
            event_id = f"synth:{record.submission.id}:{seq}".encode()
        fields = b'{"event_id":"%s","seq":%d,%s' % (event_id, seq, data[1:])
        return b"event: %s\ndata: %s\nid: %s\n\n" % (name, fields, event_id)

    with runs.follow(record, AsyncHost()) as follower:
        try:
            while not follower.done:
                if part := b"".join(
                    [frame(_seq(id), kind, data) for id, kind, data in await follower.read()]
                ):
                    yield part
            ending = _ending(follower)
        except RunNotFoundError:  # It was rolled back, or its thread was deleted.
            ending = [("lifecycle", {"event": "interrupted"})]
    if not (follower.after or follower.record.status == "error"):
        return  # It was cancelled before it began.
    last = _seq(follower.after or follower.record.updated * 1000)
    for seq, (method, data) in enumerate(ending, last + 1):
        if part := frame(seq, _PREFIX + method, _encode(method, (), data, follower.record.updated)):
            yield part


def _ending(follower: Follower) -> list[tuple[str, Any]]:
    submission = follower.record.submission
    lifecycle = {"event": "interrupted", "graph_name": submission.graph}
    ending = [("lifecycle", lifecycle)]
    if failure := failure_of(follower):
        lifecycle.update(event="failed", error=failure["message"])
    elif follower.record.status == "success":
        result = orjson.loads(follower.outcome or b"{}")
        if not isinstance(result, dict) or result.pop(INTERRUPT, None) is None:
            lifecycle["event"] = "completed"
        if follower.outcome and not submission.details["thread_events"]:
            ending.insert(0, ("values", result))
    return ending


def _is_wanted(wanted: Subscription, channel: str, namespace: Sequence[str]) -> bool:
    if channel not in wanted.channels and channel.partition(":")[0] not in wanted.channels:
        return False
    for prefix in wanted.namespaces:
        depth = len(namespace) - len(prefix)
        is_near = depth >= 0 and (wanted.depth is None or depth <= wanted.depth)
        if is_near and all(
            name in (part, node_of(part)) for name, part in zip(prefix, namespace, strict=False)
        ):
            return True
    return not wanted.namespaces
