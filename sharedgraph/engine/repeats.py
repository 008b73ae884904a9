"""Makes a call with a `run_id` safe to repeat."""

from dataclasses import replace
from typing import Any, NamedTuple

import orjson

from sharedgraph.codec import decode, encode
from sharedgraph.codec.digests import digest
from sharedgraph.control import INTERRUPT
from sharedgraph.engine import chunks
from sharedgraph.engine.interrupts import load_interrupts
from sharedgraph.engine.run import Run
from sharedgraph.errors import ConfigError, RunConflictError
from sharedgraph.messages import MESSAGE_CLASSES
from sharedgraph.scope import id_text
from sharedgraph.storage.deltas import read
from sharedgraph.storage.rows import RunRow, Saved


class Repeatable(NamedTuple):
    """A call that has a `run_id`, and what an earlier call with that id left."""

    row: RunRow
    earlier: RunRow | None


async def describe(run: Run, given: Any) -> Repeatable:
    """Look the call up, and refuse it if its id came with other input before."""
    saver = run.call.saver
    assert saver
    run_id = id_text(run.call.config["run_id"])
    if run_id is None:
        raise ConfigError(f"A run_id is text, an integer or a UUID, not {run.call.config['run_id']!r}.")
    flat = _without_message_ids(orjson.loads(encode(run.call.program.tracked(given), "the input")))
    row = RunRow(run_id, digest(orjson.dumps(flat, option=orjson.OPT_SORT_KEYS)), "running")
    earlier = await run.host.storage(saver.blocking, saver.find_run, run.family.session.thread_id, run_id)
    if earlier and earlier.digest != row.digest:
        raise RunConflictError(
            f'The run_id "{run_id}" was already used on this thread with other input. Use a new one.'
        )
    return Repeatable(row, earlier)


def _without_message_ids(flat: Any) -> Any:
    """A client may make new ids for its messages each time that it sends them."""
    if isinstance(flat, list):
        return [_without_message_ids(item) for item in flat]
    if not isinstance(flat, dict):
        return flat
    fields = flat["v"] if flat.get("$") == "message" else flat
    if flat.get("t", flat.get("$")) != "remove" and flat.get("$") in (*MESSAGE_CLASSES, "message"):
        fields.pop("id", None)
    return {key: _without_message_ids(item) for key, item in flat.items()}


def register(run: Run, call: Repeatable) -> None:
    """Put a new run on record."""
    assert run.committer
    answered = tuple(run.family.resume.answers)
    run.committer.hold_run(replace(call.row, answered=answered, checkpoint=run.committer.newest))


def rejoin(run: Run, earlier: RunRow, newest: Saved | None, given: Any) -> None:
    """Take up a run that crashed or failed, unless another has used the thread since."""
    assert run.committer
    checkpoint = newest[0] if newest else None
    if checkpoint is None or (checkpoint.run_id != earlier.id and checkpoint.id != earlier.checkpoint):
        raise RunConflictError(
            f'Run "{earlier.id}" did not finish, and thread "{run.family.session.thread_id}" has moved on '
            "since. Read the thread to see how far it came."
        )
    run.committer.hold_run(replace(earlier, status="running"))
    run.family.resume.repeat(getattr(given, "resume", None), earlier.answered)
    run.family.targets.clear()


def result_of(run: Run, earlier: RunRow) -> dict[str, Any]:
    """The result that the earlier call returned."""
    refs = earlier.result or {}
    result = {name: decode(read(refs[name]), f'the key "{name}"') for name in run.shown_keys if name in refs}
    run.listeners.send("", "values", run.call.program.shown(dict(result)))
    if earlier.questions is not None:
        result[INTERRUPT] = list(load_interrupts(earlier.questions))
        chunks.interrupts(run, result[INTERRUPT])
    return result
