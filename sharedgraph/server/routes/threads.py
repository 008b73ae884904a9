"""Threads: create, read, search, count, relabel, copy and delete."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any

import orjson

from sharedgraph.errors import SharedGraphError, StorageError
from sharedgraph.project.json_text import to_json
from sharedgraph.server.access import Filter
from sharedgraph.server.bodies import ThreadCreate, ThreadPatch, ThreadSearch
from sharedgraph.server.configuring import Configured
from sharedgraph.server.errors import log, not_found, thread_taken
from sharedgraph.server.lookup import contains, find_thread, is_visible, with_graph
from sharedgraph.server.request import ApiRequest
from sharedgraph.server.responses import selected, time_text
from sharedgraph.server.routes.state import edit, graph_of, reader_of
from sharedgraph.server.submitting import add_thread
from sharedgraph.state.reducers import new_id
from sharedgraph.storage.sql.database import chunks
from sharedgraph.storage.sql.listings import ListedThread
from sharedgraph.storage.sql.read_ahead import ReadAheadSaver

_FROM_STATE = frozenset({"values", "status", "interrupts"})
_BATCH = 50


class _Viewer:
    """Shows threads to one request. It makes each assistant's graph once."""

    def __init__(self, request: ApiRequest) -> None:
        self._request = request
        self._graphs: dict[bytes, Configured] = {}

    async def show(self, thread: ListedThread) -> dict[str, Any]:
        if thread.saved and "graph_id" not in thread.listing.metadata:
            thread = await self._request.blocking(with_graph, self._request, thread)
        [shown] = await self.show_all([thread])
        return shown

    async def show_all(self, threads: Sequence[ListedThread]) -> list[dict[str, Any]]:
        """Threads whose metadata names their graph, with their states. One job reads all of those."""
        if not any(thread.saved for thread in threads):
            return [_described(thread, {}) for thread in threads]
        graphs = {thread.thread_id: await self._graph_of(thread) for thread in threads if thread.saved}

        def read() -> list[dict[str, Any]]:
            saver = ReadAheadSaver(self._request.service.saver, graphs)
            return [
                _described(
                    thread, _from_state(thread, graphs[thread.thread_id], saver) if thread.saved else {}
                )
                for thread in threads
            ]

        return await self._request.blocking(read)

    async def _graph_of(self, thread: ListedThread) -> Configured:
        metadata = thread.listing.metadata
        key = to_json([metadata.get("assistant_id"), metadata["graph_id"]])
        if key not in self._graphs:
            self._graphs[key] = await graph_of(self._request, thread)
        return self._graphs[key]


def _described(thread: ListedThread, from_state: Mapping[str, Any]) -> dict[str, Any]:
    updated = time_text(thread.updated)
    shown = {
        "thread_id": thread.thread_id,
        "created_at": time_text(thread.listing.created),
        "updated_at": updated,
        "state_updated_at": updated,
        "metadata": thread.listing.metadata,
        "status": "idle",
        "values": None,
        "interrupts": {},
        **from_state,
    }
    if thread.busy:
        shown["status"] = "busy"
    elif thread.failed and not shown["interrupts"]:  # A bad answer leaves its question open.
        shown["status"] = "error"
    return shown


def _from_state(thread: ListedThread, configured: Configured, saver: ReadAheadSaver) -> dict[str, Any]:
    graph, _, wire = configured
    try:
        state = reader_of(graph.with_storage(checkpointer=saver), thread, {}).state(subgraphs=False)
    except StorageError:
        raise
    except SharedGraphError as error:  # One thread that cannot be read must not hide the others.
        log.warning("Thread %r cannot be read: %s", thread.thread_id, error)
        return {"status": "error"}
    status = "idle"
    if state.next:
        has_failed = any(task.error and task.result is None for task in state.tasks)
        status = "error" if has_failed and not state.interrupts else "interrupted"
    interrupts = {task.id: wire.show_interrupts(task.interrupts) for task in state.tasks if task.interrupts}
    return {"values": wire.show_values(state.values), "status": status, "interrupts": interrupts}


async def _reread(request: ApiRequest, thread_id: str) -> ListedThread:
    thread = await request.blocking(request.service.saver.listings.get, thread_id)
    if thread is None or not request.caller.owns_thread(thread.owner):
        raise not_found("thread", thread_id)
    return thread


async def _show(request: ApiRequest, thread_id: str) -> dict[str, Any]:
    return await _Viewer(request).show(await _reread(request, thread_id))


async def create(request: ApiRequest) -> Any:
    body = await request.body(ThreadCreate)
    saver = request.service.saver
    thread_id = body.thread_id or new_id()
    value = {"thread_id": thread_id, "metadata": body.metadata, "if_exists": body.if_exists}
    passes = await request.caller.authorize("threads", "create", value)
    if not await add_thread(request, thread_id, value["metadata"], body.ttl.ttl):
        existing = await request.blocking(saver.listings.get, thread_id)
        if not (body.if_exists == "do_nothing" and existing and is_visible(request, existing, passes)):
            raise thread_taken(thread_id)
        request.path["thread_id"] = thread_id
        return await get(request)
    if body.supersteps:
        try:
            await edit(
                request, await _reread(request, thread_id), [each.updates for each in body.supersteps], {}
            )
        except Exception:
            await saver.adelete_thread(thread_id)
            raise
    return await _show(request, thread_id)


async def get(request: ApiRequest) -> Any:
    return await _Viewer(request).show(await find_thread(request, "read"))


async def patch(request: ApiRequest) -> Any:
    value = {"metadata": (await request.body(ThreadPatch)).metadata}
    thread = await find_thread(request, "update", value)
    await request.blocking(request.service.saver.listings.update_metadata, thread.listing, value["metadata"])
    return await _show(request, thread.thread_id)


async def delete(request: ApiRequest) -> None:
    thread = await find_thread(request, "delete")
    await request.service.saver.adelete_thread(thread.thread_id)


async def copy(request: ApiRequest) -> Any:
    source = await find_thread(request, "read")
    thread_id = new_id()
    value = {"thread_id": thread_id, "metadata": dict(source.listing.metadata), "if_exists": "raise"}
    await request.caller.authorize("threads", "create", value)
    await add_thread(request, thread_id, value["metadata"])
    if source.saved:
        await request.service.saver.acopy_thread(source.thread_id, thread_id)
    return await _show(request, thread_id)


async def search(request: ApiRequest) -> Any:
    body = await request.body(ThreadSearch)
    viewer = _Viewer(request)
    end = body.offset + body.limit
    found: list[ListedThread] = []
    async for batch in _matching(request, body, viewer):
        found += batch
        if len(found) >= end and body.sort_by not in ("thread_id", "status"):
            break
    descending = body.sort_order == "desc"
    if body.sort_by == "thread_id":
        found.sort(key=attrgetter("thread_id"), reverse=descending)
    elif body.sort_by == "status":
        statuses = {}
        for some in chunks(found, _BATCH):  # So that the states of all are never in memory at once.
            statuses.update({shown["thread_id"]: shown["status"] for shown in await viewer.show_all(some)})
        found.sort(key=lambda thread: statuses[thread.thread_id], reverse=descending)
    page = found[body.offset : end]
    if body.select and _FROM_STATE.isdisjoint(body.select):
        return [selected(_described(thread, {}), body.select) for thread in page]
    return [selected(shown, body.select) for shown in await viewer.show_all(page)]


async def count(request: ApiRequest) -> Any:
    body = await request.body(ThreadSearch)
    return sum([len(batch) async for batch in _matching(request, body, _Viewer(request))])


async def _matching(
    request: ApiRequest, body: ThreadSearch, viewer: _Viewer
) -> AsyncIterator[list[ListedThread]]:
    """The caller's threads that a search matches, by time. Only `status` and `values` need their state."""
    value = body.model_dump(include={"metadata", "values", "status", "ids", "limit", "offset"})
    passes = await request.caller.authorize("threads", "search", value)
    candidates = _candidates(request, body, value["metadata"] or {}, passes)
    has_more = True
    while has_more:
        batch = await request.blocking(lambda: list(islice(candidates, _BATCH)))
        has_more = len(batch) == _BATCH
        if body.status:
            batch = [thread for thread in batch if (body.status == "busy") == thread.busy]
        if body.status or body.values:
            pairs = zip(batch, await viewer.show_all(batch), strict=True)
            batch = [thread for thread, shown in pairs if _state_matches(body, shown)]
        yield batch


def _state_matches(body: ThreadSearch, shown: Mapping[str, Any]) -> bool:
    if body.status not in (None, shown["status"]):
        return False
    return not body.values or contains(orjson.loads(to_json(shown["values"])), body.values)


def _candidates(
    request: ApiRequest, body: ThreadSearch, metadata: dict[str, Any], passes: Filter
) -> Iterator[ListedThread]:
    for listed in request.service.saver.listings.search(
        request.caller.identity,
        metadata,
        body.ids,
        "created" if body.sort_by == "created_at" else "updated",
        body.sort_order == "desc",
    ):
        if is_visible(request, listed, passes) and not listed.listing.temporary:
            thread = with_graph(request, listed)
            if contains(thread.listing.metadata, metadata):
                yield thread


ROUTES = {
    "POST /threads": create,
    "POST /threads/search": search,
    "POST /threads/count": count,
    "GET /threads/{thread_id}": get,
    "PATCH /threads/{thread_id}": patch,
    "DELETE /threads/{thread_id}": delete,
    "POST /threads/{thread_id}/copy": copy,
}
