"""Translates between the JSON that clients of an Agent Server use and a graph's Python values.

Every state key, node name and config key that crosses the wire passes through a method of `Wire`.
`to_json` then writes the values themselves.
"""

import json
import logging
import os
import re
from base64 import b64encode
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import orjson
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sharedgraph.control import INTERRUPT, UNSET, Command, Interrupt, Send
from sharedgraph.engine import StateSnapshot
from sharedgraph.errors import InvalidUpdateError
from sharedgraph.messages import BaseMessage, to_message
from sharedgraph.models.chunks import AIMessageChunk
from sharedgraph.program.model import Program
from sharedgraph.project.translation import Translation

_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
_MESSAGE_DEFAULTS: dict[str, dict[str, Any]] = {
    "ai": {"tool_calls": (), "invalid_tool_calls": ()},
    "tool": {"status": "success"},
}
_SECRET_NAME = re.compile("key|secret|token|password", re.IGNORECASE)
_SECRET_TEXT = re.compile(r"(?<=://)[^/\s:@]*:[^/\s]+(?=@)|(?<=Bearer )\S{8,}|\bsk-[\w*-]{8,}")
_SHORTEST_SECRET = 8
_TRIGGER = "branch:to:"
# The keys of a task, or of the metadata of a message, an event or a checkpoint, whose values name nodes.
_NAMING_NODES = frozenset(
    {"name", "path", "triggers", "parents", "checkpoint_ns"}
    | {"langgraph_node", "langgraph_path", "langgraph_triggers", "langgraph_checkpoint_ns"}
)

_log = logging.getLogger("sharedgraph")


class Wire:
    """The translation for one graph. `read_…` methods take a client's JSON, and `show_…` methods give it.

    `translation` is that of the graph's `GraphSource`.
    """

    def __init__(self, name: str, program: Program, translation: Translation) -> None:
        self._name = name
        self._program = program
        self.translation = translation
        self._to_python = translation.to_python
        self._to_js = translation.to_js

    def read_update(self, update: Any) -> Any:
        """An input or an edit, less the keys that the state lacks: front ends send those to any graph."""
        if self._program.is_entrypoint:
            return self._to_python.value(update)  # It takes any value, and has no keys.
        if not isinstance(update, dict):
            return update
        update = self._to_python.state(update)
        keys = self._program.keys
        known = {*keys, *(alias for key in keys.values() for alias in key.aliases)}
        for name in list(update.keys() - known)[:10]:
            _log_dropped_key(self._name, name[:100])
        return {name: value for name, value in update.items() if name in known}

    def read_command(self, command: Mapping[str, Any]) -> Command[Any]:
        goto = command.get("goto") or []
        update = command.get("update")
        if isinstance(update, list):
            try:
                update = [pair for name, value in update for pair in self.read_update({name: value}).items()]
            except (TypeError, ValueError):
                raise InvalidUpdateError("A command's update is an object, or [key, value] pairs.") from None
        resume = command.get("resume")
        return Command(
            update=self.read_update(update),
            goto=[self._read_target(target) for target in (goto if isinstance(goto, list) else [goto])],
            resume=UNSET if resume is None else self._to_python.value(resume),
        )

    def _read_target(self, target: Any) -> str | Send:
        if isinstance(target, str):
            return self.read_node(target)
        if isinstance(target, dict) and isinstance(target.get("node"), str):
            return Send(self.read_node(target["node"]), self._to_python.state(target.get("input")))
        raise InvalidUpdateError('A command\'s goto is the name of a node, or {"node", "input"}.')

    def read_node(self, name: str) -> str:
        return self._to_python.node(name)

    def read_address(self, address: Mapping[str, Any]) -> dict[str, Any]:
        return self._to_python.address(address)

    def show_address(self, config: Mapping[str, Any] | None) -> dict[str, Any] | None:
        """The checkpoint that a config addresses, without the scope or anything else that it carries."""
        if config is None:
            return None
        given = config["configurable"]
        names = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")
        return self._to_js.address({name: given[name] for name in names if name in given})

    def show_namespace(self, namespace: Sequence[str]) -> Sequence[str]:
        return [self._to_js.namespace(part) for part in namespace] if self.translation else namespace

    def show_drawing(self, drawing: Mapping[str, list[dict[str, Any]]]) -> dict[str, Any]:
        """A graph's nodes and edges. A subgraph's nodes are named `outer:inner`."""

        def show(item: dict[str, Any]) -> dict[str, Any]:
            shown = dict(item)
            for key in item.keys() & {"id", "source", "target", "name", "data"}:
                if isinstance(item[key], dict):
                    shown[key] = show(item[key])
                elif isinstance(item[key], str):
                    shown[key] = ":".join(map(self.show_node, item[key].split(":")))
            return shown

        return {kind: [show(item) for item in items] for kind, items in drawing.items()}

    def show_node(self, name: str) -> str:
        return self._to_js.node(name)

    def show_values(self, values: Any) -> Any:
        """A state, or an update to one."""
        if not self.translation:
            return values
        if isinstance(values, dict) and INTERRUPT in values:
            state = {name: value for name, value in values.items() if name != INTERRUPT}
            return {**self.show_values(state), INTERRUPT: self.show_interrupts(values[INTERRUPT])}
        if self._program.is_entrypoint:
            return self._show_data(values)
        return self._to_js.state(_flatten(values))

    def show_interrupts(self, interrupts: Sequence[Interrupt]) -> Sequence[Interrupt]:
        return [replace(each, value=self._show_data(each.value)) for each in interrupts]

    def _show_data(self, value: Any) -> Any:
        return self._to_js.value(_flatten(value)) if self.translation else value

    def show_input(self, state: Any) -> Any:
        """What a node was given, less the shared keys: their entries may come from other users' runs."""
        if is_dataclass(state) or isinstance(state, BaseModel):
            state = _plain(state)
        if not isinstance(state, dict):
            return state
        hidden = _shared_names(self._program)
        return self.show_values({name: state[name] for name in state if name not in hidden})

    def show_metadata(self, metadata: dict[str, Any]) -> dict[str, Any]:
        """What a message or an event says of the task that made it."""
        if not self.translation:
            return metadata
        shown = dict(metadata)
        for name in metadata.keys() & _NAMING_NODES:
            shown[name] = self._show_nodes_in(metadata[name])
        return shown

    def _show_nodes_in(self, value: Any) -> Any:
        """A node's name, a namespace, a trigger, or a task's path or several of those."""
        if isinstance(value, (list, tuple)):
            return [self._show_nodes_in(item) for item in value]
        if isinstance(value, dict):
            return {self._to_js.namespace(ns): id for ns, id in value.items()}
        if not isinstance(value, str):
            return value
        if value.startswith(_TRIGGER):
            return _TRIGGER + self.show_node(value.removeprefix(_TRIGGER))
        return self._to_js.namespace(value)

    def show_snapshot(self, snapshot: StateSnapshot[Any]) -> dict[str, Any]:
        return {
            **self._show_checkpoint({**vars(snapshot), "tasks": [task._asdict() for task in snapshot.tasks]}),
            "created_at": snapshot.created_at,
            "interrupts": self.show_interrupts(snapshot.interrupts),
        }

    def _show_checkpoint(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "values": self.show_values(state["values"]),
            "next": [self.show_node(name) for name in state["next"]],
            "tasks": [self._show_task(task) for task in state["tasks"]],
            "metadata": self.show_metadata(state["metadata"] or {}),
            "checkpoint": self.show_address(state["config"]) if state["metadata"] else None,
            "parent_checkpoint": self.show_address(state["parent_config"]),
        }

    def _show_task(self, task: Mapping[str, Any]) -> dict[str, Any]:
        """A task of a checkpoint, or the start or the end of one."""
        shown = dict(self.show_metadata(dict(task)))
        if task.get("metadata"):
            shown["metadata"] = self.show_metadata(task["metadata"])
        if "input" in task:
            shown["input"] = self.show_input(task["input"])
        if task.get("result"):
            shown["result"] = self.show_values(task["result"])
        if task.get("interrupts"):
            shown["interrupts"] = self.show_interrupts(task["interrupts"])
        if task.get("error"):
            shown["error"] = redact(str(task["error"]))
        if isinstance(task.get("state"), StateSnapshot):
            shown["checkpoint"] = self.show_address(task["state"].config)
            shown["state"] = self.show_snapshot(task["state"])
        elif "state" in task:
            shown["checkpoint"] = self.show_address(task["state"])
            shown["state"] = None
        return shown

    def show_chunk(self, mode: str, chunk: Any) -> Any:
        """A chunk of one of the library's stream modes."""
        if mode == "values" or (mode == "updates" and INTERRUPT in chunk):
            return self.show_values(chunk)
        if mode == "updates":
            return {self.show_node(node): self.show_values(update) for node, update in chunk.items()}
        if mode == "custom":
            return self._show_data(chunk)
        if mode == "tasks":
            return self._show_task(chunk)
        if mode == "checkpoints":
            shown = self._show_checkpoint(chunk)
            parent = shown["parent_checkpoint"]
            shown["config"] = {"configurable": shown["checkpoint"]}
            shown["parent_config"] = parent and {"configurable": parent}
            return shown
        if mode == "debug":
            inner_mode = "checkpoints" if chunk["type"] == "checkpoint" else "tasks"
            return {**chunk, "payload": self.show_chunk(inner_mode, chunk["payload"])}
        if mode == "events":
            return self._show_event(chunk)
        if mode == "tools":
            return _without_secrets(chunk)
        return chunk

    def _show_event(self, event: Mapping[str, Any]) -> dict[str, Any]:
        shown = {**event, "metadata": self.show_metadata(event["metadata"])}
        if event["event"] in ("on_chain_start", "on_chain_end"):
            shown["name"] = self.show_node(event["name"])
            shown["data"] = {name: self.show_input(state) for name, state in event["data"].items()}
        elif event["event"] == "on_tool_error":
            shown["data"] = _without_secrets(event["data"])
        return shown


def _without_secrets(data: dict[str, Any]) -> dict[str, Any]:
    return {**data, "error": redact(data["error"])} if "error" in data else data


def _shared_names(program: Program) -> set[str]:
    inner = [_shared_names(each) for node in program.nodes.values() for each in node.subgraphs]
    return {key.name for key in program.shared}.union(*inner)


@lru_cache(1024)
def _log_dropped_key(graph: str, key: str) -> None:
    _log.warning('A client sent the key %r, which the state of "%s" lacks. It is dropped.', key, graph)


def redact(text: str) -> str:
    """An error's text, less the passwords in URLs, what looks like an API key, and secret variables."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            text = text.replace(value, "[hidden]")
    return _SECRET_TEXT.sub("[hidden]", text)


def to_json(value: Any) -> bytes:
    """One line of JSON. Messages are flat, and an object that is not data becomes the name of its class."""
    try:
        return orjson.dumps(value, _plain, _OPTIONS)
    except orjson.JSONEncodeError:  # A huge integer, a lone surrogate, or a tuple as a key.
        return json.dumps(_flatten(value), separators=(",", ":")).encode()


def _flatten(value: Any) -> Any:
    if isinstance(value, (str, int)):
        return value
    if isinstance(value, dict):
        return {str(key): _flatten(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_flatten(item) for item in value]
    try:
        return orjson.loads(orjson.dumps(value, option=_OPTIONS))
    except orjson.JSONEncodeError:
        return _flatten(_plain(value))


def _show_message(message: BaseMessage) -> dict[str, Any]:
    shown = {
        "type": message.type,
        "id": None,
        "additional_kwargs": {},
        "response_metadata": {},
        **_MESSAGE_DEFAULTS.get(message.type, {}),
        **vars(message),
    }
    if isinstance(message, AIMessageChunk) and shown["tool_calls"] and not message.tool_call_chunks:
        # Clients add a reply's calls up from their pieces alone.
        shown["tool_call_chunks"] = [
            {**call, "type": "tool_call_chunk", "index": index, "args": to_json(call["args"]).decode()}
            for index, call in enumerate(message.tool_calls)
        ]
    return shown


def _plain(value: Any) -> Any:
    if isinstance(value, BaseMessage):
        return _show_message(value)
    if is_dataclass(value) and not isinstance(value, type):
        pairs = [(field.name, getattr(value, field.name)) for field in fields(value)]
        return {name: item for name, item in pairs if item is not UNSET}
    if isinstance(value, (tuple, set, frozenset, deque)):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (bytes, bytearray)):
        return b64encode(value).decode()
    if isinstance(value, BaseException):
        return redact(f"{type(value).__name__}: {value}")
    if hasattr(value, "type") and hasattr(value, "additional_kwargs"):  # One of LangChain's messages.
        return to_message(value)
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, (Decimal, timedelta, PurePath)):
        return to_jsonable_python(value)
    if hasattr(value, "tolist"):  # An array, or one of its numbers.
        return value.tolist()
    if isinstance(value, float):
        return float(value)
    return f"<{type(value).__name__}>"  # Its `repr` could hold a secret.
