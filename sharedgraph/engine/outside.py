"""Saves an edit from outside the graph, by `update_state` or a `Command`, with its shared writes.

A step that crashes between two databases can be completed from its tasks, but nobody would make an edit
again. So the edit is saved first, with a row of what it owes the store, and whoever finds that row pays.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from sharedgraph.engine.parts import amended, carried_over
from sharedgraph.engine.run import Run
from sharedgraph.engine.step import commit_shared
from sharedgraph.engine.task import Recorded, Task, dump_shared, load_shared
from sharedgraph.state.entries import changes_for
from sharedgraph.state.merge import Rejected
from sharedgraph.storage.rows import Checkpoint, Row, Saved, TaskRow

_OWED = "+"


async def save_edit(
    run: Run, tasks: list[Task], checkpoint: Checkpoint, last: bool = False
) -> Mapping[str, TaskRow]:
    """Return the checkpoint's task rows. A tool call that has finished must not run again after an edit."""
    journal, store, changes = run.journal, run.store, changes_for(run.program.keys, tasks)
    amends = checkpoint.id == run.id
    kept = amended(run.rows) if amends else {}
    if not amends and run.id == run.newest:
        kept = carried_over(run.rows, (), checkpoint.id)
    rows: list[Row] = [checkpoint, *kept.values()]
    try:
        if not (changes and store):
            if journal:
                await journal.commit(run.host, rows, last=last)
        elif not (journal and journal.saver.blocking) or journal.saver.shares_database(store):
            await commit_shared(run, changes, rows, last, is_step=False)
        else:
            await run.host.storage(store.blocking, store.rehearse, changes)
            # A checkpoint that is paused can be amended any number of times.
            count = sum(key.startswith(_OWED) for key in run.rows) if amends else 0
            shared = dump_shared([write for task in tasks for write in task.shared])
            debt = TaskRow(run.ns, checkpoint.id, f"{_OWED}{count}", "due", shared=shared)
            await journal.commit(run.host, [*rows, debt])
            await _pay(run, debt)
            run.entries = await run.read_entries(run.host)
    except Rejected as rejected:
        raise rejected.error from rejected.error.__cause__
    return {**run.rows, **kept} if amends else kept


async def pay_debts(run: Run, head: Saved) -> None:
    """Make the shared writes of an edit that was cut short."""
    for key, row in head[1].items():
        if row.shared and key.startswith(_OWED) and run.store:
            # A reducer that refuses it by now must not hold up the thread for good.
            with suppress(Rejected):
                await _pay(run, row)


async def _pay(run: Run, debt: TaskRow) -> None:
    journal, store, keys = run.journal, run.store, run.program.keys
    assert journal and store
    edit = Recorded("an edit", shared=[write for write in load_shared(debt) if write[0] in keys])
    receipt = run.tree.lease.receipt(f"{debt.ns}|{debt.key}", debt.checkpoint)
    await run.host.storage(store.blocking, store.apply, changes_for(keys, [edit]), receipt)
    await journal.commit(run.host, [replace(debt, shared=())])
