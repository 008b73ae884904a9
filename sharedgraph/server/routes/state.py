"""A thread's state and history: read them, and edit the state."""

from collections.abc import Mapping, Sequence
from typing import Any

from sharedgraph.control import StateUpdate
from sharedgraph.engine import Reader
from sharedgraph.project.conversation_json import load_for_client
from sharedgraph.project.loading import Graph
from sharedgraph.server.bodies import History, StateEdit, StateRead, Update
from sharedgraph.server.configuring import Configured, configure
from sharedgraph.server.errors import HttpError
from sharedgraph.server.lookup import assistant_of, find_thread
from sharedgraph.server.request import ApiRequest
from sharedgraph.server.submitting import read_input
from sharedgraph.storage.addresses import checkpoint_number
from sharedgraph.storage.sql.listings import ListedThread

_EDIT_WAIT_SECONDS = 2  # For another edit. A thread that has a run is refused at once.
_EMPTY_STATE: dict[str, Any] = {
    "values": {},
    "next": [],
    "tasks": [],
    "metadata": {},
    "checkpoint": None,
    "parent_checkpoint": None,
    "created_at": None,
    "interrupts": [],
}


async def graph_of(request: ApiRequest, thread: ListedThread) -> Configured:
    return await configure(request, await assistant_of(request, thread), {"thread_id": thread.thread_id})


def reader_of(graph: Graph, thread: ListedThread, checkpoint: Mapping[str, Any]) -> Reader:
    """A read names the thread's owner, in case the thread has just been replaced by another's."""
    config = {"configurable": {**thread.owner, **checkpoint, "thread_id": thread.thread_id}}
    return Reader(graph.program, config, None, load_for_client)


async def read_state(
    request: ApiRequest, thread: ListedThread, at: StateRead | None = None
) -> dict[str, Any]:
    at = at or StateRead()
    if not thread.saved:
        return _EMPTY_STATE
    graph, _, wire = await graph_of(request, thread)
    reader = reader_of(graph, thread, wire.read_address(at.address()))
    return wire.show_snapshot(await request.blocking(reader.state, at.subgraphs))


async def get(request: ApiRequest) -> Any:
    at = request.query(StateRead)
    at.checkpoint_id = request.path.get("checkpoint_id")
    return await read_state(request, await find_thread(request, "read"), at)


async def get_at_checkpoint(request: ApiRequest) -> Any:
    at = await request.body(StateRead)
    return await read_state(request, await find_thread(request, "read"), at)


async def history(request: ApiRequest) -> Any:
    body = request.query(History) if request.http.method == "GET" else await request.body(History)
    thread = await find_thread(request, "read")
    if not thread.saved:
        return []
    graph, _, wire = await graph_of(request, thread)
    reader = reader_of(graph, thread, wire.read_address(body.address()))
    snapshots = reader.history(body.metadata, _before(body.before), body.limit)
    return await request.blocking(lambda: [wire.show_snapshot(snapshot) for snapshot in snapshots])


def _before(given: str | dict[str, Any] | None) -> int | None:
    """Clients send a checkpoint's id, the checkpoint, or a config."""
    match given:
        case str(id) | {"checkpoint_id": id} | {"configurable": {"checkpoint_id": id}}:
            return checkpoint_number(id)
    if given:
        raise HttpError(422, '"before" names no checkpoint_id.')
    return None


async def update(request: ApiRequest) -> Any:
    body = await request.body(StateEdit)
    thread = await find_thread(request, "update", {"metadata": {}})
    if thread.busy:
        raise HttpError(409, "The thread has a run that has not ended. Wait for it, or cancel it.")
    checkpoint = await edit(request, thread, [[body]], body.address())
    return {"checkpoint": checkpoint, "configurable": checkpoint}


async def edit(
    request: ApiRequest, thread: ListedThread, supersteps: Sequence[Sequence[Update]], at: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Apply the updates, and return the checkpoint that they lead to."""
    configured = await graph_of(request, thread)
    graph, config, wire = configured
    request.caller.check_scope_keys(graph.program)
    at = wire.read_address(at)
    edited = graph.program.subgraph_at(at.get("checkpoint_ns", ""))
    if edited and edited is not graph.program:
        configured = configured.for_subgraph(edited)

    def read(update: Update) -> StateUpdate:
        values = read_input(request, configured, update.values, update.command)
        return StateUpdate(values, update.as_node and wire.read_node(update.as_node))

    config["configurable"].update(at)
    config["busy_timeout"] = _EDIT_WAIT_SECONDS
    updates = [[read(update) for update in superstep] for superstep in supersteps]
    return wire.show_address(await graph.abulk_update_state(config, updates, context=config["context"]))


ROUTES = {
    "GET /threads/{thread_id}/state": get,
    "GET /threads/{thread_id}/state/{checkpoint_id}": get,
    "POST /threads/{thread_id}/state/checkpoint": get_at_checkpoint,
    "POST /threads/{thread_id}/state": update,
    "POST /threads/{thread_id}/history": history,
    "GET /threads/{thread_id}/history": history,
}
