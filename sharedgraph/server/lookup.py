"""Finds what a request names. Routes reach threads, runs and assistants only through here.

What is missing, another user's, or hidden by a handler's filter gives the same 404.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sharedgraph.server.access import Filter
from sharedgraph.server.errors import HttpError, not_found
from sharedgraph.server.request import ApiRequest
from sharedgraph.storage.sql.assistants import Assistant
from sharedgraph.storage.sql.listings import ListedThread
from sharedgraph.storage.sql.run_records import RunRecord


async def find_thread(request: ApiRequest, action: str, value: dict[str, Any] | None = None) -> ListedThread:
    """The thread in the path, for a caller who may do `action` to it. The handler may edit `value`."""
    value = {} if value is None else value
    value["thread_id"] = thread_id = request.path["thread_id"]
    passes = await request.caller.authorize("threads", action, value)
    thread = await thread_if_any(request, thread_id, passes)
    if thread is None:
        raise not_found("thread", thread_id)
    return thread


async def thread_if_any(request: ApiRequest, thread_id: str, passes: Filter) -> ListedThread | None:
    """The caller's thread, or None if nobody has one with this id."""
    thread = await request.blocking(request.service.saver.listings.get, thread_id)
    if thread and not is_visible(request, thread, passes):
        raise not_found("thread", thread_id)
    return thread


def is_visible(request: ApiRequest, thread: ListedThread, passes: Filter) -> bool:
    return request.caller.owns_thread(thread.owner) and passes(thread.listing.metadata)


def with_graph(request: ApiRequest, thread: ListedThread) -> ListedThread:
    """The thread, whose metadata names a graph even if it was saved without the server. This may block."""
    service = request.service
    metadata = thread.listing.metadata
    if not thread.saved or "graph_id" in metadata:
        return thread
    name = service.graph_that_fits(thread.thread_id)
    metadata = {"graph_id": name, "assistant_id": service.default_assistants[name].id, **metadata}
    return thread._replace(listing=replace(thread.listing, metadata=metadata))


async def find_run(request: ApiRequest, action: str, /, **value: Any) -> tuple[ListedThread, RunRecord]:
    run_id = request.path["run_id"]
    thread = await find_thread(request, action, {**value, "run_id": run_id, "metadata": {}})
    record = await request.service.runs.aget(run_id)
    if record is None or record.thread_id != thread.thread_id or not request.caller.owns_run(record):
        raise not_found("run", run_id)
    return thread, record


def is_common(assistant: Assistant) -> bool:
    """Whether all users may read and run it. No authenticated client can make such an assistant."""
    return assistant.user is None and assistant.current.metadata.get("created_by") == "system"


async def find_assistant(
    request: ApiRequest, id: str, action: str, value: dict[str, Any] | None = None
) -> Assistant:
    """The assistant with this id or graph's name, for a caller who may do `action` to it."""
    service = request.service
    value = {"metadata": {}} if value is None else value
    value["assistant_id"] = id
    passes = await request.caller.authorize("assistants", action, value)
    default = service.default_assistant(id)
    if default and action != "read":
        raise HttpError(403, "A graph's default assistant cannot be changed. Create another.")
    assistant = default or await request.blocking(service.saver.assistants.get, id)
    if assistant and action == "read" and is_common(assistant):
        return assistant
    if assistant and request.caller.owns_assistant(assistant) and passes(assistant.current.metadata):
        return assistant
    raise not_found("assistant", id)


async def assistant_to_run(request: ApiRequest, id: str) -> Assistant:
    """A graph can be run by its name even where a handler keeps clients away from assistants."""
    assistant = request.service.default_assistant(id) or await find_assistant(request, id, "read")
    check_graph(request, assistant.current.graph_id)
    return assistant


async def assistant_of(request: ApiRequest, thread: ListedThread) -> Assistant:
    """The assistant that last ran on a thread, or else its graph's. A client can set that metadata."""
    service = request.service
    metadata = thread.listing.metadata
    with suppress(HttpError):
        if isinstance(metadata.get("assistant_id"), str):
            return await assistant_to_run(request, metadata["assistant_id"])
    name = metadata.get("graph_id")
    if isinstance(name, str) and name in service.runners:
        return service.default_assistants[name]
    if not thread.saved and len(service.runners) > 1:
        raise HttpError(
            409, 'This thread has no graph yet. Run one, or name it in the metadata as "graph_id".'
        )
    return service.default_assistants[await request.blocking(service.graph_that_fits, thread.thread_id)]


def check_graph(request: ApiRequest, name: str) -> None:
    if name not in request.service.runners:
        raise not_found("graph", name)


def contains(value: Any, wanted: Any) -> bool:
    """Whether `value` has all that a search asks for, at any depth."""
    if isinstance(wanted, dict) and isinstance(value, Mapping):
        return all(key in value and contains(value[key], item) for key, item in wanted.items())
    if isinstance(wanted, list) and isinstance(value, list):
        return all(any(contains(each, item) for each in value) for item in wanted)
    return bool(value == wanted)
