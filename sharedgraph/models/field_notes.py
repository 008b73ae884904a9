"""Shows a model the text in a field's `Annotated[int, "In grams"]`, which pydantic ignores."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args, get_origin

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from typing_extensions import NotRequired, ReadOnly, Required, get_type_hints


def note_in(marks: Sequence[Any]) -> str | None:
    """The last text among a type's marks. LangChain's form has a default before it."""
    return next((mark for mark in reversed(marks) if isinstance(mark, str)), None)


class SchemaWithNotes(GenerateJsonSchema):
    """Pydantic's generator of JSON schemas, with those notes as descriptions."""

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return _with_notes(super().typed_dict_schema(schema), schema.get("cls"))

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        return _with_notes(super().dataclass_schema(schema), schema["cls"])

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().model_schema(schema)
        for name, field in schema["cls"].model_fields.items():
            _describe(described, field.alias or name, field.metadata)
        return described


def _with_notes(described: JsonSchemaValue, cls: Any) -> JsonSchemaValue:
    # A postponed annotation may name a local class, which only pydantic could see.
    with suppress(NameError):
        for name, hint in get_type_hints(cls, include_extras=True).items() if cls else ():
            _describe(described, name, _marks(hint))
    return described


def _marks(hint: Any) -> Sequence[Any]:
    origin: object = get_origin(hint)
    if origin in (Required, NotRequired, ReadOnly):
        return _marks(get_args(hint)[0])
    return getattr(hint, "__metadata__", ())


def _describe(described: JsonSchemaValue, name: str, marks: Sequence[Any]) -> None:
    field = described.get("properties", {}).get(name)
    if field is not None and (note := note_in(marks)):
        field.setdefault("description", note)
