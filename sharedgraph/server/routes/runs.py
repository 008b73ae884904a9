"""Runs: start one, stream it, wait for it, join it, list, cancel and delete."""

import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from starlette.responses import Response

from sharedgraph.control import Command
from sharedgraph.project.json_text import to_json
from sharedgraph.runs.failures import RunNotFoundError
from sharedgraph.runs.following import Follower
from sharedgraph.server.bodies import RunCancel, RunCreate, RunJoin, RunList
from sharedgraph.server.errors import HttpError
from sharedgraph.server.lookup import find_run, find_thread
from sharedgraph.server.request import ApiRequest
from sharedgraph.server.responses import EVENT_STREAM, JSON, Stream, json_response, selected, time_text
from sharedgraph.server.routes.state import read_state
from sharedgraph.server.run_stream import LAST_ID, failure_of, read_run
from sharedgraph.server.submitting import submit
from sharedgraph.storage.sql.run_records import Action, Request, RunRecord


async def create(request: ApiRequest) -> Response:
    body = await request.body(RunCreate)
    # This is how the thread protocol's hook queues a run, which it then reads on the thread's stream.
    thread_events = "thread_id" in request.path and not body.stream_mode
    record = await submit(request, request.path.get("thread_id"), body, thread_events)
    shown = {**_show(record), "kwargs": {"input": body.input, "command": body.command}}
    return json_response(shown, headers={"Content-Location": _address(record)})


async def stream(request: ApiRequest) -> Response:
    body = await request.body(RunCreate)
    record = await submit(request, request.path.get("thread_id"), body)
    parts = read_run(request.service.runs, record, after=0)
    return _following(request, record, parts, "stream?replay=true", body.on_disconnect == "cancel")


async def wait(request: ApiRequest) -> Response:
    body = await request.body(RunCreate)
    record = await submit(request, request.path.get("thread_id"), body)
    return _following(request, record, _result(request, record), "join", body.on_disconnect == "cancel")


async def join(request: ApiRequest) -> Response:
    query = request.query(RunJoin)
    _, record = await find_run(request, "read")
    cancels = await _may_cancel(request, query)
    return _following(request, record, _result(request, record), "join", cancels)


async def join_stream(request: ApiRequest) -> Response:
    query = request.query(RunJoin)
    _, record = await find_run(request, "read")
    last_id = request.http.headers.get("last-event-id")
    if last_id == LAST_ID:
        return Response(media_type=EVENT_STREAM)
    if not last_id:
        after = 0 if query.replay or not record.attempt else time.time_ns() // 1000
    elif last_id == "-1" or (last_id.isascii() and last_id.isdecimal() and len(last_id) < 19):
        after = max(int(last_id), 0)
    else:
        raise HttpError(422, "Last-Event-ID is the id of an event, or -1 for all events.")
    parts = read_run(request.service.runs, record, after, query.stream_mode)
    again = f"stream?{request.http.url.query}".removesuffix("?")
    return _following(request, record, parts, again, await _may_cancel(request, query))


async def _may_cancel(request: ApiRequest, query: RunJoin) -> bool:
    if query.cancel_on_disconnect:
        await find_run(request, "update", action="interrupt")
    return query.cancel_on_disconnect


def _following(
    request: ApiRequest, record: RunRecord, parts: AsyncGenerator[bytes, None], again: str, cancels: bool
) -> Stream:
    """A response that follows a run. `again` is the route under the run at which a client reconnects."""
    headers = {"Content-Location": _address(record), "Location": f"{_address(record)}/{again}"}
    media_type = JSON if again == "join" else EVENT_STREAM
    on_disconnect = partial(_cancel, request, record, "interrupt") if cancels else None
    return Stream(parts, media_type, request.service.closing, headers, on_disconnect)


async def _result(request: ApiRequest, record: RunRecord) -> AsyncGenerator[bytes, None]:
    try:
        follower = await _wait_for_end(request, record)
        if failure := failure_of(follower):
            yield to_json({"__error__": failure})
        elif follower.outcome and "assistant_id" in record.submission.details:
            yield follower.outcome
        else:
            yield to_json(await _latest_values(request, record.thread_id))
    except RunNotFoundError as error:
        yield to_json({"__error__": {"error": "RunNotFoundError", "message": str(error)}})


async def _latest_values(request: ApiRequest, thread_id: str) -> Any:
    """For a run that was cancelled, has expired, or was submitted without the server."""
    thread = await request.blocking(request.service.saver.listings.get, thread_id)
    if thread is None or not request.caller.owns_thread(thread.owner):
        raise RunNotFoundError("The run's thread has been deleted.")
    return (await read_state(request, thread))["values"]


async def _wait_for_end(request: ApiRequest, record: RunRecord) -> Follower:
    with request.service.runs.follow(record, request.host, after=None) as follower:
        await follower.read()
    return follower


async def cancel(request: ApiRequest) -> Response:
    query = request.query(RunCancel)
    _, record = await find_run(request, "update", action=query.action)
    await _cancel(request, record, query.action)
    if not query.wait:
        return Response(status_code=202)
    with suppress(RunNotFoundError):  # It has been rolled back.
        await _wait_for_end(request, record)
    return Response(status_code=204)


async def _cancel(request: ApiRequest, record: RunRecord, action: Action) -> None:
    service = request.service
    await service.runs.acancel(record, action)
    if head := await service.runs.anext_to_run(record.thread_id):
        service.worker.wake(head)


async def get(request: ApiRequest) -> Any:
    _, record = await find_run(request, "read")
    return await request.blocking(_show_with_input, request, record)


async def list_runs(request: ApiRequest) -> Any:
    query = request.query(RunList)
    thread = await find_thread(request, "read")

    def read() -> list[dict[str, Any]]:
        records = request.service.saver.runs.of_thread(
            thread.thread_id, query.status, query.limit, query.offset
        )
        own = filter(request.caller.owns_run, records)
        return [selected(_show_with_input(request, record), query.select) for record in own]

    return await request.blocking(read)


async def delete(request: ApiRequest) -> None:
    _, record = await find_run(request, "delete")
    if not record.ended:
        raise HttpError(409, "The run has not ended. Cancel it first.")
    await request.blocking(request.service.saver.runs.delete, record)


def _address(record: RunRecord) -> str:
    return f"/threads/{quote(record.thread_id, safe='')}/runs/{quote(record.submission.id, safe='')}"


def _show(record: RunRecord) -> dict[str, Any]:
    submission = record.submission
    return {
        "run_id": submission.id,
        "thread_id": submission.thread_id,
        "assistant_id": submission.details.get("assistant_id", submission.graph),
        "status": record.status,
        "metadata": submission.metadata,
        "multitask_strategy": submission.strategy,
        "kwargs": {},
        "created_at": time_text(record.created * 1000),
        "updated_at": time_text(record.updated * 1000),
    }


def _show_with_input(request: ApiRequest, record: RunRecord) -> dict[str, Any]:
    """A queue is shown by its inputs. The config and context are never shown: they may hold keys."""
    shown = _show(record)
    if not record.ended and (data := request.service.saver.runs.request(record.key)):
        input = Request.load(data).input
        shown["kwargs"] = {"command" if isinstance(input, Command) else "input": input}
    return shown


ROUTES = {
    "POST /threads/{thread_id}/runs/stream": stream,
    "POST /threads/{thread_id}/runs/wait": wait,
    "POST /threads/{thread_id}/runs": create,
    "GET /threads/{thread_id}/runs": list_runs,
    "GET /threads/{thread_id}/runs/{run_id}": get,
    "DELETE /threads/{thread_id}/runs/{run_id}": delete,
    "GET /threads/{thread_id}/runs/{run_id}/join": join,
    "GET /threads/{thread_id}/runs/{run_id}/stream": join_stream,
    "POST /threads/{thread_id}/runs/{run_id}/cancel": cancel,
    "POST /runs/stream": stream,
    "POST /runs/wait": wait,
    "POST /runs": create,
}
