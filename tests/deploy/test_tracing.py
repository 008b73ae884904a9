import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from sharedgraph import (
    AIMessage,
    MemorySaver,
    MessagesState,
    ScriptedModel,
    create_agent,
    enable_tracing,
    interrupt,
    tool,
)
from tests.support import chain, side_by_side, thread


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter, caplog):
    made = TracerProvider()
    made.add_span_processor(SimpleSpanProcessor(exporter))
    yield made
    assert not caplog.get_records("call")  # OpenTelemetry logs a bad attribute or a misplaced context.


@tool
def weather(city: str) -> str:
    """Look up the weather."""
    return "secret sun"


def agent():
    calls = [{"name": "weather", "args": {"city": "secret city"}, "id": id} for id in "ab"]
    answer = AIMessage(
        "secret answer",
        usage_metadata={"input_tokens": 7, "output_tokens": 2, "total_tokens": 9},
        response_metadata={"finish_reason": "stop", "model_name": "scripted-1"},
    )
    model = ScriptedModel([AIMessage(tool_calls=calls), answer]).bind(temperature=0.5)
    return create_agent(model, [weather], checkpointer=MemorySaver(), name="helper")


def paths(exporter):
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}

    def path(span):
        return f"{path(spans[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return sorted(map(path, spans.values()))


def named(exporter, name):
    return [span for span in exporter.get_finished_spans() if span.name == name][-1]


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_spans_nest_follow_the_conventions_and_hold_no_text(provider, exporter, through, mode):
    with enable_tracing(provider):
        through(agent()).invoke({"messages": "secret question"}, thread(key="secret"), stream_mode=mode)
    model, tools = "invoke_workflow helper > node model", "invoke_workflow helper > node tools"
    below = [model, f"{model} > chat scripted", f"{tools} > execute_tool weather"]
    assert paths(exporter) == sorted(["invoke_workflow helper", tools, *below * 2])
    chat = dict(named(exporter, "chat scripted").attributes)
    assert chat.pop("gen_ai.response.id")
    assert chat == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "scripted",
        "gen_ai.conversation.id": "t",
        "gen_ai.request.model": "scripted",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.model": "scripted-1",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 7,
        "gen_ai.usage.output_tokens": 2,
    }
    assert "secret" not in "".join(span.to_json() for span in exporter.get_finished_spans())


def test_content_is_recorded_on_request(provider, exporter):
    with enable_tracing(provider, content=True):
        agent().invoke({"messages": "secret question"}, thread())
    chat, call = (
        named(exporter, "chat scripted").attributes,
        named(exporter, "execute_tool weather").attributes,
    )
    asked, calling, result, _ = json.loads(chat["gen_ai.input.messages"])
    assert asked == {"role": "user", "parts": [{"type": "text", "content": "secret question"}]}
    assert calling["parts"][0] == {
        "type": "tool_call",
        "id": "a",
        "name": "weather",
        "arguments": {"city": "secret city"},
    }
    assert result == {
        "role": "tool",
        "parts": [{"type": "tool_call_response", "id": "a", "response": "secret sun"}],
    }
    assert json.loads(chat["gen_ai.output.messages"])[0]["parts"][0]["content"] == "secret answer"
    assert json.loads(call["gen_ai.tool.call.result"]) == "secret sun"
    used = {
        name
        for span in exporter.get_finished_spans()
        for name in span.attributes
        if name.startswith("gen_ai")
    }
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


@pytest.mark.parametrize("content", [False, True])
def test_a_failure_is_an_error_and_a_pause_is_not(provider, exporter, through, content):
    def fail(state):
        raise ValueError("secret")

    def ask(state):
        interrupt("Go on?")

    with enable_tracing(provider, content=content), pytest.raises(ValueError):
        through(side_by_side(MessagesState, ask, fail, checkpointer=MemorySaver())).invoke({}, thread())
    for name in ("node fail", "invoke_workflow graph"):
        span = named(exporter, name)
        assert (span.status.is_ok, span.attributes["error.type"]) == (False, "ValueError")
        assert ("secret" in span.to_json()) is content
    assert named(exporter, "node ask").status.is_ok
    assert named(exporter, "node ask").attributes["sharedgraph.paused"]


def test_a_stream_keeps_its_spans_from_its_reader_and_ends_them_when_closed(provider, exporter):
    def own(state):
        provider.get_tracer("app").start_span("query").end()

    with enable_tracing(provider):
        inner = chain(MessagesState, own, name="inner")
        stream = chain(MessagesState, ("sub", inner), own).stream({"messages": "hi"})
        next(stream)
        assert not trace.get_current_span().is_recording()
        stream.close()
    assert (
        paths(exporter)[-1] == "invoke_workflow graph > node sub > invoke_workflow inner > node own > query"
    )
    assert len(paths(exporter)) == 5


def test_enabling_twice_traces_once_and_closing_stops(provider, exporter):
    model = ScriptedModel(["a", "b"])
    with enable_tracing(provider), enable_tracing(provider):
        list(model.stream("hi"))
    model.invoke("hi")
    assert paths(exporter) == ["chat scripted"]
