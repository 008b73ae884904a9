"""Reads and checks the ids that say whose data a call may touch, such as `user_id`."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any
from uuid import UUID

from sharedgraph.errors import MissingScopeError, ScopeMismatchError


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
        given = [configurable[key]] if key in configurable else []
        if context is not None:
            if isinstance(context, Mapping):
                given += [context[key]] if key in context else []
            elif hasattr(context, key):
                given.append(getattr(context, key))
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


def require_scope(keys: Iterable[str], scope: Mapping[str, str]) -> None:
    for key in keys:
        if key not in scope:
            raise MissingScopeError(
                f'This call needs the scope key "{key}". '
                f'Pass {{"configurable": {{"{key}": ...}}}} as the config, or put it in context=.'
            )


def check_owner(thread_id: str, owner: Mapping[str, str], scope: Mapping[str, str]) -> None:
    for key, value in owner.items():
        if scope.get(key, value) != value:
            # The owner is left out, because this message may reach the caller who was refused.
            raise ScopeMismatchError(
                f'Thread "{thread_id}" does not belong to {key} "{scope[key]}". Use another thread_id, '
                "or compile with thread_owner=() if threads are meant to be shared."
            )
