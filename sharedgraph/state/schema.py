"""Reads a `TypedDict`, dataclass, pydantic model or `Annotation.Root` as a set of keys."""

import dataclasses
from collections import abc
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from sharedgraph.codec.fields import is_bare_model, is_model
from sharedgraph.codec.instances import model_maker
from sharedgraph.errors import InvalidGraphError
from sharedgraph.state.annotation import Annotation, Root
from sharedgraph.state.reducer_code import joins_lists, merges_dicts, only_reads
from sharedgraph.state.reducers import add_messages
from sharedgraph.state.shared import SharedValue
from sharedgraph.state.untracked import UntrackedValue

Factory = Callable[[], Any]

# A key with a reducer and no default starts as the empty value of its type, if that is one of these.
_EMPTY: dict[Any, Factory] = {
    **{cls: cls for cls in (list, dict, set, frozenset, tuple, int, float, str, bool)},
    **dict.fromkeys((abc.Sequence, abc.MutableSequence), list),
    **dict.fromkeys((abc.Mapping, abc.MutableMapping), dict),
    **dict.fromkeys((abc.Set, abc.MutableSet), set),
}


@dataclass(eq=False, repr=False)
class Key:
    """One key of a state."""

    name: str
    reducer: Callable[[Any, Any], Any] | None = None
    default: Factory | None = None
    shared: SharedValue | None = None
    entry_type: Any = None
    hint: Any = None  # The declared type of a key that is not shared.
    aliases: tuple[str, ...] = ()  # The other names that its pydantic field answers to.
    untracked: UntrackedValue | None = None

    def __post_init__(self) -> None:
        self.holds_messages = self.reducer is add_messages
        self.joins_lists = joins_lists(self.reducer)
        self.merges_dicts = merges_dicts(self.reducer)
        self.only_reads = only_reads(self.reducer)
        self.entry_reducer = self.shared.reducer if self.shared else None

    @property
    def has_unknown_reducer(self) -> bool:
        is_known = self.holds_messages or self.only_reads or self.joins_lists or self.merges_dicts
        return self.reducer is not None and not is_known

    @cached_property
    def adapter(self) -> Any:
        """The pydantic `TypeAdapter` of a shared key's entries, if their type has a class in it."""
        if not _has_data_class(self.entry_type):
            return None
        from pydantic import TypeAdapter

        return TypeAdapter(self.entry_type)


@dataclass(eq=False, repr=False)
class Schema:
    """Keys, and the class (if it is not a dict) in which nodes get them."""

    keys: dict[str, Key]
    cls: Any = None
    required: tuple[str, ...] = ()

    @cached_property
    def _make_model(self) -> Callable[[dict[str, Any], set[str]], Any] | None:
        """A quick way, where `model_construct`, which takes longer than a step, would only fill in fields."""
        if is_bare_model(self.cls) and not self.cls.__pydantic_post_init__:
            return model_maker(self.cls)
        return None

    def build(self, values: dict[str, Any]) -> Any:
        """An instance of the class, from values that have been validated already."""
        if self._make_model and len(values) == len(self.keys):
            return self._make_model({**self.keys, **values}, set(values))  # In the order of its fields.
        if is_model(self.cls):
            return self.cls.model_construct(**values)
        if not is_validated(self.cls) and all(name in values for name in self.required):
            return self.cls(**values)
        # As in JS, a key that nothing has set yet is absent, even if its class requires it.
        instance = object.__new__(self.cls)
        for name, value in values.items():
            object.__setattr__(instance, name, value)
        return instance


def is_validated(cls: object) -> bool:
    """Whether this is a pydantic model or a pydantic dataclass."""
    return hasattr(cls, "__pydantic_validator__")


def is_schema(source: object) -> bool:
    source = get_origin(source) or source
    return isinstance(source, Root) or (
        isinstance(source, type)
        and (hasattr(source, "__total__") or dataclasses.is_dataclass(source) or is_model(source))
    )


def describe_invalid(error: Any) -> str:
    """Pydantic's complaints on one line."""
    if not hasattr(error, "errors"):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}".lstrip(": ") for e in error.errors()[:5])


def fields_of(value: Any, keys: Mapping[str, Key] | None = None) -> dict[str, Any] | None:
    """The update that an instance of a state class stands for.

    A default that the caller left alone is no update if it is None, or if a reducer key starts with it.
    """
    if is_model(type(value)):
        return {
            name: item
            for name, item in value
            if name in value.model_fields_set or _is_written(value, name, keys)
        }
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def _is_written(model: Any, name: str, keys: Mapping[str, Key] | None) -> bool:
    """Whether a field that the caller never set is part of the update."""
    item = getattr(model, name)
    if item is None or not keys:
        return item is not None
    key = keys.get(name)
    if key and not key.shared:
        return not (key.reducer and key.default and item == key.default())
    return bool(item != type(model).model_fields[name].get_default(call_default_factory=True))


def key_with_alias(keys: Mapping[str, Key], alias: str) -> Key | None:
    return next((key for key in keys.values() if alias in key.aliases), None)


def read_schema(source: Any) -> Schema:
    if not is_schema(source):
        raise InvalidGraphError(
            f"A schema is a TypedDict, a dataclass, a pydantic model or an Annotation.Root, not {source!r}."
        )
    return _read(get_origin(source) or source)  # `State[int]` has the keys of `State`.


@lru_cache(maxsize=256)
def _read(source: Any) -> Schema:
    if isinstance(source, Root):
        return Schema({name: _root_key(name, item) for name, item in source.spec.items()})
    if is_validated(source):
        fields = _pydantic_fields(source)
        keys = {name: _key(name, f.annotation, _model_default(f), f.metadata) for name, f in fields.items()}
        for name, field in fields.items():
            keys[name].aliases = tuple(names_of_field(name, field)[1:])
        required = [name for name, field in fields.items() if field.is_required() and not keys[name].shared]
        return Schema(keys, source, tuple(required))
    if dataclasses.is_dataclass(source):
        hints = _hints(source)
        keys = {
            f.name: _key(f.name, hints[f.name], _field_default(f))
            for f in dataclasses.fields(source)
            if f.init
        }
        return Schema(
            keys, source, tuple(name for name, key in keys.items() if not (key.default or key.shared))
        )
    defaults = _class_defaults(source)
    return Schema({name: _key(name, hint, defaults.get(name)) for name, hint in _hints(source).items()})


def names_of_field(name: str, field: Any) -> list[str]:
    """A field's own name, and then each alias under which pydantic would read it."""
    alias = getattr(field, "validation_alias", None)
    choices = getattr(alias, "choices", [alias])
    paths = [getattr(choice, "path", [choice]) for choice in choices]
    return [name, *[path[0] for path in paths if len(path) == 1 and isinstance(path[0], str)]]


def _pydantic_fields(cls: Any) -> dict[str, Any]:
    """Until its forward references are resolved, a class shows none of its reducers and scopes."""
    if not cls.__pydantic_complete__:
        from pydantic.dataclasses import rebuild_dataclass

        try:
            cls.model_rebuild(_parent_namespace_depth=0) if is_model(cls) else rebuild_dataclass(cls)
        except NameError as error:
            raise _unresolved(cls, error) from error
    return dict(cls.__pydantic_fields__)


def _unresolved(cls: type, error: NameError) -> InvalidGraphError:
    cause = str(error).splitlines()[0]
    return InvalidGraphError(
        f"Cannot read the annotations of {cls.__name__}: {cause}. Define that name at module level."
    )


def _hints(cls: Any) -> dict[str, Any]:
    try:
        return get_type_hints(cls, include_extras=True)
    except NameError as error:
        raise _unresolved(cls, error) from error


def _class_defaults(cls: type) -> dict[str, Factory]:
    """A `TypedDict` does not inherit class attributes, so its declared bases are searched."""
    defaults: dict[str, Factory] = {}
    for base in getattr(cls, "__orig_bases__", ()):
        if hasattr(base, "__total__"):
            defaults.update(_class_defaults(get_origin(base) or base))
    own = vars(cls)
    return defaults | {name: partial(deepcopy, own[name]) for name in cls.__annotations__ if name in own}


def _model_default(field: Any) -> Factory | None:
    if field.is_required() or getattr(field, "default_factory_takes_validated_data", False):
        return None
    return partial(field.get_default, call_default_factory=True)


def _field_default(field: "dataclasses.Field[Any]") -> Factory | None:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory
    return None if field.default is dataclasses.MISSING else partial(deepcopy, field.default)


def _root_key(name: str, item: Any) -> Key:
    if isinstance(item, (SharedValue, UntrackedValue)) or item is UntrackedValue:
        return _key(name, Any, None, [item])
    if not isinstance(item, Annotation):
        return _key(name, item, None)
    if item.default is not None and not callable(item.default):
        raise InvalidGraphError(f'The default of "{name}" must be a function, such as default=list.')
    return _key(name, Any, item.default, [item.reducer])


def _key(name: str, hint: Any, default: Factory | None, marks: Iterable[Any] = ()) -> Key:
    hint, found = _unwrap(hint)
    marks = [*found, *marks]
    for mark in marks:
        if isinstance(mark, SharedValue):
            return Key(name, shared=mark, entry_type=_entry_type(hint))
        if mark is SharedValue or mark == SharedValue.on:
            raise InvalidGraphError(f'"{name}" needs a scope, as in SharedValue.on("user_id").')
    reducers = [mark for mark in marks if callable(mark) and not isinstance(mark, type)]
    if untracked := [mark for mark in marks if mark is UntrackedValue or isinstance(mark, UntrackedValue)]:
        if reducers:
            raise InvalidGraphError(f'"{name}" is an UntrackedValue, which cannot have a reducer.')
        mark = untracked[0] if isinstance(untracked[0], UntrackedValue) else UntrackedValue()
        return Key(name, default=default, hint=hint, untracked=mark)
    if not reducers:
        return Key(name, default=default, hint=hint)
    return Key(
        name, reducers[-1], default or (list if reducers[-1] is add_messages else _kind(hint)), hint=hint
    )


def _entry_type(hint: Any) -> Any:
    """The `Fact` of `dict[str, Fact]` or `SharedEntries[Fact]`."""
    origin = get_origin(hint)
    args = get_args(hint)
    return args[-1] if args and isinstance(origin, type) and issubclass(origin, Mapping) else None


def _unwrap(hint: Any) -> tuple[Any, list[Any]]:
    """A type and its `Annotated` marks, which may be inside a qualifier, an alias or an `Optional`."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated or getattr(origin, "_name", "") in ("Required", "NotRequired", "ReadOnly"):
        inner, marks = _unwrap(args[0])
        return inner, [*marks, *args[1:]]
    if type(origin or hint).__name__ == "TypeAliasType":
        value = hint.__value__
        return _unwrap(value[args] if args and getattr(value, "__parameters__", ()) else value)
    if origin in (Union, UnionType) and len(args) == 2 and args[1] is type(None):
        inner, marks = _unwrap(args[0])
        if any(callable(mark) or isinstance(mark, (SharedValue, UntrackedValue)) for mark in marks):
            return inner, marks
    return hint, []


def _kind(hint: Any) -> Factory | None:
    return _EMPTY.get(get_origin(hint) or hint)


def _has_data_class(hint: Any) -> bool:
    return is_model(hint) or dataclasses.is_dataclass(hint) or any(map(_has_data_class, get_args(hint)))


def combine(schemas: Iterable[Schema]) -> dict[str, Key]:
    """All the keys of a graph. A plain mention of a key yields to one with a reducer or a scope."""
    keys: dict[str, Key] = {}
    for schema in schemas:
        for name, key in schema.keys.items():
            known = keys.setdefault(name, key)
            if known is not key and not set(key.aliases) <= set(known.aliases):
                known = keys[name] = dataclasses.replace(known, aliases=(*known.aliases, *key.aliases))
            if known is key or not (key.reducer or key.shared or key.untracked):
                continue
            if not (known.reducer or known.shared or known.untracked):
                keys[name] = key
            elif known.shared != key.shared or not (
                known.reducer == key.reducer or (known.joins_lists and key.joins_lists)
            ):
                raise InvalidGraphError(
                    f'Two schemas of this graph give "{name}" different reducers or scopes. Declare it once.'
                )
    return keys
