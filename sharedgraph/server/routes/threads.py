"""Threads: create, read, search, count, relabel, copy and delete."""

from collections.abc import AsyncIterator, Iterator
from itertools import islice
from operator import attrgetter, itemgetter
from typing import Any

import orjson

from sharedgraph.errors import SharedGraphError, StorageError
from sharedgraph.project.wire import to_json
from sharedgraph.server.access import Filter
from sharedgraph.server.bodies import ThreadCreate, ThreadPatch, ThreadSearch
from sharedgraph.server.configuring import Configured
from sharedgraph.server.errors import log, not_found, thread_taken
from sharedgraph.server.lookup import contains, find_thread, is_visible, with_graph
from sharedgraph.server.request import ApiRequest
from sharedgraph.server.responses import selected, time_text
from sharedgraph.server.routes.state import address_of, edit, graph_of
from sharedgraph.server.submitting import add_thread
from sharedgraph.state.reducers import new_id
from sharedgraph.storage.sql.listings import ListedThread

_FROM_STATE = frozenset({"values", "status", "interrupts"})
_BATCH = 50


class _Viewer:
    """Shows threads to one request. It makes each assistant's graph once."""

    def __init__(self, request: ApiRequest) -> None:
        self._request = request
        self._graphs: dict[bytes, Configured] = {}

    async def show(self, thread: ListedThread, with_state: bool = True) -> dict[str, Any]:
        if thread.saved and "graph_id" not in thread.listing.metadata:
            thread = await self._request.blocking(with_graph, self._request, thread)
        shown = {
            "thread_id": thread.thread_id,
            "created_at": time_text(thread.listing.created),
            "updated_at": time_text(thread.updated),
            "state_updated_at": time_text(thread.updated),
            "metadata": thread.listing.metadata,
            "status": "idle",
            "values": None,
            "interrupts": {},
        }
        if thread.saved and with_state:
            shown.update(await self._from_state(thread))
        if thread.busy:
            shown["status"] = "busy"
        elif thread.failed and not shown["interrupts"]:  # A bad answer leaves its question open.
            shown["status"] = "error"
        return shown

    async def _from_state(self, thread: ListedThread) -> dict[str, Any]:
        metadata = thread.listing.metadata
        key = to_json([metadata.get("assistant_id"), metadata["graph_id"]])
        if key not in self._graphs:
            self._graphs[key] = await graph_of(self._request, thread)
        graph, _, wire = self._graphs[key]
        try:
            state = await graph.aget_state(address_of(thread, {}))
        except StorageError:
            raise
        except SharedGraphError as error:  # One thread that cannot be read must not hide the others.
            log.warning("Thread %r cannot be read: %s", thread.thread_id, error)
            return {"status": "error"}
        status = "idle"
        if state.next:
            has_failed = any(task.error and task.result is None for task in state.tasks)
            status = "error" if has_failed and not state.interrupts else "interrupted"
        interrupts = {
            task.id: wire.show_interrupts(task.interrupts) for task in state.tasks if task.interrupts
        }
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
    found = []
    async for thread in _matching(request, body, viewer):
        found.append(thread)
        if len(found) >= end and body.sort_by not in ("thread_id", "status"):
            break
    descending = body.sort_order == "desc"
    if body.sort_by == "thread_id":
        found.sort(key=attrgetter("thread_id"), reverse=descending)
    elif body.sort_by == "status":
        statuses = [((await viewer.show(thread))["status"], thread) for thread in found]
        found = [thread for _, thread in sorted(statuses, key=itemgetter(0), reverse=descending)]
    with_state = not (body.select and _FROM_STATE.isdisjoint(body.select))
    return [
        selected(await viewer.show(thread, with_state), body.select) for thread in found[body.offset : end]
    ]


async def count(request: ApiRequest) -> Any:
    body = await request.body(ThreadSearch)
    return len([None async for _ in _matching(request, body, _Viewer(request))])


async def _matching(request: ApiRequest, body: ThreadSearch, viewer: _Viewer) -> AsyncIterator[ListedThread]:
    """The caller's threads that a search matches, by time. Only `status` and `values` need their state."""
    value = body.model_dump(include={"metadata", "values", "status", "ids", "limit", "offset"})
    passes = await request.caller.authorize("threads", "search", value)
    candidates = _candidates(request, body, value["metadata"] or {}, passes)
    while batch := await request.blocking(lambda: list(islice(candidates, _BATCH))):
        for thread in batch:
            if body.status and (body.status == "busy") != thread.busy:
                continue
            if body.status or body.values:
                shown = await viewer.show(thread)
                if body.status not in (None, shown["status"]):
                    continue
                if body.values and not contains(orjson.loads(to_json(shown["values"])), body.values):
                    continue
            yield thread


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
