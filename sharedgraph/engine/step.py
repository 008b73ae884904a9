"""Completes a step: applies its tasks' results, works out what is due next, and commits."""

from operator import attrgetter
from typing import Literal, TypeAlias

from sharedgraph.control import START
from sharedgraph.engine import chunks
from sharedgraph.engine.carrying import put_off
from sharedgraph.engine.position import NO_ROWS, Position
from sharedgraph.engine.run import Run
from sharedgraph.engine.signals import Paused
from sharedgraph.engine.store_writes import commit_step
from sharedgraph.engine.task import Task
from sharedgraph.program.model import Frontier
from sharedgraph.program.schedule import advance, list_tasks
from sharedgraph.state.merge import Rejected, State
from sharedgraph.storage.addresses import BREAKPOINT_KEY
from sharedgraph.storage.rows import Row, TaskRow

Halt: TypeAlias = Literal["before", "after", None]
"""Which kind of breakpoint stops the run, if any."""

_KEY = attrgetter("key")
_RESULT = attrgetter("result")
_SHARED_WRITES = attrgetter("shared")


async def complete_step(run: Run, last_step: int | None = None) -> Halt:
    """Move the run past a step whose tasks are all done, and say if a breakpoint stops it there.

    `last_step` is None for a step that an earlier call left behind, which cannot end this one.
    """
    tasks = run.tasks
    position = run.position
    shared = run.shared
    streams_values = "values" in run.listeners.modes
    halt = None
    try:
        first = tasks[0].result
        results = [first] if len(tasks) == 1 else list(map(_RESULT, tasks))
        state = first.merged or position.state.merge(shared.keys, results, shared.validate)
        frontier = advance(run.call.program, position.frontier, tasks)
        wrote = (streams_values or not run.has_output) and run.note_output(tasks)
        if run.call.has_breakpoints and last_step is not None:
            halt = _breakpoint(run, frontier, goes_on=position.step < last_step)
        writes_shared = any(map(_SHARED_WRITES, results)) if shared.entries else False
        if run.committer:
            await _save(run, state, frontier, writes_shared, halt, last_step)
        else:
            if writes_shared:
                await commit_step(run, (), last=False)
            # An unsaved subgraph of a saved thread numbers its steps, so that a rerun meets its receipts.
            on_thread = run.parent and run.family.session.is_held
            id = position.step + 2 if on_thread else position.id + 1
            run.move_to(Position(position.ns, position.parents, id, id, position.step + 1, state, frontier))
    except Rejected as rejected:
        _blame(run, rejected)
        rejected.raise_error()
    # Until its owner was saved, a `forget_scope` could have come and gone without waiting for this run.
    claimed = run.committer is not None and run.committer.claims and await run.committer.save_owner(run.host)
    if shared.entries:
        if claimed or any(map(_graphs_wrote_shared, tasks)):
            await shared.reload(run.call, run.host)
        if run.parent is None:
            shared.forget_handouts()
    for task in tasks:
        if task.progress:
            task.release()
    run.plan()
    if wrote and streams_values:
        chunks.values(run, state)
    return halt


def _graphs_wrote_shared(task: Task) -> bool:
    return task.progress is not None and task.progress.wrote_shared


async def _save(
    run: Run, state: State, frontier: Frontier, writes_shared: bool, halt: Halt, last_step: int | None
) -> None:
    committer = run.committer
    position = run.position
    assert committer
    checkpoint = committer.next_checkpoint(position, "loop", state, frontier)
    rows: list[Row] = [*map(Task.final_row, run.tasks), checkpoint]
    kept = NO_ROWS
    if position.rows:
        kept = put_off(position.rows, list(map(_KEY, run.tasks)), checkpoint.id)
        rows += kept.values()
    if halt:
        rows.append(TaskRow(position.ns, checkpoint.id, BREAKPOINT_KEY, "paused"))
    last = False
    if last_step is not None:
        has_more = frontier.nodes or frontier.sends or frontier.gates or position.step >= last_step
        if halt or not has_more:
            last = run.parent is None or (run.is_saved_with_caller and not writes_shared)
    if last:
        # In the same commit, or a repeat of the call after a crash would walk past the breakpoint.
        rows += ending(run, state, Paused() if halt else None)
    if writes_shared:
        await commit_step(run, rows, last)
    elif committer.at_exit and not last:
        committer.hold(rows)
    else:
        await committer.commit(run.host, rows, run.tasks, (), last)
    run.move_to(position.at(checkpoint, state, frontier, kept))


def _breakpoint(run: Run, frontier: Frontier, goes_on: bool) -> Halt:
    def hits(option: str, names: list[str]) -> bool:
        stops = run.call.config.get(option, ())
        return any(name != START and (stops == "*" or name in stops) for name in names)

    if hits("interrupt_after", [task.node.name for task in run.tasks]):
        return "after"
    if goes_on and hits("interrupt_before", list(list_tasks(run.call.program, frontier).values())):
        return "before"
    return None


def fold(run: Run) -> tuple[State, Exception | None]:
    """The state with the finished tasks of an unfinished step. Those that it rejects are due again."""
    done = [task.result for task in run.tasks if task.status == "done"]
    state, rejections = run.position.state.merge_what_fits(run.shared.keys, done, run.shared.validate)
    for rejected in rejections:
        _blame(run, rejected)
    return state, rejections[0].error if rejections else None


def _blame(run: Run, rejected: Rejected) -> None:
    culprits = set(rejected.culprits)
    for task in run.tasks:
        if task.result in culprits:
            task.end_with(rejected.error, run.family.resume)


def ending(run: Run, state: State, pause: Paused | None = None) -> list[Row]:
    """The row that lets a repeat of this call return the same result."""
    if not (run.committer and run.committer.run_row):
        return []
    result = state.refs() if run.has_output else {}
    return run.committer.ending(status="done", result=result, questions=pause.refs() if pause else None)
