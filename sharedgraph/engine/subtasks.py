"""The parts of a node that run side by side and pause by themselves, such as its tool calls."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from sharedgraph.codec import decode, encode
from sharedgraph.engine.action import Action
from sharedgraph.engine.control import Command, Send
from sharedgraph.engine.crew import Crew
from sharedgraph.engine.job import Job, raise_outcome
from sharedgraph.state.arguments import with_entries, without_entries
from sharedgraph.state.entries import Entries
from sharedgraph.state.schema import fields_of
from sharedgraph.storage.pieces import pack, read
from sharedgraph.storage.rows import TaskRow

if TYPE_CHECKING:
    from sharedgraph.engine.run import Run


class Part(NamedTuple):
    """Its progress is saved under its `request`, so an edit can move a part but starts a changed one afresh.

    `name` says which call it is. A result is only for the part of that name.
    """

    request: object
    name: object
    action: Action
    arg: Any


def part_key(job_key: str, request: object, round: int = 0) -> str:
    return f"{job_key}:{round}.{_digest(request)}"


def _digest(value: object) -> str:
    from hashlib import blake2b

    return blake2b(ascii(_canonical(value)).encode(), digest_size=8).hexdigest()


def _canonical(value: Any) -> Any:
    """An edit may have taken the value through a client's JSON, which keeps no order and no `.0`."""
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value, key=str)}
    if isinstance(value, (list, tuple)):
        return [_canonical(item) for item in value]
    return int(value) if type(value) is float and value.is_integer() else value


async def gather(job: Job, parts: Sequence[Part]) -> list[Any]:
    """Return the parts' results in order. One that has finished does not run again when `job` does."""
    run, known = job.run, job.subtasks
    round, job.rounds = job.rounds, job.rounds + 1
    subtasks: list[SubTask] = []
    twins: dict[str, int] = {}
    for part in parts:
        key = part_key(job.key, part.request, round)
        count = twins[key] = twins.get(key, -1) + 1
        key = f"{key}.{count}" if count else key
        if key not in known or known[key].name != part.name:
            known[key] = SubTask(job, key, part)
        subtasks.append(known[key])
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
            await run.journal.save_jobs(job.host, list(known.values()))
        raise
    return [each.result for each in subtasks]


def carried_over(rows: Mapping[str, TaskRow], finished: Iterable[Job], checkpoint: int) -> dict[str, TaskRow]:
    """The finished parts of tasks that an edit has put off, for the next checkpoint."""
    over = {*[job.key for job in finished], *[key for key, row in rows.items() if row.status == "done"]}
    return {
        key: TaskRow(row.ns, checkpoint, key, "done", row.update)
        for key, row in rows.items()
        if row.status == "done" and key.partition(":")[0] not in over
    }


class SubTask(Job):
    result: Any = None
    _savable: Any = None

    def __init__(self, parent: Job, key: str, part: Part) -> None:
        super().__init__(parent.run, parent.node, key, part.action)
        self.parent, self.arg, self.name = parent, part.arg, part.name
        row = self.run.rows.get(key)
        if row is None:
            self._take_answer_to_edit()
        elif row.status != "done":
            self.resume_from(row)
        elif row.update[0][0] == _digest(self.name):
            self.status, self._savable = "done", decode(read(row.update[0][1]))
            self.result = self._with_commands(self._savable, self._restored)

    def _take_answer_to_edit(self) -> None:
        """A resume may change a part's request as it answers its first question, as JS allows."""
        tree = self.run.tree
        for row in self.run.rows.values() if tree.answers else ():
            answered = row.asked in tree.answers and row.asked not in tree.taken and not row.answers
            if answered and row.asked and row.update and row.update[0][0] == _digest(self.name):
                self.answers = (tree.answers[row.asked],)
                tree.taken.add(row.asked)
                return

    async def work(self) -> None:
        assert self.action
        self.rewind()
        self.result = await self.call(self.action, self.arg)
        self._savable = self._with_commands(self.result, self._detached)

    def _with_commands(self, result: Any, change: Callable[[Command[Any]], Command[Any]]) -> Any:
        if not self.run.journal:
            return result
        if isinstance(result, list):
            return [self._with_commands(each, change) for each in result]
        return change(result) if isinstance(result, Command) and self._target(result).entries else result

    def _target(self, command: Command[Any]) -> "Run":
        return self.run.parent.run if command.graph is not None and self.run.parent else self.run

    def _detached(self, command: Command[Any]) -> Command[Any]:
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
        row.update = ((_digest(self.name), pack(encode(self._savable, f"a result in {self.label}"))[0]),)
        return row
