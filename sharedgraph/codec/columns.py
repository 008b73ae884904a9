"""Lets a walk over a value take a long list a column at a time.

A large value is nearly always many items of one shape. Taken one by one, each field of each item costs
a turn of a Python loop. But a column, such as the `id` of every row, can be gathered and checked in C,
and only a column that holds more than atoms needs a closer look.

Each function here takes a `convert` from a list to a list of the same length. Like that, it edits
nothing, and returns the very list that it was given if no item has changed.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from itertools import chain, islice, repeat
from operator import is_
from typing import Any, TypeAlias

Convert: TypeAlias = Callable[[list[Any]], list[Any]]

MANY = 32  # Fewer items are as quickly taken one by one.

exhaust = deque[None](maxlen=0).extend  # Runs an iterator to its end, in C.


def map_classes(
    values: list[Any], convert: Callable[[list[Any], type], list[Any]], skipped: frozenset[type]
) -> list[Any]:
    """Convert the values of each class together, but for those of the `skipped` classes.

    The classes are read first, and given to `convert`: what stands in for a message changes class when read.
    """
    classes = set(map(type, values))
    if classes <= skipped:
        return values
    if len(classes) == 1:
        return convert(values, classes.pop())
    order = list(map(type, values))
    groups = defaultdict(list)
    for value, cls in zip(values, order, strict=True):
        groups[cls].append(value)
    converted = {cls: group if cls in skipped else convert(group, cls) for cls, group in groups.items()}
    if all(map(is_, converted.values(), groups.values())):
        return values
    rest = {cls: iter(group) for cls, group in converted.items()}
    return [next(rest[cls]) for cls in order]


def table_keys(dicts: list[dict[Any, Any]]) -> set[Any]:
    """The keys of these dicts, if they have enough in common to be the rows of a table. Otherwise none."""
    keys = set().union(*dicts)
    is_half_full = len(keys) * len(dicts) <= 2 * sum(map(len, dicts))
    return keys if is_half_full else set()


def map_columns(rows: list[dict[Any, Any]], keys: set[Any], convert: Convert) -> list[Any]:
    """Convert the values under each key together. None stands in where a row lacks the key."""
    converted = rows
    for key in keys:
        column = list(map(dict.get, rows, repeat(key)))
        new_column = convert(column)
        if new_column is column:
            continue
        if converted is rows:
            converted = list(map(dict.copy, rows))
        for row, value in zip(converted, new_column, strict=True):
            if key in row:
                row[key] = value
    return converted


def map_joined(lists: list[list[Any]], convert: Convert) -> list[Any]:
    """Convert the items of all these lists together."""
    items = list(chain.from_iterable(lists))
    converted = convert(items)
    if converted is items:
        return lists
    rest = iter(converted)
    return [list(islice(rest, len(each))) for each in lists]
