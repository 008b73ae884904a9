"""Translates between the names that a JS app's clients use and those of its port.

A project declares them once for each graph, in `langgraph.json`. The server, replay and import all read this:

    "renames": {
      "agent": {
        "nodes": {"askUser": "ask_user"},
        "state": {"noteText": "note_text"},
        "config": {"userId": "user_id"},
        "fields": {"forUser": "for_user"}
      }
    }

`config` covers `configurable` and `context`. `fields` are the keys inside values, at any depth: those of the
state, the config, interrupts, answers and custom chunks. Nothing is guessed, and messages are never changed.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal, TypeAlias

from sharedgraph.errors import ConfigError, nearest
from sharedgraph.storage.addresses import inner_ns, node_of, ns_path

Kind: TypeAlias = Literal["nodes", "state", "config", "fields"]
Names: TypeAlias = Mapping[Kind, Mapping[str, str]]

KINDS: tuple[Kind, ...] = ("nodes", "state", "config", "fields")


@dataclass(frozen=True)
class Translator:
    """One direction of a translation. It returns copies, and leaves each undeclared name as it is."""

    names: Names = field(default_factory=dict)

    def name(self, kind: Kind, name: str) -> str:
        return self.names.get(kind, {}).get(name, name)

    def node(self, name: str) -> str:
        return self.name("nodes", name)

    def namespace(self, ns: str) -> str:
        """The place of a subgraph's run, whose every part starts with the name of a node."""
        parts = [self.node(node_of(part)) + part.removeprefix(node_of(part)) for part in ns_path(ns)]
        return reduce(inner_ns, parts, "")

    def address(self, address: Mapping[str, Any]) -> dict[str, Any]:
        """The keys of a config that say where a checkpoint is."""
        translated = dict(address)
        if ns := address.get("checkpoint_ns"):
            translated["checkpoint_ns"] = self.namespace(ns)
        if ids := address.get("checkpoint_map"):
            translated["checkpoint_map"] = {self.namespace(ns): id for ns, id in ids.items()}
        return translated

    def schema(self, kind: Kind, schema: Any) -> Any:
        """The JSON schema of a state or a config."""
        if isinstance(schema, list):
            return [self.schema(kind, each) for each in schema]
        if not isinstance(schema, dict):
            return schema
        translated = {word: self.schema("fields", value) for word, value in schema.items()}
        if isinstance(schema.get("properties"), dict):
            translated["properties"] = {
                self.name(kind, name): self.schema("fields", each)
                for name, each in schema["properties"].items()
            }
        if isinstance(schema.get("required"), list):
            translated["required"] = [self.name(kind, name) for name in schema["required"]]
        return translated

    def state(self, values: Any) -> Any:
        """A state, an input, an update or the argument of a `Send`."""
        return self._keys("state", values)

    def config(self, settings: Any) -> Any:
        """A `configurable` or a `context`."""
        return self._keys("config", settings)

    def value(self, value: Any) -> Any:
        """Any other plain data, such as an interrupt's value or its answer."""
        if not self.names.get("fields"):
            return value
        return self._keys("fields", value)

    def _keys(self, kind: Kind, value: Any) -> Any:
        if isinstance(value, list):
            return [self._keys(kind, item) for item in value]
        if not isinstance(value, dict) or is_message(value):
            return value
        names = {key: self.name(kind, key) for key in value}
        if len(set(names.values())) < len(names):
            # It has a name in both spellings, and neither value may be lost.
            names = {key: key if name in value else name for key, name in names.items()}
        return {names[key]: self.value(item) for key, item in value.items()}


class Translation:
    """The renames of one graph, in both directions. It is false if there are none."""

    def __init__(self, names: Names | None = None) -> None:
        names = names or {}
        reverse = {kind: {python: js for js, python in pairs.items()} for kind, pairs in names.items()}
        self.to_python = Translator(names)
        self.to_js = Translator(reverse)
        self._has_renames = any(names.values())

    def __bool__(self) -> bool:
        return self._has_renames


def is_message(value: Mapping[str, Any]) -> bool:
    """Whether this is a message as JSON. A model reads it, so its keys are not the port's to rename."""
    if "content" not in value:
        return False
    return "role" in value or value.get("type") in ("human", "ai", "system", "tool", "AIMessageChunk")


def read_renames(section: Any, graph_ids: Collection[str]) -> dict[str, Translation]:
    """The translation of each graph, from the value of "renames" in `langgraph.json`, if it has one."""
    declared = _object({} if section is None else section, "renames")
    for graph_id in declared:
        if graph_id not in graph_ids:
            raise ConfigError(
                f'"renames" in langgraph.json names "{graph_id}", which is not one of its graphs. '
                + nearest(graph_id, graph_ids)
            )
    return {id: Translation(_read_names(declared.get(id, {}), f"renames.{id}")) for id in graph_ids}


def _read_names(section: Any, place: str) -> Names:
    names = {}
    for kind, pairs in _object(section, place).items():
        if kind not in KINDS:
            raise ConfigError(f'"{place}" in langgraph.json has "{kind}", but takes only {", ".join(KINDS)}.')
        names[kind] = _read_pairs(pairs, f"{place}.{kind}")
    return names


def _read_pairs(section: Any, place: str) -> dict[str, str]:
    pairs = _object(section, place)
    js_names: dict[str, str] = {}
    for js, python in pairs.items():
        if not (js and python and isinstance(python, str)):
            raise ConfigError(f'"{place}" in langgraph.json maps JS names to Python ones, not to {python!r}.')
        if js_names.setdefault(python, js) != js:
            raise ConfigError(
                f'"{place}" in langgraph.json renames both "{js_names[python]}" and "{js}" to "{python}", '
                "so a client could not be told which is meant."
            )
    return pairs


def _object(section: Any, place: str) -> dict[Any, Any]:
    if not isinstance(section, dict):
        raise ConfigError(f'"{place}" in langgraph.json must be an object, not {section!r}.')
    return section
