"""Fits a saved frontier to a graph whose joins or deferred nodes have changed since.

A join is saved under the names of its sources, with those that have arrived. The aim is that a node
which the thread was waiting to run still runs, or else that the thread is refused.
"""

from collections.abc import Iterable, Set
from dataclasses import replace

from sharedgraph.control import START
from sharedgraph.errors import InvalidGraphError
from sharedgraph.program.model import Frontier, Program
from sharedgraph.program.schedule import Arrivals, due, release_deferred, trigger
from sharedgraph.storage.addresses import gate_sources, gate_target


def fit(program: Program, frontier: Frontier) -> Frontier:
    """The frontier in this program's terms. A join that fits nowhere stays, for `check` to name."""
    if not frontier.gates:
        return frontier
    gates = {name: gate for name, gate in frontier.gates.items() if name in program.gates}
    lost = {name: gate for name, gate in frontier.gates.items() if name not in program.gates}
    nodes = set(frontier.nodes)
    to_come = _to_come(program, frontier) if lost else set()
    for name, (arrived, released) in lost.items():
        target = gate_target(name)
        joins = [each for each, gate in program.gates.items() if gate.target == target and gate.sources]
        joins = [each for each in joins if not program.gates[each].sources.isdisjoint(arrived)]
        if target not in program.nodes:
            gates[name] = arrived, released
        elif not gate_sources(name) or len(arrived) > gate_sources(name).count("+"):
            nodes.update(trigger(program, [target], gates))  # It was waiting for nothing but its turn.
        elif joins:
            for join in joins:
                # A source that cannot run any more was not part of the join when it could.
                sources = program.gates[join].sources
                _arrive(gates, join, sources.intersection(arrived) | (sources - to_come))
        elif any(target in program.nodes[source].edges for source in arrived if source in program.nodes):
            nodes.update(trigger(program, [target], gates))
        elif target not in to_come:
            gates[name] = arrived, released
    return _with_gates(program, replace(frontier, nodes=tuple(sorted(nodes))), gates)


def starved_joins(program: Program, frontier: Frontier) -> list[str]:
    """The joins that wait for a source which cannot run any more. It may have run before they were added."""
    joins = [name for name, gate in program.gates.items() if gate.sources]
    to_come = _to_come(program, frontier) if joins else set()
    return [
        name
        for name in joins
        if program.gates[name].sources - to_come - set(frontier.gates.get(name, ((), False))[0])
        and not program.gates[name].sources.isdisjoint(to_come)
    ]


def with_past_arrivals(
    program: Program, frontier: Frontier, joins: Iterable[str], steps: Iterable[Iterable[str]]
) -> Frontier:
    """Count the sources that have run since each join's target last did. `steps` go newest first."""
    past = [set(nodes) for nodes in steps]
    gates = dict(frontier.gates)
    for name in joins:
        gate = program.gates[name]
        for nodes in past:
            if gate.target in nodes:
                break
            if arrived := gate.sources & nodes:
                _arrive(gates, name, arrived)
    return replace(frontier, gates=gates)


def check(program: Program, frontier: Frontier, rerouted: Iterable[str] = ()) -> None:
    """Refuse to go on with a thread that waits for something which the graph has lost."""
    waiting = [gate_target(name) for name in frontier.gates]
    for name in (*frontier.nodes, *[node for node, _, _ in frontier.sends], *waiting):
        program.node(name, "The saved thread")
    for name in frontier.gates.keys() - program.gates.keys():
        target = gate_target(name)
        if target not in rerouted:
            raise InvalidGraphError(
                f'The saved thread waits at a join from {gate_sources(name)} to "{target}", and this graph '
                f'has no way there. Put the join back, add goto="{target}" to the Command, or send new input.'
            )


def _arrive(gates: Arrivals, name: str, sources: Set[str]) -> None:
    arrived, released = gates.get(name, ((), False))
    gates[name] = tuple(sorted({*arrived, *sources})), released


def _with_gates(program: Program, frontier: Frontier, gates: Arrivals) -> Frontier:
    # A full join whose target has become deferred would wait for a step that never comes.
    if any(map(gate_sources, gates)) and not (frontier.sends or due(program, frontier.nodes, gates)):
        release_deferred(program, gates)
    return replace(frontier, gates=gates)


def _to_come(program: Program, frontier: Frontier) -> set[str]:
    """The nodes that are due or deferred, and all that those can lead to."""
    deferred = [gate_target(name) for name in frontier.gates if not gate_sources(name)]
    found = [
        *due(program, frontier.nodes, frontier.gates),
        *[node for node, _, _ in frontier.sends],
        *deferred,
    ]
    seen = set(found)
    for name in found:
        node = program.nodes.get(name)
        if node is None:
            continue
        targets = {*node.edges, *node.destinations, *[program.gates[join].target for join in node.joins]}
        for router in node.routers:
            targets.update(program.nodes.keys() - {START} if router.paths is None else router.paths.values())
        found += targets - seen
        seen |= targets
    return seen
