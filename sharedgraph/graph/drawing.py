"""Shows a graph as a Mermaid flowchart, or as JSON."""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from sharedgraph.control import END, START
from sharedgraph.program.model import Program

HIDDEN = "sharedgraph:hidden"
"""In a node's metadata, it leaves out a node to which nothing leads."""


class Edge(NamedTuple):
    source: str
    target: str
    label: str | None = None
    conditional: bool = False


class Drawing:
    """The `nodes` and `edges` of a graph."""

    def __init__(self, program: Program, xray: bool | int) -> None:
        self._program = program
        self._xray = xray
        hidden = {name for name, node in program.nodes.items() if node.metadata and node.metadata.get(HIDDEN)}
        self.nodes = [name for name in (*program.nodes, END) if name not in hidden]
        self.edges = [edge for edge in dict.fromkeys(_edges(program)) if edge.source not in hidden]

    def draw_mermaid(self) -> str:
        """Mermaid source. Dotted arrows are conditional, and each shared key is a cylinder."""
        return "\n".join(["flowchart TD", *self._lines(count(), "    ")]) + "\n"

    def to_json(self) -> dict[str, list[dict[str, Any]]]:
        """The `nodes` and `edges` in the shape of LangGraph's. A subgraph's nodes are named `outer:inner`."""
        nodes, edges = self._flattened("")
        return {"nodes": nodes, "edges": [_edge_json(edge) for edge in edges]}

    def _flattened(self, prefix: str) -> tuple[list[dict[str, Any]], list[Edge]]:
        nodes = []
        edges = []
        entries = {name: prefix + name for name in self.nodes}
        exits = dict(entries)
        for name in self.nodes:
            inner = self._inside(name)
            if inner and len(inner[0].nodes) > 3:  # As in JS, a subgraph of one node stays closed.
                inner_nodes, inner_edges = inner[0]._flattened(f"{prefix}{name}:")
                entries[name] = _trim(inner_nodes, inner_edges, at_start=True)
                exits[name] = _trim(inner_nodes, inner_edges, at_start=False)
                nodes += inner_nodes
                edges += inner_edges
            else:
                nodes.append({"id": prefix + name, **self._node_json(name)})
        edges += [
            edge._replace(source=exits[edge.source], target=entries[edge.target]) for edge in self.edges
        ]
        return nodes, edges

    def _node_json(self, name: str) -> dict[str, Any]:
        if name in (START, END):
            return {"type": "schema", "data": name}
        metadata = dict(self._program.nodes[name].metadata or {})
        stops = {when: self._program.config.get(f"interrupt_{when}", ()) for when in ("before", "after")}
        if breakpoints := [when for when, names in stops.items() if names == "*" or name in names]:
            metadata["__interrupt"] = ",".join(breakpoints)
        return {"type": "runnable", "data": {"name": name}, "metadata": metadata}

    def _inside(self, name: str) -> list["Drawing"]:
        """The subgraphs that are shown in a node's place."""
        if not self._xray or name == END:
            return []
        deeper = self._xray is True or self._xray - 1
        return [Drawing(program, deeper) for program in self._program.nodes[name].subgraphs]

    def _lines(self, numbers: Iterator[int], indent: str) -> Iterator[str]:
        # Names appear only inside escaped labels, so none can be taken for syntax.
        ids = {name: f"n{next(numbers)}" for name in self.nodes}
        for name, id in ids.items():
            if name in (START, END):
                yield f"{indent}{id}([{_label(name.strip('_').upper())}])"
            elif inner := self._inside(name):
                yield f"{indent}subgraph {id} [{_label(name)}]"
                for drawing in inner:
                    yield from drawing._lines(numbers, indent + "    ")
                yield f"{indent}end"
            else:
                yield f"{indent}{id}[{_label(name)}]"
        for key in self._program.shared:
            assert key.shared
            text = f"{key.name}, shared by {', '.join(key.shared.scope)}"
            yield f"{indent}n{next(numbers)}[({_label(text)})]"
        for edge in self.edges:
            arrow = ("-.->" if edge.conditional else "-->") + (
                f"|{_label(edge.label)}|" if edge.label else ""
            )
            yield f"{indent}{ids[edge.source]} {arrow} {ids[edge.target]}"


def _edges(program: Program) -> Iterator[Edge]:
    for name, node in program.nodes.items():
        edges = [
            Edge(name, target)
            for target in (*node.edges, *[program.gates[gate].target for gate in node.joins])
        ]
        edges += [Edge(name, target, label, True) for target, label in node.destinations.items()]
        if node.error_handler:
            edges += [Edge(name, target, "error", True) for target in node.error_handler.destinations]
        for router in node.routers:
            anywhere = {other: other for other in (*program.nodes, END) if other not in (START, name)}
            for label, target in (anywhere if router.paths is None else router.paths).items():
                edges.append(Edge(name, target, None if label == target else str(label), True))
        yield from edges or [Edge(name, END)]


def _trim(nodes: list[dict[str, Any]], edges: list[Edge], at_start: bool) -> str:
    """Drop a subgraph's START or END if it has only one edge. Return the node now at that end."""
    index = 0 if at_start else -1
    id: str = nodes[index]["id"]
    touching = [edge for edge in edges if id in (edge.source, edge.target)]
    if len(touching) != 1:
        return id
    del nodes[index]
    edges.remove(touching[0])
    return touching[0].target if at_start else touching[0].source


def _edge_json(edge: Edge) -> dict[str, Any]:
    described = {"source": edge.source, "target": edge.target, "conditional": edge.conditional}
    if edge.label:
        described["data"] = edge.label
    return described


def _label(text: str) -> str:
    """Quote text, with an entity code for each character that Mermaid, Markdown or HTML might act on."""

    def is_plain(index: int, char: str) -> bool:
        inside_a_word = text[index - 1 : index].isalnum() and text[index + 1 : index + 2].isalnum()
        return char.isalnum() or char in " ," or (char == "_" and inside_a_word)

    return '"' + "".join(c if is_plain(i, c) else f"#{ord(c)};" for i, c in enumerate(text)) + '"'
