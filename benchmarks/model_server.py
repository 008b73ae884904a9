"""Stands in for a chat completions server, as a transport for the OpenAI SDK's HTTP client.

It answers a user's message by calling a tool, and a tool's result with 200 tokens.
"""

import json
from itertools import count

import httpx2

URL = "http://model.invalid/v1"
MODEL = "support-model"
TOKENS = [f"word{index} " for index in range(200)]
ANSWER = "".join(TOKENS)

_USAGE = {"prompt_tokens": 900, "completion_tokens": 200, "total_tokens": 1100}
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": MODEL}
_call_numbers = count()


class _Events(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A response that arrives an event at a time."""

    def __init__(self, events):
        self._events = iter(events)  # As on a socket, what has been read is gone.

    def __iter__(self):
        yield from self._events

    async def __aiter__(self):
        for event in self._events:
            yield event


def _event(choices, **more):
    chunk = {**_HEAD, "object": "chat.completion.chunk", "choices": choices, **more}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def _events(deltas, reason):
    deltas = [{"role": "assistant", "content": ""}, *deltas]
    return [
        *[_event([{"index": 0, "delta": delta, "finish_reason": None}]) for delta in deltas],
        _event([{"index": 0, "delta": {}, "finish_reason": reason}]),
        _event([], usage=_USAGE),
        b"data: [DONE]\n\n",
    ]


def _whole(message, reason):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return httpx2.Response(
        200, json={**_HEAD, "object": "chat.completion", "choices": [choice], "usage": _USAGE}
    )


def _streamed(events):
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=_Events(events))


_ANSWER_EVENTS = _events([{"content": token} for token in TOKENS], "stop")


def _answer(request):
    body = request.content  # It is searched and not parsed, to keep the server's work out of the figures.
    streams = b'"stream":true' in body
    if body.startswith(b'"role":"tool"', body.rfind(b'"role":"')):
        return _streamed(_ANSWER_EVENTS) if streams else _whole({"content": ANSWER}, "stop")
    function = {"name": "find_order", "arguments": '{"reference": "A-17", "limit": 3}'}
    call = {"id": f"call_{next(_call_numbers)}", "type": "function", "function": function}
    if streams:
        return _streamed(_events([{"tool_calls": [{"index": 0, **call}]}], "tool_calls"))
    return _whole({"content": None, "tool_calls": [call]}, "tool_calls")


def client():
    return httpx2.Client(transport=httpx2.MockTransport(_answer))


def async_client():
    return httpx2.AsyncClient(transport=httpx2.MockTransport(_answer))
