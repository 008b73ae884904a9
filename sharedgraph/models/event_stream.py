"""Reads the server-sent events of a streamed reply, at a fraction of the cost of the SDKs' own streams.

The SDK still makes the request, with its retries and errors. It also reads any event that is not plain
data, so a failure that a server reports in the middle of a stream raises what the SDK would raise.
"""

import sys
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, suppress
from typing import Any

from pydantic_core import from_json  # orjson would turn a very long integer into a float.

_SECONDS_TO_END = 0.1
_CR = ord("\r")  # `in` finds a number several times as quickly as it finds bytes.
_LF = ord("\n")
_ERROR_LINES = b"event: error", b"event:error"


class EventStream:
    """The JSON events in a `response` that `client`, of the module `sdk`, has opened and not read."""

    def __init__(self, response: Any, sdk: Any, client: Any) -> None:
        self._response = response
        self._sdk = sdk
        self._client = client
        self._unfinished: list[bytes] = []
        self._after_cr = False
        self._is_done = False

    def __iter__(self) -> Iterator[Any]:
        with closing(self._response):
            for data in self._response.iter_bytes():
                yield from self._events_ending_in(data)
                if self._is_done:
                    return

    async def __aiter__(self) -> AsyncIterator[Any]:
        from anyio import move_on_after

        body = self._response.aiter_bytes()
        try:
            async for data in body:
                for event in self._events_ending_in(data):
                    yield event
                if self._is_done:
                    # The connection is used again only if the body's end is read. Some servers never send it.
                    with move_on_after(_SECONDS_TO_END):
                        await anext(body, None)
                    return
        finally:
            with suppress(*connection_errors(self._sdk)):  # They must not hide a cancellation.
                async with aclosing(body):
                    await self._response.aclose()

    def _events_ending_in(self, data: bytes) -> Iterator[Any]:
        if self._after_cr or _CR in data:
            data = self._with_plain_newlines(data)
        if _LF not in data:
            self._unfinished.append(data)
            return  # An image may be one line of megabytes, which must not be searched again and again.
        if self._unfinished:
            data = b"".join([*self._unfinished, data])
            self._unfinished = []
        events = data.removeprefix(BOM_UTF8).split(b"\n\n")
        if rest := events.pop():
            self._unfinished.append(rest)
        for event in events:
            before, _, text = event.partition(b"data:")
            is_error = False
            if before or _LF in text:  # It is more than one line of data.
                text, is_error = _read_lines(event)
            try:
                parsed = from_json(text)
            except ValueError:
                parsed = None
            if type(parsed) is dict and not (is_error or parsed.get("error")):
                yield parsed
            elif text.lstrip().startswith(b"[DONE]"):
                self._is_done = True
                return
            elif text or is_error:
                yield from self._read_by_sdk(event)

    def _with_plain_newlines(self, data: bytes) -> bytes:
        """A line may also end in CR or in CRLF, whose two bytes may arrive apart."""
        rest = data.removeprefix(b"\n") if self._after_cr else data
        self._after_cr = data.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _read_by_sdk(self, event: bytes) -> Any:
        whole = self._response
        alone = type(whole)(whole.status_code, content=event + b"\n\n", request=whole.request)
        alone.headers = whole.headers  # They name the request. Given earlier, they would have it unzipped.
        return self._sdk.Stream(cast_to=object, response=alone, client=self._client)


def _read_lines(event: bytes) -> tuple[bytes, bool]:
    """An event's data, and whether it is named as an error."""
    data = b""
    is_error = False
    for line in event.split(b"\n"):
        if line.startswith(b"data:"):
            data += line[5:]
        elif line in _ERROR_LINES:
            is_error = True
    return data, is_error


def connection_errors(sdk: Any) -> tuple[type[Exception], ...]:
    """What reading a response raises when its connection fails."""
    import anyio
    import httpx2

    httpx = sys.modules.get("httpx", httpx2)  # OpenAI's SDK takes its clients too.
    return sdk.APIConnectionError, httpx2.RequestError, httpx.RequestError, anyio.EndOfStream, OSError
