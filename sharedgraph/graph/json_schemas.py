"""Describes a graph's state, input, output or context as JSON Schema."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from sharedgraph.messages import AnyMessage
from sharedgraph.state.schema import Key, Schema, is_validated

_CONFIG = ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())


class _Generator(GenerateJsonSchema):
    """Allows any value for a type that JSON cannot describe, such as a client."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}


def json_schema(schema: Schema, title: str, defaults: bool = True) -> dict[str, Any]:
    """An object with a property for each key. Shared keys are left out, as they are from results."""
    keys = [key for key in schema.keys.values() if not key.shared]
    # The fields are numbered, because pydantic reserves names that a state may use.
    fields: dict[str, Any] = {f"key{index}": _field(schema, key) for index, key in enumerate(keys)}
    model = create_model(title, __config__=_CONFIG, **fields)
    described: dict[str, Any] = model.model_json_schema(schema_generator=_Generator)
    described["required"] = list(schema.required)
    for each in () if defaults else (described, *described.get("$defs", {}).values()):
        for value in each.get("properties", {}).values():
            value.pop("default", None)
    return described


def _field(schema: Schema, key: Key) -> tuple[Any, Any]:
    if is_validated(schema.cls):
        field = schema.cls.__pydantic_fields__[key.name]
        hint: Any = Annotated[field.annotation, field]
    else:
        hint = list[AnyMessage] if key.holds_messages else key.hint
    if not _is_describable(hint):
        hint = Any
    return hint, Field(alias=key.name, validation_alias=key.name)


def _is_describable(hint: Any) -> bool:
    """Before Python 3.12, pydantic refuses a type that has a `typing.TypedDict` in it."""
    try:
        create_model("Probe", __config__=_CONFIG, value=(hint, ...)).model_json_schema(
            schema_generator=_Generator
        )
    except PydanticUserError:
        return False
    return True
