"""`update_state`: writes to a thread from outside, in the name of a node."""

from typing import Any

from sharedgraph.control import END, START
from sharedgraph.engine.opening import complete_abandoned_step, load, open_journal, prepare, read_targets
from sharedgraph.engine.outside import save_edit
from sharedgraph.engine.plan import Frontier, advance
from sharedgraph.engine.run import Run
from sharedgraph.engine.snapshot import own_ns, program_at, saver_of
from sharedgraph.engine.step import fold
from sharedgraph.engine.task import Task
from sharedgraph.errors import CheckpointNotFoundError, InvalidUpdateError, UnknownNodeError
from sharedgraph.program.config import JOB, RunnableConfig, locate


async def edit(run: Run, values: Any, as_node: str | None) -> RunnableConfig:
    tree, root = run.tree, run.program
    await tree.enter(run, saver_of(root), resuming=False)
    open_journal(run)
    read_targets(run)
    ns = "" if JOB in run.config else run.configurable.get("checkpoint_ns") or ""
    program = program_at(root, ns)
    if program is None:
        raise UnknownNodeError(
            f'No subgraph is known at "{ns}". If a node calls it, list it in add_node(subgraphs=[...]).'
        )
    run.program, run.ns, run.store = program, own_ns(program, ns), run.store or program.store
    saved, stale = await load(run)
    if saved is None and ns:
        raise CheckpointNotFoundError(f'Thread "{tree.thread_id}" has no checkpoint in "{ns}".')
    if saved is None:
        tree.claim(run)
        run.step = -1
    else:
        run.parents = saved[0].parents
    # The server may edit a thread without naming its owner, and then writes to the owner's entries.
    named = tree.scope((*tree.owner, *root.scope_keys))
    run.scope = {**tree.owner, **named}
    await prepare(run, saved)
    if run.rows and not stale:
        await complete_abandoned_step(run)
    tasks = await _apply(run, values, as_node) if values is not None or as_node is not None else []
    checkpoint = run.next_checkpoint("update", run.state, run.frontier)
    await save_edit(run, tasks, checkpoint, last=True)
    scope = {**run.scope, **{key: run.configurable[key] for key in named if key in run.configurable}}
    return locate({"thread_id": tree.thread_id, **scope}, run.ns, checkpoint.id, run.parents)


async def _apply(run: Run, values: Any, as_node: str | None) -> list[Task]:
    """Change the run's state and frontier, and return the tasks whose shared writes go with that."""
    program, finished = run.program, list[Task]()
    some_done = any(row.status == "done" and not row.is_subtask for row in run.rows.values())
    if some_done and run.ns not in run.tree.targets:
        run.plan()
        run.state, _ = fold(run)
        if finished := [task for task in run.tasks if task.status == "done"]:
            run.frontier = advance(program, run.frontier, finished)
    if as_node == END and values is None:
        run.frontier = Frontier(last=run.frontier.last)
        return finished
    last = run.frontier.last or (START,)
    if as_node is None and len(last) > 1:
        raise InvalidUpdateError(
            f'"{last[0]}" and "{last[1]}" ran side by side, so neither is the last to run. Pass as_node=.'
        )
    task = Task(run, program.node(as_node or last[0], "as_node"), "", None)
    task.speaker, run.tasks = "update_state", [task]
    task.accept(values)
    state = task.preview()
    if task.node.routers:
        await task.perform_alone(run.host)
        if task.exception:
            raise task.exception
        if task.pause:
            raise InvalidUpdateError(
                f'A router of "{task.node.name}" called interrupt(), which update_state cannot answer.'
            )
    run.state, run.frontier = state, advance(program, run.frontier, [task], ran=False)
    return [*finished, task]
