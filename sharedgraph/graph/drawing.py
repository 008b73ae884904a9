"""Draws a graph as a Mermaid flowchart."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from sharedgraph.control import END, START
from sharedgraph.program.model import Program


class Edge(NamedTuple):
    source: str
    target: str
    label: str | None = None
    conditional: bool = False


class Drawing:
    """The `nodes` and `edges` of a graph."""

    def __init__(self, program: Program, xray: bool) -> None:
        self._program, self._xray = program, xray
        self.nodes = [*program.nodes, END]
        self.edges = list(dict.fromkeys(_edges(program)))

    def draw_mermaid(self) -> str:
        """Mermaid source. Dotted arrows are conditional, and each shared key is a cylinder."""
        return "\n".join(["flowchart TD", *self._lines(count(), "    ")]) + "\n"

    def _lines(self, numbers: Iterator[int], indent: str) -> Iterator[str]:
        # Names appear only inside escaped labels, so none can be taken for syntax.
        ids = {name: f"n{next(numbers)}" for name in self.nodes}
        for name, id in ids.items():
            if name in (START, END):
                yield f"{indent}{id}([{_label(name.strip('_').upper())}])"
            elif self._xray and (inner := self._program.nodes[name].subgraphs):
                yield f"{indent}subgraph {id} [{_label(name)}]"
                for program in inner:
                    yield from Drawing(program, True)._lines(numbers, indent + "    ")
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
        for router in node.routers:
            anywhere = {other: other for other in (*program.nodes, END) if other not in (START, name)}
            for label, target in (anywhere if router.paths is None else router.paths).items():
                edges.append(Edge(name, target, None if label == target else str(label), True))
        yield from edges or [Edge(name, END)]


def _label(text: str) -> str:
    """Quote text, with an entity code for each character that Mermaid, Markdown or HTML might act on."""

    def is_plain(index: int, char: str) -> bool:
        inside_a_word = text[index - 1 : index].isalnum() and text[index + 1 : index + 2].isalnum()
        return char.isalnum() or char in " ," or (char == "_" and inside_a_word)

    return '"' + "".join(c if is_plain(i, c) else f"#{ord(c)};" for i, c in enumerate(text)) + '"'
