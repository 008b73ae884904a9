"""Decides whose an imported thread is. JS records no owner, and a thread without one is anybody's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from sharedgraph.codec import decode
from sharedgraph.porting.importer.records import ThreadError, ThreadRecord
from sharedgraph.porting.importer.steps import JsThread
from sharedgraph.scope import USER_KEYS, id_text, read_scope, user_of
from sharedgraph.storage.deltas import Ref, read

Scope: TypeAlias = Mapping[str, Any]
Owners: TypeAlias = Mapping[Any, Scope] | Callable[[str, dict[str, Any]], Scope | None]

SET_BY_SERVER = ("graph_id", "assistant_id", "run_id")  # In the metadata of each run.


@dataclass
class Ownership:
    """What the caller has said about owners. `from_metadata` gives each owner key's name in metadata."""

    owners: Owners | None
    from_metadata: Mapping[str, str]
    allow_unowned: bool

    def given(self, thread_id: str, record: ThreadRecord, values: Mapping[str, Ref]) -> Scope:
        """What the caller says of one thread."""
        if callable(self.owners):
            try:
                given = self.owners(thread_id, {name: decode(read(ref)) for name, ref in values.items()})
            except LookupError as error:
                raise ThreadError(f"The owners function raised {error!r}.") from error
        elif self.owners:
            given = self.owners.get(thread_id)
        else:
            given = self.in_metadata(record.metadata or {})
        if given is not None and not isinstance(given, Mapping):
            raise ThreadError(f'An owner is a dict such as {{"user_id": "1"}}, not {given!r}.')
        return given or {}

    def in_metadata(self, metadata: Mapping[str, Any]) -> Scope:
        """What the metadata of a thread or an assistant says, of the keys that the caller has asked for."""
        given = {key: metadata.get(name) for key, name in self.from_metadata.items()}
        return {key: value for key, value in given.items() if value not in (None, "")}

    def find(
        self, thread: JsThread, record: ThreadRecord, given: Scope
    ) -> tuple[dict[str, str], dict[str, str]]:
        """The thread's scope, from the caller and its runs' metadata, and the part of that which owns it."""
        program = thread.root
        renames = thread.channels.renames
        # A user owns a thread even on a graph that declares neither spelling of the key.
        user_key = next((key for key in USER_KEYS if key in program.declared_keys), USER_KEYS[0])
        keys = (*program.declared_keys, user_key)
        given = {renames.find(name, keys) or name: value for name, value in given.items()}
        scope = read_scope(given, given, None)
        keys = (*keys, *scope)
        # A server copies a thread's metadata to its runs. Clients edit that, so it counts only on request.
        labels = [name for name in record.metadata or () if name not in SET_BY_SERVER]
        in_metadata = {renames.find(name, keys) for name in labels}
        named = _named_by_runs(thread, keys)
        for key, ids in named.items():
            ids.discard("")
            if key in scope and ids and scope[key] not in ids:
                raise ThreadError(f'Its {key} was given as "{scope[key]}", but the source says "{min(ids)}".')
            if len(ids) == 1 and key not in in_metadata:
                scope[key] = min(ids)
        required = [*program.required_keys, *self.from_metadata]
        if program.thread_owner is None and user_key in {*named, *in_metadata}:
            required.append(user_key)
        unknown = [key for key in required if (renames.find(key, keys) or key) not in scope]
        if unknown and not self.allow_unowned:
            raise ThreadError(
                f"Nothing says which {unknown[0]} it belongs to. Give its owner with --owners, "
                "--owner-from-metadata or --owner-from-state, or import it without one with --allow-unowned."
            )
        if program.thread_owner is None:
            return scope, scope
        return scope, {key: value for key, value in scope.items() if key in program.required_keys}


def user_in(given: Scope) -> str | None:
    return user_of(read_scope(given, given, None))


def _named_by_runs(thread: JsThread, keys: tuple[str, ...]) -> dict[str, set[str]]:
    """The values that the checkpoints' metadata has for these keys. One that is no id counts as empty."""
    steps = thread.spaces[""].steps
    named: dict[str, set[str]] = {}
    for name in {name for step in steps for name in step.js.metadata}:
        if key := thread.channels.renames.find(name, keys):
            for step in steps:
                if (value := step.js.metadata.get(name)) is not None:
                    named.setdefault(key, set()).add(id_text(value) or "")
    return named
