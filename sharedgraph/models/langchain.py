"""The border with LangChain, loaded only in a program that uses LangChain's models or tools.

Importing it lets those models take sharedgraph's messages, and stream their tokens from inside a node.
"""

from collections.abc import AsyncIterator, Callable
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage as BaseMessage
from langchain_core.messages import utils
from langchain_core.tracers.context import register_configure_hook

from sharedgraph import messages
from sharedgraph.concurrency.host import BLOCKING, Host, run_sync
from sharedgraph.engine.runtime import CURRENT_JOB
from sharedgraph.models.base import Audience, ChatModel
from sharedgraph.models.chunks import AIMessageChunk, finished
from sharedgraph.models.hooks import ModelCall
from sharedgraph.models.signature import Signature

_CALLED_BY_US = "sharedgraph:border"


class LangChainModel(ChatModel):
    """A LangChain chat model behind `ChatModel`, so that hooks and the pairing of tool calls apply to it."""

    provider = "langchain"

    def __init__(self, model: Any) -> None:
        self.model = model
        self.model_name = getattr(model, "model_name", None) or getattr(model, "model", None)

    def generate(self, call: ModelCall) -> Any:
        return run_sync(self.generate_on(call, BLOCKING))

    async def generate_on(self, call: ModelCall, host: Host) -> Any:
        model, options, config = self.model, dict(call.options), {"tags": [_CALLED_BY_US]}
        if call.tools or call.output_schema:
            tools = call.tools or [call.output_schema or {}]
            given = [
                {"type": "function", "function": tool} if "parameters" in tool else tool for tool in tools
            ]
            model, options = model.bind_tools(given, **options), {}
        prompt = [_convert(message) for message in call.messages]
        if call.stream and host.is_async:
            return _pieces(model.astream(prompt, config, **options))
        if call.stream:
            return map(_piece, model.stream(prompt, config, **options))
        if host.is_async:
            return _reply(await model.ainvoke(prompt, config, **options))
        return _reply(model.invoke(prompt, config, **options))


def _reply(theirs: Any) -> messages.AIMessage:
    """LangChain repairs the JSON of a call that was cut off, and that must not be run."""
    fields = messages.to_message(theirs).fields()
    return finished(
        fields.pop("content"), fields.pop("tool_calls", []), fields.pop("response_metadata", {}), **fields
    )


def _piece(theirs: Any) -> AIMessageChunk:
    fields = messages.to_message(theirs).fields()
    if pieces := getattr(theirs, "tool_call_chunks", None):
        fields.update(tool_call_chunks=pieces, tool_calls=None, invalid_tool_calls=None)
    return AIMessageChunk(**fields)


async def _pieces(stream: AsyncIterator[Any]) -> AsyncIterator[AIMessageChunk]:
    async for theirs in stream:
        yield _piece(theirs)


def tool_function(tool: Any) -> Callable[..., Any]:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run  # type: ignore[no-any-return]


def tool_signature(tool: Any) -> Signature:
    return Signature(tool_function(tool), tool.name, tool.args_schema or tool.tool_call_schema)


class _Tokens(BaseCallbackHandler):
    """Passes on the tokens of a model that a node calls itself. The `tap_` methods make `invoke` stream."""

    run_inline = True

    def __init__(self) -> None:
        self._audiences: dict[UUID, Audience] = {}

    def get(self) -> "_Tokens | None":
        """LangChain asks this, as it would a context variable, whether a call has a handler."""
        job = CURRENT_JOB.get()
        return self if job and job.streams("messages") else None

    def on_chat_model_start(self, *_: Any, run_id: UUID, tags: Any = None, **__: Any) -> None:
        if _CALLED_BY_US not in (tags or ()):
            self._audiences[run_id] = Audience({"tags": tags or ()}, None)

    def on_llm_new_token(self, *_: Any, run_id: UUID, chunk: Any = None, **__: Any) -> None:
        if chunk and (audience := self._audiences.get(run_id)):
            audience.add(_piece(chunk.message))

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        audience = self._audiences.pop(run_id, None)
        if audience and audience.chunks:
            response.generations[0][0].message.id = audience.chunks[0].id

    def on_llm_error(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._audiences.pop(run_id, None)

    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def _convert(message: Any) -> BaseMessage:
    return _their_convert(message.model_dump() if isinstance(message, messages.BaseMessage) else message)


# LangChain has no way to register a message class. This changes only what it would otherwise refuse.
_their_convert, utils._convert_to_message = utils._convert_to_message, _convert
register_configure_hook(_Tokens(), inheritable=True)  # type: ignore[arg-type]
