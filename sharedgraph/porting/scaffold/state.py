"""Writes a graph's state: each key's type, reducer, default and scope."""

import keyword
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sharedgraph.messages import BaseMessage
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.scaffold import reducers
from sharedgraph.porting.scaffold.definitions import Code, Key
from sharedgraph.porting.scaffold.evidence import GraphEvidence, Write
from sharedgraph.porting.scaffold.samples import sample
from sharedgraph.porting.scaffold.schemas import SCALARS, union
from sharedgraph.porting.scaffold.stubs import Stubs, source_comment
from sharedgraph.porting.scaffold.syntax import (
    Expression,
    assignment,
    block,
    call,
    class_name,
    dict_of,
    flat,
    guess,
    identifier,
    literal,
    prefixed,
    string,
    todo,
)

_MESSAGE_REDUCERS = ("messagesStateReducer", "addMessages")
_CHANNELS = (None, "LastValue", "BinaryOperatorAggregate")
_BUILTINS = {*SCALARS.values(), "list", "dict", "set", "tuple", "bytes", "max", "min"}
_CHANGING = re.compile(r"Date|[rR]andom|uuid|UUID|nanoid")
_MOST_SAMPLES = 50


class Field(NamedTuple):
    """One key, as source."""

    name: str
    type: str
    reducer: str | None = None
    scope: str | None = None
    default: Expression | None = None
    notes: Sequence[str] = ()

    @property
    def annotation(self) -> str:
        mark = f"SharedValue.on({string(self.scope)})" if self.scope else self.reducer
        return f"Annotated[{self.type}, {mark}]" if mark else self.type


class States:
    """The module `state.py` of the port."""

    def __init__(self, stubs: Stubs) -> None:
        self._stubs = stubs
        self._package = stubs.package
        self._written: dict[str, str] = {}

    def field(self, key: Key, seen: GraphEvidence) -> Field:
        if key.scope:
            return Field(key.name, "dict[str, Any]", scope=key.scope)
        writes = seen.writes[key.name]
        reducer, notes = self._reducer(key, writes)
        default, default_notes = _default(key, seen)
        values = [from_js(value) for value in [*[write.after for write in writes[-_MOST_SAMPLES:]], *default]]
        annotation = self._stubs.schemas.annotation(key.name, key.json_schema or {})
        if reducer == reducers.ADD_MESSAGES.name:
            return Field(key.name, "list[AnyMessage]", reducer, notes=notes)
        if annotation == "Any":
            annotation = type_of(values)
        if reducer and not default:
            # A key of a builtin type would start empty, where JS leaves it unset.
            annotation = union([annotation.removesuffix(" | None"), "None"])
        if key.channel not in _CHANNELS:
            notes += todo(f"JS keeps this key in a channel of the kind {key.channel}.")
        value = literal(default[0]) if default else None
        return Field(key.name, annotation, reducer, default=value, notes=notes + default_notes)

    def schema(self, owner: str, role: str, fields: Sequence[Field]) -> str:
        """A class with these keys, or an `Annotation.Root` if a class cannot spell them."""
        key = repr([field._replace(type="", notes=()) for field in fields])
        if key not in self._written:
            name = class_name(role, "state")
            if self._package.is_imported(name):
                name = class_name(f"{owner}_{role}", "state")
            name = self._package.shared_name("state", name)
            self._written[key] = name
            write = _as_class if all(map(self._fits_class, fields)) else _as_root
            self._package["state"].add(write(name, fields))
        return self._written[key]

    def _fits_class(self, field: Field) -> bool:
        is_name = re.fullmatch("_?[A-Za-z][A-Za-z0-9_]*", field.name) and not keyword.iskeyword(field.name)
        # A default is a variable of the class, which would hide that name from the keys below it.
        hides = field.default is not None and (
            field.name in _BUILTINS or self._package.is_imported(field.name)
        )
        return bool(is_name) and not hides and field.name not in ("l", "I", "O")

    def _reducer(self, key: Key, writes: list[Write]) -> tuple[str | None, list[str]]:
        if key.channel is None:
            return self._guess_reducer(key, writes)
        if key.reducer is None:
            return None, []
        if key.reducer.library and key.reducer.name in _MESSAGE_REDUCERS:
            return reducers.ADD_MESSAGES.name, []
        known = reducers.by_text(key.reducer_text)
        return self._known(known) if known else self._stub(key.name, key.reducer, writes), []

    def _guess_reducer(self, key: Key, writes: list[Write]) -> tuple[str | None, list[str]]:
        known = reducers.by_writes(writes)
        if known is None:
            return self._stub(key.name, Code(), writes), []
        if known is reducers.REPLACE and all(len(write.updates) < 2 for write in writes):
            return None, []
        return self._known(known), guess("This reducer fits the recorded updates.")

    def _known(self, reducer: reducers.Reducer) -> str:
        if reducer.body is None:
            return reducer.name
        if reducer.name not in self._written:
            self._written[reducer.name] = self._function(reducer.name, [f"return {reducer.body}"])
        return self._written[reducer.name]

    def _stub(self, key: str, code: Code, writes: list[Write]) -> str:
        name = f"reduce_{identifier(key, 'key')}"
        identity = repr((key, code.source))
        if identity not in self._written:
            lines = []
            for write in [write for write in writes if write.before and write.updates][-1:]:
                lines += sample("Recorded value", write.before[0])
                lines += sample("Recorded updates", write.updates)
                lines += sample("Recorded result", write.after)
            self._written[identity] = self._function(name, self._stubs.body(name, code, lines))
        return self._written[identity]

    def _function(self, wanted: str, body: Sequence[Expression]) -> str:
        name = self._package.shared_name("state", wanted)
        self._package["state"].add(block(f"def {name}(current, update)", body))
        return name


def _default(key: Key, seen: GraphEvidence) -> tuple[list[Any], list[str]]:
    """A list of the key's default, which is empty if it has none, and any doubt about it."""
    if key.default is None:
        value = seen.defaults.get(key.name, ...)
        return [value] if _is_json(value) else [], []
    code = key.default.code
    if not key.default.has_value:
        return [], [*todo("JS gives this key a default that is not plain data."), *source_comment(code)]
    if _CHANGING.search(code.source.rpartition("default")[2]):
        return [key.default.value], [
            *guess("JS computes this default for each thread."),
            *source_comment(code),
        ]
    return [key.default.value], []


def _is_json(value: Any) -> bool:
    """A message or a `Set` is an object with the key "lc"."""
    return value is not ... and "'lc':" not in repr(value)


def type_of(values: list[Any], depth: int = 0) -> str:
    """The type that all these values have."""
    items = [item for value in values if isinstance(value, list) for item in value[-_MOST_SAMPLES:]]
    types = []
    for value in values:
        if isinstance(value, list):
            types.append("list")
        elif isinstance(value, dict):
            types.append("dict[str, Any]")
        elif isinstance(value, BaseMessage):
            types.append("AnyMessage")
        else:
            types.append("None" if value is None else type(value).__name__)
    if "float" in types:
        types = [each for each in types if each != "int"]
    inner = type_of(items, depth + 1) if items and depth < 3 else "Any"
    annotation = union(f"list[{inner}]" if each == "list" else each for each in types)
    return "Any" if annotation == "None" else annotation


def _as_class(name: str, fields: Sequence[Field]) -> str:
    body: list[Expression] = []
    for field in fields:
        line = f"{field.name}: {field.annotation}"
        body += [*field.notes, line if field.default is None else prefixed(f"{line} = ", field.default)]
    return block(f"class {name}(TypedDict, total=False)", body or ["pass"])


def _as_root(name: str, fields: Sequence[Field]) -> str:
    def spec(field: Field) -> Expression:
        if field.scope:
            return field.annotation
        default = None if field.default is None else f"lambda: {flat(field.default)}"
        return call("Annotation", reducer=field.reducer, default=default)

    notes = [note for field in fields for note in field.notes]
    keys = dict_of((string(field.name), spec(field)) for field in fields)
    return "\n".join([*notes, assignment(name, call("Annotation.Root", keys))])
