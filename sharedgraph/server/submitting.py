"""Turns a request into a recorded run. All is checked first, so a request that is refused starts nothing."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from sharedgraph.control import Command
from sharedgraph.runs.graph_call import checked_call
from sharedgraph.server.access import Filter
from sharedgraph.server.bodies import RunCreate, ThreadCreate
from sharedgraph.server.configuring import Configured, configure, trusted_metadata
from sharedgraph.server.errors import HttpError, not_found, not_supported, thread_taken
from sharedgraph.server.lookup import assistant_to_run, thread_if_any
from sharedgraph.server.request import ApiRequest, checked
from sharedgraph.server.runner import Details
from sharedgraph.state.reducers import new_id
from sharedgraph.storage.sql.listings import Listing
from sharedgraph.storage.sql.run_records import RunRecord

KEEP_EVENTS_SECONDS = 120
LONGEST_QUEUE = 100

_RETRY_SECONDS = 5
_MINUTE = 60_000_000


async def submit(
    request: ApiRequest, thread_id: str | None, body: RunCreate, thread_events: bool = False
) -> RunRecord:
    """Record a run and wake a worker. Without a `thread_id` the run is stateless, on a thread of its own."""
    if body.webhook:
        raise not_supported("webhooks")
    assistant = await assistant_to_run(request, body.assistant_id)
    ids = {"thread_id": thread_id or new_id(), "run_id": new_id()}
    body, passes = await _authorize(request, body, {**ids, "assistant_id": assistant.id})
    thread = await thread_if_any(request, thread_id, passes) if thread_id else None
    if thread_id and thread is None and body.if_not_exists == "reject":
        raise not_found("thread", thread_id)

    configured = await configure(request, assistant, ids, body.config, body.context)
    request.caller.check_scope_keys(configured.graph.program)
    input = read_input(request, configured, body.input, body.command)
    graph_keys = {"graph_id": assistant.current.graph_id, "assistant_id": assistant.id}
    metadata = trusted_metadata(request, configured.wire, {**body.config.metadata, **body.metadata})
    config = _run_config(configured, body, {**metadata, **graph_keys})
    if thread is None:
        await request.blocking(_check_room_for_run, request)
        checked_call(configured.graph, config).check_owner({})
        is_temporary = thread_id is None and body.on_completion == "delete"
        await _create_thread(request, ids["thread_id"], graph_keys, is_temporary)

    details: Details = {
        "assistant_id": assistant.id,
        "stream_mode": list(body.stream_mode or ["values"]),
        "stream_subgraphs": body.stream_subgraphs,
        "thread_events": thread_events,
    }
    service = request.service

    def record_run() -> RunRecord:
        # In one job, or all the requests of a burst would pass the check before any had been counted.
        _check_room_for_run(request)
        return service.runs.submit(
            configured.graph,
            assistant.current.graph_id,
            input,
            config,
            strategy=body.multitask_strategy,
            delay=body.after_seconds,
            longest_queue=LONGEST_QUEUE,
            user=request.caller.identity,
            id=ids["run_id"],
            metadata=body.metadata,
            details=details,
            keep_events=KEEP_EVENTS_SECONDS,
            keep_record=True,
        )

    record = await request.blocking(record_run)
    if thread and any(thread.listing.metadata.get(key) != value for key, value in graph_keys.items()):
        await request.blocking(service.saver.listings.update_metadata, thread.listing, graph_keys)
    service.worker.wake(record)
    return record


def _check_room_for_run(request: ApiRequest) -> None:
    """Refuse a user who has too many runs that have not ended. It blocks."""
    user = request.caller.identity
    limit = request.service.max_user_runs
    if user is not None and request.service.saver.runs.count_unfinished(user) >= limit:
        detail = f"You have {limit:,} runs that have not ended, which is the limit. Wait, or cancel some."
        raise HttpError(429, detail, {"Retry-After": str(_RETRY_SECONDS)})


async def _authorize(
    request: ApiRequest, body: RunCreate, ids: Mapping[str, str]
) -> tuple[RunCreate, Filter]:
    """The body as the handler leaves it, and the filter that the thread must pass."""
    authorize = partial(request.caller.authorize, "threads", "create_run")
    if not request.caller.has_handler("threads", "create_run"):
        return body, await authorize({})
    kwargs = body.model_dump()
    value = {**kwargs, **ids, "kwargs": kwargs}
    passes = await authorize(value)
    edited = {
        name: value[name] for name in ("metadata", "multitask_strategy", "if_not_exists", "after_seconds")
    }
    return checked(RunCreate, {**value["kwargs"], **edited}), passes


def read_input(request: ApiRequest, configured: Configured, values: Any, command: Any) -> Any:
    """A run's input or an edit. A command wins, because front ends send an empty input beside one."""
    wire = configured.wire
    input = wire.read_command(command) if command else wire.read_update(values)
    update = input.update if isinstance(input, Command) else input
    request.caller.check_update(configured.graph.program, update)
    return input


def _run_config(configured: Configured, body: RunCreate, metadata: Mapping[str, Any]) -> dict[str, Any]:
    config = configured.config
    config["configurable"].update(configured.wire.read_address(body.address()))
    config["metadata"] = metadata
    config["durability"] = body.durability
    for name, nodes in ("interrupt_before", body.interrupt_before), ("interrupt_after", body.interrupt_after):
        config[name] = list(map(configured.wire.read_node, nodes)) if isinstance(nodes, list) else nodes
    return config


async def _create_thread(
    request: ApiRequest, thread_id: str, metadata: Mapping[str, Any], is_temporary: bool
) -> None:
    value = {"thread_id": thread_id, "metadata": dict(metadata), "if_exists": "do_nothing"}
    checked(ThreadCreate, value)  # An id in the path has the limits of one in a body.
    passes = await request.caller.authorize("threads", "create", value)
    minutes = KEEP_EVENTS_SECONDS / 60 if is_temporary else None
    is_added = await add_thread(request, thread_id, value["metadata"], minutes, is_temporary)
    # Another request may have been first, and may be another's.
    if not (is_added or await thread_if_any(request, thread_id, passes)):
        raise thread_taken(thread_id)


async def add_thread(
    request: ApiRequest,
    thread_id: str,
    metadata: Any,
    minutes: float | None = None,
    is_temporary: bool = False,
) -> bool:
    """List a thread as the caller's, and say whether its id was free. It lasts so many idle `minutes`."""
    service = request.service
    minutes = minutes or service.project.settings.checkpointer.ttl.default_ttl
    ttl = round(minutes * _MINUTE) if minutes else None
    listing = Listing(thread_id, metadata, request.caller.identity, ttl=ttl, temporary=is_temporary)

    def add() -> bool:
        # Shared entries outlive their thread, and must not pass to whoever takes its id next.
        if listing.user and _has_entries(request, thread_id):
            return False
        return service.saver.listings.add(listing, if_saved=False)

    return await request.blocking(add)


def _has_entries(request: ApiRequest, thread_id: str, keys: tuple[str, ...] = ()) -> bool:
    """Whether this thread has entries under any keys that the caller's runs could be scoped by."""
    store = request.service.store
    if "thread_id" in keys:
        return any(store.namespaces(("scoped", *keys), thread_id))
    labels = store.labels_after(("scoped", *keys))
    further = [key for key in labels if key not in keys and request.caller.may_be_scoped_by(key)]
    return any(_has_entries(request, thread_id, (*keys, key)) for key in further)
