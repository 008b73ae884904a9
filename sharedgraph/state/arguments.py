"""Keeps shared entries out of the saved argument of a `Send`, as in `Send("worker", state)`.

A saved copy would go stale, and on a thread with several users it would reach whoever resumes.
"""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

from sharedgraph.codec.types import Form, add_form
from sharedgraph.state.entries import Entries


class _Loaded:
    """Stands for the entry of that name."""


add_form(_Loaded, Form("loaded", lambda _: None, lambda _: _Loaded()))


def without_entries(arg: Any, entries: Mapping[str, Entries]) -> Any:
    def strip(loaded: Entries, value: dict[Any, Any]) -> dict[Any, Any]:
        return {
            name: _Loaded()
            if (data := loaded.loaded_from(name, entry)) and loaded.still_is(name, entry, data)
            else entry
            for name, entry in value.items()
        }

    return _changed(arg, entries, strip)


def with_entries(arg: Any, entries: Mapping[str, Entries]) -> Any:
    def fill(loaded: Entries, value: dict[Any, Any]) -> dict[Any, Any]:
        return {
            name: loaded.objects[name] if type(entry) is _Loaded else entry
            for name, entry in value.items()
            if type(entry) is not _Loaded or name in loaded.objects
        }

    return _changed(arg, entries, fill)


def _changed(arg: Any, entries: Mapping[str, Entries], change: Callable[[Entries, Any], Any]) -> Any:
    for key, loaded in entries.items():
        value = arg.get(key) if type(arg) is dict else getattr(arg, key, None)
        if type(value) is not dict:
            continue
        if type(arg) is dict:
            arg = {**arg, key: change(loaded, value)}
        elif not isinstance(arg, tuple):
            arg = copy(arg)
            object.__setattr__(arg, key, change(loaded, value))
    return arg
