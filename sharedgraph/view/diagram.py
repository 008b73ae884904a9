"""Lays a graph out with Graphviz, for the template that draws it.

Graphviz gets only numbered boxes and their sizes. It would act on markup in a name, and load files for it.
"""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from unicodedata import east_asian_width

from pygraphviz import AGraph

from sharedgraph.control import END, START
from sharedgraph.graph.drawing import Drawing, Edge
from sharedgraph.program.model import Program

NodePath: TypeAlias = tuple[str, ...]  # A node's name, after those of the subgraphs' nodes around it.

_INCH = 72
_CHARACTER_WIDTH = 7.3  # In the template's monospace font.
_LABEL_LENGTH = 40
_MAX_BRANCHES = 100  # A router without paths may lead anywhere. Many of them take minutes to lay out.


class Route:
    """What happened in a graph: each node's `visits` and latest `status`, and which node followed which."""

    def __init__(self) -> None:
        self.visits: Counter[NodePath] = Counter()
        self.status: dict[NodePath, str] = {}
        self._followed: set[tuple[NodePath, str, str]] = set()
        self._certain: dict[NodePath, dict[tuple[str, str], None]] = {}

    def add(self, graph: NodePath, sources: Iterable[str], target: str, status: str) -> None:
        """`sources` are the nodes of the step before. A thread does not record which of them led here."""
        sources = list(sources)
        self.status[(*graph, target)] = status
        self.visits[(*graph, target)] += status != "due"
        self._followed.update((graph, source, target) for source in sources)
        if len(sources) == 1:
            self._certain.setdefault(graph, {})[sources[0], target] = None

    def edges(self, graph: NodePath, program: Program, declared: list[Edge]) -> dict[Edge, bool]:
        """Whether each edge was taken. A `Command` may have taken one that the graph does not declare."""
        waiting = {gate.target for gate in program.gates.values()}
        edges = {}
        for edge in declared:
            both_ran = (*graph, edge.source) in self.status and (*graph, edge.target) in self.status
            was_awaited = both_ran and edge.target in waiting and not edge.conditional
            edges[edge] = was_awaited or (graph, edge.source, edge.target) in self._followed
        known = {(edge.source, edge.target) for edge in declared}
        for source, target in self._certain.get(graph, ()):
            if (source, target) not in known and target not in waiting and target != END:
                edges[Edge(source, target, conditional=True)] = True
        return edges


@dataclass
class Box:
    """A node, or the frame of a subgraph. `x` and `y` are its top left corner."""

    id: str
    label: str
    kind: str  # "node", "frame", "end" for START and END, or "dot" for those of a subgraph.
    status: str
    visits: int
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0


@dataclass
class Arrow:
    """An edge. `points` are those of a Bézier curve, and the last is the tip."""

    label: str
    is_conditional: bool
    is_taken: bool
    points: list[tuple[float, float]] = field(default_factory=list)
    label_at: tuple[float, float] = (0, 0)


class Diagram:
    """The `boxes` and `arrows` of a graph and its subgraphs, in a space of `width` by `height`."""

    def __init__(self, program: Program, route: Route | None = None) -> None:
        self.has_route = route is not None
        self.omits_branches = False
        self.boxes: dict[NodePath, Box] = {}
        self.arrows: list[Arrow] = []
        self._route = route or Route()
        self._graph = AGraph(directed=True, strict=False, compound=True, nodesep=0.35, ranksep=0.36)
        self._graph.node_attr.update(shape="box", fixedsize=True, label="")
        self._graph.edge_attr.update(arrowsize=0.6)
        self._add_graph(program, (), self._graph)
        layout = json.loads(self._graph.draw(format="json0", prog="dot"))
        _, _, self.width, self.height = _numbers(layout["bb"])
        self._place_boxes(layout["objects"])
        self._place_arrows(layout.get("edges", []))

    def ids_of(self, graph: NodePath, names: Iterable[str]) -> str:
        """The ids of these nodes' boxes, for an attribute."""
        paths = [(*graph, name) for name in names]
        return " ".join(self.boxes[path].id for path in paths if path in self.boxes)

    def _add_graph(self, program: Program, graph: NodePath, into: AGraph) -> tuple[str, str]:
        """Return the ids of its START and its END."""
        drawing = Drawing(program, xray=False)
        ends = {name: self._add_node(program, (*graph, name), into) for name in drawing.nodes}
        edges = self._route.edges(graph, program, drawing.edges)
        if sum(edge.conditional for edge in edges) > _MAX_BRANCHES:
            edges = {edge: is_taken for edge, is_taken in edges.items() if is_taken or not edge.conditional}
            self.omits_branches = True
        for edge, is_taken in edges.items():
            if edge.source in ends and edge.target in ends:
                self._add_arrow(graph, edge, is_taken, ends[edge.source][1], ends[edge.target][0])
        return ends[START][0], ends[END][1]

    def _add_arrow(self, graph: NodePath, edge: Edge, is_taken: bool, tail: str, head: str) -> None:
        arrow = Arrow(_label(edge.label or ""), edge.conditional, is_taken)
        attributes = {"id": str(len(self.arrows))}
        if arrow.label:
            attributes["label"] = _blank(_width(arrow.label) + 8, 14)
        for end, name in (("ltail", edge.source), ("lhead", edge.target)):
            box = self.boxes[(*graph, name)]
            if box.kind == "frame" and edge.source != edge.target:
                attributes[end] = f"cluster_{box.id}"  # The arrow ends at the frame.
                attributes["minlen"] = "2"
        self._graph.add_edge(tail, head, **attributes)
        self.arrows.append(arrow)

    def _add_node(self, program: Program, path: NodePath, into: AGraph) -> tuple[str, str]:
        """Return the ids of the boxes at which its edges arrive and leave."""
        name = path[-1]
        status = self._route.status.get(path, "idle")
        box = Box(f"n{len(self.boxes)}", _label(name), "node", status, self._route.visits[path])
        self.boxes[path] = box
        size = (max(_width(box.label) + 28, 64), 32.0)
        if name in (START, END):
            box.label = name.strip("_").upper()
            box.kind = "dot" if len(path) > 1 else "end"
            size = (10, 10) if len(path) > 1 else (60, 24)
        elif subgraphs := program.nodes[name].subgraphs:
            box.kind = "frame"
            frame = into.add_subgraph(name=f"cluster_{box.id}", id=box.id, labeljust="l", margin=12)
            frame.graph_attr["label"] = _blank(_width(box.label) + 8, 14)
            return self._add_graph(subgraphs[0], path, frame)
        into.add_node(box.id, id=box.id, width=size[0] / _INCH, height=size[1] / _INCH)
        return box.id, box.id

    def _place_boxes(self, objects: list[dict[str, Any]]) -> None:
        by_id = {each["id"]: each for each in objects}
        for box in self.boxes.values():
            placed = by_id[box.id]
            if box.kind == "frame":
                box.x, bottom, right, top = _numbers(placed["bb"])
                box.y = self.height - top
                box.width = right - box.x
                box.height = top - bottom
            else:
                x, y = self._point(placed["pos"])
                box.width = float(placed["width"]) * _INCH
                box.height = float(placed["height"]) * _INCH
                box.x = x - box.width / 2
                box.y = y - box.height / 2

    def _place_arrows(self, edges: list[dict[str, Any]]) -> None:
        for placed in edges:
            arrow = self.arrows[int(placed["id"])]
            tip, *curve = placed["pos"].removeprefix("e,").split()
            arrow.points = [self._point(each) for each in (*curve, tip)]
            if arrow.label:
                arrow.label_at = self._point(placed["lp"])

    def _point(self, text: str) -> tuple[float, float]:
        """Graphviz counts from the bottom, and SVG from the top."""
        x, y = _numbers(text)
        return x, round(self.height - y, 1)


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _label(name: str) -> str:
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)
    return text if len(text) <= _LABEL_LENGTH else text[: _LABEL_LENGTH - 1] + "…"


def _width(label: str) -> float:
    return _CHARACTER_WIDTH * sum(2 if east_asian_width(char) in "WF" else 1 for char in label)


def _blank(width: float, height: float) -> str:
    """A Graphviz label that only takes up room."""
    return f'<<table border="0"><tr><td width="{width:.0f}" height="{height:.0f}"></td></tr></table>>'
