"""The thread protocol: commands that start runs, and one stream that follows a thread across them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from starlette.responses import Response

from sharedgraph.runs.graph_call import open_interrupts
from sharedgraph.server.access import Filter
from sharedgraph.server.bodies import Json, Respond, RunCreate, Subscription, ThreadCommand
from sharedgraph.server.errors import as_refusal
from sharedgraph.server.lookup import assistant_of, find_thread, thread_if_any
from sharedgraph.server.request import ApiRequest, checked
from sharedgraph.server.responses import EVENT_STREAM, Stream
from sharedgraph.server.submitting import submit
from sharedgraph.server.thread_stream import read_run_events, seq_through

_LOOK_SECONDS = 60.0  # In case a wake-up was lost.
_ERRORS = {403: "permission_denied", 404: "invalid_argument", 422: "invalid_argument", 501: "not_supported"}
_UNSUPPORTED = ("subscription", "state", "agent", "input")


async def command(request: ApiRequest) -> Any:
    body = await request.body(ThreadCommand)
    thread_id = request.path["thread_id"]
    try:
        if body.method == "run.start":
            run = await _as_run(request, body.params)
        elif body.method == "input.respond":
            run = await _as_resume(request, body.params)
        else:
            error = "not_supported" if body.method.partition(".")[0] in _UNSUPPORTED else "unknown_command"
            return _failure(body, error, "This server takes the commands run.start and input.respond.")
        last_event = await request.blocking(request.service.saver.runs.last_event, thread_id)
        record = await submit(request, thread_id, run, thread_events=True)
    except Exception as error:
        refusal = as_refusal(error)
        return _failure(body, _ERRORS.get(refusal.status_code, "unknown_error"), refusal.detail)
    return {
        "type": "success",
        "id": body.id,
        "result": {"run_id": record.submission.id},
        # With this, the hook tells the new run's interrupts from those that are only replayed.
        "meta": {"thread_id": thread_id, "applied_through_seq": seq_through(last_event)},
    }


def _failure(body: ThreadCommand, error: str, message: str) -> Json:
    return {"type": "error", "id": body.id, "error": error, "message": message}


async def _as_run(request: ApiRequest, params: Json) -> RunCreate:
    """As on LangGraph's JS server, input to a thread that waits at an interrupt is its answer."""
    strategy = params.get("multitaskStrategy")  # The JS SDK's spelling.
    run = checked(RunCreate, {"multitask_strategy": strategy, **params, "if_not_exists": "create"})
    saver = request.service.saver
    thread_id = request.path["thread_id"]

    def is_asking() -> bool:
        return len(open_interrupts(saver, thread_id)) > 1 and saver.runs.head(thread_id) is None

    is_fork = "checkpoint_id" in run.config.configurable
    if run.input is not None and not is_fork and await request.blocking(is_asking):
        run.command = {"resume": run.input}
    return run


async def _as_resume(request: ApiRequest, params: Json) -> RunCreate:
    body = checked(Respond, {"responses": [params], **params})
    assistant = await assistant_of(request, await find_thread(request, "read"))
    resume = {answer.interrupt_id: answer.response for answer in body.responses}
    fields = {
        "assistant_id": assistant.id,
        "command": {"resume": resume, "update": body.update, "goto": body.goto},
        "config": params.get("config"),
        "metadata": params.get("metadata"),
    }
    return checked(RunCreate, fields)


async def events(request: ApiRequest) -> Response:
    wanted = await request.body(Subscription)
    thread_id = request.path["thread_id"]
    passes = await request.caller.authorize("threads", "read", {"thread_id": thread_id})
    await thread_if_any(request, thread_id, passes)
    return Stream(_follow_thread(request, thread_id, wanted, passes), EVENT_STREAM, request.service.closing)


async def _follow_thread(
    request: ApiRequest, thread_id: str, wanted: Subscription, passes: Filter
) -> AsyncGenerator[bytes, None]:
    runs = request.service.runs
    position = 0
    while True:
        record = await runs.wait_for_run(request.host, thread_id, position, _LOOK_SECONDS)
        if record is None:
            continue
        position = record.position
        # The thread may not have existed when the stream opened, and anyone may have made it since.
        thread = await thread_if_any(request, thread_id, passes)
        if thread and request.caller.owns_run(record) and "thread_events" in record.submission.details:
            async with aclosing(read_run_events(runs, record, wanted)) as parts:
                async for part in parts:
                    yield part


ROUTES = {
    "POST /threads/{thread_id}/commands": command,
    "POST /threads/{thread_id}/stream/events": events,
}
