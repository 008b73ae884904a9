"""A stream's bytes as servers and proxies really send them, against what the SDKs make of the same."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import httpx2
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sharedgraph import ChatAnthropic, ChatOpenAI
from tests.models.wire import Reply, sse

URL = "http://model.invalid"
DONE = "data: [DONE]\n\n"


class Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Gives its parts, and then fails the test if it is read on, or keeps an async reader waiting."""

    def __init__(self, parts):
        self.parts = parts
        self.is_closed = False

    def __iter__(self):
        yield from self.parts
        pytest.fail("The body was read past its last event.")

    async def __aiter__(self):
        for part in self.parts:
            yield part
        await asyncio.Event().wait()

    def close(self):
        self.is_closed = True

    async def aclose(self):
        self.close()


def model_that_gets(body, cls=ChatOpenAI):
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, stream=body))
    return cls(
        "m",
        base_url=URL,
        api_key="key",
        streaming=True,
        http_client=httpx2.Client(transport=transport),
        http_async_client=httpx2.AsyncClient(transport=transport),
    )


def event(text, reason=None):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": reason}]}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    texts=st.lists(st.sampled_from(["é\u2028", "data: [DONE]", "\r\n\n", "event: error"]), min_size=1),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    before=st.sampled_from(["", ": data: {}\n", ": waiting\n\n", "\n", "id: 7\nevent: message\n"]),
    after=st.sampled_from(["", "retry: 5\n"]),
    field=st.sampled_from(["data: ", "data:"]),
    indent=st.sampled_from([None, 1]),
    size=st.sampled_from([1, 2, 7, 10_000]),
)
def test_any_framing_of_the_events_gives_the_same_reply(texts, newline, before, after, field, indent, size):
    stream = ""
    for each in [*map(event, texts), event("", "stop")]:
        lines = json.dumps(each, indent=indent, ensure_ascii=False).split("\n")
        stream += before + "".join(f"{field}{line}\n" for line in lines) + after + "\n"
    data = (stream + DONE).replace("\n", newline).encode()
    body = Body([data[start : start + size] for start in range(0, len(data), size)])
    assert model_that_gets(body).invoke("hi").text == "".join(texts)


def test_a_reply_ends_at_its_last_event_although_the_server_stays(through):
    body = Body([(sse([event("Hi", "stop")]) + DONE).encode()])
    assert through(model_that_gets(body)).invoke("hi").text == "Hi"
    assert body.is_closed


@pytest.mark.parametrize("size", [1, 10_000])
def test_a_byte_order_mark_costs_no_token(size):
    data = (sse([event("Hi"), event("!", "stop")]) + DONE).encode("utf-8-sig")
    body = Body([data[start : start + size] for start in range(0, len(data), size)])
    assert model_that_gets(body).invoke("hi").text == "Hi!"


@pytest.mark.parametrize("sent", [b'event:error\ndata:{"message": "Too busy"}\n\n', b"event: error\n\n"])
def test_an_error_event_needs_no_spaces_and_no_data(sent, through):
    with pytest.raises(anthropic.APIStatusError):
        through(model_that_gets(Body([sent]), ChatAnthropic)).invoke("hi")


def test_json_that_only_python_reads_is_read(through):
    events = [event("\ud83d"), {**event("", "stop"), "logprob": float("-inf")}]
    assert through(model_that_gets(Body([(sse(events) + DONE).encode()]))).invoke("hi").text == "\ud83d"


@pytest.mark.parametrize(
    ("cls", "data", "expected"),
    [
        (ChatOpenAI, '{"error": {"message": "Too busy", "code": "busy"}}', openai.APIError),
        (ChatAnthropic, '{"error": {"message": "Too busy", "type": "busy"}}', anthropic.APIStatusError),
        (ChatAnthropic, '{"message": "Too busy"}', anthropic.APIStatusError),
        (ChatAnthropic, "Too busy", anthropic.APIStatusError),
    ],
)
def test_an_error_event_raises_the_sdks_error(cls, data, expected, through):
    body = Body([f"event: error\ndata: {data}\n\n".encode()])
    with pytest.raises(expected, match="Too busy") as caught:
        through(model_that_gets(body, cls)).invoke("hi")
    assert "Too busy" in str(caught.value.body) and body.is_closed


def test_a_reader_that_leaves_closes_the_response():
    bodies = [Body([sse([event("Hi")]).encode()]) for _ in range(3)]
    chunks = model_that_gets(bodies[0]).stream("hi")
    assert next(chunks).text == "Hi"
    chunks.close()

    async def leave():
        chunks = model_that_gets(bodies[1]).astream("hi")
        await anext(chunks)
        await chunks.aclose()
        chunks = model_that_gets(bodies[2]).astream("hi")
        await anext(chunks)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(chunks), 0.01)
        return [body.is_closed for body in bodies]

    assert asyncio.run(leave()) == [True, True, True]


def test_async_streams_share_a_connection(monkeypatch):
    monkeypatch.setattr("sharedgraph.models.event_stream._SECONDS_TO_END", 30)  # The machine may be busy.
    ports = set()

    class Chunked(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            ports.add(self.client_address[1])
            data = (sse(Reply("Hi").completions(request)[1]) + DONE).encode()
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data))

    async def ask_twice(url):
        async with httpx2.AsyncClient(trust_env=False) as client:
            model = ChatOpenAI("m", base_url=url, streaming=True, http_async_client=client)
            return [(await model.ainvoke("hi")).text for _ in range(2)]

    with ThreadingHTTPServer(("127.0.0.1", 0), Chunked) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        texts = asyncio.run(ask_twice(f"http://127.0.0.1:{server.server_port}"))
        server.shutdown()
    assert (texts, len(ports)) == (["Hi", "Hi"], 1)
