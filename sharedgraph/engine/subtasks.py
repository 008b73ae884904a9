"""The parts of a node that run side by side and pause by themselves, such as its tool calls."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from zlib import crc32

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


class Part(NamedTuple):
    """`name` finds its row again, wherever it stands. A saved result holds only for the same `request`."""

    name: object
    request: object
    action: Action
    arg: Any


def part_key(job_key: str, name: object, round: int = 0) -> str:
    return f"{job_key}:{round}.{crc32(ascii(name).encode()):x}"


async def gather(job: Job, parts: Sequence[Part]) -> list[Any]:
    """Return the parts' results in order. One that has finished does not run again when `job` does."""
    run, known = job.run, job.subtasks
    round, job.rounds = job.rounds, job.rounds + 1
    subtasks: list[SubTask] = []
    namesakes: dict[str, int] = {}
    for part in parts:
        key = part_key(job.key, part.name, round)
        count = namesakes[key] = namesakes.get(key, -1) + 1
        key = f"{key}.{count}" if count else key
        if key not in known or known[key].request != part.request:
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
            await run.journal.save_jobs(job.host, todo)
        raise
    return [each.result for each in subtasks]


def carried_over(rows: Mapping[str, TaskRow], checkpoint: int, nodes: Iterable[str]) -> dict[str, TaskRow]:
    """The finished parts of unfinished nodes, for a checkpoint at which those nodes are due again."""
    due = {"." + name for name in nodes} - {key for key, row in rows.items() if row.status == "done"}
    return {
        key: TaskRow(row.ns, checkpoint, key, "done", row.update)
        for key, row in rows.items()
        if row.status == "done" and key.partition(":")[0] in due
    }


class SubTask(Job):
    result: Any = None
    _savable: Any = None

    def __init__(self, parent: Job, key: str, part: Part) -> None:
        super().__init__(parent.run, parent.node, key, part.action)
        self.parent, self.arg, self.request = parent, part.arg, part.request
        row = self.run.rows.get(key)
        if row and row.status != "done":
            self.resume_from(row)
        elif row and row.update[0][0] == self._digest():
            self.status, self._savable = "done", decode(read(row.update[0][1]))
            self.result = self._with_commands(self._savable, self._restored)

    def _digest(self) -> str:
        from hashlib import blake2b

        return blake2b(ascii(self.request).encode(), digest_size=8).hexdigest()

    async def work(self) -> None:
        assert self.action
        self.rewind()
        self.result = await self.call(self.action, self.arg)
        self._savable = self._with_commands(self.result, self._detached)

    def _with_commands(self, result: Any, change: Callable[[Command[Any]], Command[Any]]) -> Any:
        if not (self.run.entries and self.run.journal):
            return result
        if isinstance(result, list):
            return [self._with_commands(each, change) for each in result]
        return change(result) if isinstance(result, Command) else result

    def _detached(self, command: Command[Any]) -> Command[Any]:
        """A saved copy of a shared entry would pass for a write, and for one of whoever resumes."""
        entries, update = self.run.entries, command.update
        if not isinstance(update, (list, tuple)):
            update = list((fields_of(update, self.run.program.keys) or update or {}).items())
        pairs = [
            (name, entries[name].pending(value, self.label) if name in entries else value)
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
        entries = self.run.entries
        goto = [Send(t.node, change(t.arg, entries)) if isinstance(t, Send) else t for t in targets if t]
        return replace(command, goto=goto)

    def row(self, checkpoint: int) -> TaskRow:
        row = super().row(checkpoint)
        if self.status == "done":
            row.update = ((self._digest(), pack(encode(self._savable, f"a result in {self.label}"))[0]),)
        return row
