"""Rebuilds the values of JS's `DeltaChannel`s, which most checkpoints leave out.

Such a value is the last snapshot, plus the writes since along the chain of parents. JS's reducer is not
saved, so the port's folds them in, in the order in which JS reads them back.
"""

from typing import Any

from sharedgraph.codec import decode
from sharedgraph.porting.importer.records import ThreadError
from sharedgraph.porting.importer.steps import JsThread, Space, Step
from sharedgraph.state.reducers import Overwrite
from sharedgraph.state.schema import Key
from sharedgraph.storage.deltas import Ref, read

COUNTERS = "counters_since_delta_snapshot"


class DeltaChannels:
    """The `DeltaChannel`s of one thread, known by their snapshots and by the counters in its metadata."""

    def __init__(self, thread: JsThread) -> None:
        self._thread = thread
        self._names: dict[Space, set[str]] = {}
        for step in thread.steps.values():
            if counters := step.js.metadata.get(COUNTERS):
                self._names.setdefault(step.space, set()).update(counters)

    def unwrap(self, space: Space, channel: str, value: Any) -> Any:
        """The value in a snapshot. Any other value comes back as it is."""
        if type(value) is dict and value.get("lc") == 2 and value.get("type") == "delta_snapshot":
            self._names.setdefault(space, set()).add(channel)
            return value["value"]
        return value

    def rebuild(self) -> None:
        """Give each step the values that it lacks. Its writes must not have been given to tasks yet."""
        for space, names in self._names.items():
            for name in sorted(names):
                key = self._thread.channels.key(space.program, name)
                for step in space.steps:
                    if key.name not in step.values and (ref := self._value(step, key)):
                        step.values[key.name] = ref

    def _value(self, step: Step, key: Key) -> Ref | None:
        if step.parent is None:
            return None
        earlier = step.parent.values.get(key.name)
        tasks = sorted(step.parent.writes.items(), key=lambda pair: (pair[1].path, pair[0]))
        updates = [ref for _, writes in tasks for name, ref in writes.update if name == key.name]
        if not updates:
            return earlier
        program = step.space.program
        if not (program and key.name in program.keys):
            return updates[-1]  # That the port lacks the key is reported with its other faults.
        if key.reducer is None:
            raise ThreadError(f'JS keeps "{key.name}" as a DeltaChannel, so the port must give it a reducer.')
        return self._thread.channels.folded(key, _fold(key, earlier, updates), [earlier, *updates])


def _fold(key: Key, earlier: Ref | None, updates: list[Ref]) -> Any:
    assert key.reducer
    default = key.default or list  # A list is JS's own default.
    value = decode(read(earlier)) if earlier else default()
    for ref in updates:
        update = decode(read(ref))
        try:
            value = update.value if isinstance(update, Overwrite) else key.reducer(value, update)
        except Exception as error:
            raise ThreadError(f'The reducer of "{key.name}" raised {error!r} on a write of JS.') from error
    return value
