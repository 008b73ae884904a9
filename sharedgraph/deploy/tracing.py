"""OpenTelemetry spans for runs, nodes, model calls and tool calls, named by the GenAI conventions (1.41)."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from sharedgraph.control import START
from sharedgraph.engine import (
    Instrument,
    ModelCall,
    Paused,
    RunView,
    TaskView,
    ToolCall,
    current_context,
    watching,
    without_secrets,
)
from sharedgraph.errors import MissingExtraError
from sharedgraph.messages import AIMessage, BaseMessage, ToolMessage
from sharedgraph.scope import id_text

try:
    from opentelemetry import context, propagate, trace
    from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider
except ImportError as error:
    raise MissingExtraError('Tracing needs OpenTelemetry. Run: pip install "sharedgraph[otel]"') from error

_SETTINGS = ("max_tokens", "temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")
_ROLES = {"human": "user", "ai": "assistant"}
_PROVIDERS = {
    "azure_openai": "azure.ai.openai",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
}
# The ids of the replies that calls inside the current model call have had.
_INNER_REPLIES: ContextVar[set[str | None] | None] = ContextVar("sharedgraph_inner_replies", default=None)

_enabled = ExitStack()  # The tracing that is on, if any.


def enable_tracing(tracer_provider: TracerProvider | None = None, *, content: bool = False) -> ExitStack:
    """Make spans for every graph, model and tool in this process, by default on the global provider.

    Only with `content` do they hold messages, tools' arguments and results, and the text of errors.
    Tracing lasts until the next call, or until the result is closed or its `with` block ends.
    """
    _enabled.close()
    tracer = trace.get_tracer("sharedgraph", tracer_provider=tracer_provider)
    until = ExitStack()
    until.enter_context(watching(_Tracing(tracer, content)))
    _enabled.push(until)
    return until


class _Tracing(Instrument):
    edits_messages = False

    def __init__(self, tracer: trace.Tracer, content: bool) -> None:
        self._tracer, self._content = tracer, content

    @contextmanager
    def _span(
        self, name: str, attributes: dict[str, Any], kind: SpanKind = SpanKind.INTERNAL
    ) -> Iterator[Span]:
        span = self._tracer.start_span(name, kind=kind, attributes=_given(attributes))
        token = context.attach(trace.set_span_in_context(span))
        try:
            yield span
        except Paused:
            span.set_attribute("sharedgraph.paused", True)
            raise
        except Exception as error:
            # An exception's text often quotes the data that caused it.
            cls = type(error)
            span.set_attribute("error.type", f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins."))
            safe = without_secrets(error)
            span.set_status(StatusCode.ERROR, str(safe) if self._content else None)
            if self._content:
                span.record_exception(safe)
            raise
        finally:
            context.detach(token)
            span.end()

    def run(self, run: RunView) -> AbstractContextManager[object]:
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": run.program.name,
            "gen_ai.conversation.id": _conversation(run.config),
            "sharedgraph.run.id": id_text(run.config.get("run_id")),
        }
        return self._span(f"invoke_workflow {run.program.name}", attributes)

    def task(self, task: TaskView) -> AbstractContextManager[object]:
        if task.is_subtask or task.node.name == START:
            return nullcontext()  # A sub-task shows as the tool call that it makes.
        attributes = {"sharedgraph.node.name": task.node.name, "sharedgraph.step": task.step}
        return self._span(f"node {task.node.name}", attributes)

    @contextmanager
    def model(self, call: ModelCall) -> Iterator[None]:
        model = call.model
        node = current_context()
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(model.provider, model.provider),
            "gen_ai.request.model": model.model_name,
            "gen_ai.conversation.id": node and _conversation(node.call_config),
            **{f"gen_ai.request.{name}": call.options.get(name) for name in _SETTINGS},
        }
        with self._span(f"chat {model.model_name or ''}".strip(), attributes, SpanKind.CLIENT) as span:
            content = self._content and span.is_recording()
            if content:
                span.set_attribute("gen_ai.input.messages", _json([_message(m) for m in call.messages]))
            inner: set[str | None] = set()
            token = _INNER_REPLIES.set(inner)
            try:
                yield
            finally:
                _INNER_REPLIES.reset(token)
            assert call.reply
            if (siblings := _INNER_REPLIES.get()) is not None:
                siblings.add(call.reply.id)
            usage = call.reply.usage_metadata or {}
            if call.reply.id in inner:
                usage = {}  # This model passes on the reply of another, whose span has counted its tokens.
            metadata = call.reply.response_metadata
            reason = metadata.get("finish_reason")
            outcome = {
                "gen_ai.response.id": metadata.get("id") or call.reply.id,
                "gen_ai.response.model": metadata.get("model_name"),
                "gen_ai.response.finish_reasons": reason and [reason],
                "gen_ai.usage.input_tokens": usage.get("input_tokens"),
                "gen_ai.usage.output_tokens": usage.get("output_tokens"),
            }
            if content:
                reply = {**_message(call.reply), "finish_reason": reason or "stop"}
                outcome["gen_ai.output.messages"] = _json([reply])
            span.set_attributes(_given(outcome))

    @contextmanager
    def tool(self, call: ToolCall) -> Iterator[None]:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call.id,
        }
        with self._span(f"execute_tool {call.name}", attributes) as span:
            content = self._content and span.is_recording()
            if content:
                span.set_attribute("gen_ai.tool.call.arguments", _json(call.args))
            yield
            if content:
                span.set_attribute(
                    "gen_ai.tool.call.result", _json(getattr(call.result, "content", call.result))
                )

    @contextmanager
    def sending(self, name: str, carrier: dict[str, str]) -> Iterator[None]:
        attributes = {
            "messaging.system": "celery",
            "messaging.operation.name": "send",
            "messaging.operation.type": "send",
        }
        with self._span(f"send {name}", attributes, SpanKind.PRODUCER):
            propagate.inject(carrier)
            yield

    @contextmanager
    def receiving(self, carrier: Mapping[str, str]) -> Iterator[None]:
        token = context.attach(propagate.extract(carrier, context.get_current()))
        try:
            yield
        finally:
            context.detach(token)


def _given(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _conversation(config: Mapping[str, Any]) -> str | None:
    return id_text(config.get("configurable", {}).get("thread_id"))


def _json(value: Any) -> str:
    """Unlike orjson, this takes the huge integers and lone surrogates that a model can send."""
    return json.dumps(value, default=str, skipkeys=True)


def _message(message: BaseMessage) -> dict[str, Any]:
    parts: list[dict[str, Any]] = [{"type": "text", "content": message.text}] if message.text else []
    if isinstance(message, ToolMessage):
        parts = [{"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}]
    elif isinstance(message, AIMessage):
        parts += [
            {"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": call["args"]}
            for call in vars(message).get("tool_calls", ())  # The attribute would add an empty list.
        ]
    return {"role": _ROLES.get(message.type, message.type), "parts": parts}
