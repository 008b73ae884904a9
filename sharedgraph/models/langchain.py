"""LangChain's models in a graph. This is loaded only in a program that has imported LangChain.

Importing it lets LangChain take sharedgraph's messages, find a node's config, and stream tokens from a node.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import ensure_config
from langchain_core.tracers.context import register_configure_hook

from sharedgraph import messages
from sharedgraph.concurrency.host import BLOCKING, Host, run_sync
from sharedgraph.engine import (
    Instrument,
    ModelCall,
    around,
    current_context,
    current_instruments,
    dispatch_custom_event,
)
from sharedgraph.messages import to_messages
from sharedgraph.models.audience import Audience
from sharedgraph.models.base import ChatModel
from sharedgraph.models.chunks import AIMessageChunk, finished
from sharedgraph.models.langchain_patches import install, to_langchain, to_langchain_config

# The tag of a call whose tokens a `ChatModel` already sends to the graph's stream.
STREAMED_BY_US = "sharedgraph:border"


class LangChainModel(ChatModel):
    """A LangChain chat model behind `ChatModel`, so that hooks and the pairing of tool calls apply to it."""

    provider = "langchain"

    def __init__(self, model: Any, config: Mapping[str, Any] | None = None) -> None:
        self.model = model
        self._config = to_langchain_config(config or {})
        self.model_name = getattr(model, "model_name", None) or getattr(model, "model", None)

    async def run_on(
        self, host: Host, input: Any, config: Any, *args: Any, **kwargs: Any
    ) -> messages.AIMessage:
        # A `ModelCall` has no config, so this call's own goes with the model.
        model = LangChainModel(self.model, config) if config else self
        return await ChatModel.run_on(model, host, input, config, *args, **kwargs)

    def generate(self, call: ModelCall) -> Any:
        return run_sync(self.generate_on(call, BLOCKING))

    async def generate_on(self, call: ModelCall, host: Host) -> Any:
        model = self.model
        options = dict(call.options)
        config = self._whole_config()
        if call.tools or call.output_schema:
            tools = [*call.tools, call.text_schema] if call.text_schema else call.tools
            given = [
                {"type": "function", "function": tool} if "parameters" in tool else tool for tool in tools
            ]
            model, options = model.bind_tools(given, **options), {}
        prompt = [to_langchain(message) for message in call.messages]
        if call.stream and host.is_async:
            return _pieces(model.astream(prompt, config, **options))
        if call.stream:
            return map(_piece, model.stream(prompt, config, **options))
        if host.is_async:
            return _reply(await model.ainvoke(prompt, config, **options))
        return _reply(model.invoke(prompt, config, **options))

    def _whole_config(self) -> dict[str, Any]:
        """This call's config over that of the node or chain around it."""
        around = ensure_config()
        tags = [*around["tags"], *self._config.get("tags", ()), STREAMED_BY_US]
        return {
            **self._config,
            "tags": list(dict.fromkeys(tags)),
            "metadata": {**around["metadata"], **self._config.get("metadata", {})},
        }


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


def _token_watchers() -> list[Instrument]:
    return [each for each in current_instruments() if each.wants_tokens]


class _Tokens(BaseCallbackHandler):
    """Passes on the tokens of a model that a node calls itself. The `tap_` methods make `invoke` stream."""

    run_inline = True

    def __init__(self) -> None:
        self._audiences: dict[UUID, Audience] = {}
        self._watched: dict[UUID, tuple[ModelCall, ExitStack]] = {}  # The calls that have events.

    def get(self) -> "_Tokens | None":
        """LangChain asks this, as it would a context variable, whether a call has a handler."""
        context = current_context()
        return self if context and (context.streams("messages") or _token_watchers()) else None

    def on_chat_model_start(
        self,
        serialized: Any,
        messages: Any,
        *,
        run_id: UUID,
        tags: Any = None,
        metadata: Any = None,
        **given: Any,
    ) -> None:
        if STREAMED_BY_US in (tags or ()):
            return
        audience = self._audiences[run_id] = Audience({"tags": tags or ()}, None)
        if instruments := _token_watchers():
            call = ModelCall(None, to_messages(messages[0]), (), {}, stream=True, tags=tags or ())
            call.name = given.get("name") or serialized.get("name")
            call.metadata = {
                name: value for name, value in (metadata or {}).items() if name.startswith("ls_")
            }
            audience.admit(instruments, call)
            blocks = ExitStack()
            blocks.enter_context(around(instruments, lambda each: each.model(call)))
            self._watched[run_id] = call, blocks

    def on_llm_new_token(self, *_: Any, run_id: UUID, chunk: Any = None, **__: Any) -> None:
        if chunk and (audience := self._audiences.get(run_id)):
            audience.add(_piece(chunk.message))

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        audience = self._audiences.pop(run_id, None)
        if audience and audience.reply_id:
            response.generations[0][0].message.id = audience.reply_id
        if run_id in self._watched:
            call, blocks = self._watched.pop(run_id)
            call.reply = _reply(response.generations[0][0].message)
            blocks.close()

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._audiences.pop(run_id, None)
        if run_id in self._watched:
            _call, blocks = self._watched.pop(run_id)
            blocks.__exit__(type(error), error, error.__traceback__)

    def on_custom_event(self, name: str, data: Any, **_: Any) -> None:
        dispatch_custom_event(name, data)

    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


install()
register_configure_hook(_Tokens(), inheritable=True)  # type: ignore[arg-type]
