"""The two kinds of response: JSON, and a stream that lasts as long as a run or a reader does."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sharedgraph.project.json_text import to_json
from sharedgraph.server.errors import HttpError, as_refusal
from sharedgraph.storage.items import moment

HEARTBEAT_SECONDS = 5.0

EVENT_STREAM = "text/event-stream"
JSON = "application/json"
_HEARTBEATS = {EVENT_STREAM: b": heartbeat\n\n", JSON: b"\n"}


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, JSON)


def refusal_response(error: HttpError) -> Response:
    return json_response({"detail": error.detail}, error.status_code, error.headers)


def time_text(microseconds: int) -> str:
    return moment(microseconds).isoformat(timespec="microseconds")


def selected(fields: dict[str, Any], names: list[str] | None) -> dict[str, Any]:
    """Those of an object's fields that a request's `select` names."""
    return {name: fields[name] for name in names if name in fields} if names else fields


class Stream(Response):
    """A response that sends `parts` as they come, and a heartbeat while they do not.

    The next part is asked for only once the client has taken the last, so a slow reader piles nothing up.
    If `closing` is set or the parts fail, the response is broken off, which tells a client to reconnect.
    """

    def __init__(
        self,
        parts: AsyncGenerator[bytes, None],
        media_type: str,
        closing: asyncio.Event,
        headers: Mapping[str, str] | None = None,
        on_disconnect: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.status_code = 200
        self.media_type = media_type
        self.init_headers({**(headers or {}), "Cache-Control": "no-store", "X-Accel-Buffering": "no"})
        self._parts = parts
        self._heartbeat = _HEARTBEATS[media_type]
        self._closing = closing
        self._on_disconnect = on_disconnect
        self._is_sending = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        sending = asyncio.create_task(self._send_parts(send))
        hung_up = asyncio.create_task(_wait_for_disconnect(receive))
        tasks = [sending, hung_up, asyncio.create_task(self._closing.wait())]
        try:
            while True:
                done, _ = await asyncio.wait(
                    tasks, timeout=HEARTBEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                if done:
                    break
                if not self._is_sending:
                    await _send_part(send, self._heartbeat)
        finally:
            for task in tasks:
                task.cancel()
        if sending not in done:
            if hung_up in done and self._on_disconnect:
                await self._on_disconnect()
        elif isinstance(error := sending.exception(), Exception):
            as_refusal(error)  # It is too late to tell the client, but this logs it.
        else:
            await send({"type": "http.response.body"})

    async def _send_parts(self, send: Send) -> None:
        async with aclosing(self._parts) as parts:
            async for part in parts:
                self._is_sending = True
                await _send_part(send, part)
                self._is_sending = False


async def _send_part(send: Send, part: bytes) -> None:
    with suppress(OSError):  # The client has gone, and `receive` is about to say so.
        await send({"type": "http.response.body", "body": part, "more_body": True})


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
