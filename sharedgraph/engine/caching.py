"""Finds and keeps the results of nodes and sub-tasks that have a `CachePolicy`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sharedgraph.codec import decode, encode
from sharedgraph.codec.digests import digest
from sharedgraph.control import CachePolicy
from sharedgraph.engine.result import TaskResult
from sharedgraph.engine.run import Run
from sharedgraph.engine.task import Task
from sharedgraph.messages import BaseMessage
from sharedgraph.scope import read_user
from sharedgraph.state.reducers import new_id
from sharedgraph.storage.cache import Cached, CacheKey
from sharedgraph.storage.deltas import read
from sharedgraph.storage.rows import TaskRow


def cache_key(run: Run, policy: CachePolicy, name: str, function: object, input: Any) -> CacheKey:
    keyed = policy.key_func(input) if policy.key_func else input
    if isinstance(keyed, dict):
        keyed = dict(sorted(keyed.items(), key=lambda item: repr(item[0])))
    data = encode(keyed, f'the cache key of "{name}"')
    return CacheKey((name, _Identity(function)), _whole_scope(run), digest(data))


def _whole_scope(run: Run) -> frozenset[tuple[str, str]]:
    """Every scope and owner value that the run's results may depend on."""
    session = run.family.session
    pairs = set(session.owner.items())
    for each in run.lineage():
        pairs.update(each.shared.scope.items())
        pairs.update(read_user(each.call.configurable, each.call.context).items())
        # A result's shared writes carry these, and are void once another process has forgotten the scope.
        pairs.update([("", token) for token in each.shared.tokens.values()])
    return frozenset(pairs)


def may_reuse(run: Run, task: Task) -> bool:
    """A person's answer is not to be reused, and the key does not cover a subgraph's shared entries."""
    progress = task.progress
    if task.is_called and progress is None:
        return True  # It has asked nothing and called nothing.
    if any(blob is None for _, _, blob in task.result.writes):
        return False  # It wrote an untracked key, which the cache would lose.
    return not (run.family.resume.answers or (progress and (progress.answers or progress.used_scope)))


def keep_result(run: Run, task: Task, key: CacheKey, policy: CachePolicy) -> None:
    """Cache a node's result, with each value whole, so that it holds on to no thread's deltas."""
    assert run.call.cache
    row = task.result.fill(TaskRow("", 0, task.key, "done"))
    row.update = tuple((name, read(ref)) for name, ref in row.update)
    row.sends = tuple((name, read(ref)) for name, ref in row.sends)
    row.shared = tuple((name, namespace, read(ref)) for name, namespace, ref in row.shared)
    written = _message_ids(value for _, value, _ in task.result.writes)
    run.call.cache.put(
        key, Cached(row, written - _message_ids(task.position.state.values.values())), policy.ttl
    )


def load_result(run: Run, task: Task, cached: Cached) -> TaskResult:
    """A cached result. A message that it added gets a new id if it would replace one in the thread."""
    row = cached.row
    if cached.new_messages and (
        taken := cached.new_messages & _message_ids(task.position.state.values.values())
    ):
        update = [(name, decode(read(ref))) for name, ref in row.update]
        for message in messages_in(value for _, value in update):
            if message.id in taken:
                message.id = new_id()
        row = replace(row, update=tuple((name, encode(value)) for name, value in update))
    return run.load_result(task.node.label, row)


def messages_in(values: Iterable[Any]) -> list[BaseMessage]:
    """The messages among these values of state keys, each of which may be one or a list."""
    lists = [value if isinstance(value, list) else [value] for value in values]
    return [item for items in lists for item in items if isinstance(item, BaseMessage)]


def _message_ids(values: Iterable[Any]) -> frozenset[str]:
    return frozenset(message.id for message in messages_in(values) if message.id and message.type != "remove")


class _Identity:
    """A function in a cache key, whether or not it is hashable."""

    def __init__(self, function: object) -> None:
        self._function = function

    def __hash__(self) -> int:
        return id(self._function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._function is self._function
