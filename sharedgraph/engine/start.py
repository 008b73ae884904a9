"""Begins a run of the outermost graph: on new input, or as a resume, a replay or a repeat.

- Nothing is saved until the caller has been checked against the thread's owner, and the input against the
  state. So a call that is refused leaves the thread as it was.
- History is never changed by a replay. A run from a stale checkpoint goes on from a fork of it.

For example, `invoke(None, old_config)` loads that checkpoint, finds that the thread has a newer one, saves
a fork of the old one as the newest, and runs the step that was due there.
"""

from collections.abc import Sequence
from dataclasses import replace
from time import time_ns
from typing import Any

from sharedgraph.control import START, UNSET, Command, Send, targets_of
from sharedgraph.engine import chunks, repeats
from sharedgraph.engine.abandoned import Abandoned, find_abandoned, land
from sharedgraph.engine.edits import apply_command
from sharedgraph.engine.loading import (
    complete_abandoned_step,
    count_past_arrivals,
    load_newest,
    load_target,
    prepare,
)
from sharedgraph.engine.loop import loop
from sharedgraph.engine.position import Position
from sharedgraph.engine.run import Run
from sharedgraph.engine.task import Task
from sharedgraph.engine.updates import UpdateReader, update_pairs
from sharedgraph.errors import ConfigError, InvalidUpdateError, ResumeError
from sharedgraph.program import changes
from sharedgraph.program.entrypoints import INPUT
from sharedgraph.program.identity import note_run_start
from sharedgraph.program.model import Frontier
from sharedgraph.program.schedule import restart
from sharedgraph.state.view import isolated
from sharedgraph.storage.addresses import BREAKPOINT_KEY, node_key
from sharedgraph.storage.deltas import Ref


def is_resume(given: Any) -> bool:
    return isinstance(given, Command) and given.resume is not UNSET


async def start_outermost(run: Run, given: Any) -> dict[str, Any]:
    """Run on the thread, which the session holds by now if there is a saver."""
    family = run.family
    session = family.session
    note_run_start()
    continues = given is None or is_resume(given)
    if run.call.saver is None:
        if continues:
            raise ConfigError(
                "To continue or resume a thread, the graph needs a checkpointer. Pass one to compile."
            )
        if run.call.program.required_keys:  # They are required all the same, and keep cached results apart.
            session.claim(has_history=False)
        await prepare(run, None)
        return await start_on_input(run, given)

    committer = run.open_committer()
    family.targets.read(run.call.configurable)
    newest = await load_newest(run)
    if session.claim(has_history=newest is not None):
        committer.hold_owner()
    repeatable = await repeats.describe(run, given) if "run_id" in run.call.config else None
    if repeatable and repeatable.earlier:
        if repeatable.earlier.status == "done":
            return repeats.result_of(run, repeatable.earlier)
        repeats.rejoin(run, repeatable.earlier, newest, given)
        await prepare(run, newest)
        return await resume_from_checkpoint(run, stale=False)

    saved, stale = await load_target(run, newest)
    if saved:
        family.targets.start_replay(saved[0], stale)
    await prepare(run, saved, reads_entries=not (saved is None and _reads_entries_later(run, given)))
    early_answer = None
    if is_resume(given):
        early_answer = family.resume.accept(given.resume, session.thread_id, saved, stale, session.on_arrival)
        await _aim_resume(run)
    if run.position.rows and not (continues or stale):
        await complete_abandoned_step(run)
    if repeatable:
        repeats.register(run, repeatable)
    if not continues:
        abandoned = await _what_input_drops(run, given) if saved and not stale else ()
        return await start_on_input(run, given, abandoned)
    if saved is None:
        raise InvalidUpdateError(
            f'The input is None, but thread "{session.thread_id}" has nothing to continue.'
        )
    if given is not None and (given.update is not None or given.goto):
        await apply_command(run, given, amends=saved[0])
    return await resume_from_checkpoint(run, stale, early_answer)


def _reads_entries_later(run: Run, given: Any) -> bool:
    """A run that gives its thread an owner reads its entries after the step of START, which may need none."""
    program = run.call.program
    if not (program.shared and run.committer and run.committer.claims and type(given) is dict):
        return False
    for name in given:
        if name not in program.keys or program.keys[name].shared:
            return False
    return not program.nodes[START].routers


async def _aim_resume(run: Run) -> None:
    """A subgraph's config must lead to where it is asking, or it would replay and drop the answer."""
    saver = run.call.saver
    family = run.family
    assert saver
    for ns, target in family.targets.of_subgraphs():
        newest = await run.host.storage(saver.blocking, saver.load, family.session.thread_id, ns)
        if newest is None or newest[0].id == target:
            continue
        checkpoint, _ = newest
        if checkpoint.source != "fork" or checkpoint.parent != target:
            raise ResumeError(
                f'Thread "{family.session.thread_id}" has moved on from that subgraph\'s checkpoint. '
                "Resume with the thread's own config, or first replay it with invoke(None, config)."
            )
        family.targets.reached(ns)  # It has been replayed from there, and the replay is what asks.


async def _what_input_drops(run: Run, given: Any) -> Sequence[Abandoned]:
    """A command leaves all that was due, except that its sends replace the others."""
    frontier = run.position.frontier
    if not (frontier.nodes or frontier.sends or frontier.gates or run.position.rows):
        return ()
    if not isinstance(given, Command):
        return await find_abandoned(run, sends_only=False)
    if any(isinstance(each, Send) for each in targets_of(given)):
        return await find_abandoned(run, sends_only=True)
    return ()


async def start_on_input(run: Run, given: Any, abandoned: Sequence[Abandoned] = ()) -> dict[str, Any]:
    """Run on new input, which drops whatever was due. The `abandoned` shared writes land first."""
    last_step = run.position.step + run.call.limit + 1
    if isinstance(given, Command):
        if abandoned:
            run.move_to(run.position.replace(rows={**run.position.rows, **await land(run, abandoned)}))
        await apply_command(run, given, amends=None)
        run.plan()
        return await _enter_loop(run, last_step)
    if given is None:
        raise InvalidUpdateError("The input of a subgraph is None. Pass a dict of state keys.")
    if run.call.program.is_entrypoint:
        if abandoned:
            await land(run, abandoned)
        await _accept_entrypoint_input(run, given)
        return await loop(run, last_step)
    task = accept_input(run, given)
    if abandoned:
        await land(run, abandoned)
    # The events of START come from performing it.
    if not (task.node.routers or run.listeners.want("events")):
        task.finish()
    return await loop(run, last_step)


async def _accept_entrypoint_input(run: Run, given: Any) -> None:
    """As in JS, an entrypoint has no step of START. Its input's checkpoint holds the input as a key."""
    position = run.position
    committer = run.committer
    state = run.state_after(UpdateReader(run, "the input").read({INPUT: given}))
    state.require_readable()
    frontier = Frontier((run.call.program.name,), (), {}, position.frontier.last)
    if committer is None:
        id = time_ns()
        run.move_to(Position(position.ns, position.parents, id, id, position.step + 1, state, frontier))
    else:
        checkpoint = committer.next_checkpoint(position, "input", state, frontier)
        run.move_to(position.at(checkpoint, state, frontier))
        if committer.at_exit:
            committer.hold([checkpoint])
        else:
            await committer.commit(run.host, [checkpoint])
        await committer.save_owner(run.host)
    run.plan()


def accept_input(run: Run, given: Any) -> Task:
    """Check an input, and hold its checkpoint. Return the task of START, whose result it is."""
    program = run.call.program
    position = run.position
    if program.check_input:
        fields = dict(update_pairs(given, program.keys, "the input"))
        given = program.check_input(fields, program.keys, isolated(position.state.values), run.shared.lent)
    frontier = restart(program, position.frontier)
    checkpoint = None
    if run.committer:
        checkpoint = run.committer.next_checkpoint(position, "input", position.state, frontier)
        run.move_to(position.at(checkpoint, position.state, frontier))
    else:
        id = time_ns()
        run.move_to(
            Position(position.ns, position.parents, id, id, position.step + 1, position.state, frontier)
        )
    [task] = run.plan()
    task.set_result(UpdateReader(run, task.node.label, task).read(given))
    run.state_after(task.result).require_readable()
    if run.committer and checkpoint:
        task.mark_unsaved()
        run.committer.hold([checkpoint])
    return task


async def resume_from_checkpoint(
    run: Run, stale: bool, early_answer: Ref | None = None, caller_takes_it: bool = False
) -> dict[str, Any]:
    """Run from the loaded checkpoint, which is `stale` if its namespace has moved on."""
    last_step = run.position.step + run.call.limit + 1
    run.position.state.require_readable()
    changes.check(run.call.program, run.position.frontier)
    await count_past_arrivals(run)
    position = run.position
    if stale:
        await fork(run)
        takes_it = False
    elif any(row.questions for row in position.rows.values()):
        # A subgraph may still have its interrupt open after its parent was edited.
        takes_it = caller_takes_it
    else:
        takes_it = position.source in ("update", "fork") or BREAKPOINT_KEY in position.rows
    run.move_to(run.position.as_resumed())
    todo = [task for task in run.plan() if task.status != "done"]
    if len(todo) == 1:
        todo[0].offer(early_answer, takes_it)
    return await _enter_loop(run, last_step)


async def fork(run: Run) -> None:
    """Copy the checkpoint to a branch of its own, on which its step runs again."""
    position = run.position
    assert run.committer
    copy = run.committer.next_checkpoint(position, "fork", position.state, position.frontier)
    if run.family.targets.any_inside(position.ns):
        copy.origin = position.origin  # Its tasks keep their ids, which name the subgraphs' namespaces.
    rows = {}
    if given := position.rows.get(node_key(START)):
        rows[given.key] = replace(given, checkpoint=copy.id, status="due")
    await run.committer.commit(run.host, [copy, *rows.values()])
    run.move_to(position.at(copy, position.state, position.frontier, rows))


async def _enter_loop(run: Run, last_step: int) -> dict[str, Any]:
    run.set_has_output(True)
    chunks.values(run, run.position.state)
    return await loop(run, last_step)
