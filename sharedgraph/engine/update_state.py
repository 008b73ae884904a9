"""`update_state` and `bulk_update_state`: write to a thread from outside, in the name of its nodes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sharedgraph.concurrency.parallel import perform_alone
from sharedgraph.control import END, START, Command, StateUpdate
from sharedgraph.engine.edits import save_edit
from sharedgraph.engine.loading import complete_abandoned_step, load_newest, load_target, prepare
from sharedgraph.engine.nodes import perform_node
from sharedgraph.engine.position import Position
from sharedgraph.engine.result import TaskResult
from sharedgraph.engine.rounds import saved_values
from sharedgraph.engine.run import Run
from sharedgraph.engine.start import accept_input, fork
from sharedgraph.engine.step import fold
from sharedgraph.engine.task import Task
from sharedgraph.engine.updates import UpdateReader, update_pairs
from sharedgraph.errors import CheckpointNotFoundError, InvalidUpdateError, UnknownNodeError
from sharedgraph.program.config import CALLER, RunnableConfig, locate
from sharedgraph.program.entrypoints import as_update
from sharedgraph.program.model import Frontier, Program
from sharedgraph.program.schedule import advance
from sharedgraph.state.merge import Rejected, State
from sharedgraph.storage.addresses import enclosing_keys

_LABEL = "update_state"
_COPY = "__copy__"
_INPUT = "__input__"


async def edit_thread(run: Run, supersteps: Any) -> RunnableConfig:
    """Edit the thread that the run's session holds, and return the config of the last new checkpoint."""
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
    steps = _read_supersteps(program, supersteps)
    run.switch_graph(replace(call, program=program, store=call.store or program.store))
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
    for updates in steps:
        await _save(run, updates, stale, last=updates is steps[-1])
        stale = False
    as_given = {key: call.configurable[key] for key in named if key in call.configurable}
    at = run.position
    return locate({"thread_id": session.thread_id, **scope, **as_given}, at.ns, at.id, at.parents)


def _read_supersteps(program: Program, supersteps: Any) -> list[list[StateUpdate]]:
    """Check all that can be checked before anything is saved. A copy's own updates become the next step."""
    steps = []
    for given in _as_list(supersteps, "supersteps"):
        updates = [_read_update(program, each) for each in _as_list(given, "updates")]
        for _, as_node in updates if len(updates) > 1 else ():
            if as_node in (None, END, _COPY, _INPUT):
                raise InvalidUpdateError(
                    f"Each of several updates in one step needs a node as its as_node, not {as_node!r}."
                )
        steps.append(updates)
        values, as_node = updates[0]
        if as_node == _COPY and values:
            steps += _read_supersteps(program, [values])
    return steps


def _as_list(given: Any, what: str) -> Sequence[Any]:
    if not (isinstance(given, (list, tuple)) and given):
        raise InvalidUpdateError(f"A list of one or more {what} was expected, not {given!r:.80}.")
    return given


def _read_update(program: Program, given: Any) -> StateUpdate:
    if not (isinstance(given, (list, tuple)) and len(given) == 2):
        raise InvalidUpdateError(f"An update is a StateUpdate(values, as_node), not {given!r:.80}.")
    update = StateUpdate(*given)
    clears = update.as_node == END and update.values is None
    if not (clears or update.as_node in (None, _COPY, _INPUT)):
        program.node(update.as_node, "as_node")
    return update


async def _save(run: Run, updates: Sequence[StateUpdate], stale: bool, last: bool) -> None:
    paused_at = run.position
    values, as_node = updates[0]
    if as_node == _COPY:
        return await _save_copy(run)
    if as_node == _INPUT:
        return await _save_input(run, values)
    edit = TaskResult(_LABEL)
    if values is None and as_node is None:
        # Nothing is applied, so the finished tasks stay with their step.
        state = paused_at.state
        return await save_edit(
            run, "update", [edit], state, paused_at.frontier, keeps_results=True, last=last
        )
    finished = [] if stale else _apply_finished_tasks(run)
    state = run.position.state
    if as_node == END:
        frontier = Frontier((), (), {}, run.position.frontier.last)
    else:
        edit, state, frontier = await _write(run, updates, stale)
        paused_at = paused_at.replace(rows=run.position.rows)
    run.move_to(paused_at)
    await save_edit(run, "update", [*finished, edit], state, frontier, keeps_results=False, last=last)


async def _save_copy(run: Run) -> None:
    """As in JS, the copy is a sibling of the checkpoint, whereas a replay's fork is its child."""
    position = run.position
    if not position.id:
        raise InvalidUpdateError(f'Thread "{run.family.session.thread_id}" has no checkpoint to copy.')
    run.move_to(position.replace(id=position.parent_id or 0))
    await fork(run)


async def _save_input(run: Run, values: Any) -> None:
    """Save an input as a run would, and leave it for `invoke(None)` to apply."""
    if run.call.program.is_entrypoint:
        raise InvalidUpdateError(f'An entrypoint takes no update as "{_INPUT}". Invoke it with the input.')
    if values is None:
        raise InvalidUpdateError(f'An update as "{_INPUT}" needs values.')
    if not run.position.id:
        run.move_to(run.position.replace(step=-2))
    task = accept_input(run, values)
    await run.save_tasks(run.host, [task])
    run.move_to(run.position.replace(rows={task.key: task.row(run.family.resume, "", "")}))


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


async def _write(run: Run, updates: Sequence[StateUpdate], stale: bool) -> tuple[TaskResult, State, Frontier]:
    """The updates as one edit, the state with it, and what follows the nodes in whose names it is made."""
    tasks = [await _write_as(run, values, as_node, stale) for values, as_node in updates]
    results = [task.result for task in tasks]
    try:
        if len(results) == 1:
            state = run.state_after(results[0])
        else:
            state = run.position.state.merge(run.shared.keys, results, run.shared.validate)
    except Rejected as rejected:
        rejected.raise_error()
    edit = TaskResult(_LABEL)
    for result in results:
        edit.writes.extend(result.writes)
        edit.add_routes(result.goto, result.sends)
        for write in result.shared:
            edit.add_shared(write)
    return edit, state, advance(run.call.program, run.position.frontier, tasks, ran=False)


async def _write_as(run: Run, values: Any, as_node: str | None, stale: bool) -> Task:
    """A task of that node, with the values as its result and its routers asked."""
    position = run.position
    last = position.frontier.last or (START,)
    if run.call.program.is_entrypoint:
        last = (run.call.program.name,)
        values = as_update(values)
    if as_node is None and len(last) > 1:
        raise InvalidUpdateError(
            f'"{last[0]}" and "{last[1]}" ran side by side, so neither is the last to run. Pass as_node=.'
        )
    node = run.call.program.node(as_node or last[0], "as_node")
    task = Task(position, node, node.key, None)
    task.set_result(UpdateReader(run, _LABEL).read(values))
    if not stale:
        _keep_finished_subtasks(run, task)
    if node.routers:
        run.state_after(task.result).require_readable()
        await perform_alone(partial(perform_node, run), task, run.host)
        if task.exception:
            raise task.exception
        if task.pause:
            raise InvalidUpdateError(
                f'A router of "{node.name}" called interrupt(), which update_state cannot answer.'
            )
    return task


def _keep_finished_subtasks(run: Run, task: Task) -> None:
    """An edit that answers a paused tool call must not lose the calls that had finished beside it."""
    native = task.node.action.native if task.node.action else None
    if not (native and (finished := saved_values(run, task.key))):
        return
    keys = run.call.program.keys
    edit = [(name, value) for name, value, _ in task.result.writes]
    replaced = {name for name, _ in edit if not keys[name].reducer}
    reader = UpdateReader(run, _LABEL, result=task.result)
    commands = native.keep_beside_edit(run.input_of(task), edit, finished)
    if commands:  # Their rows must not bring the same writes again.
        rows = {key: row for key, row in run.position.rows.items() if task.key not in enclosing_keys(key)}
        run.move_to(run.position.replace(rows=rows))
    for command in commands:
        pairs = update_pairs(command.update, keys, _LABEL, in_command=True)
        reader.read(Command(update=[(name, value) for name, value in pairs if name not in replaced]))
