"""Saves an edit from outside the graph: an `update_state`, or a `Command` that is a run's input."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sharedgraph.control import UNSET, Command
from sharedgraph.engine.carrying import amended, carried
from sharedgraph.engine.position import Position
from sharedgraph.engine.result import TaskResult
from sharedgraph.engine.run import Run
from sharedgraph.engine.store_writes import commit_edit
from sharedgraph.engine.updates import UpdateReader
from sharedgraph.errors import InvalidUpdateError
from sharedgraph.program import changes
from sharedgraph.program.model import Frontier
from sharedgraph.program.schedule import divert
from sharedgraph.state.merge import Rejected, State
from sharedgraph.storage.rows import Checkpoint, Row, Source, TaskRow


async def apply_command(run: Run, command: Command[Any], amends: Checkpoint | None) -> None:
    """Apply the `update` and `goto` of a run's input.

    Beside a resume they amend the paused checkpoint, whose tasks must keep their ids and results.
    """
    if command.update is None and not command.goto:
        raise InvalidUpdateError("The Command has no update, goto or resume.")
    program = run.call.program
    edit = UpdateReader(run, "the Command").read(replace(command, resume=UNSET))
    changes.check(program, run.position.frontier, rerouted=edit.goto)
    state = run.state_after(edit)
    state.require_readable()
    frontier = divert(program, run.position.frontier, edit, resumes=amends is not None)
    if amends:
        await amend(run, amends, edit, state, frontier)
    else:
        await save_edit(run, "input", [edit], state, frontier, keeps_results=True)


async def amend(run: Run, saved: Checkpoint, edit: TaskResult, state: State, frontier: Frontier) -> None:
    """Change the checkpoint at which the run stands."""
    sends = tuple([(name, ref) for name, _, ref in frontier.sends])
    checkpoint = replace(saved, values=state.refs(), nodes=frontier.nodes, sends=sends, gates=frontier.gates)
    rows = amended(run.call.program, run.position, edit)
    await _commit(run, [edit], checkpoint, rows, last=False)
    run.move_to(run.position.at(checkpoint, state, frontier, {**run.position.rows, **rows}))


async def save_edit(
    run: Run,
    source: Source,
    results: Sequence[TaskResult],
    state: State,
    frontier: Frontier,
    keeps_results: bool,
    last: bool = False,
) -> None:
    """Save a new checkpoint. The last of `results` is the edit, and any others are of finished tasks.

    With `keeps_results`, the finished tasks have not been applied, and stay finished in the new step.
    """
    position = run.position
    committer = run.committer
    if committer is None:
        await _commit(run, results, None, {}, last=False)
        run.move_to(Position(position.ns, position.parents, 1, 1, position.step + 1, state, frontier))
        return
    is_newest = position.id == committer.newest
    checkpoint = committer.next_checkpoint(position, source, state, frontier)
    rows = {}
    if is_newest and position.rows:
        rows = carried(run.call.program, position, frontier, checkpoint.id, results[-1], keeps_results)
    await _commit(run, results, checkpoint, rows, last)
    run.move_to(position.at(checkpoint, state, frontier, rows))


async def _commit(
    run: Run,
    results: Sequence[TaskResult],
    checkpoint: Checkpoint | None,
    rows: dict[str, TaskRow],
    last: bool,
) -> None:
    together: list[Row] = [checkpoint, *rows.values()] if checkpoint else []
    try:
        await commit_edit(run, results, checkpoint, together, last)
    except Rejected as rejected:
        rejected.raise_error()
