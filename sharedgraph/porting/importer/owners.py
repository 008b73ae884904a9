"""Decides whose an imported thread is. JS records no owner, and a thread without one is anybody's."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from sharedgraph.codec import decode
from sharedgraph.porting.importer.source import ThreadError
from sharedgraph.porting.importer.steps import JsThread
from sharedgraph.scope import read_scope
from sharedgraph.storage.deltas import Ref, read

Scope: TypeAlias = Mapping[str, Any]
Owners: TypeAlias = Mapping[Any, Scope] | Callable[[str, dict[str, Any]], Scope | None]


def find_scope(
    thread: JsThread, thread_id: str, values: Mapping[str, Ref], owners: Owners | None
) -> dict[str, str]:
    """What the caller says of the thread, and what its metadata says of the graph's scope keys."""
    program, renames = thread.root, thread.channels.renames
    if callable(owners):
        try:
            given = owners(thread_id, {name: decode(read(ref)) for name, ref in values.items()})
        except LookupError as error:
            raise ThreadError(f"The owners function raised {error!r}.") from error
    else:
        given = owners.get(thread_id) if owners else None
    if given is not None and not isinstance(given, Mapping):
        raise ThreadError(f'An owner is a dict such as {{"user_id": "1"}}, not {given!r}.')
    keys = (*program.owner_keys, *program.called_keys)
    given = {renames.find(name, keys) or name: value for name, value in (given or {}).items()}
    scope = read_scope(given, given, None)
    named: dict[str, set[str]] = {}
    for step in thread.spaces[""].steps:
        for name, value in step.js.metadata.items():
            if (key := renames.find(name, (*keys, *scope))) and value is not None:
                named.setdefault(key, set()).update(read_scope([key], {key: value}, None).values())
    for key, ids in named.items():
        if key in scope and scope[key] not in ids:
            raise ThreadError(f'Its {key} was given as "{scope[key]}", but the source says "{min(ids)}".')
        if len(ids) == 1:
            scope[key] = min(ids)
    return scope


def owner_within(thread: JsThread, scope: Mapping[str, str], allow_unowned: bool) -> dict[str, str]:
    """The part of the scope that the thread belongs to."""
    program = thread.root
    keys = program.required_keys
    if (unknown := [key for key in keys if key not in scope]) and not allow_unowned:
        raise ThreadError(
            f"Nothing says which {unknown[0]} it belongs to, so any user could read it. Give its owner with "
            "--owners or --owner-from-state (owners=), or accept that with --allow-unowned (allow_unowned=)."
        )
    if program.thread_owner is None:
        return dict(scope)
    return {key: value for key, value in scope.items() if key in keys}
