"""What Jupyter shows. Graphs, messages and snapshots are in lower layers, so they load this by name."""

from sharedgraph.engine import StateSnapshot
from sharedgraph.errors import MissingExtraError
from sharedgraph.messages import BaseMessage
from sharedgraph.program.model import Program
from sharedgraph.view.rendering import render, require_extra


def show_graph(program: Program) -> dict[str, str]:
    try:
        require_extra()
    except MissingExtraError as error:
        return {"text/plain": f"<graph {program.name!r}> {error}"}
    from sharedgraph.view.diagram import Diagram

    return {"image/svg+xml": render("graph.svg", diagram=Diagram(program))}


def show_value(value: BaseMessage | StateSnapshot) -> dict[str, str]:
    """Without the extra this is empty, and Jupyter shows the `repr`."""
    try:
        require_extra()
    except MissingExtraError:
        return {}
    return {"text/html": render("notebook.html", shown=value)}
