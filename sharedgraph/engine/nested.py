"""Begins a graph that a node calls: afresh, or where an earlier attempt of that node left it."""

from typing import Any

from sharedgraph.engine.loop import loop
from sharedgraph.engine.opening import go_on, load, open_journal, prepare, start
from sharedgraph.engine.plan import due
from sharedgraph.engine.run import Run
from sharedgraph.engine.snapshot import own_ns
from sharedgraph.errors import ConfigError
from sharedgraph.storage.rows import Checkpoint


async def run_nested(run: Run) -> dict[str, Any]:
    job, tree = run.parent, run.tree
    assert job
    run.parents = {**job.run.parents, job.run.ns: job.run.id}
    keeps_state = run.program.saver is True and run.saver is not None
    first_call = keeps_state and _claim_namespace(run)
    # JS starts a subgraph afresh when its node is retried. One that wrote to the store must go on instead.
    afresh = run.ns in job.started and not (job.wrote_shared or keeps_state)
    saved, stale = None, False
    if run.saver:
        open_journal(run)
        # Its namespace is new unless the calling step has been tried before.
        if keeps_state or job.run.may_have_run or job.started:
            saved, stale = await load(run)
    elif (earlier := tree.unsaved_runs.get(run.ns)) and not afresh:
        return await _continue_unsaved(run, earlier)
    elif any(each.parent and each.parent.node.retry for each in run.lineage()):
        tree.unsaved_runs[run.ns] = run
    tree.claim(run)
    if saved and not afresh and (not keeps_state or run.ns in tree.targets or _is_this_call(run, saved[0])):
        if run.ns in tree.targets and not tree.answers and saved[0].source not in ("update", "fork"):
            stale = True  # As in JS, a subgraph's config replays even from its newest checkpoint.
        await prepare(run, saved)
        tree.targets = {ns: id for ns, id in tree.targets.items() if ns != run.ns}
        return await go_on(run, stale, job.spare)
    if keeps_state and run.saver and tree.replay_before and first_call:
        found = await run.host.storage(
            run.saver.blocking, run.saver.history, tree.thread_id, run.ns, tree.replay_before, 1
        )
        saved = found[0] if found else None
    job.started.add(run.ns)
    await prepare(run, saved if keeps_state else None)
    return await start(run, run.input)


def _is_this_call(run: Run, newest: Checkpoint) -> bool:
    """Whether a subgraph that keeps its state stopped in this very call, perhaps before an `update_state`."""
    assert run.parent
    above = run.parent.run
    edited = above.source == "update" and above.may_have_run and not run.tree.replay_before
    unfinished = newest.sends or due(run.program, newest.nodes, newest.gates)
    return newest.parents == run.parents or bool(edited and unfinished)


def _claim_namespace(run: Run) -> bool:
    """Give a subgraph that keeps its state the one namespace of all its calls. Say if this is the first."""
    job = run.parent
    assert job
    run.ns = own_ns(run.program, run.ns)
    other = run.tree.callers.get(run.ns, job)
    run.tree.callers[run.ns] = job
    if other is not job and (other.running or (other.run is job.run and other.origin == job.origin)):
        raise ConfigError(
            f"{job.label} calls a subgraph with checkpointer=True twice in one step, and the calls would "
            "overwrite each other's state. Compile it without checkpointer=True."
        )
    return other is job


async def _continue_unsaved(run: Run, earlier: Run) -> dict[str, Any]:
    """Take over from the run that an earlier attempt of the calling node left."""
    run.tree.unsaved_runs[run.ns] = run
    await prepare(run, None)
    run.id, run.origin, run.step = earlier.id, earlier.origin, earlier.step
    run.state, run.frontier, run.has_output = earlier.state, earlier.frontier, earlier.has_output
    finished = {task.key: task for task in earlier.tasks if task.status == "done"}
    run.tasks = [finished.get(task.key, task) for task in run.plan()]
    return await loop(run, run.step + run.limit + 1)
