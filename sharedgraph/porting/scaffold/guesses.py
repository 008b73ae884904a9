"""Infers a graph's definition from its runs. A trace of format 1 has only its nodes, keys and fixed edges."""

from sharedgraph.control import END, START
from sharedgraph.porting.scaffold.definitions import (
    Agent,
    Code,
    Graph,
    Key,
    Middleware,
    Node,
    Prompt,
    Router,
    Tool,
)
from sharedgraph.porting.scaffold.evidence import Evidence, GraphEvidence
from sharedgraph.porting.scaffold.prompts import system_texts

_REACT_NODES = {"agent", "tools", "pre_model_hook", "post_model_hook", "generate_structured_response"}
_HOOKS = {
    "before_agent": "beforeAgent",
    "before_model": "beforeModel",
    "after_model": "afterModel",
    "after_agent": "afterAgent",
}


def definition_of(seen: GraphEvidence, evidence: Evidence) -> Graph:
    """The recorded definition, or else a guess, by which `evidence.of` then finds these runs."""
    if seen.definition is None:
        seen.definition = _guess_graph(seen, evidence)
        evidence.graphs[seen.definition.signature()] = seen
    return seen.definition


def _guess_graph(seen: GraphEvidence, evidence: Evidence) -> Graph:
    shape = seen.shape
    guesses = ["The trace has no definition of this graph, so its routes and options are from its runs."]
    joins = _joins(seen)
    joined = {(source, target) for sources, target in joins for source in sources}
    return Graph(
        keys=[Key(name=name, scope=seen.scopes.get(name)) for name in shape.keys],
        state=list(shape.keys),
        inputs=list(shape.keys),
        outputs=shape.outputs,
        nodes=[_guess_node(name, seen, evidence) for name in shape.nodes],
        edges=[edge for edge in shape.edges if edge not in joined],
        joins=joins,
        routers=[Router(source=source) for source in _routed(seen)],
        interrupt_before=_breakpoints(seen),
        agent=_guess_agent(seen),
        guesses=guesses,
    )


def _guess_node(name: str, seen: GraphEvidence, evidence: Evidence) -> Node:
    tasks = [visit.task for visit in seen.visits[name]]
    if any(task.models for task in tasks):
        return Node(name=name)
    if tasks and all(len(task.graphs) == 1 for task in tasks) and len(seen.subgraphs[name]) == 1:
        [inner] = seen.subgraphs[name]
        given = [task.graphs[0].input.value for task in tasks if task.graphs[0].input.value]
        if all(isinstance(value, dict) and value.keys() <= set(seen.shape.keys) for value in given):
            return Node(name=name, graph=definition_of(inner, evidence))
    answers_calls = any(use.id for task in tasks for use in task.tools)
    if "messages" in seen.shape.keys and (answers_calls or (name == "tools" and not tasks)):
        return Node(name=name, tools=_tools(seen))
    return Node(name=name)


def _tools(seen: GraphEvidence) -> list[Tool]:
    """Those that a model could choose from, and those that were called."""
    tasks = [visit.task for visits in seen.visits.values() for visit in visits]
    requests = [request for task in tasks for request in task.models if not request.output_schema]
    offered = [tool["name"] for request in requests for tool in request.tools or [] if "parameters" in tool]
    called = [use.name for task in tasks for use in task.tools if use.id]
    return [Tool(name=str(name)) for name in dict.fromkeys([*offered, *called])]


def _joins(seen: GraphEvidence) -> list[tuple[list[str], str]]:
    """A plain edge leads to its target at once. So a target that was seen to wait is that of a join."""
    waiting = [
        target
        for source, target in seen.shape.edges
        for visit in seen.visits[source]
        if target != END and visit.task.status == "done" and target not in (visit.next_nodes or {target})
    ]
    joins = [([source for source, end in seen.shape.edges if end == target], target) for target in waiting]
    return [join for index, join in enumerate(joins) if len(join[0]) > 1 and join not in joins[:index]]


def _routed(seen: GraphEvidence) -> list[str]:
    """The nodes that led elsewhere than along their edges, or else those that must lead to the rest."""
    edges = seen.shape.edges
    names = [START, *seen.shape.nodes]
    routed = [
        name
        for name in names
        if any(
            visit.task.sends or any(end != END and (name, end) not in edges for end in visit.task.goto)
            for visit in seen.visits[name]
        )
    ]
    if routed or set(seen.shape.nodes) <= {target for _, target in edges}:
        return routed
    return [name for name in names if all(source != name for source, _ in edges)] or [START]


def _breakpoints(seen: GraphEvidence) -> list[str]:
    """The nodes with which a run went on, after a pause that no interrupt had asked for."""
    stopped = set()
    nodes = []
    for call in seen.calls:
        thread = str(call.config.configurable.get("thread_id"))
        if thread in stopped and call.steps:
            nodes += [task.node for task in call.steps[0].tasks if task.node != START]
        is_asked = any(task.status == "paused" for step in call.steps for task in step.tasks)
        is_given = call.config.interrupt_before or call.config.interrupt_after
        stopped.discard(thread)
        if call.status == "paused" and not (is_asked or is_given):
            stopped.add(thread)
    return list(dict.fromkeys(nodes))


def _guess_agent(seen: GraphEvidence) -> Agent | None:
    """The prebuilt agents are known by the names of their nodes and keys."""
    nodes = seen.shape.nodes
    if "model_request" in nodes and "jumpTo" in seen.shape.keys:
        hooks: dict[str, dict[str, Code]] = {}
        for owner, _, hook in (node.rpartition(".") for node in nodes):
            if hook in _HOOKS:
                hooks.setdefault(owner, {})[_HOOKS[hook]] = Code()
        middleware = [Middleware(name=name, hooks=own) for name, own in hooks.items()]
        prompt = _guess_prompt(seen, "model_request")
        return Agent(factory="createAgent", prompt=prompt, tools=_tools(seen), middleware=middleware)
    if {"agent", "tools"} <= set(nodes) <= _REACT_NODES and "structuredResponse" in seen.shape.keys:
        return Agent(factory="createReactAgent", prompt=_guess_prompt(seen, "agent"))
    return None


def _guess_prompt(seen: GraphEvidence, node: str) -> Prompt | None:
    texts = system_texts(seen.requests(node))
    if not texts:
        return None
    return Prompt(text=texts[0]) if len(texts) == 1 else Prompt()
