"""Begins a graph that a node calls: afresh, or where an earlier attempt of that node left it."""

from typing import Any

from sharedgraph.codec import decode, encode
from sharedgraph.engine.job import Job
from sharedgraph.engine.loop import loop
from sharedgraph.engine.opening import go_on, load, open_journal, prepare, start
from sharedgraph.engine.plan import due
from sharedgraph.engine.run import Run
from sharedgraph.engine.snapshot import own_ns
from sharedgraph.errors import ConfigError, GraphRecursionError
from sharedgraph.storage.deltas import pack
from sharedgraph.storage.rows import Checkpoint

MAX_NESTING = 500
_LENT = "__lent__:"


async def run_nested(run: Run) -> dict[str, Any]:
    job, tree = run.parent, run.tree
    assert job
    run.parents = {**job.run.parents, job.run.ns: job.run.id}
    if len(run.parents) > MAX_NESTING:
        raise GraphRecursionError(f"Graphs are nested more than {MAX_NESTING} deep, at {job.label}.")
    keeps_state = run.program.saver is True and run.saver is not None
    first_call = keeps_state and _claim_namespace(run)
    # JS starts a subgraph afresh when its node is retried. One that wrote to the store must go on instead.
    afresh = run.ns in job.started and not keeps_state
    saved, stale = None, False
    if run.saver:
        open_journal(run)
        # Its namespace is new unless the calling step has been tried before.
        if keeps_state or job.run.may_have_run or job.started or job.wrote_shared:
            saved, stale = await load(run)
    elif (earlier := tree.unsaved_runs.get(run.ns)) and not afresh:
        return await _continue_unsaved(run, earlier)
    elif any(each.parent and each.parent.node.retry for each in run.lineage()):
        for ns, each in list(tree.unsaved_runs.items()) if earlier else ():
            if any(above is earlier for above in each.lineage()):
                del tree.unsaved_runs[ns]
        tree.unsaved_runs[run.ns] = run
    tree.claim(run)
    if saved and not afresh and (not keeps_state or run.ns in tree.targets or _is_this_call(run, saved[0])):
        if run.ns in tree.targets and not tree.answers and saved[0].source not in ("update", "fork"):
            stale = True  # As in JS, a subgraph's config replays even from its newest checkpoint.
        await prepare(run, saved)
        tree.targets = {ns: id for ns, id in tree.targets.items() if ns != run.ns}
        result = await go_on(run, stale, job.spare)
        _recognise_entries(run, job, result)
        return result
    if keeps_state and run.saver and tree.replay_before and first_call:
        found = await run.host.storage(
            run.saver.blocking, run.saver.history, tree.thread_id, run.ns, tree.replay_before, 1
        )
        saved = found[0] if found else None
    job.started.add(run.ns)
    await prepare(run, saved if keeps_state else None)
    if run.state.blobs is not None:
        for name, entries in job.run.entries.items():
            if name in run.program.keys and name not in run.entries:
                run.state.blobs[_LENT + name] = pack(
                    encode({k: v.decode() for k, v in entries.stored.items()})
                )
    return await start(run, run.input)


def _recognise_entries(run: Run, job: Job, result: dict[str, Any]) -> None:
    """A subgraph may hold its parent's shared entries in a plain key, where a pause makes copies of them.

    Those that are still as they were lent count as handed back.
    """
    for key, entries in job.run.entries.items():
        blob = run.state.blobs.get(_LENT + key) if run.state.blobs else None
        if blob and isinstance(result.get(key), dict):
            for name, text in decode(blob[1]).items():
                if entries.still_is(name, result[key].get(name), text.encode()):
                    entries.give(name, result[key][name], text.encode())


def _is_this_call(run: Run, newest: Checkpoint) -> bool:
    """Whether a subgraph that keeps its state stopped in this very call, perhaps before an `update_state`."""
    assert run.parent
    above = run.parent.run
    edited = above.source == "update" and above.may_have_run and not run.tree.replay_before
    unfinished = newest.sends or due(run.program, newest.nodes, newest.gates)
    return not run.parent.from_edit and (newest.parents == run.parents or bool(edited and unfinished))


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
