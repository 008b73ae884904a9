"""Writes results, chunks and snapshots as a trace holds them. js/notation.mjs is the twin."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from parity.oracle.values import Json, Spec, canon, empty_to_null, plain

_DETAILS = {"task": "tasks", "task_result": "tasks", "checkpoint": "checkpoints"}


class Notation:
    """Ids become numbers, in the order first seen. The `old` release has no interrupt ids or task results."""

    def __init__(self, old: bool) -> None:
        self._old = old
        self._ids: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._unnumbered: list[Spec] = []

    def _number(self, kind: str, id: str | None) -> int | None:
        return None if id is None else self._ids[kind].setdefault(id, len(self._ids[kind]))

    def checkpoint(self, config: Mapping[str, Any] | None) -> int | None:
        return self._number("checkpoint", config["configurable"].get("checkpoint_id") if config else None)

    def _interrupts(self, found: Iterable[Any]) -> list[Spec]:
        items = sorted(map(_interrupt, found), key=_question)
        if self._old:
            return [{"value": item["value"]} for item in items]
        self._unnumbered += items
        return items

    def end_call(self) -> None:
        """Number the call's interrupts in order of value, so that timing cannot affect them."""
        for item in sorted(self._unnumbered, key=_question):
            item["id"] = self._number("interrupt", item["id"])
        self._unnumbered = []

    def values(self, chunk: Any) -> Json:
        if not isinstance(chunk, Mapping):
            return plain(chunk)
        return {k: self._interrupts(v) if k == "__interrupt__" else plain(v) for k, v in chunk.items()}

    def chunk(self, raw: Any, call: Spec) -> list[Json]:
        several = isinstance(call["mode"], list)
        *parts, body = raw if several or call.get("subgraphs") else [raw]
        mode = parts[-1] if several else call["mode"] or "updates"
        if call.get("subgraphs"):
            parts[0] = [re.sub(":.+", ":*", part) for part in parts[0]]
        return [*parts, self._payload(mode, body)]

    def _payload(self, mode: str, body: Any) -> Json:
        match mode:
            case "values":
                return self.values(body)
            case "updates":
                return {node: empty_to_null(update) for node, update in self.values(body).items()}
            case "messages":
                message, metadata = body
                return [plain(message), metadata["langgraph_node"], metadata["langgraph_step"]]
            case "tasks":
                error = {"error": body["error"] is not None} if "error" in body else {}
                interrupts = self._interrupts(body["interrupts"])
                return {**plain(body), "id": self._task_id(body), "interrupts": interrupts, **error}
            case "checkpoints":
                tasks = [SimpleNamespace(**task) for task in body["tasks"]]
                shown = self.snapshot(SimpleNamespace(**{**body, "tasks": tasks}))
                for task, raw in zip(shown["tasks"], body["tasks"], strict=True):
                    task.update(id=self._task_id(raw), nested=raw["state"] is not None)
                return shown
            case "debug":
                payload = self._payload(_DETAILS[body["type"]], body["payload"])
                return {"type": body["type"], "step": body["step"], "payload": payload}
        return plain(body)

    def _task_id(self, task: Mapping[str, Any]) -> int | None:
        return self._number(f"task {task['name']}", task["id"])

    def snapshot(self, state: Any) -> Spec:
        return {
            "id": self.checkpoint(state.config),
            "parent": self.checkpoint(state.parent_config),
            "step": (state.metadata or {}).get("step"),
            "source": (state.metadata or {}).get("source"),
            "values": plain(state.values),
            "next": list(state.next),
            "tasks": [self._task(task) for task in state.tasks],
        }

    def _task(self, task: Any) -> Spec:
        failed = task.error is not None
        shown = {"name": task.name, "failed": failed, "interrupts": self._interrupts(task.interrupts)}
        if not self._old:
            shown["result"] = empty_to_null(plain(task.result))
        # JS omits the inner state of a subgraph that failed.
        if not failed and hasattr(task.state, "tasks"):
            shown["state"] = self.snapshot(task.state)
        return shown


def _interrupt(interrupt: Any) -> Spec:
    shown = {"value": plain(interrupt.value), "id": interrupt.id}
    if interrupt.response_schema:
        shown["schema"] = interrupt.response_schema
    return shown


def _question(interrupt: Spec) -> str:
    return canon(interrupt["value"])
