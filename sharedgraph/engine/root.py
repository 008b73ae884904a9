"""Begins a call: takes the thread, and decides between new input, a resume, a replay and a repeat."""

from typing import Any

from sharedgraph.control import UNSET, Command
from sharedgraph.engine import repeats
from sharedgraph.engine.nested import run_nested
from sharedgraph.engine.opening import (
    apply_command,
    complete_abandoned_step,
    go_on,
    load,
    open_journal,
    prepare,
    read_targets,
    start,
)
from sharedgraph.engine.resume import take_answers
from sharedgraph.engine.run import Run
from sharedgraph.errors import ConfigError, InvalidUpdateError


async def execute(run: Run) -> dict[str, Any]:
    """Run the graph on `run.input`."""
    return await (run_nested(run) if run.parent else _run_root(run))


async def _run_root(run: Run) -> dict[str, Any]:
    given, tree = run.input, run.tree
    command = given if isinstance(given, Command) else None
    resuming = command is not None and command.resume is not UNSET
    if run.saver is None:
        if given is None or resuming:
            raise ConfigError(
                "To continue or resume a thread, the graph needs a checkpointer. Pass one to compile."
            )
        tree.claim(run)
        await prepare(run, None)
        return await start(run, given)

    if tree.turn is None:  # A Celery worker takes the thread first, to see whether the run may start.
        await tree.enter(run, run.saver, resuming)
    open_journal(run)
    tree.claim(run)
    read_targets(run)
    if "run_id" in run.config and (earlier := await repeats.find(run)):
        if earlier.status == "done":
            return repeats.result_of(run, earlier)
        saved, _ = await load(run, newest=True)
        repeats.rejoin(run, earlier, saved)
        await prepare(run, saved)
        return await go_on(run, stale=False)

    saved, stale = await load(run)
    if saved and tree.targets:
        found = saved[0]
        if found.source in ("update", "fork"):
            tree.replay_before = found.parent or found.id
        elif stale:
            tree.replay_before = found.id
    await prepare(run, saved)
    spare = take_answers(run, command.resume, saved, stale) if command and resuming else None
    if run.rows and not (given is None or resuming or stale):
        await complete_abandoned_step(run)
    if "run_id" in run.config:
        repeats.register(run)
    if given is None or resuming:
        if saved is None:
            raise InvalidUpdateError(
                f'The input is None, but thread "{tree.thread_id}" has nothing to continue.'
            )
        if command and (command.update is not None or command.goto):
            await apply_command(run, command, saved[0])
        return await go_on(run, stale, spare)
    return await start(run, given)
