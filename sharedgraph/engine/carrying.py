"""Decides which rows of an unfinished step outlive an edit of the thread.

An edit starts an unfinished task again, as in JS, with these exceptions, which keep work from being done
twice and an answer from being misused:

- A sub-task that has finished keeps its result. So does a task, unless a `goto` asks for it again.
- A task whose subgraph has written a shared value goes on where that subgraph stopped.
- A task that was given shared entries remembers them, with the interrupt that it raised.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sharedgraph.codec import decode, encode
from sharedgraph.codec.digests import digest
from sharedgraph.engine.labels import label_of, void, without_place
from sharedgraph.engine.position import Position
from sharedgraph.engine.result import TaskResult, dump_shared, load_shared
from sharedgraph.program.model import Frontier, Program
from sharedgraph.program.schedule import list_tasks
from sharedgraph.state.entries import SharedWrite
from sharedgraph.state.reducers import Overwrite
from sharedgraph.storage.addresses import node_task_of, send_index, send_key, task_id, task_ns
from sharedgraph.storage.deltas import Ref, pack, read
from sharedgraph.storage.notes import CallNote, Notes
from sharedgraph.storage.rows import TaskRow


def amended(program: Program, position: Position, edit: TaskResult) -> dict[str, TaskRow]:
    """The rows that change when a paused checkpoint is edited in place. Its tasks keep their progress."""
    rows = {}
    for key, row in position.rows.items():
        if row.is_subtask:
            # A row that no sub-task took up after the last edit must not come back with this one.
            untaken = row.status in ("paused", "failed") and not label_of(row).place
            rows[key] = void(row) if untaken else without_place(row)
    for key, name in list_tasks(program, position.frontier).items():
        saved = position.rows.get(key)
        if saved and saved.status == "done":
            rows[key] = _outvoted(program, saved, edit)
        elif send_index(key) is None and edit.writes and (saved or program.nodes[name].subgraphs):
            row = saved or TaskRow(position.ns, position.id, key, "due")
            rows[key] = replace(row, notes=_with_edit(Notes.load(row.notes), edit).dump())
    return rows


def carried(
    program: Program,
    position: Position,
    frontier: Frontier,
    checkpoint: int,
    edit: TaskResult,
    keeps_results: bool,
) -> dict[str, TaskRow]:
    """The rows for the new checkpoint of an edit. Finished tasks come along if it `keeps_results`."""
    rows = put_off(position.rows, (), checkpoint)
    names = list_tasks(program, position.frontier)
    for old, new in _still_due(program, position.frontier, frontier).items():
        row = position.rows.get(old)
        if row is None or names[old] not in program.nodes:
            continue
        node = program.nodes[names[old]]
        if row.status == "done":
            if keeps_results and node.action and (old != node.key or node.name not in edit.goto):
                rows[new] = replace(_outvoted(program, row, edit), checkpoint=checkpoint, key=new)
            continue
        notes = Notes.load(row.notes)
        paused_in_a_call = row.status == "paused" and not row.asked
        may_have_written = any(each.scope_keys for each in node.subgraphs) or (
            program.shared and paused_in_a_call
        )
        if row.notes is None and may_have_written:
            # The row is from a release that did not record whether a graph that it called wrote.
            ns = task_ns(position.ns, node.name, task_id(position.origin, old))
            notes.calls = [CallNote(ns, wrote_shared=True)]
        notes = _what_outlives(row, notes)
        if notes.calls and send_index(new) is None:
            notes = _with_edit(notes, edit)
        if text := notes.dump():
            rows[new] = TaskRow(row.ns, checkpoint, new, "due", notes=text)
    return rows


def put_off(rows: Mapping[str, TaskRow], finished: Iterable[str], checkpoint: int) -> dict[str, TaskRow]:
    """The sub-tasks of the tasks that an edit has put off, for the next checkpoint."""
    over = {*finished, *[key for key, row in rows.items() if row.status == "done"]}
    kept = {}
    for key, row in rows.items():
        if row.is_subtask and node_task_of(key) not in over:
            moved = TaskRow(row.ns, checkpoint, key, "done", row.update, notes=row.notes)
            if row.status != "done":
                moved.status = "due"
                moved.notes = _what_outlives(row, Notes.load(row.notes)).dump()
            kept[key] = without_place(moved)
    return kept


def _what_outlives(row: TaskRow, notes: Notes) -> Notes:
    kept = Notes(notes.entries_seen, notes.entries_left, unanswered=notes.unanswered)
    kept.reads_seen = notes.reads_seen
    kept.answered_before = notes.answered_before
    if row.asked and (notes.entries_seen or notes.reads_seen or row.answers):
        kept.answered_before = len(row.answers)
        kept.unanswered = digest(read(dict(row.questions)[row.asked]))
    if any(call.wrote_shared for call in notes.calls):
        kept.calls = notes.calls
        kept.reads_left = notes.reads_left
        kept.own_writes = notes.own_writes
        kept.edits = notes.edits
    return kept


def _still_due(program: Program, before: Frontier, after: Frontier) -> dict[str, str]:
    """The new key of each task that is due both before and after. A `Send` is known by its argument."""
    due_after = list_tasks(program, after)
    keys = {key: key for key in list_tasks(program, before) if send_index(key) is None and key in due_after}
    places: dict[tuple[str, bytes], list[int]] = {}
    for index, (node, _, ref) in reversed(list(enumerate(after.sends))):
        places.setdefault((node, read(ref)), []).append(index)
    for index, (node, _, ref) in enumerate(before.sends):
        if free := places.get((node, read(ref))):
            keys[send_key(index)] = send_key(free.pop())
    return keys


def _with_edit(notes: Notes, edit: TaskResult) -> Notes:
    """Keep an edit for the graphs that the task has called, which were given the state before it."""
    updates: Sequence[list[str]] = [
        [name, encode(value).decode()] for name, value, blob in edit.writes if blob
    ]
    return replace(notes, edits=[*notes.edits, *updates])


def _outvoted(program: Program, row: TaskRow, edit: TaskResult) -> TaskRow:
    """A finished task's row, less the writes that would undo an edit which was made after it."""
    update = row.update
    for name, value, _ in edit.writes:
        key = program.keys[name]
        if not key.reducer or type(value) is Overwrite:
            update = tuple(pair for pair in update if pair[0] != name)
        elif key.holds_messages:
            ids = {message.id for message in value}
            update = tuple((each, _without(ref, ids) if each == name else ref) for each, ref in update)
    shared = [_less_edited_entries(program, write, edit) for write in load_shared(row)]
    return replace(row, update=update, shared=dump_shared([write for write in shared if write.edits]))


def _less_edited_entries(program: Program, write: SharedWrite, edit: TaskResult) -> SharedWrite:
    """Under a reducer both updates count, unless the edit deletes the entry."""
    replaced = {
        entry
        for edited in edit.shared
        for entry, data in edited.edits.items()
        if edited.namespace == write.namespace
        and (data is None or not program.keys[edited.key].entry_reducer)
    }
    return write._replace(edits={entry: data for entry, data in write.edits.items() if entry not in replaced})


def _without(ref: Ref, ids: set[str]) -> Ref:
    """A saved update of messages, less those that an edit has since replaced or removed."""
    messages = decode(read(ref))
    if type(messages) is not list or ids.isdisjoint(message.id for message in messages):
        return ref
    return pack(encode([message for message in messages if message.id not in ids]))[0]
