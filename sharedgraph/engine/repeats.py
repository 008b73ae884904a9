"""Makes a call with a `run_id` safe to repeat."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import orjson

from sharedgraph.codec import decode, encode
from sharedgraph.control import INTERRUPT
from sharedgraph.engine import events
from sharedgraph.engine.resume import encode_answer, is_answer_map
from sharedgraph.engine.snapshot import load_interrupts
from sharedgraph.errors import ConfigError, RunConflictError
from sharedgraph.messages import MESSAGE_CLASSES
from sharedgraph.scope import id_text
from sharedgraph.storage.deltas import read
from sharedgraph.storage.rows import RunRow, Saved

if TYPE_CHECKING:
    from sharedgraph.engine.run import Run


async def find(run: "Run") -> RunRow | None:
    """What an earlier call with this id left, if it had the same input."""
    from hashlib import blake2b

    saver, journal, run_id = run.saver, run.journal, id_text(run.config["run_id"])
    assert saver and journal
    if run_id is None:
        raise ConfigError(f"A run_id is text, an integer or a UUID, not {run.config['run_id']!r}.")
    given = _without_message_ids(orjson.loads(encode(run.input, "the input")))
    digest = blake2b(orjson.dumps(given, option=orjson.OPT_SORT_KEYS), digest_size=16).hexdigest()
    earlier = await run.host.storage(saver.blocking, saver.find_run, run.tree.thread_id, run_id)
    if earlier and earlier.digest != digest:
        raise RunConflictError(
            f'The run_id "{run_id}" was already used on this thread with other input. Use a new one.'
        )
    journal.call = RunRow(run_id, digest, "running")
    return earlier


def _without_message_ids(flat: Any) -> Any:
    """The first call gives ids to the caller's message objects, which must not make them other input."""
    if isinstance(flat, list):
        return [_without_message_ids(item) for item in flat]
    if not isinstance(flat, dict):
        return flat
    fields = flat["v"] if flat.get("$") == "message" else flat
    if flat.get("t", flat.get("$")) != "remove" and flat.get("$") in (*MESSAGE_CLASSES, "message"):
        fields.pop("id", None)
    return {key: _without_message_ids(item) for key, item in flat.items()}


def register(run: "Run") -> None:
    """Put a new run on record, in the same commit as its first progress."""
    journal = run.journal
    assert journal and journal.call
    journal.call = replace(journal.call, answered=tuple(run.tree.answers), checkpoint=run.newest)
    journal.held.append(journal.call)


def rejoin(run: "Run", earlier: RunRow, saved: Saved | None) -> None:
    """Take up a run that crashed or failed, unless another has used the thread since."""
    if saved is None or (saved[0].run_id != earlier.id and saved[0].id != earlier.checkpoint):
        raise RunConflictError(
            f'Run "{earlier.id}" did not finish, and thread "{run.tree.thread_id}" has moved on since. '
            "Read the thread to see how far it came."
        )
    assert run.journal
    run.journal.call = replace(earlier, status="running")
    run.journal.held.append(run.journal.call)
    resume: Any = getattr(run.input, "resume", None)
    run.tree.answers = {
        id: encode_answer(resume[id] if is_answer_map(resume) else resume) for id in earlier.answered
    }
    run.tree.targets = {}


def result_of(run: "Run", earlier: RunRow) -> dict[str, Any]:
    refs = earlier.result or {}
    result = {name: decode(read(refs[name]), f'the key "{name}"') for name in run.shown if name in refs}
    events.emit(run, "values", dict(result))
    if earlier.questions is not None:
        result[INTERRUPT] = list(load_interrupts(earlier.questions))
        events.interrupts(run, result[INTERRUPT])
    return result
