"""Decides whose a thread is.

- A call that names another owner than the thread's is refused.
- The keys that a graph declares must be named by every run. They own a new thread. A thread that has
  history but no owner for them is refused, because that history could be anyone's.
- The user owns a thread too, unless `thread_owner=` says otherwise. A call need not name one, and a
  thread without one goes to the first call that does.
"""

from collections.abc import Mapping
from typing import Any

from sharedgraph.program.model import Program
from sharedgraph.scope import USER_KEYS, check_has_owner, check_owner, read_scope, read_user, require_scope


def owner_after(
    program: Program,
    thread_id: str,
    owner: Mapping[str, str],
    configurable: Mapping[str, Any],
    context: Any,
    has_history: bool = False,
    is_run: bool = True,
) -> Mapping[str, str]:
    """The thread's owner once this call has had it: the same object if that is unchanged. Or raise.

    An edit of a thread that exists may be the server's own, and so need not name anyone.
    """
    required = program.required_keys
    gained = read_scope(required, configurable, context) if required else {}
    named = check_owner(thread_id, owner, configurable, context) if owner else {}
    if (required or owner) and (is_run or not has_history):
        require_scope(required, gained)
        require_scope([key for key in owner if key not in USER_KEYS], named)
    if has_history and gained:
        check_has_owner(thread_id, owner, gained)
    if program.thread_owner is None and owner.keys().isdisjoint(USER_KEYS):
        gained = {**read_user(configurable, context), **gained}
    return owner if gained.keys() <= owner.keys() else {**owner, **gained}


def caller_scope(
    program: Program, owner: Mapping[str, str], configurable: Mapping[str, Any], context: Any
) -> dict[str, str]:
    """Who makes a call: its values for each key that the graph or the thread's owner goes by."""
    scope = read_user(configurable, context) if program.thread_owner is None else {}
    scope.update(read_scope((*program.declared_keys, *owner), configurable, context))
    return scope
