"""The parts of a node that run side by side and pause by themselves, such as its tool calls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from sharedgraph.codec import decode, encode
from sharedgraph.concurrency.parallel import Crew
from sharedgraph.control import Command, Send
from sharedgraph.engine.job import Job, raise_outcome
from sharedgraph.engine.parts import Label, label_of, make_label, match
from sharedgraph.program.callables import Action
from sharedgraph.state.arguments import with_entries, without_entries
from sharedgraph.state.entries import Entries
from sharedgraph.state.schema import fields_of
from sharedgraph.storage.deltas import pack, read
from sharedgraph.storage.rows import TaskRow

if TYPE_CHECKING:
    from sharedgraph.engine.run import Run


class Part(NamedTuple):
    """A result is only for a part of the same `kind` and `name`. `parts.py` says how it finds its row."""

    kind: object
    name: object
    request: object
    action: Action
    arg: Any


def _subtasks(job: Job, parts: Sequence[Part]) -> "list[SubTask]":
    """Each part, with the progress that it made in an earlier attempt of `job` or in an earlier call."""
    run, prefix, earlier = job.run, f"{job.key}:{job.rounds}", job.subtasks.get(job.rounds, [])
    found: Sequence[TaskRow | None] = [None] * len(parts)
    edited, dropped = False, list[TaskRow]()
    if rows := run.rows_of_parts().get(prefix):
        found = match([make_label(i, *part[:3]) for i, part in enumerate(parts)], rows)
        taken = {row.key for row in found if row}
        placeless = [row for row in rows if not label_of(row).place]
        edited, dropped = bool(placeless), [row for row in placeless if row.key not in taken]
    subtasks = []
    for place, (part, row) in enumerate(zip(parts, found, strict=True)):
        if place < len(earlier) and earlier[place].stands_for(part):
            subtask = earlier[place]
            subtask.part, subtask.action = part, part.action
        elif row:
            subtask = SubTask(job, row.key, place, part)
            subtask.restore(row)
        else:
            subtask = SubTask(job, _free_key(f"{prefix}.{place}", run.rows), place, part)
            if edited:
                subtask.follow_edit(dropped)
        subtasks.append(subtask)
    return subtasks


def _free_key(wanted: str, rows: Mapping[str, TaskRow]) -> str:
    key, tries = wanted, 0
    while key in rows:
        tries += 1
        key = f"{wanted}-{tries}"
    return key


async def gather(job: Job, parts: Sequence[Part]) -> list[Any]:
    """Return the parts' results in order. One that has finished does not run again when `job` does."""
    run = job.run
    subtasks = job.subtasks[job.rounds] = _subtasks(job, parts)
    job.rounds += 1
    todo = [each for each in subtasks if each.status != "done"]
    for each in todo:
        each.exception, each.cancelled = None, False
        each.spare = job.spare if len(todo) == 1 else None

    async def keep(finished: list[SubTask], more: bool) -> None:
        if more and run.journal and run.journal.eager:
            await run.journal.save_jobs(job.host, finished)

    try:
        if len(todo) == 1:
            await todo[0].perform_alone(job.host)
        elif todo:
            crew = Crew(todo, job.host, run.config.get("max_concurrency"), job.host.bell())
            await crew.run(keep, watching=bool(run.journal and run.journal.eager))
        raise_outcome(todo)
    except BaseException:
        if run.journal and not job.abandoned:
            await run.journal.save_jobs(job.host, [each for some in job.subtasks.values() for each in some])
        raise
    return [each.result for each in subtasks]


class SubTask(Job):
    result: Any = None
    _savable: Any = None

    def __init__(self, parent: Job, key: str, place: int, part: Part) -> None:
        super().__init__(parent.run, parent.node, key, part.action)
        self.parent, self._place, self.part = parent, place, part

    def _label(self) -> Label:
        return make_label(self._place, *self.part[:3])

    def stands_for(self, part: Part) -> bool:
        return self.part.kind == part.kind and (self.status != "done" or self.part.name == part.name)

    def restore(self, row: TaskRow) -> None:
        if row.status != "done":
            self.resume_from(row)
        elif label_of(row).name == self._label().name:
            self.status, self._savable = "done", decode(read(row.update[0][1]))
            self.result = self._with_commands(self._savable, self._restored)

    def follow_edit(self, dropped: Sequence[TaskRow]) -> None:
        """Start afresh, but as in JS a resume may change a request as it answers its first question."""
        self.from_edit = True
        tree, label = self.run.tree, self._label()
        for row in dropped if self.part.name else ():
            first_answer = row.asked in tree.answers and row.asked not in tree.taken and not row.answers
            if first_answer and row.asked and label_of(row)[1:3] == label[1:3]:
                self.answers = (tree.answers[row.asked],)
                tree.taken.add(row.asked)
                return

    async def work(self) -> None:
        assert self.action
        self.rewind()
        self.result = await self.call(self.action, self.part.arg)
        self._savable = self._with_commands(self.result, self._for_saving)

    def _with_commands(self, result: Any, change: Callable[[Command[Any]], Command[Any]]) -> Any:
        if not self.run.journal:
            return result
        if isinstance(result, list):
            return [self._with_commands(each, change) for each in result]
        return change(result) if isinstance(result, Command) and self._target(result).entries else result

    def _target(self, command: Command[Any]) -> "Run":
        return self.run.parent.run if command.graph is not None and self.run.parent else self.run

    def _for_saving(self, command: Command[Any]) -> Command[Any]:
        """A saved copy of a shared entry would pass for a write, and for one of whoever resumes."""
        run, update = self._target(command), command.update
        if not isinstance(update, (list, tuple)):
            update = list((fields_of(update, run.program.keys) or update or {}).items())
        pairs = [
            (name, run.entries[name].pending(value, self.label) if name in run.entries else value)
            for name, value in update
        ]
        return replace(self._with_sends(command, without_entries), update=pairs)

    def _restored(self, command: Command[Any]) -> Command[Any]:
        update = dict(command.update)
        command = self._with_sends(command, with_entries)
        return replace(command, update=update) if len(update) == len(command.update) else command

    def _with_sends(
        self, command: Command[Any], change: Callable[[Any, Mapping[str, Entries]], Any]
    ) -> Command[Any]:
        targets: Any = command.goto if isinstance(command.goto, (list, tuple)) else [command.goto]
        entries = self._target(command).entries
        goto = [Send(t.node, change(t.arg, entries)) if isinstance(t, Send) else t for t in targets if t]
        return replace(command, goto=goto)

    def row(self, checkpoint: int) -> TaskRow:
        row = super().row(checkpoint)
        row.update = ((str(self._label()), pack(encode(self._savable, f"a result in {self.label}"))[0]),)
        return row
