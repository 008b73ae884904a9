"""Puts a run at a saved checkpoint, or at an empty one."""

from typing import Any

from sharedgraph.codec import decode
from sharedgraph.engine.result import load_packet
from sharedgraph.engine.run import Run
from sharedgraph.engine.step import complete_step
from sharedgraph.engine.store_writes import apply_pending_writes
from sharedgraph.errors import CheckpointNotFoundError, StorageError
from sharedgraph.program import changes
from sharedgraph.program.model import Frontier
from sharedgraph.state.handouts import Placeholder
from sharedgraph.state.merge import State
from sharedgraph.storage.addresses import checkpoint_text
from sharedgraph.storage.rows import Saved

_LENT = "__lent__:"  # Format 1 saved lent entries in a subgraph's state, and under this key what was lent.
_STEPS_TO_LOOK_BACK = 1000
_UNKNOWN: Any = object()


async def load_newest(run: Run) -> Saved | None:
    """The newest checkpoint of the run's namespace."""
    committer = run.committer
    assert committer
    saver = committer.saver
    session = run.family.session
    ns = run.position.ns
    head = session.lease.heads.get(ns, _UNKNOWN)
    if head is _UNKNOWN:
        newest = await run.host.storage(saver.blocking, saver.load, session.thread_id, ns)
    else:
        newest = head and (head[0], dict(head[1]))  # The saver goes on adding rows to its own dict.
    if newest:
        checkpoint, rows = newest
        committer.saw_newest(checkpoint.id)
        if rows:
            await apply_pending_writes(run, newest)
    return newest


async def load_target(run: Run, newest: Saved | None) -> tuple[Saved | None, bool]:
    """The checkpoint to start from, and whether it is stale: its namespace has a newer one."""
    ns = run.position.ns
    target = run.family.targets.get(ns)
    if target is None or (newest and target == newest[0].id):
        return newest, False
    saver = run.call.saver
    thread_id = run.family.session.thread_id
    assert saver
    saved = await run.host.storage(saver.blocking, saver.load, thread_id, ns, target)
    if saved is None:
        raise CheckpointNotFoundError(f'Thread "{thread_id}" has no checkpoint {checkpoint_text(target)}.')
    return saved, True


async def prepare(
    run: Run, saved: Saved | None, scope: dict[str, str] | None = None, reads_entries: bool = True
) -> None:
    """Give the run its state and its shared entries."""
    program = run.call.program
    if program.scope_keys:
        session = run.family.session
        has_own_rule = session.call.program.thread_owner is not None and session.is_held
        await run.shared.load(
            run.call, run.host, scope, session.owner if has_own_rule else None, reads_entries
        )
    if saved is None:
        state = State.load(program.keys, {} if run.committer else None, program.upgrader)
        run.move_to(run.position.starting(state))
        return
    checkpoint, rows = saved
    state = State.load(program.keys, checkpoint.values, program.upgrader, for_run=True)
    if run.shared.lent:
        state = _with_placeholders(run, state)
    sends = tuple([load_packet(name, ref) for name, ref in checkpoint.sends]) if checkpoint.sends else ()
    if run.shared.lazy:
        await run.shared.load_placeholders(run.host, [state.values, *[arg for _, arg, _ in sends]])
    frontier = changes.fit(program, Frontier(checkpoint.nodes, sends, checkpoint.gates, checkpoint.last))
    run.move_to(run.position.at(checkpoint, state, frontier, rows))
    assert run.committer
    run.committer.starts_from(checkpoint.id)


def _with_placeholders(run: Run, state: State) -> State:
    """Bring a subgraph that format 1 paused up to date: placeholders for the entries that it was lent."""
    assert state.blobs is not None
    replaced = {}
    for name in run.shared.lent:
        lent = state.blobs.pop(_LENT + name, None)
        if lent and type(state.values.get(name)) is dict:
            texts = decode(bytes(lent[1]))
            replaced[name] = {
                entry: Placeholder() if run.shared.lent[name].was(entry, item, texts.get(entry)) else item
                for entry, item in state.values[name].items()
            }
    return state.replacing(replaced) if replaced else state


async def count_past_arrivals(run: Run) -> None:
    """Tell a join that was added since the thread was saved which of its sources have already run."""
    program = run.call.program
    position = run.position
    saver = run.call.saver
    joins = changes.starved_joins(program, position.frontier) if program.gates else []
    if not (joins and saver):
        return
    thread_id = run.family.session.thread_id
    history = await run.host.storage(
        saver.blocking, saver.history, thread_id, position.ns, position.id + 1, _STEPS_TO_LOOK_BACK
    )
    steps = []
    wanted: int | None = position.id
    for checkpoint, _ in history:
        if checkpoint.id == wanted and checkpoint.source == "loop":
            steps.append(checkpoint.last)
            wanted = checkpoint.parent
    run.move_to(
        position.replace(frontier=changes.with_past_arrivals(program, position.frontier, joins, steps))
    )


async def complete_abandoned_step(run: Run) -> None:
    """A step that crashed between the store and the saver must be completed before the thread moves on."""
    if not any(row.shared and row.status == "done" for row in run.position.rows.values()):
        return
    try:
        if all(task.status == "done" for task in run.plan()):
            await complete_step(run)
    except StorageError:
        raise
    except Exception:
        pass  # A step that is refused again, say by the store's `embed`, goes as any failed step does.
    run.set_has_output(False)
