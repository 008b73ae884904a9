"""Makes a step's shared writes in the store, once, together with its rows in the saver.

- In one database, the two are one transaction.
- In two, the finished tasks are saved first, and the store keeps a receipt for the step. Whoever finds those
  tasks after a crash completes the step, and the receipt keeps the writes from landing twice.
- An edit has no task from which to complete it. So it is saved first, with a row of its pending writes,
  and the thread's next run applies any such row that it finds.
- A write that a copy of the thread has pending too is applied by itself, under a receipt that both share.
- On a thread that its scope does not own, a write lands only while its token lasts; see `scope_tokens.py`.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from sharedgraph.concurrency.stream import Stopped
from sharedgraph.engine.result import TaskResult, dump_shared, load_shared
from sharedgraph.engine.run import Run
from sharedgraph.errors import LeaseLostError
from sharedgraph.state.entries import SharedWrite, changes_for
from sharedgraph.state.merge import Rejected
from sharedgraph.state.schema import Key
from sharedgraph.storage.addresses import is_pending_write_key, pending_write_key
from sharedgraph.storage.copying import shared_receipt
from sharedgraph.storage.rows import Checkpoint, Row, Saved, TaskRow
from sharedgraph.storage.scope_tokens import guard, read_token, token_place
from sharedgraph.storage.store import BaseStore
from sharedgraph.storage.store_backend import Change, Receipt


async def commit_step(run: Run, rows: Sequence[Row], last: bool) -> None:
    """Commit the shared writes of the run's finished tasks, with the rows of their step."""
    results = [task.result for task in run.tasks]
    committer = run.committer
    await _tell_callers(run)
    changes = await _changes(run, results)
    if _in_one_database(run):
        await _commit_together(run, changes, rows, last)
    else:
        if committer and committer.saver.durable:
            await run.save_tasks(run.host, run.tasks)
        await _apply(run, changes, _step_receipt(run), follow=not last)
        if committer:
            await committer.commit(run.host, rows, run.tasks, last=last)
    if run.caller and await _has_lost_its_thread(run):
        await _take_back(run, changes)


async def commit_before_handoff(run: Run) -> None:
    """Commit the shared writes of a step that will never be completed, since a node has left the graph."""
    results = [task.result for task in run.tasks if task.result.shared]
    if not results:
        return
    await _tell_callers(run)
    if run.committer:
        await run.save_tasks(run.host, run.tasks)
    await _apply(run, await _changes(run, results), _step_receipt(run), follow=True)
    for result in results:
        result.shared_landed()


async def commit_edit(
    run: Run, results: Sequence[TaskResult], checkpoint: Checkpoint | None, rows: Sequence[Row], last: bool
) -> None:
    """Commit an edit from outside the graph, with the shared writes of `results`."""
    committer = run.committer
    store = run.call.store
    changes = await _changes(run, results)
    if changes:
        await _tell_callers(run)
    if changes and _in_one_database(run):
        await _commit_together(run, changes, rows, last)
    elif changes and store and checkpoint and committer and committer.saver.durable:
        await run.host.storage(store.blocking, store.rehearse, changes)
        # A checkpoint that is paused can be amended any number of times.
        number = sum(map(is_pending_write_key, run.position.rows)) if checkpoint.id == run.position.id else 0
        writes = dump_shared([write for result in results for write in result.shared if not write.receipt])
        pending = TaskRow(checkpoint.ns, checkpoint.id, pending_write_key(number), "due", shared=writes)
        await committer.commit(run.host, [*rows, pending])
        await _apply_pending(run, pending)
        await run.shared.reload(run.call, run.host)
    else:
        await _apply(run, changes, None, follow=not last)
        if committer:
            await committer.commit(run.host, rows, last=last)


async def apply_pending_writes(run: Run, head: Saved) -> None:
    """Make the shared writes of an edit that a crash cut short."""
    _, rows = head
    for key, row in rows.items():
        if row.shared and is_pending_write_key(key) and run.call.store:
            # A reducer that refuses it by now must not hold up the thread for good.
            with suppress(Rejected):
                await _apply_pending(run, row)


async def _apply_pending(run: Run, row: TaskRow) -> None:
    assert run.committer
    edit = TaskResult("an edit")
    for write in load_shared(row):
        if write.key in run.call.program.keys:
            edit.add_shared(write)
    receipt = run.family.session.lease.receipt(f"{row.ns}|{row.key}", row.checkpoint)
    await _apply(run, await _changes(run, [edit]), receipt, follow=False)
    await run.committer.commit(run.host, [replace(row, shared=())])


async def _changes(run: Run, results: Sequence[TaskResult]) -> list[Change]:
    """What the store has yet to do for these results, once those that have their own receipt are applied."""
    keys = run.call.program.keys
    store = run.call.store
    changes = []
    for result in results:
        if store and any(map(_needs_checks, result.shared)):
            await apply_by_receipt(run, store, keys, result)
            changes += await _guarded(run, store, keys, result, None)
        else:
            changes += changes_for(keys, result, result.shared)
    if run.shared.lazy:
        await run.shared.keep_unknown_fields(run.host, changes)
    if run.caller and any(each.shared.lazy or each.is_unsaved_on_a_thread for each in run.lineage()):
        run.caller.report_changes(changes)
    return changes


def _needs_checks(write: SharedWrite) -> bool:
    return bool(write.receipt or write.token)


async def apply_by_receipt(
    run: Run, store: BaseStore, keys: Mapping[str, Key], result: TaskResult, embed: bool = True
) -> None:
    """Make those of a result's writes that have a receipt of their own."""
    for receipt in dict.fromkeys(write.receipt for write in result.shared if write.receipt):
        changes = await _guarded(run, store, keys, result, receipt)
        if not embed:
            changes = [replace(change, index=False) for change in changes]
        await _apply(run, changes, shared_receipt(receipt), follow=bool(run.shared.entries), store=store)


async def _guarded(
    run: Run, store: BaseStore, keys: Mapping[str, Key], result: TaskResult, receipt: str | None
) -> list[Change]:
    """The changes for a result's writes under this receipt, less those to a scope that has been forgotten."""
    changes = []
    for write in result.shared:
        if write.receipt != receipt:
            continue
        if write.token:
            place = token_place(write.namespace)
            if await run.host.storage(store.blocking, read_token, store, place) != write.token:
                continue
            changes.append(guard(place, write.token))
        changes += changes_for(keys, result, [write])
    return changes


class _NoReceipt(Exception):
    pass


async def has_landed(run: Run, store: BaseStore, ns: str, checkpoint: int) -> bool:
    """Whether the store has the receipt of the step after this checkpoint."""

    def give_up(stored: bytes | None) -> None:
        raise _NoReceipt  # A store looks for the receipt first, and keeps nothing if a change fails.

    probe = Change(("receipt",), "probe", compute=give_up)
    try:
        await run.host.storage(
            store.blocking, store.apply, [probe], run.family.session.lease.receipt(ns, checkpoint)
        )
    except _NoReceipt:
        return False
    return True


def _in_one_database(run: Run) -> bool:
    return bool(run.committer and run.call.store and run.committer.saver.shares_database(run.call.store))


async def _commit_together(run: Run, changes: list[Change], rows: Sequence[Row], last: bool) -> None:
    assert run.committer
    for change in changes:
        change.store = run.call.store
    await run.committer.commit(run.host, rows, run.tasks, changes, last)
    if not last:
        run.shared.apply(changes)


async def _apply(
    run: Run, changes: list[Change], receipt: Receipt | None, follow: bool, store: BaseStore | None = None
) -> None:
    """Change the run's store, or this one, by itself. With `follow`, the run's later steps see the change."""
    store = store or run.call.store
    if not (changes and store):
        return
    applied = await run.host.storage(store.blocking, store.apply, changes, receipt)
    if applied and follow:
        run.shared.apply(changes)


def _step_receipt(run: Run) -> Receipt | None:
    session = run.family.session
    position = run.position
    for each in run.lineage():
        if each.is_unsaved_on_a_thread and each.graph_call and each.graph_call.receipts:
            return shared_receipt(each.graph_call.receipts, position.ns, position.id)
    return session.lease.receipt(position.ns, position.id) if session.is_held else None


async def _tell_callers(run: Run) -> None:
    """A subgraph is about to write to the store, which the tasks around it must not do again."""
    caller = run.caller
    if caller is None:
        return
    if caller.abandoned:
        raise Stopped
    if await _has_lost_its_thread(run):
        raise LeaseLostError(
            f'Thread "{run.family.session.thread_id}" was deleted while a graph that {caller.node.label} '
            "left running went on, so that graph's shared writes were dropped."
        )
    caller.report_shared_write()
    for each in run.lineage():
        if each.graph_call:
            each.graph_call.note_shared_write()
        if each is not run and each.committer and each.committer.at_exit:
            await each.committer.commit(run.host, ())
    if run.committer:
        run.committer.hold_callers(run.rows_of_callers)


async def _has_lost_its_thread(run: Run) -> bool:
    """Whether this subgraph was left running in the background, and its thread has been deleted since."""
    session = run.family.session
    saver = session.call.saver
    if not (saver and session.owner and run.caller and run.caller.detached):
        return False
    return await run.host.storage(saver.blocking, saver.owner, session.thread_id) != session.owner


async def _take_back(run: Run, changes: Sequence[Change]) -> None:
    """Undo a write that slipped in behind `forget_scope`, which shows in its being all that its scope has."""
    store = run.call.store
    assert store
    for namespace in {change.namespace for change in changes}:
        written = {change.key for change in changes if change.namespace == namespace}
        if written.issuperset(await run.host.storage(store.blocking, store.entries, namespace)):
            await run.host.storage(store.blocking, store.erase, [namespace], ())
