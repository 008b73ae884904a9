"""Writes JSON schemas as pydantic types, which show a model the same schema again."""

import json
import keyword
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter
from pydantic_core import SchemaError

from sharedgraph.porting.replay.json_schemas import canonical
from sharedgraph.porting.scaffold.definitions import JsonSchema
from sharedgraph.porting.scaffold.package import Package
from sharedgraph.porting.scaffold.syntax import (
    Expression,
    block,
    call,
    class_name,
    flat,
    identifier,
    literal,
    prefixed,
    string,
)
from sharedgraph.porting.trace import TraceError

SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_LIMITS = {
    "minimum": "ge",
    "maximum": "le",
    "exclusiveMinimum": "gt",
    "exclusiveMaximum": "lt",
    "multipleOf": "multiple_of",
    "minLength": "min_length",
    "maxLength": "max_length",
    "minItems": "min_length",
    "maxItems": "max_length",
}
_SAFE_INTEGER = 2**53 - 1  # zod 4 gives every integer these bounds.
_UNUSABLE = {*keyword.kwlist, *dir(BaseModel), *SCALARS.values(), "list", "dict", "tuple", "l", "self"}


def union(options: Iterable[str]) -> str:
    distinct = sorted(dict.fromkeys(options), key=lambda option: option == "None")
    return "Any" if "Any" in distinct or not distinct else " | ".join(distinct)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """A schema is the app's own JSON, which nothing has checked."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, RecursionError) as error:
        raise TraceError(f"The trace has a damaged JSON schema for {name!r}: {error}.") from error


class Schemas:
    """The module `schemas.py` of the port."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self._answers: dict[str, str] = {}

    def answer(self, name: str, schema: JsonSchema) -> str:
        """The class for a structured answer. A schema that was met before keeps its first name."""
        with _reading(name):
            key = json.dumps(canonical(schema), sort_keys=True)
        if key not in self._answers:
            self._answers[key] = self.arguments(name, schema)[0]
        return self._answers[key]

    def arguments(self, name: str, schema: JsonSchema) -> tuple[str, dict[str, str]]:
        """A new class, and the type of each of its fields."""
        with _reading(name):
            return _Converter(self._package, schema).write_class(name, schema)

    def annotation(self, name: str, schema: JsonSchema) -> str:
        """The type of a state key. Its value is saved as plain data, so an object is a dict."""
        with _reading(name):
            return _Converter(self._package, schema, makes_classes=False).annotation(name, schema)


class _Converter:
    """Converts the parts of one schema, against which references are resolved."""

    def __init__(self, package: Package, root: JsonSchema, makes_classes: bool = True) -> None:
        self._package = package
        self._root = root
        self._makes_classes = makes_classes
        self._classes: dict[int, str] = {}
        self._unfinished: set[int] = set()
        self._following: list[str] = []

    def write_class(self, wanted: str, schema: JsonSchema) -> tuple[str, dict[str, str]]:
        name = self._package.shared_name("schemas", class_name(wanted, "schema"))
        self._classes[id(schema)] = name
        self._unfinished.add(id(schema))
        properties = schema.get("properties", {})
        body: list[Expression] = []
        if schema.get("additionalProperties", False) is not False:
            body.append('model_config = ConfigDict(extra="allow")')
        types: dict[str, str] = {}
        for key, part in properties.items():
            field = _field_name(key, {*types, *properties.keys() - {key}})
            part = part if isinstance(part, dict) else {}
            types[field] = self._type(key, part)
            options = _options(part)
            if field != key:
                options["alias"] = string(key)
            if "default" in part:
                options = {"default": literal(part["default"]), **options}
            elif key not in schema.get("required", ()):
                options = {"default": "None", **options}
                types[field] = union([*_options_of(types[field]), "None"])
            body.append(_field(field, types[field], options))
        self._unfinished.remove(id(schema))
        self._package["schemas"].add(block(f"class {name}(BaseModel)", body or ["pass"]))
        return name, types

    def annotation(self, name: str, schema: Any) -> str:
        """The type of an item or an option, which has no `Field` of its own for its limits."""
        if not isinstance(schema, dict):
            return "Any"
        options = _options(schema) if self._makes_classes else {}
        bare = self._type(name, schema)
        return f"Annotated[{bare}, {flat(call('Field', **options))}]" if options else bare

    def _type(self, name: str, schema: JsonSchema) -> str:
        if "$ref" in schema:
            return self._referred(name, str(schema["$ref"]))
        if len(schema.get("allOf", ())) == 1:
            return self.annotation(name, schema["allOf"][0])
        if options := schema.get("anyOf") or schema.get("oneOf"):
            # zod 3 writes `.optional()` within a union as `not: {}`.
            types = [self.annotation(name, option) for option in options if option != {"not": {}}]
            return union(each for option in types for each in _options_of(option))
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        if values and all(isinstance(value, (str, int)) or value is None for value in values):
            return f"Literal[{', '.join(flat(literal(value)) for value in values)}]"
        kind = schema.get("type", "object" if "properties" in schema else None)
        if isinstance(kind, list):
            return union(self._type(name, {**schema, "type": each}) for each in kind)
        if kind == "object":
            return self._object(name, schema)
        if kind == "array":
            items = schema.get("prefixItems") or schema.get("items")
            if isinstance(items, list) and items:
                return f"tuple[{', '.join(self.annotation(name, item) for item in items)}]"
            return f"list[{self.annotation(f'{name}_item', items)}]"
        return SCALARS.get(str(kind), "Any")

    def _object(self, name: str, schema: JsonSchema) -> str:
        if not (schema.get("properties") and self._makes_classes):
            return f"dict[str, {self.annotation(f'{name}_value', schema.get('additionalProperties'))}]"
        if id(schema) in self._unfinished:
            self._package["schemas"].is_postponed = True
        return self._classes.get(id(schema)) or self.write_class(name, schema)[0]

    def _referred(self, name: str, pointer: str) -> str:
        target: Any = self._root
        for part in pointer.split("/")[1:]:
            items = dict(enumerate(target)) if isinstance(target, list) else target
            found = {str(key): item for key, item in items.items()} if isinstance(items, dict) else {}
            target = found.get(part.replace("~1", "/").replace("~0", "~"))
        # Only a class can refer to itself.
        if not isinstance(target, dict) or (pointer in self._following and id(target) not in self._classes):
            return "Any"
        self._following.append(pointer)
        annotation = self.annotation(name, target)
        self._following.pop()
        return annotation


def _options_of(annotation: str) -> list[str]:
    """An annotation apart from a last `| None`."""
    bare = annotation.removesuffix(" | None")
    return [bare] if bare == annotation else [bare, "None"]


def _field_name(key: str, taken: set[str]) -> str:
    """The key itself, unless Python or pydantic would read it otherwise."""
    if re.fullmatch("[a-z][A-Za-z0-9_]*", key) and key not in _UNUSABLE and not key.startswith("model_"):
        return key
    name = re.sub("^model_", "field_model_", identifier(key, "field"))
    while name in taken or name in _UNUSABLE:
        name += "_"
    return name


def _options(schema: JsonSchema) -> dict[str, Expression]:
    """The keywords of `Field` for a schema's description and limits."""
    options = {
        option: literal(schema[key])
        for key, option in _LIMITS.items()
        if type(schema.get(key)) in (int, float) and abs(schema[key]) != _SAFE_INTEGER
    }
    shown = {key: schema[key] for key in ("format", "pattern") if key in schema}
    if _can_enforce(shown.get("pattern")):
        options["pattern"] = literal(shown.pop("pattern"))
    if shown:
        options["json_schema_extra"] = literal(shown)
    if schema.get("description"):
        options["description"] = literal(schema["description"])
    return options


def _can_enforce(pattern: Any) -> bool:
    """pydantic's regular expressions have no look-around."""
    try:
        return isinstance(pattern, str) and bool(TypeAdapter(Annotated[str, Field(pattern=pattern)]))
    except (SchemaError, ValueError):
        return False


def _field(name: str, annotation: str, options: dict[str, Expression]) -> Expression:
    if not options:
        return f"{name}: {annotation}"
    value = options["default"] if options.keys() == {"default"} else call("Field", **options)
    return prefixed(f"{name}: {annotation} = ", value)
