"""Translates between the JSON that clients of an Agent Server use and a graph's Python values.

Every state key, node name and config key that crosses the wire passes through a method of `Wire`.
`to_json` then writes the values themselves.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass, replace
from functools import lru_cache
from typing import Any

from orjson import Fragment
from pydantic import BaseModel

from sharedgraph.control import INTERRUPT, UNSET, Command, Interrupt, Send
from sharedgraph.engine import StateSnapshot
from sharedgraph.errors import InvalidUpdateError
from sharedgraph.program.model import Program
from sharedgraph.project.conversation_json import load_for_client
from sharedgraph.project.json_text import flatten, plain
from sharedgraph.project.redaction import redact
from sharedgraph.project.translation import Translation
from sharedgraph.state.message_list import peek_messages, saved_ref
from sharedgraph.state.view import peek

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
        if isinstance(values, dict):
            values = {name: _ready_for_client(name, peek(values, name)) for name in values}
        if not self.translation:
            return values
        if isinstance(values, dict) and INTERRUPT in values:
            state = {name: value for name, value in values.items() if name != INTERRUPT}
            return {**self.show_values(state), INTERRUPT: self.show_interrupts(values[INTERRUPT])}
        if self._program.is_entrypoint:
            return self._show_data(values)
        if not isinstance(values, dict):
            return self._to_js.state(flatten(values))
        # A fragment is a list of messages, in which nothing is renamed.
        flat = {name: item if type(item) is Fragment else flatten(item) for name, item in values.items()}
        return self._to_js.state(flat)

    def show_interrupts(self, interrupts: Sequence[Interrupt]) -> Sequence[Interrupt]:
        return [replace(each, value=self._show_data(each.value)) for each in interrupts]

    def _show_data(self, value: Any) -> Any:
        return self._to_js.value(flatten(value)) if self.translation else value

    def show_input(self, state: Any) -> Any:
        """What a node was given, less the shared keys: their entries may come from other users' runs."""
        if is_dataclass(state) or isinstance(state, BaseModel):
            state = plain(state)
        if not isinstance(state, dict):
            return state
        hidden = _shared_names(self._program)
        return self.show_values({name: peek(state, name) for name in state if name not in hidden})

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


def _ready_for_client(name: str, value: Any) -> Any:
    """A value of a run's state. If it is a long conversation, most of its JSON has been made before."""
    ref = saved_ref(value)
    return load_for_client(ref, f'the key "{name}"') if ref else peek_messages(value)


def _without_secrets(data: dict[str, Any]) -> dict[str, Any]:
    return {**data, "error": redact(data["error"])} if "error" in data else data


def _shared_names(program: Program) -> set[str]:
    inner = [_shared_names(each) for node in program.nodes.values() for each in node.subgraphs]
    return {key.name for key in program.shared}.union(*inner)


@lru_cache(1024)
def _log_dropped_key(graph: str, key: str) -> None:
    _log.warning('A client sent the key %r, which the state of "%s" lacks. It is dropped.', key, graph)
