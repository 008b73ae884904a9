"""Checks JSON against the `TypedDict`s in which an SDK describes its requests.

Pydantic would check an `Iterable` only as it is read, and takes seconds to compile these types.
"""

from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict


def misfit(value, hint, path="body"):
    """What is wrong with the value, or None. A field that the type does not name is wrong."""
    origin, args = get_origin(hint), get_args(hint)
    if hint in (object, Any):
        return None
    if hasattr(hint, "__value__"):  # A type alias.
        return misfit(value, hint.__value__, path)
    if origin in (Required, NotRequired, Annotated):
        return misfit(value, args[0], path)
    if origin in (Union, UnionType):
        problems = [misfit(value, member, path) for member in args]
        return max(problems, key=depth) if all(problems) else None
    if origin is Literal:
        return None if value in args else f"{path}: {value!r} is not allowed"
    if is_typeddict(hint) and isinstance(value, dict):
        return misfit_fields(value, hint, path)
    if origin in (dict, Mapping) and isinstance(value, dict):
        return first(misfit(item, args[1], f"{path}.{name}") for name, item in value.items())
    if len(args) == 1 and isinstance(value, list):
        return first(misfit(item, args[0], f"{path}.{i}") for i, item in enumerate(value))
    if type(value) is hint or (hint is float and type(value) is int):
        return None
    return f"{path}: {value!r:.60} has the wrong type"


def misfit_fields(value, hint, path):
    fields = fields_of(hint)
    for tag in "type", "role":
        if tag in value and tag in fields and misfit(value[tag], fields[tag]):
            return f"{path}: the {tag} {value[tag]!r} is not allowed"
    for name in value.keys() - fields.keys():
        return f"{path}.{name}: Extra inputs are not permitted"
    for name, field in fields.items():
        if get_origin(field) is Required and name not in value:
            return f"{path}.{name}: Field required"
    return first(misfit(item, fields[name], f"{path}.{name}") for name, item in value.items())


@cache
def fields_of(hint):
    return get_type_hints(hint, include_extras=True)


def first(problems):
    return next(filter(None, problems), None)


def depth(problem):
    """Of a union's members, the one that got furthest explains a misfit best."""
    return problem.partition(":")[0].count(".")
