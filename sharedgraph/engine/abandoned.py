"""Makes the shared writes of finished tasks whose step is dropped by new input.

- The tasks have done their work, so their writes land: those of nodes and of tool calls, in subgraphs too.
- Each row is first given a receipt of its own, as for a copy of the thread. So if a crash comes before the
  input is saved, the step can still be resumed or dropped, and no write lands twice.

For example, a reply calls `charge` and `confirm`. `charge` finishes and adds to a counter, and `confirm`
raises an interrupt. The user sends a new message in place of an answer, and the counter still rises.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sharedgraph.codec import decode
from sharedgraph.control import Command
from sharedgraph.engine.result import TaskResult, load_shared
from sharedgraph.engine.run import Run
from sharedgraph.engine.store_writes import apply_by_receipt, has_landed
from sharedgraph.errors import ConfigError, StorageError
from sharedgraph.program.identity import Identity, graphs_named, graphs_with_nodes
from sharedgraph.program.model import Program
from sharedgraph.program.schedule import list_tasks
from sharedgraph.scope import scope_of
from sharedgraph.state.entries import Entries, SharedWrite
from sharedgraph.state.handouts import Handouts, Pending
from sharedgraph.state.merge import Rejected
from sharedgraph.state.origins import Extent
from sharedgraph.state.schema import Key
from sharedgraph.storage.addresses import (
    enclosing_keys,
    is_called_key,
    is_pending_write_key,
    lasting_ns,
    node_task_of,
    send_index,
    task_id,
    task_ns,
)
from sharedgraph.storage.copying import has_pending_writes, with_receipts
from sharedgraph.storage.deltas import read
from sharedgraph.storage.notes import CallNote, Notes
from sharedgraph.storage.rows import Namespace, TaskRow
from sharedgraph.storage.store import BaseStore

_LABEL = "a finished task"


class Abandoned(NamedTuple):
    """A finished task's row, and what is needed to make its shared writes."""

    row: TaskRow
    writes: list[SharedWrite]
    keys: dict[str, Key]
    store: BaseStore


class _Step(NamedTuple):
    """An unfinished step of the thread's graph or of a subgraph."""

    ns: str
    origin: int
    tasks: Mapping[str, str]  # The node of each due task.
    rows: Mapping[str, TaskRow]
    program: Program | None  # None for a called graph that its node does not list.
    graphs: Sequence[Identity]  # Those that may declare its shared keys, the outermost first.


async def find_abandoned(run: Run, sends_only: bool) -> list[Abandoned]:
    """What the run's step would lose. This changes nothing."""
    program = run.call.program
    position = run.position
    tasks = list_tasks(program, position.frontier)
    rows = position.rows
    if sends_only:
        tasks = {key: node for key, node in tasks.items() if send_index(key) is not None}
        rows = {key: row for key, row in rows.items() if node_task_of(key) in tasks}
    found = []
    steps = [_Step("", position.origin, tasks, rows, program, [program.identity])]
    while steps:
        step = steps.pop()
        finished = _finished_rows(step.rows)
        abandoned = [each for row in finished if (each := _read(run, step, row))]
        # A crash may have come between the store and the saver, or between a handoff and its parent.
        if (
            abandoned
            and step.ns
            and await has_landed(run, abandoned[0].store, step.ns, finished[0].checkpoint)
        ):
            continue
        found += abandoned
        for call in _calls_of(step):
            steps += await _step_in(run, step, call)
    return found


async def land(run: Run, abandoned: Sequence[Abandoned]) -> dict[str, TaskRow]:
    """Make the writes, and return those rows of the thread's own graph that have gained a receipt."""
    assert run.committer
    lease = run.family.session.lease
    changed = with_receipts(lease.receipt("", 0), [each.row for each in abandoned])
    await run.committer.commit_apart(run.host, changed)
    newer = {(row.ns, row.key): row for row in changed}
    for row, writes, keys, store in abandoned:
        receipt = Notes.load(newer.get((row.ns, row.key), row).notes).receipt
        result = TaskResult(_LABEL)
        for write in writes:
            result.add_shared(write._replace(receipt=write.receipt or receipt))
        try:
            await _apply(run, store, keys, result)
        except Rejected:
            _warn("A finished task's shared write is dropped, since its reducer refuses it.")
    return {row.key: row for row in changed if not row.ns}


async def _apply(run: Run, store: BaseStore, keys: Mapping[str, Key], result: TaskResult) -> None:
    """`embed` may fail for a while or for good. That must neither lose the write nor hold up the thread."""
    try:
        await apply_by_receipt(run, store, keys, result)
    except (StorageError, Rejected):
        raise
    except Exception:
        if store.index is None:
            raise
        await apply_by_receipt(run, store, keys, result, embed=False)
        _warn("A finished task's shared write could not be embedded, so a query will not find it.")


def _warn(text: str) -> None:
    import logging

    logging.getLogger("sharedgraph").warning(text)


def _finished_rows(rows: Mapping[str, TaskRow]) -> list[TaskRow]:
    """Those with pending writes, less the sub-tasks whose results a finished task has taken in."""
    done = {key for key, row in rows.items() if row.status == "done"}
    return [
        row
        for key, row in rows.items()
        if key in done
        and not (is_pending_write_key(key) or is_called_key(key))  # What a `@task` returns is no update.
        and done.isdisjoint(enclosing_keys(key))
        and has_pending_writes(row)
    ]


def _calls_of(step: _Step) -> Iterator[CallNote]:
    """The calls to graphs that its unfinished tasks may have made."""
    done = {key for key, row in step.rows.items() if row.status == "done"}
    for key in {**step.tasks, **step.rows}:
        if not done.isdisjoint([key, *enclosing_keys(key)]):
            continue
        row = step.rows.get(key)
        if row and row.notes and (calls := Notes.load(row.notes).calls):
            yield from calls
        elif key in step.tasks:
            name = step.tasks[key]
            node = step.program.nodes.get(name) if step.program else None
            if node is None or node.subgraphs or (row and not row.asked):
                yield CallNote(task_ns(step.ns, name, task_id(step.origin, key)))


async def _step_in(run: Run, outer: _Step, call: CallNote) -> list[_Step]:
    """The step at which a called graph stands, if it has saved one."""
    saver = run.call.saver
    assert saver
    thread_id = run.family.session.thread_id
    for ns in call.ns, lasting_ns(call.ns):
        if saved := await run.host.storage(saver.blocking, saver.load, thread_id, ns):
            checkpoint, rows = saved
            program = run.call.program.subgraph_at(call.ns)
            tasks = list_tasks(program, checkpoint)
            graphs = graphs_named(call.graph, call.definition)
            if program and not graphs:
                graphs = [program.identity]
            elif not (program or call.graph):
                graphs = graphs_with_nodes(tasks.values())
            return [
                _Step(ns, checkpoint.origin or checkpoint.id, tasks, rows, program, [*outer.graphs, *graphs])
            ]
    return []


def _read(run: Run, step: _Step, row: TaskRow) -> Abandoned | None:
    writes = list(load_shared(row))
    for name, pending in _pending_in(decode(read(row.update[0][1]))) if row.is_subtask else ():
        if key := _key_of(step, name, pending.namespace):
            edits = Handouts().edits(dict(pending), Entries(key, pending.namespace), _LABEL, Extent.PART)
            writes.append(SharedWrite(name, pending.namespace, edits, token=pending.token))
    keys = {write.key: key for write in writes if (key := _key_of(step, write.key, write.namespace))}
    # A subgraph uses its own store only if the graphs around it have none.
    store = run.call.store or next((each.store for each in step.graphs if each.store), None)
    if not (keys and store):
        return None
    return Abandoned(row, [write for write in writes if write.key in keys], keys, store)


def _pending_in(value: Any) -> Iterator[tuple[str, Pending]]:
    """The shared writes in the commands that a tool returned."""
    if isinstance(value, list):
        for each in value:
            yield from _pending_in(each)
    elif isinstance(value, Command) and isinstance(value.update, list):
        yield from [(name, update) for name, update in value.update if type(update) is Pending]


def _key_of(step: _Step, name: str, namespace: Namespace) -> Key | None:
    """The shared key that a write is for, with its reducer. It is None if a deploy has removed the key."""
    for graph in reversed(step.graphs):
        for key in graph.shared:
            if key.name == name and key.shared and key.shared.scope == tuple(scope_of(namespace)):
                return key
    if step.program is None:
        raise ConfigError(
            f'New input would drop a finished write to the shared key "{name}", by a graph that a node calls '
            "and that this process has not compiled. Resume the thread first, list that graph in "
            "add_node(..., subgraphs=[...]), or declare the key in the caller's state too."
        )
    return None
