"""Takes an instance of a data class apart, and fills one in without its `__init__` or validators."""

import dataclasses
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property, lru_cache, partial
from itertools import repeat
from operator import attrgetter
from typing import Any

from sharedgraph.codec.columns import exhaust
from sharedgraph.codec.fields import (
    Layout,
    follow_aliases,
    has_fields,
    is_model,
    is_named_tuple,
    layout_of,
    retyped_fields,
)
from sharedgraph.codec.retyping import Misfit, retype
from sharedgraph.errors import SerializationError
from sharedgraph.messages import BaseMessage

# Where a model keeps the stored fields that its class lacks. A newer worker may have written them, so
# they are saved again. pydantic copies this entry of `__dict__`, and neither shows nor compares it.
_UNKNOWN = "__unknown__"

_GIVEN = attrgetter("__pydantic_fields_set__")
_EXTRA = attrgetter("__pydantic_extra__")
_PRIVATE = attrgetter("__pydantic_private__")
_new = object.__new__
_set = object.__setattr__


def dump(value: Any, layout: Layout) -> Any:
    """The body of an instance. It may be the instance's own `__dict__`."""
    if layout.is_bare_model and not (value.__pydantic_extra__ or value.__pydantic_private__):
        fields = value.__dict__
        given = value.__pydantic_fields_set__
        if len(fields) == len(layout.hints) and given.issuperset(fields):
            return fields
        if fields.keys() == layout.hints.keys():
            return {**fields, "__unset__": sorted(fields.keys() - given)}
    elif layout.is_bare_dataclass and [*value.__dict__] == [*layout.hints]:
        return value.__dict__
    cls = type(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, BaseMessage):
        return value.fields()
    if isinstance(value, tuple):
        return dict(zip(cls._fields, value, strict=True))
    if is_model(cls):
        fields = {name: item for name, item in vars(value).items() if name in cls.__pydantic_fields__}
        if unset := fields.keys() - value.__pydantic_fields_set__:
            fields["__unset__"] = sorted(unset)
        if value.__pydantic_private__:
            fields["__private__"] = value.__pydantic_private__
        return {**fields, **vars(value).get(_UNKNOWN, {}), **(value.__pydantic_extra__ or {})}
    names = [*layout.hints]
    # What `__post_init__` derived is saved too, since it will not run again.
    names += [n for n in getattr(value, "__dict__", ()) if type(getattr(cls, n, None)) is not cached_property]
    return {name: getattr(value, name) for name in names if name != "__orig_class__" and hasattr(value, name)}


def dump_all(values: list[Any], layout: Layout) -> list[Any]:
    """`dump` for many instances of one class."""
    if layout.is_bare_model and not (any(map(_EXTRA, values)) or any(map(_PRIVATE, values))):
        bodies = list(map(vars, values))
        if {*map(len, bodies), *map(len, map(_GIVEN, values))} == {len(layout.hints)}:
            return bodies
    return [dump(value, layout) for value in values]


def loader(cls: Any, stamps: str | None) -> Callable[[Any], Any]:
    """The function that makes an instance of a body that was saved with these stamps, and uses it up."""
    layout = layout_of(cls)
    names = layout.hints.keys()
    unchanged = stamps == layout.stamps

    def load_bare_model(body: dict[str, Any]) -> Any:
        if body.keys() == names:
            return make_model(body, set(body))
        if body.keys() ^ names == {"__unset__"}:
            unset = body.pop("__unset__")
            return make_model(body, set(body).difference(unset))
        return _load_model(cls, body)

    def load_bare_dataclass(body: dict[str, Any]) -> Any:
        return with_dict(cls, body) if body.keys() == names else _load(cls, stamps, body)

    if unchanged and layout.is_bare_model:
        make_model = model_maker(cls)
        return load_bare_model
    if unchanged and layout.is_bare_dataclass:
        return load_bare_dataclass
    return partial(_load, cls, stamps)


def _load(cls: Any, stamps: str | None, body: Any) -> Any:
    if issubclass(cls, Enum):
        return _load_member(cls, body)
    if stamps != layout_of(cls).stamps:
        _fit(cls, body, stamps)
    if is_named_tuple(cls):
        given = {**cls._field_defaults, **body}
        for name in cls._fields:
            if name not in given:
                raise _gained(cls, name)
        return tuple.__new__(cls, [given[name] for name in cls._fields])
    if is_model(cls):
        return _load_model(cls, body)
    value = object.__new__(cls)
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        if field.name in body:
            object.__setattr__(value, field.name, body.pop(field.name))
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default_factory())
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default)
        elif field.init:
            raise _gained(cls, field.name)
    getattr(value, "__dict__", {}).update(body)
    return value


def with_dict(cls: type, fields: dict[str, Any]) -> Any:
    """An instance that takes over these fields as its `__dict__`."""
    value: Any = _new(cls)
    _set(value, "__dict__", fields)
    return value


@lru_cache(1024)
def model_maker(cls: Any) -> Callable[[dict[str, Any], set[str]], Any]:
    """For a bare model, the function whose instance takes over its fields, and the names that were given."""
    set_fields, set_given, set_extra, set_private = _slot_setters()

    def make_model(fields: dict[str, Any], given: set[str]) -> Any:
        model = _new(cls)
        set_fields(model, fields)
        set_given(model, given)
        set_extra(model, None)
        set_private(model, None)
        return model

    return make_model


def make_models(cls: Any, fields: list[dict[str, Any]], given: Iterable[set[str]]) -> list[Any]:
    """What `model_maker` makes, for many instances at once."""
    models = list(map(_new, repeat(cls, len(fields))))
    for set_slot, column in zip(_slot_setters(), (fields, given, repeat(None), repeat(None)), strict=True):
        exhaust(map(set_slot, models, column))
    return models


@cache
def _slot_setters() -> list[Callable[[Any, Any], None]]:
    """The setters of a model's slots, which take half the time of `object.__setattr__`."""
    from pydantic import BaseModel

    names = "__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"
    return [vars(BaseModel)[name].__set__ for name in names]


def _load_member(cls: type[Enum], value: Any) -> Enum:
    try:
        return cls(value)
    except ValueError:
        raise SerializationError(f"{_title(cls)} no longer has the value {value!r}. Put it back.") from None


def _load_model(cls: Any, body: dict[str, Any]) -> Any:
    unset = body.pop("__unset__", ())
    private = body.pop("__private__", None)
    given = body.keys() - unset
    fields: dict[str, Any] = {}
    for name, field in cls.__pydantic_fields__.items():
        if name in body:
            fields[name] = body.pop(name)
        elif field.is_required():
            raise _gained(cls, name)
        else:
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
    extra = None
    if cls.model_config.get("extra") == "allow":
        extra = body
    elif body:
        fields[_UNKNOWN] = body
    value = object.__new__(cls)
    object.__setattr__(value, "__dict__", fields)
    object.__setattr__(
        value, "__pydantic_fields_set__", given & (cls.__pydantic_fields__.keys() | (extra or ()))
    )
    if not cls.__pydantic_root_model__:
        object.__setattr__(value, "__pydantic_extra__", extra)
        object.__setattr__(value, "__pydantic_private__", _with_private_defaults(cls, private))
    return value


def _with_private_defaults(cls: Any, stored: dict[str, Any] | None) -> dict[str, Any] | None:
    if not cls.__private_attributes__:
        return stored
    from pydantic_core import PydanticUndefined

    private = stored or {}
    for name, attribute in cls.__private_attributes__.items():
        if name not in private and attribute.default is not PydanticUndefined:
            private[name] = attribute.get_default()
    return private


def _fit(cls: type, body: dict[str, Any], stamps: str | None) -> None:
    """Give the fields in `body` the names and the types that the class has for them now."""
    follow_aliases(cls, body)
    if stamps is not None:
        for name in retyped_fields(cls, stamps):
            _convert(cls, body, name)
    elif is_model(cls) and not _may_depart_from_its_types(cls):
        # Release 0.1.0 wrote no stamps. What a model was given it validated, so a mismatch is likely a
        # change. But it may be an assignment's doing, so a value that does not convert must still load.
        for name in layout_of(cls).hints.keys() - body.get("__unset__", ()):
            with suppress(SerializationError):
                _convert(cls, body, name)


def _may_depart_from_its_types(model: Any) -> bool:
    decorators = model.__pydantic_decorators__
    annotated = [each for field in model.__pydantic_fields__.values() for each in field.metadata]
    return bool(
        decorators.field_validators
        or decorators.model_validators
        or any(hasattr(each, "func") for each in annotated)
        or model.model_config.get("use_enum_values")
    )


def _convert(cls: type, body: dict[str, Any], name: str) -> None:
    if name in body:
        body[name] = convert_field(cls, name, body[name])


def convert_field(cls: type, name: str, value: Any) -> Any:
    """A saved value, in the type that its field has now."""
    hint = layout_of(cls).hints[name]
    try:
        return retype(value, hint, _from_dict)
    except Misfit:
        raise SerializationError(
            f'The field "{name}" of {_title(cls)} has changed its type since it was saved, and the saved '
            f"{type(value).__name__} does not convert to {getattr(hint, '__name__', hint)}. "
            "Let its annotation allow the old type too, or give the new field another name."
        ) from None


def _from_dict(cls: type, fields: dict[str, Any]) -> Any:
    if not has_fields(cls):
        raise Misfit
    try:
        return _load(cls, "", dict(fields))
    except SerializationError:
        raise Misfit from None


def _gained(cls: type, name: str) -> SerializationError:
    return SerializationError(
        f'{_title(cls)} has gained the field "{name}" since it was saved. Give it a default, or if it '
        "is a pydantic field that was renamed, its old name as an alias."
    )


def _title(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
