"""Sorts the runs of a trace by graph, and gathers what each node and key was seen to do."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sharedgraph.control import START
from sharedgraph.porting.scaffold.definitions import Graph, Tool, read_definition
from sharedgraph.porting.trace import Call, Config, Request, Run, Scope, Shape, Step, Task, ToolUse


class Visit(NamedTuple):
    """One execution of a node. Values are as JS serialised them."""

    input: Any
    config: Config
    task: Task
    next_nodes: set[str] | None  # What ran in the next step. None if the run stopped short of it.


class Write(NamedTuple):
    """What one step did to a key. `before` is a list of the earlier value, and empty if none is known."""

    before: list[Any]
    updates: list[Any]
    after: Any


@dataclass
class GraphEvidence:
    """All the runs of one graph."""

    shape: Shape
    definition: Graph | None
    calls: list[Call] = field(default_factory=list)  # The runs that the app itself began.
    visits: defaultdict[str, list[Visit]] = field(default_factory=lambda: defaultdict(list))
    writes: defaultdict[str, list[Write]] = field(default_factory=lambda: defaultdict(list))
    defaults: dict[str, Any] = field(default_factory=dict)
    scopes: dict[str, str] = field(default_factory=dict)
    subgraphs: defaultdict[str, list["GraphEvidence"]] = field(default_factory=lambda: defaultdict(list))

    def requests(self, node: str) -> list[Request]:
        return [request for visit in self.visits[node] for request in visit.task.models]


class Evidence:
    """What a trace shows of the whole app."""

    def __init__(self, calls: list[Call]) -> None:
        self.graphs: dict[Hashable, GraphEvidence] = {}
        self.tool_uses: defaultdict[str, list[ToolUse]] = defaultdict(list)
        self.offered: dict[str, dict[str, Any]] = {}  # Each tool as a model was first shown it.
        self._graph_definitions: dict[str, Graph] = {}
        self.tool_definitions: dict[str, Tool] = {}
        self.uses_store = False
        self._states: dict[Hashable, dict[str, Any]] = {}
        runs = [call for call in calls if call.type == "run"]
        for run in runs:
            self._collect(run)
        for run in runs:
            self._follow(run, run.config, run).calls.append(run)

    def of(self, graph: Graph) -> GraphEvidence:
        """The runs of a graph, of which there may be none."""
        empty = Shape(version="", nodes=(), keys=(), outputs=[], edges=[])
        return self.graphs.setdefault(graph.signature(), GraphEvidence(empty, graph))

    def _collect(self, run: Run) -> None:
        if _is_whole(run.definition):
            self._graph_definitions[_id_of(run)] = read_definition(Graph, run.definition)
        self.uses_store |= bool(run.shared)
        for scope in _scopes_of(run):
            self.uses_store |= bool(scope.store)
            for request in scope.models:
                for tool in request.tools or []:
                    self.offered.setdefault(str(tool.get("name")), tool)
            for use in scope.tools:
                self.tool_uses[use.name].append(use)
                if _is_whole(use.definition):
                    self.tool_definitions.setdefault(use.name, read_definition(Tool, use.definition))
            for subgraph in scope.graphs:
                self._collect(subgraph)

    def _follow(self, run: Run, config: Config, call: Call) -> GraphEvidence:
        definition = self._graph_definitions.get(_id_of(run))
        key = definition.signature() if definition else (run.graph.nodes, run.graph.keys)
        graph = self.graphs.setdefault(key, GraphEvidence(run.graph, definition))
        thread = (key, call.launched, str(config.configurable.get("thread_id")))
        begins = bool(run.steps) and run.steps[0].tasks[0].node == START
        is_new = begins and (run is not call or call.thread != "saved")
        if is_new or (run is call and call.before):
            self._states[thread] = dict(call.before or {}) if run is call else {}
        state = self._states.setdefault(thread, {})
        shared = dict(run.shared)
        sends: list[Any] = []
        for step, following in zip(run.steps, [*run.steps[1:], None], strict=False):
            graph.scopes |= {name: value.namespace[1] for name, value in shared.items()}
            seen = state | {name: value.entries for name, value in shared.items()}
            for task in step.tasks:
                given: Any = seen
                if task.sent:
                    given = next((send.arg for send in sends if send.node == task.node), None)
                graph.visits[task.node].append(Visit(given, config, task, _nodes_in(following, run)))
                for subgraph in [each for scope in task.with_tools() for each in scope.graphs]:
                    inner = self._follow(subgraph, config, call)
                    if not any(inner is known for known in graph.subgraphs[task.node]):
                        graph.subgraphs[task.node].append(inner)
            _note_writes(graph, step, state, is_first=is_new and step is run.steps[0])
            state |= step.state or {}
            shared |= step.shared
            sends = [send for task in step.tasks for send in task.sends]
        return graph


def _note_writes(graph: GraphEvidence, step: Step, state: dict[str, Any], is_first: bool) -> None:
    for key, after in (step.state or {}).items():
        updates = [value for task in step.tasks for name, value in task.update if name == key]
        if is_first and not updates:
            graph.defaults[key] = after
        graph.writes[key].append(Write([state[key]] if key in state else [], updates, after))


def _nodes_in(step: Step | None, run: Run) -> set[str] | None:
    if step is None:
        return set() if run.status == "done" else None
    return {task.node for task in step.tasks}


def _scopes_of(run: Run) -> Iterator[Scope]:
    for step in run.steps:
        for task in step.tasks:
            yield from task.with_tools()


def _is_whole(definition: Any) -> bool:
    """After its first use, a definition is written as its id alone."""
    return definition is not None and not (isinstance(definition, dict) and definition.keys() == {"id"})


def _id_of(run: Run) -> str:
    return str(run.definition.get("id")) if isinstance(run.definition, dict) else ""
