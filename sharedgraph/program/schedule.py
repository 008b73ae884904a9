"""The rules that say which nodes are due.

JS keeps a versioned channel for every edge and scans them. Here a checkpoint holds only the frontier
(what is due, and which joins wait), so a step costs the same in a graph of any size.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeAlias

from sharedgraph.control import START
from sharedgraph.program.model import NOTHING_DUE, Frontier, Node, Packet, Program
from sharedgraph.storage.addresses import gate_name, gate_target, node_key, send_key
from sharedgraph.storage.rows import Checkpoint, Gates

Arrivals: TypeAlias = dict[str, tuple[tuple[str, ...], bool]]  # `Gates`, while they are being worked out.


class Routes(Protocol):
    """Where a command or a task's routers lead."""

    @property
    def goto(self) -> Sequence[str]: ...
    @property
    def sends(self) -> Sequence[Packet]: ...


class Finished(Protocol):
    """A task that is done."""

    @property
    def node(self) -> Node: ...
    @property
    def packet(self) -> Packet | None: ...
    @property
    def result(self) -> Routes: ...


def open_gates(program: Program, gates: Gates) -> dict[str, str]:
    """The target of each gate that lets its node run now."""
    return {
        name: gate.target
        for name, (arrived, released) in gates.items()
        if (gate := program.gates.get(name))
        and len(arrived) >= len(gate.sources)
        and (released or not gate.deferred)
    }


def due(program: Program, nodes: Sequence[str], gates: Gates) -> Sequence[str]:
    """The nodes of the next step, sends aside, in the order in which their writes apply."""
    return sorted({*nodes, *open_gates(program, gates).values()}) if gates else nodes


def list_tasks(
    program: Program | None, frontier: Frontier | Checkpoint, as_declared: bool = True
) -> dict[str, str]:
    """The node of each due task by its key, in the order in which JS lists them.

    Sends come first. The other nodes follow by name in a step that was just planned, and `as_declared`
    in one that was loaded.
    """
    names = due(program, frontier.nodes, frontier.gates) if program and frontier.gates else frontier.nodes
    if program and as_declared and len(names) > 1:
        nodes = program.nodes
        names = sorted(names, key=lambda name: nodes[name].place if name in nodes else 0)
    listed = {}
    for index, send in enumerate(frontier.sends) if frontier.sends else ():
        listed[send_key(index)] = str(send[0])
    for name in names:
        listed[node_key(name)] = name
    return listed


def restart(program: Program, frontier: Frontier) -> Frontier:
    """New input drops what was due. As in JS, joins that are still waiting keep their arrivals."""
    gates = _still_waiting(program, frontier.gates) if frontier.gates else {}
    return Frontier((START,), (), gates, frontier.last)


def _still_waiting(program: Program, gates: Gates) -> Gates:
    spent = open_gates(program, gates)
    return {name: gate for name, gate in gates.items() if name not in spent and name in program.gates}


def advance(program: Program, frontier: Frontier, tasks: Sequence[Finished], ran: bool = True) -> Frontier:
    """The frontier after `tasks`. They have not `ran` if `update_state` only writes in their name."""
    if len(tasks) == 1 and ran and not frontier.gates:
        task = tasks[0]
        goto = task.result.goto
        if len(goto) <= 1 and not (task.result.sends or task.packet):
            # Most steps are like this, and what follows them depends on nothing but the choice.
            chosen = goto[0] if goto else None
            known = task.node.then
            if chosen not in known:
                known[chosen] = _advance(program, NOTHING_DUE, tasks, ran)
            return known[chosen]
    return _advance(program, frontier, tasks, ran)


def _advance(program: Program, frontier: Frontier, tasks: Sequence[Finished], ran: bool) -> Frontier:
    pulled = tuple([task.node.handles or task.node.name for task in tasks if not task.packet]) if ran else ()
    gates = dict(frontier.gates)
    if gates:
        targets = set(pulled)
        for name, target in open_gates(program, gates).items():
            if target in targets:
                del gates[name]
    was_open = open_gates(program, gates) if gates else {}
    goto: set[str] = set()
    sends: list[Packet] = []
    arrivals: dict[str, set[str]] = {}
    for task in tasks:
        node = task.node
        result = task.result
        if node.edges or result.goto:
            goto.update(node.edges, result.goto)
        sends += result.sends
        for name in node.joins:
            arrivals.setdefault(name, set()).add(node.name)
    for name, sources in arrivals.items():
        arrived, released = gates.get(name, ((), False))
        gates[name] = tuple(sorted(sources.union(arrived))), released
    nodes = trigger(program, goto, gates)
    # JS does not count sends as work here, so a deferred node can run beside them.
    if gates and not nodes and open_gates(program, gates).keys() <= was_open.keys():
        release_deferred(program, gates)
    return Frontier(nodes, tuple(sends), gates, pulled or frontier.last)


def release_deferred(program: Program, gates: Arrivals) -> None:
    """Let the deferred nodes run, since nothing else is due."""
    for name, (arrived, _) in gates.items():
        gate = program.gates.get(name)
        if gate and gate.deferred and len(arrived) >= len(gate.sources):
            gates[name] = arrived, True


def divert(program: Program, frontier: Frontier, command: Routes, resumes: bool) -> Frontier:
    """Add the `goto` of a command that was given as input to what is due already.

    As in JS, its sends replace those that were due, unless it also `resumes` them.
    """
    # A join that the graph has lost has no more to wait for once the caller sends the thread to its target.
    gates = {
        name: gate
        for name, gate in frontier.gates.items()
        if name in program.gates or gate_target(name) not in command.goto
    }
    nodes = tuple(sorted({*frontier.nodes, *trigger(program, command.goto, gates)}))
    kept = frontier.sends if resumes or not command.sends else ()
    return Frontier(nodes, (*kept, *command.sends), gates, frontier.last)


def trigger(program: Program, names: Iterable[str], gates: Arrivals) -> tuple[str, ...]:
    """Return the nodes that are due at once, and put the deferred ones behind their gates."""
    nodes = []
    for name in sorted(names):
        if program.nodes[name].defer:
            gates[gate_name((), name)] = (), False
        else:
            nodes.append(name)
    return tuple(nodes)
