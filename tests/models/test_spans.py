"""What a trace says of a model call."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sharedgraph import ChatModel, enable_tracing
from tests.models.wire import MODELS, Reply


@pytest.fixture
def spans(monkeypatch):
    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # Anthropic's SDK traces to the global one.
    with enable_tracing():
        yield lambda: [span.attributes for span in exporter.get_finished_spans()]


@pytest.mark.parametrize("kind", MODELS)
def test_a_call_has_one_span_with_the_providers_id(server, spans, kind, streaming):
    server.replies = [Reply("ok")]
    server.model(kind, streaming=streaming).invoke("hi")
    [span] = spans()
    assert (span["gen_ai.response.id"], span["gen_ai.usage.input_tokens"]) == ("same-every-time", 10)


def test_a_model_that_passes_on_a_reply_does_not_count_its_tokens_again(server, spans, through):
    class Router(ChatModel):
        def generate(self, call):
            return server.model("completions").invoke(call.messages)

    server.replies = [Reply("ok")]
    through(Router()).invoke("hi")
    assert [span.get("gen_ai.usage.input_tokens") for span in spans()] == [10, None]
