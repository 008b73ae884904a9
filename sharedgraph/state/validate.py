"""Checks a step's writes against a pydantic state."""

from collections.abc import Iterable
from typing import Any

from sharedgraph.state.schema import Schema


class Validator:
    """Validates only the written keys, unless the model has rules that need all of them."""

    def __init__(self, schema: Schema) -> None:
        self._schema, model = schema, schema.cls
        self._whole = bool(
            model.__pydantic_decorators__.model_validators
            or model.model_config.get("frozen")
            or any(field.frozen for field in model.model_fields.values())
        )

    def __call__(self, values: dict[str, Any], written: Iterable[str]) -> dict[str, Any]:
        """Return the written keys as the model converts them, or raise pydantic's error."""
        keys, model = self._schema.keys, self._schema.cls
        names = [name for name in written if name in keys and not keys[name].holds_messages]
        own: dict[str, Any] = {
            name: {} if key.shared else values[name]
            for name, key in keys.items()
            if key.shared or name in values
        }
        if self._whole:
            try:
                instance = model.model_validate(own, by_name=True)
            except ValueError as error:
                # Behind an `input_schema`, a required key may rightly be set by a later node.
                if all(e["type"] == "missing" and len(e["loc"]) == 1 for e in error.errors()):  # type: ignore[attr-defined]
                    return {}
                raise
        else:
            instance = object.__new__(model)
            object.__setattr__(instance, "__dict__", own)
            object.__setattr__(instance, "__pydantic_fields_set__", set())
            object.__setattr__(
                instance, "__pydantic_extra__", {} if model.model_config.get("extra") == "allow" else None
            )
            for name in names:
                model.__pydantic_validator__.validate_assignment(instance, name, own[name])
        return {name: vars(instance)[name] for name in names}
