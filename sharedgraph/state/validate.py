"""Checks a step's writes against a pydantic state."""

from collections.abc import Iterable
from typing import Any

from sharedgraph.state.schema import Schema, is_model


class Validator:
    """Validates only the written keys, unless the class has rules that need all of them."""

    def __init__(self, schema: Schema) -> None:
        self._keys, self._cls = schema.keys, schema.cls
        self._whole = bool(
            not is_model(self._cls)
            or self._cls.__pydantic_decorators__.model_validators
            or self._cls.model_config.get("frozen")
            or any(field.frozen for field in self._cls.model_fields.values())
        )

    def __call__(self, values: dict[str, Any], written: Iterable[str]) -> dict[str, Any]:
        """Return the keys that the class converts or derives, or raise pydantic's error."""
        keys = self._keys
        names = [name for name in written if name in keys and not keys[name].holds_messages]
        own: dict[str, Any] = {
            name: {} if key.shared else values[name]
            for name, key in keys.items()
            if key.shared or name in values
        }
        return self._all_at_once(own, names) if self._whole else self._one_by_one(own, names)

    def _one_by_one(self, own: dict[str, Any], names: list[str]) -> dict[str, Any]:
        instance = object.__new__(self._cls)
        object.__setattr__(instance, "__dict__", own)
        object.__setattr__(instance, "__pydantic_fields_set__", set())
        object.__setattr__(
            instance, "__pydantic_extra__", {} if self._cls.model_config.get("extra") == "allow" else None
        )
        for name in names:
            self._cls.__pydantic_validator__.validate_assignment(instance, name, own[name])
        return {name: vars(instance)[name] for name in names}

    def _all_at_once(self, own: dict[str, Any], names: list[str]) -> dict[str, Any]:
        try:
            checked = self._fields(own)
        except ValueError as error:
            # Behind an `input_schema`, a required key may rightly be set by a later node.
            if all(e["type"] == "missing" and len(e["loc"]) == 1 for e in error.errors()):  # type: ignore[attr-defined]
                return {name: own[name] for name in names}
            raise
        others = [name for name in checked if name not in names and not self._keys[name].shared]
        if changed := [name for name in others if name not in own or checked[name] != own[name]]:
            # What a model validator derives settles. A value that keeps changing is a field validator
            # at work again, and that has had its turn.
            again = self._fields(checked)
            names += [name for name in changed if again[name] == checked[name]]
        return {name: checked[name] for name in names}

    def _fields(self, values: dict[str, Any]) -> dict[str, Any]:
        instance = self._cls.__pydantic_validator__.validate_python(dict(values), by_name=True)
        return {name: getattr(instance, name) for name in self._keys}
