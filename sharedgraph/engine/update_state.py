"""`update_state`: writes to a thread from outside, in the name of a node."""

from functools import partial
from typing import Any

from sharedgraph.concurrency.parallel import perform_alone
from sharedgraph.control import END, START
from sharedgraph.engine.edits import save_edit
from sharedgraph.engine.loading import complete_abandoned_step, load_newest, load_target, prepare
from sharedgraph.engine.nodes import perform_node
from sharedgraph.engine.position import Position
from sharedgraph.engine.result import TaskResult
from sharedgraph.engine.run import Run
from sharedgraph.engine.step import fold
from sharedgraph.engine.task import Task
from sharedgraph.engine.updates import UpdateReader
from sharedgraph.errors import CheckpointNotFoundError, InvalidUpdateError, UnknownNodeError
from sharedgraph.program.config import CALLER, RunnableConfig, locate
from sharedgraph.program.model import Frontier
from sharedgraph.program.schedule import advance
from sharedgraph.state.merge import State

_LABEL = "update_state"


async def edit_thread(run: Run, values: Any, as_node: str | None) -> RunnableConfig:
    """Make the edit on the thread that the run's session holds, and return the new checkpoint's config."""
    call = run.call
    session = run.family.session
    committer = run.open_committer()
    run.family.targets.read(call.configurable)
    ns = "" if CALLER in call.config else call.configurable.get("checkpoint_ns") or ""
    program = call.program.subgraph_at(ns)
    if program is None:
        raise UnknownNodeError(
            f'No subgraph is known at "{ns}". If a node calls it, list it in add_node(subgraphs=[...]).'
        )
    run.switch_graph(call._replace(program=program, store=call.store or program.store))
    run.move_to(Position(program.saved_ns(ns), {}, step=-1))
    newest = await load_newest(run)
    if session.claim(has_history=bool(newest or ns), is_run=False):
        committer.hold_owner()
    saved, stale = await load_target(run, newest)
    if saved:
        run.move_to(Position(run.position.ns, saved[0].parents))
    elif ns:
        raise CheckpointNotFoundError(f'Thread "{session.thread_id}" has no checkpoint in "{ns}".')
    # The server may edit a thread without naming its owner, and then writes to the owner's entries.
    named = call.scope((*session.owner, *call.program.scope_keys))
    scope = {**session.owner, **named}
    await prepare(run, saved, scope)
    if run.position.rows and not stale:
        await complete_abandoned_step(run)
    await _save(run, values, as_node, stale)
    as_given = {key: call.configurable[key] for key in named if key in call.configurable}
    at = run.position
    return locate({"thread_id": session.thread_id, **scope, **as_given}, at.ns, at.id, at.parents)


async def _save(run: Run, values: Any, as_node: str | None, stale: bool) -> None:
    paused_at = run.position
    edit = TaskResult(_LABEL)
    if values is None and as_node is None:
        # Nothing is applied, so the finished tasks stay with their step.
        await save_edit(run, "update", [edit], paused_at.state, paused_at.frontier, keeps_results=True)
        return
    finished = [] if stale else _apply_finished_tasks(run)
    state = run.position.state
    if as_node == END and values is None:
        frontier = Frontier(last=run.position.frontier.last)
    else:
        edit, state, frontier = await _write_as(run, values, as_node)
    run.move_to(paused_at)
    await save_edit(run, "update", [*finished, edit], state, frontier, keeps_results=False)


def _apply_finished_tasks(run: Run) -> list[TaskResult]:
    """Move the run past the tasks of its step that have finished, and return their results."""
    position = run.position
    if not any(row.status == "done" and not row.is_subtask for row in position.rows.values()):
        return []
    run.plan()
    state, _ = fold(run)
    finished = [task for task in run.tasks if task.status == "done"]
    if finished:
        frontier = advance(run.call.program, position.frontier, finished)
        run.move_to(position.replace(state=state, frontier=frontier))
    return [task.result for task in finished]


async def _write_as(run: Run, values: Any, as_node: str | None) -> tuple[TaskResult, State, Frontier]:
    """The edit, the state with it, and what follows the node in whose name it is made."""
    program = run.call.program
    position = run.position
    last = position.frontier.last or (START,)
    if as_node is None and len(last) > 1:
        raise InvalidUpdateError(
            f'"{last[0]}" and "{last[1]}" ran side by side, so neither is the last to run. Pass as_node=.'
        )
    node = program.node(as_node or last[0], "as_node")
    edit = UpdateReader(run, _LABEL).read(values)
    state = run.state_after(edit)
    task = Task(position, node, node.key, None)
    task.set_result(edit)
    if node.routers:
        state.require_readable()
        await perform_alone(partial(perform_node, run), task, run.host)
        if task.exception:
            raise task.exception
        if task.pause:
            raise InvalidUpdateError(
                f'A router of "{node.name}" called interrupt(), which update_state cannot answer.'
            )
    return edit, state, advance(program, position.frontier, [task], ran=False)
