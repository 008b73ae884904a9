"""Checks a step's writes, and the values that an earlier version saved, against a pydantic state."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, get_args

from sharedgraph.codec.fields import is_model
from sharedgraph.errors import InvalidUpdateError, SerializationError
from sharedgraph.messages import to_messages
from sharedgraph.state.checks import fields_without_validators, plain_fields
from sharedgraph.state.handouts import has_placeholders
from sharedgraph.state.isolation import are_equal, copy_value
from sharedgraph.state.reducers import Overwrite
from sharedgraph.state.schema import Key, Schema, describe_invalid, is_validated, key_with_alias


class Validator:
    """Validates only the written keys, unless the class has rules that need all of them.

    The program's validators may edit what they are given, so they get copies. It is also an `Upgrader`.
    """

    stamps = ""  # A value that does not have its field's type is proof enough of a change.

    def __init__(self, schema: Schema) -> None:
        self._keys = schema.keys
        self._cls = schema.cls
        self._adapters: dict[str, Any] = {}
        self._whole = bool(
            not is_model(self._cls)
            or self._cls.__pydantic_decorators__.model_validators
            or self._cls.model_config.get("frozen")
            or any(field.frozen for field in self._cls.model_fields.values())
        )
        self.reads_messages = self._whole
        self._plain = {} if self._whole else plain_fields(self._cls)
        self._never_edited = set() if self._whole else fields_without_validators(self._cls)

    def runs_users_code(self, name: str) -> bool:
        return name in self._keys and name not in self._never_edited

    def __call__(self, values: dict[str, Any], written: Iterable[str]) -> dict[str, Any]:
        """Return the keys that the class converts or derives, or raise pydantic's error."""
        keys = self._keys
        names = []
        for name in written:
            is_plain = type(values.get(name)) is self._plain.get(name)
            if name in keys and not (is_plain or keys[name].holds_messages):
                names.append(name)
        if not (names or self._whole):
            return {}
        own: dict[str, Any] = {
            name: {} if key.shared else values[name]
            for name, key in keys.items()
            if key.shared or name in values
        }
        return self._all_at_once(own, names) if self._whole else self._one_by_one(own, names)

    def outdated(self, stamps: str | None) -> Iterable[str]:
        return self._keys

    def upgrade(self, name: str, values: dict[str, Any]) -> Any:
        """A saved value, converted if its field has changed type since. Any other is not validated again."""
        key = self._keys.get(name)
        value = values[name]
        if (
            key is None
            or key.holds_messages
            or key.untracked
            or has_placeholders(value)
            or self._has_its_type(key, value)
        ):
            return value
        if key.default and repr(value) == repr(key.default()):
            return value  # Pydantic does not hold a default to its type.
        try:
            return self(values, [name]).get(name, value)
        except ValueError as error:
            if self._has_validators(name):
                return value  # It may be what a validator returned, which need not have the declared type.
            raise SerializationError(
                f'The saved value of "{name}" no longer fits {self._cls.__name__}: '
                f"{describe_invalid(error)}. Give the field a validator that converts it."
            ) from error

    def _has_its_type(self, key: Key, value: Any) -> bool:
        if type(value) is key.hint:
            return True
        if key.name not in self._adapters:
            from pydantic import ConfigDict, TypeAdapter

            # In a tuple, because pydantic refuses a config for a type that has its own.
            config = ConfigDict(arbitrary_types_allowed=True)
            self._adapters[key.name] = TypeAdapter(tuple[key.hint], config=config)  # type: ignore[name-defined]
        try:
            [checked] = self._adapters[key.name].validate_python((value,), strict=True)
        except ValueError:
            return False
        return _same_types(checked, value)  # Even strict validation makes a model of a dict.

    def _has_validators(self, name: str) -> bool:
        decorators = self._cls.__pydantic_decorators__
        fields = [field for each in decorators.field_validators.values() for field in each.info.fields]
        marks = [self._keys[name].hint, *self._cls.__pydantic_fields__[name].metadata]
        return name in fields or "*" in fields or any(map(_has_validator_mark, marks))

    def _one_by_one(self, own: dict[str, Any], names: list[str]) -> dict[str, Any]:
        instance = object.__new__(self._cls)
        object.__setattr__(instance, "__dict__", own)
        object.__setattr__(instance, "__pydantic_fields_set__", set())
        object.__setattr__(
            instance, "__pydantic_extra__", {} if self._cls.model_config.get("extra") == "allow" else None
        )
        for name in names:
            value = own[name] if name in self._never_edited else copy_value(own[name])
            self._cls.__pydantic_validator__.validate_assignment(instance, name, value)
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
        if changed := [name for name in others if name not in own or not are_equal(checked[name], own[name])]:
            # What a model validator derives settles. A value that keeps changing is a field validator
            # at work again, and that has had its turn.
            again = self._fields(checked)
            names += [name for name in changed if are_equal(again[name], checked[name])]
        return {name: checked[name] for name in names}

    def _fields(self, values: dict[str, Any]) -> dict[str, Any]:
        instance = self._cls.__pydantic_validator__.validate_python(copy_value(values), by_name=True)
        return {name: getattr(instance, name) for name in self._keys}


class InputCheck:
    """Holds an input to the class that is the graph's `input_schema`, whatever the kind of its state."""

    def __init__(self, schema: Schema, state: Schema) -> None:
        self._schema = schema
        # A state that inherits the fields validates them itself, and a validator must not run twice.
        inherited = is_validated(state.cls) and issubclass(state.cls, schema.cls)
        self._validate = Validator(schema) if is_validated(schema.cls) and not inherited else None

    def __call__(
        self,
        given: Mapping[str, Any],
        keys: Mapping[str, Key],
        state: Mapping[str, Any],
        lent: Container[str],
    ) -> dict[str, Any]:
        """The input as converted. What the thread's `state` has already is neither required nor defaulted."""
        schema = self._schema
        name_of_class = schema.cls.__name__
        update = {}
        for name in given:
            if key := schema.keys.get(name) or key_with_alias(schema.keys, name):
                update[key.name] = given[name]
            elif name not in keys and getattr(schema.cls, "model_config", {}).get("extra") == "forbid":
                raise InvalidUpdateError(f"The input has {name!r}, which {name_of_class} forbids.")
        for name in schema.required:
            if name not in update and name not in state:
                raise InvalidUpdateError(f'The input lacks "{name}", which {name_of_class} requires.')
        values = {**state, **update}
        for name, value in update.items():
            if type(value) is Overwrite:
                values[name] = value = value.value
            if keys[name].holds_messages and not isinstance(value, list):
                values[name] = to_messages(value)
        written = [name for name in update if not (keys[name].shared or name in lent)]
        try:
            converted = self._validate(values, written) if self._validate else {}
        except ValueError as error:
            message = f"The input does not fit {name_of_class}: {describe_invalid(error)}."
            raise InvalidUpdateError(message) from error
        for name, value in converted.items():
            if name in update or not keys[name].reducer:
                update[name] = Overwrite(value) if type(update.get(name)) is Overwrite else value
        for name, key in schema.keys.items():
            if key.default and not (name in update or name in state or keys[name].shared):
                update[name] = key.default()
        return update


def _has_validator_mark(hint: Any) -> bool:
    return hasattr(hint, "func") or any(map(_has_validator_mark, get_args(hint)))


def _same_types(checked: Any, value: Any) -> bool:
    if checked is value:
        return True
    if type(checked) is not type(value):
        return isinstance(value, int) and isinstance(checked, float)
    if type(value) is dict:
        return all(map(_same_types, checked.values(), value.values()))
    return type(value) not in (list, tuple) or all(map(_same_types, checked, value))
