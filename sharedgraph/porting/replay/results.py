"""What a replay found, for people and for programs."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any, Literal, TypeAlias

from sharedgraph.control import START
from sharedgraph.porting.replay.findings import stub_in
from sharedgraph.porting.replay.showing import as_data, origin, show
from sharedgraph.porting.wording import count_of
from sharedgraph.project.translation import Names

Status: TypeAlias = Literal["not_written", "differs", "not_run", "matches"]

_WORST_FIRST: tuple[Status, ...] = ("not_written", "differs", "not_run", "matches")


@dataclass(frozen=True)
class Difference:
    """One place where the port and JS disagree.

    `run` counts from 1, `step` is JS's number, and a `node` in a subgraph is named as `outer/inner`.
    """

    run: int
    thread_id: str | None
    step: int | None
    node: str | None
    path: str
    js: Any
    python: Any
    parting: tuple[int, int] = field(default=(0, 0), repr=False, compare=False)

    def __str__(self) -> str:
        return f"The port differs in {self.describe()}"

    def describe(self) -> str:
        """The place, and below it both values."""
        place = f"run {self.run}"
        if self.thread_id is not None:
            place += f" (thread {show(self.thread_id)})"
        if self.step is not None:
            place += f", step {self.step}"
        if self.node is not None:
            place += f", node {show(self.node)}"
        lines = [
            f"{place}, at {json.dumps(self.path, ensure_ascii=False)[1:-1]}:",
            f"  JS:     {show(self.js, self.parting[0])}",
            f"  Python: {show(self.python, self.parting[1])}",
        ]
        if raised_at := origin(self.python):
            lines.append(f"          at {raised_at}")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """JSON data. A side that has no value at the path is left out."""
        return dict(as_data({name: value for name, value in vars(self).items() if name != "parting"}))


@dataclass(frozen=True)
class NodeCall:
    """One recorded call of a node, beside what the port's node did with the same input.

    `js` and `python` each have the `status`, `input`, `models`, `tools`, `update`, `route`, `interrupts` and
    `error`. `python` is None if the port's node could not be brought to that point.
    """

    run: int
    thread_id: str | None
    step: int
    node: str
    js: dict[str, Any]
    python: dict[str, Any] | None
    differences: list[Difference]

    @property
    def status(self) -> Status:
        if any(stub_in(each.python) for each in self.differences):
            return "not_written"
        if self.differences:
            return "differs"
        return "not_run" if self.python is None else "matches"

    def to_dict(self) -> dict[str, Any]:
        differences = [each.to_dict() for each in self.differences]
        return dict(as_data({**vars(self), "status": self.status, "differences": differences}))


@dataclass
class ReplayResult:
    """The first `difference`, if there is one, and how much was compared. It is true if there is none.

    `docs/replay.md` describes the other fields.
    """

    difference: Difference | None = None
    runs: int = 0
    nodes: int = 0
    model_calls: int = 0
    skipped: int = 0
    unvisited: list[str] = field(default_factory=list)
    untaken_branches: list[tuple[str, str]] = field(default_factory=list)
    uncalled_tools: list[str] = field(default_factory=list)
    tools_not_run: list[str] = field(default_factory=list)
    translated: Names = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    node_calls: list[NodeCall] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.difference is None

    @property
    def progress(self) -> dict[str, Status]:
        """The status of each node that the trace reached, which is that of its worst call."""
        return {node: _worst(calls).status for node, calls in self._calls_by_node().items()}

    def __str__(self) -> str:
        lines = [self._verdict()]
        if self.node_calls:
            lines += self._progress_lines()
        if self or self.node_calls:
            lines += self._limits()
        lines += self.notes
        return "\n".join(lines).rstrip()

    def to_json(self) -> str:
        """The same as JSON, with whole values."""
        data = {
            "ok": bool(self),
            **vars(self),
            "difference": self.difference and self.difference.to_dict(),
            "progress": self.progress,
            "node_calls": [call.to_dict() for call in self.node_calls],
        }
        return json.dumps(data, indent=2)

    def _verdict(self) -> str:
        if self.difference:
            return str(self.difference)
        return (
            f"The port matches JS in {count_of(self.runs, 'run')}, {count_of(self.nodes, 'node call')}, "
            f"{count_of(self.model_calls, 'model call')}."
        )

    def _calls_by_node(self) -> dict[str, list[NodeCall]]:
        """START is no node, so it is there only if its routers or the input's reducers have a fault."""
        by_node: dict[str, list[NodeCall]] = {}
        for call in self.node_calls:
            if call.differences or not call.node.endswith(START):
                by_node.setdefault(call.node, []).append(call)
        return by_node

    def _progress_lines(self) -> Iterator[str]:
        by_node = self._calls_by_node()
        matching = list(self.progress.values()).count("matches")
        yield f"\nOn their recorded inputs, {matching} of {count_of(len(by_node), 'node')} match:"
        for node, calls in by_node.items():
            yield indent(f"{show(node)} {_outcome(calls)}", "  ")
        yield ""

    def _limits(self) -> Iterator[str]:
        """What a match does not prove."""
        if self.unvisited:
            yield f"No run reached {_listed(self.unvisited)}."
        if self.untaken_branches:
            branches = [f"{show(source)} to {show(target)}" for source, target in self.untaken_branches]
            yield f"No run went from {', from '.join(branches)}."
        if self.uncalled_tools:
            yield f"No run called these tools: {_listed(self.uncalled_tools)}."
        if self.tools_not_run:
            yield f"The code of these tools did not run: {_listed(self.tools_not_run)}."
        if self.translated:
            names = json.dumps(self.translated, ensure_ascii=False)
            yield f"These names were translated. To serve them, declare them in langgraph.json: {names}"
        if self.skipped:
            yield f"Skipped {count_of(self.skipped, 'run')} of other graphs."


def _worst(calls: list[NodeCall]) -> NodeCall:
    return min(calls, key=lambda call: _WORST_FIRST.index(call.status))


def _outcome(calls: list[NodeCall]) -> str:
    worst = _worst(calls)
    total = count_of(len(calls), "call")
    alike = sum(call.status == worst.status for call in calls)
    if worst.status == "matches":
        return f"matches in {total}."
    if worst.status == "not_run":
        return f"could not be run in {alike} of {total}."
    if worst.status == "differs":
        return f"differs in {alike} of {total}, first in {worst.differences[0].describe()}"
    stub = next(filter(None, [stub_in(each.python) for each in worst.differences]))
    return f"is not written: {origin(stub) or show(stub)}."


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(show, names))
