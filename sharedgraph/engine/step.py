"""Completes a step: applies its tasks' updates, and commits them to the saver and the store."""

from collections.abc import Sequence
from dataclasses import replace
from time import time_ns
from typing import Literal, TypeAlias

from sharedgraph.control import START
from sharedgraph.engine import events
from sharedgraph.engine.job import Job, Question
from sharedgraph.engine.parts import carried_over
from sharedgraph.engine.plan import Frontier, advance, due
from sharedgraph.engine.run import Run
from sharedgraph.engine.sink import Stopped
from sharedgraph.engine.task import Task
from sharedgraph.errors import LeaseLostError
from sharedgraph.state.entries import changes_for
from sharedgraph.state.merge import Rejected, State
from sharedgraph.storage.rows import Row, TaskRow
from sharedgraph.storage.store import Change

Halt: TypeAlias = Literal["before", "after", None]


async def complete_step(run: Run, last_step: int | None = None) -> Halt:
    """Move the run past a step whose tasks are all done, and say if a breakpoint stops it there.

    `last_step` is None for a step that an earlier call left behind, which cannot end this one.
    """
    program, tasks, config, halt = run.program, run.tasks, run.config, None
    try:
        state = tasks[0].merged or run.state.merge(program.keys, tasks, program.validate)
        frontier = advance(program, run.frontier, tasks)
        wrote = bool(run.modes or not run.has_output) and writes_output(run, tasks)
        run.has_output |= wrote
        if last_step is not None and ("interrupt_before" in config or "interrupt_after" in config):
            halt = _breakpoint(run, frontier, run.step < last_step)
        changes = changes_for(program.keys, tasks) if run.entries else ()
        if run.journal:
            await _save(run, state, frontier, changes, halt, last_step)
        else:
            if changes:
                await commit_shared(run, changes, ())
            # An unsaved subgraph of a saved thread numbers its steps, so that a rerun meets its receipts.
            run.id = run.origin = run.step + 2 if run.tree.turn else max(time_ns(), run.id + 1)
            run.step, run.state, run.frontier = run.step + 1, state, frontier
    except Rejected as rejected:
        raise _blame(rejected) from rejected.error.__cause__
    run.takes_spare = run.may_have_run = False
    run.plan()
    # Until its owner was saved, a `forget_scope` could have come and gone without waiting for this run.
    if claimed := (journal := run.journal) and journal.claims and not journal.closed:
        await journal.save_claim(run.host)
    if run.entries and (claimed or any(task.wrote_shared for task in tasks)):
        run.entries = await run.read_entries(run.host)
    if wrote and run.modes:
        events.values(run, state)
    return halt


async def _save(
    run: Run, state: State, frontier: Frontier, changes: Sequence[Change], halt: Halt, last_step: int | None
) -> None:
    journal, checkpoint = run.journal, run.next_checkpoint("loop", state, frontier)
    assert journal
    rows: list[Row] = [task.final_row(run.id) for task in run.tasks]
    rows.append(checkpoint)
    if kept := run.rows and carried_over(run.rows, [task.key for task in run.tasks], checkpoint.id):
        rows += kept.values()
    if halt:
        rows.append(TaskRow(run.ns, checkpoint.id, "", "paused"))
    last = False
    if last_step is not None and not run.parent:
        last = bool(halt) or not (frontier.nodes or frontier.sends or frontier.gates or run.step >= last_step)
    if last:
        # In the same commit, or a repeat of the call after a crash would walk past the breakpoint.
        rows += ending(run, state, () if halt else None)
    if changes:
        await commit_shared(run, changes, rows, last)
    elif journal.at_exit and not last:
        journal.hold(rows)
    else:
        await run.host.storage(journal.saver.blocking, journal.write, rows, run.tasks, (), last)
    run.move_to(checkpoint, state, frontier, kept)


async def commit_shared(
    run: Run, changes: Sequence[Change], rows: Sequence[Row], last: bool = False, is_step: bool = True
) -> None:
    """Write to the store and the saver so that both happen, once, or neither does.

    In one database that is a transaction. In two, the finished tasks are saved first, and the store
    keeps a receipt, so whoever finds them after a crash can complete the step without doubling it.
    """
    journal, store, host, applied = run.journal, run.store, run.host, True
    assert store
    if run.parent:
        await _tell_callers(run, run.parent)
    if journal and journal.saver.shares_database(store):
        for change in changes:
            change.store = store
        await journal.commit(host, rows, run.tasks, changes, last)
    else:
        receipt = run.tree.lease.receipt(run.ns, run.id) if run.tree.turn and is_step else None
        if journal and is_step and journal.saver.blocking:
            await journal.save_jobs(host, run.tasks)
        applied = await host.storage(store.blocking, store.apply, changes, receipt)
        if journal:
            await journal.commit(host, rows, run.tasks, last=last)
    if applied and not last:
        run.entries = {name: each.after(changes) for name, each in run.entries.items()}


async def _tell_callers(run: Run, caller: Job) -> None:
    """A subgraph is about to write to the store, which the jobs around it must not do again."""
    if caller.abandoned:
        raise Stopped
    tree = run.tree
    if tree.owner and tree.turn and caller.detached:
        saver = tree.turn.saver
        if await run.host.storage(saver.blocking, saver.owner, tree.thread_id) != tree.owner:
            raise LeaseLostError(
                f'Thread "{tree.thread_id}" was deleted while a graph that {caller.label} left running went '
                "on, so that graph's shared writes were dropped."
            )
    for job in caller.lineage():
        job.wrote_shared = True
    for each in run.lineage():
        if each.parent:
            each.parent.started.discard(each.ns)
        if each is not run and each.journal and each.journal.at_exit:
            await each.journal.commit(run.host, ())


def writes_output(run: Run, tasks: Sequence[Task]) -> bool:
    for task in tasks:
        for name, _ in task.shown:
            if name in run.shown:
                return True
    return False


def _breakpoint(run: Run, frontier: Frontier, goes_on: bool) -> Halt:
    def hits(option: str, names: list[str]) -> bool:
        stops = run.config.get(option, ())
        return any(name != START and (stops == "*" or name in stops) for name in names)

    if hits("interrupt_after", [task.node.name for task in run.tasks]):
        return "after"
    coming = [*due(run.program, frontier.nodes, frontier.gates), *[send[0] for send in frontier.sends]]
    return "before" if goes_on and hits("interrupt_before", coming) else None


def fold(run: Run) -> tuple[State, Exception | None]:
    """The state with the finished tasks of an unfinished step. Those that it rejects are due again."""
    error = None
    while done := [task for task in run.tasks if task.status == "done"]:
        try:
            return run.state.merge(run.program.keys, done, run.program.validate), error
        except Rejected as rejected:
            error = error or rejected.error
            _blame(rejected)
    return run.state, error


def _blame(rejected: Rejected) -> Exception:
    for culprit in rejected.culprits:
        assert isinstance(culprit, Task)
        culprit.fail(rejected.error)
    return rejected.error


def ending(run: Run, state: State, questions: Sequence[Question] | None = None) -> list[Row]:
    """The row that lets a repeat of this call return the same result."""
    if not (run.journal and run.journal.call):
        return []
    asked = None if questions is None else tuple((q.interrupt.id, q.ref) for q in questions)
    result = state.refs() if run.has_output else {}
    return [replace(run.journal.call, status="done", result=result, questions=asked)]
