"""Reads and checks the ids that say whose data a call may touch, such as `user_id`."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any
from uuid import UUID

from sharedgraph.errors import MissingScopeError, ScopeMismatchError

USER_KEYS = ("user_id", "userId")
"""Two spellings of the key that owns a thread on every graph, unless `thread_owner=` says otherwise."""


def scope_of(namespace: tuple[str, ...]) -> dict[str, str]:
    """The scope that a shared namespace belongs to. It is empty for any other namespace."""
    count = len(namespace) // 2 - 1
    if count < 1 or len(namespace) % 2 or namespace[0] != "scoped":
        return {}
    return dict(zip(namespace[1 : 1 + count], namespace[-count:], strict=True))


def id_text(value: object) -> str | None:
    """The one spelling of an id, or None if the value cannot be an id."""
    if type(value) is str:
        return value or None
    if isinstance(value, Enum):
        return id_text(value.value)
    return str(value) or None if isinstance(value, (str, int, UUID)) and not isinstance(value, bool) else None


def read_scope(keys: Iterable[str], configurable: Mapping[str, Any], context: Any) -> dict[str, str]:
    """The values that a call gives to those of `keys` that it names.

    A key that is named but empty raises: a failed login must not pass for the server's own read.
    """
    scope = {}
    for key in keys:
        if context is None and type(text := configurable.get(key)) is str and text:
            scope[key] = text  # Most calls are like this.
            continue
        given = _values_of(key, configurable, context)
        if not given:
            continue
        texts = {id_text(value) for value in given if value is not None}
        if not texts or None in texts:
            raise MissingScopeError(
                f'The scope key "{key}" is {" and ".join(map(repr, given))}. '
                "Give it non-empty text, an integer or a UUID."
            )
        if len(texts) > 1:
            raise ScopeMismatchError(
                f'The scope key "{key}" is {given[0]!r} in configurable but {given[1]!r} in the context. '
                "Give it one value."
            )
        scope[key] = str(texts.pop())
    return scope


def _values_of(key: str, configurable: Mapping[str, Any], context: Any) -> list[Any]:
    given = [configurable[key]] if key in configurable else []
    if context is None:
        return given
    if isinstance(context, Mapping):
        if key in context:
            given.append(context[key])
    elif hasattr(context, key):
        given.append(getattr(context, key))
    return given


def read_user(configurable: Mapping[str, Any], context: Any) -> dict[str, str]:
    """The user that a call names, for a graph that does not require one. An empty value names nobody."""
    if context is None and configurable.keys().isdisjoint(USER_KEYS):
        return {}
    named = []
    for key in USER_KEYS:
        for value in _values_of(key, configurable, context):
            if value is not None and value != "":
                named.append(key)
    return read_scope(named, configurable, context) if named else {}


def user_of(scope: Mapping[str, str]) -> str | None:
    """The user that a scope or an owner names, under either spelling."""
    return next((scope[key] for key in USER_KEYS if key in scope), None)


def spellings(scope: Mapping[str, str]) -> list[dict[str, str]]:
    """The scope, and the same scope with its user's key spelt the other way."""
    named = [key for key in USER_KEYS if key in scope]
    if len(named) != 1:
        return [dict(scope)]
    others = {key: value for key, value in scope.items() if key not in USER_KEYS}
    return [{**others, key: scope[named[0]]} for key in USER_KEYS]


def require_scope(keys: Iterable[str], scope: Mapping[str, str]) -> None:
    for key in keys:
        if key not in scope:
            raise MissingScopeError(
                f'This call needs the scope key "{key}". '
                f'Pass {{"configurable": {{"{key}": ...}}}} as the config, or put it in context=.'
            )


def check_owner(
    thread_id: str, owner: Mapping[str, str], configurable: Mapping[str, Any], context: Any
) -> dict[str, str]:
    """Refuse a call that names another owner than the thread's. Return the owner's keys that it names."""
    named = read_scope(owner, configurable, context)
    for key, value in owner.items():
        if key in USER_KEYS and key not in named:
            for user in read_scope(USER_KEYS, configurable, context).values():
                named[key] = user
        if named.get(key, value) != value:
            # The owner is left out, because this message may reach the caller who was refused.
            raise ScopeMismatchError(
                f'Thread "{thread_id}" does not belong to {key} "{named[key]}". Use another thread_id. '
                "To share it, compile with thread_owner=() and call saver.clear_owner(thread_id)."
            )
    return named


def check_has_owner(thread_id: str, owner: Mapping[str, str], keys: Iterable[str]) -> None:
    """Refuse a thread whose history could be anyone's, rather than give it to whoever asks first."""
    for key in keys:
        if key not in owner:
            raise ScopeMismatchError(
                f'Thread "{thread_id}" has history but no owner for "{key}", so it is given to nobody. Say '
                f'whose it is with saver.set_owner("{thread_id}", {key}=...), or for many threads with '
                "`sharedgraph set-owners`."
            )
