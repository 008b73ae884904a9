"""`ChatModel`: everything about calling a model that does not depend on which model it is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, overload

from sharedgraph.concurrency.host import BLOCKING, AsyncHost, Host, call_user, hand_over, run_sync
from sharedgraph.concurrency.stream import Stream
from sharedgraph.engine import (
    ModelCall,
    around,
    blocking_host,
    current_instruments,
)
from sharedgraph.errors import ConfigError, nearest
from sharedgraph.messages import AIMessage, to_message, to_messages
from sharedgraph.models.audience import Audience
from sharedgraph.models.chaining import ChainStep
from sharedgraph.models.chunks import join
from sharedgraph.models.errors import ModelError
from sharedgraph.models.inputs import Config, Prompt
from sharedgraph.models.pairing import calls_of, new_call_id, paired
from sharedgraph.models.structured import StructuredModel
from sharedgraph.models.tool_schemas import tool_schema
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.message_list import peek_messages
from sharedgraph.state.reducers import new_id

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from sharedgraph.models.options import CallOptions, RequestOptions
    from sharedgraph.program.config import RunnableConfig
T = TypeVar("T")
Method: TypeAlias = Literal["function_calling", "json_schema"]

_END: Any = object()


class ChatModel(ChainStep, ABC):
    """A chat model. A subclass needs only `generate`.

    class Echo(ChatModel):
        def generate(self, call):
            return f"You said: {call.messages[-1].text}"
    """

    provider = "custom"
    model_name: str | None = None
    structured_method: Method = "function_calling"
    _runs_users_code = True

    @abstractmethod
    def generate(self, call: ModelCall) -> Any:
        """Return an `AIMessage` or text, or yield `AIMessageChunk`s or text. It may be `async`."""

    async def generate_on(self, call: ModelCall, host: Host) -> Any:
        """Get what `generate` gives. A model with both a sync and an async client picks one here."""
        return await call_user(host, f"The model {type(self).__name__}", self.generate, call)

    def invoke(self, input: Prompt, config: Config = None, **options: Unpack[CallOptions]) -> AIMessage:
        """Return the reply to some text or messages. In a graph, its tokens go to the `messages` stream."""
        return run_sync(self.run_on(blocking_host(), input, config, options))

    async def ainvoke(
        self, input: Prompt, config: Config = None, **options: Unpack[CallOptions]
    ) -> AIMessage:
        """`invoke` on the running event loop."""
        return await self.run_on(AsyncHost(), input, config, options)

    def stream(
        self, input: Prompt, config: Config = None, **options: Unpack[CallOptions]
    ) -> Generator[Any, None, None]:
        """Yield the reply as `AIMessageChunk`s, or as one `AIMessage` if the model does not stream."""
        stream = Stream()
        return stream.iterate(lambda _: self.run_on(blocking_host(), input, config, options, stream))

    def astream(
        self, input: Prompt, config: Config = None, **options: Unpack[CallOptions]
    ) -> AsyncGenerator[Any, None]:
        """`stream` on the running event loop."""
        stream = Stream()
        return stream.aiterate(lambda host: self.run_on(host, input, config, options, stream))

    def bind(self, **options: Unpack[CallOptions]) -> ChatModel:
        """The same model, with these options on every call."""
        return _Bound(self, options, {})

    def with_config(self, config: Config = None, **keys: Unpack[RunnableConfig]) -> ChatModel:
        """The same model, with `tags` and `metadata` for the `messages` stream. "nostream" keeps it out."""
        return _Bound(self, {}, {**(config or {}), **keys})

    def bind_tools(
        self, tools: Iterable[Any], *, tool_choice: Any = None, **options: Unpack[RequestOptions]
    ) -> ChatModel:
        """The same model, offered these tools, functions, classes or `{"name", "description", "schema"}`.

        `tool_choice` is "auto", "any" (or "required"), "none" or the name of a tool.
        """
        schemas = [tool_schema(tool) for tool in tools]
        names = [schema["name"] for schema in schemas if "name" in schema]
        if len(set(names)) < len(names):
            raise ConfigError(f'Two tools are named "{max(names, key=names.count)}". Rename one.')
        if tool_choice is True or tool_choice == "required":
            tool_choice = "any"
        if isinstance(tool_choice, str) and tool_choice not in ("auto", "any", "none", *names):
            raise ConfigError(
                f'tool_choice is "auto", "any", "none" or the name of a tool, not "{tool_choice}". '
                + nearest(tool_choice, names)
            )
        return self.bind(tools=schemas, tool_choice=tool_choice or None, **options)

    @overload
    def with_structured_output(
        self,
        schema: type[T],
        *,
        method: Method | None = None,
        include_raw: Literal[False] = False,
        **options: Unpack[RequestOptions],
    ) -> StructuredModel[T]: ...
    @overload
    def with_structured_output(
        self,
        schema: Any,
        *,
        method: Method | None = None,
        include_raw: bool = False,
        **options: Unpack[RequestOptions],
    ) -> StructuredModel[Any]: ...
    def with_structured_output(
        self,
        schema: Any,
        *,
        method: Method | None = None,
        include_raw: bool = False,
        **options: Unpack[RequestOptions],
    ) -> StructuredModel[Any]:
        """A model whose replies are instances of a pydantic model, dataclass, `TypedDict` or JSON schema.

        With `include_raw`, a reply is `{"raw", "parsed", "parsing_error"}` and a misfit does not raise.
        """
        return StructuredModel(self.bind(**options), schema, method or self.structured_method, include_raw)

    async def run_on(
        self,
        host: Host,
        input: Prompt,
        config: Config,
        options: Mapping[str, Any],
        stream: Stream | None = None,
        borrowed: bool = False,
    ) -> AIMessage:
        """The body of every call. `stream` takes the chunks of `stream` and `astream`.

        A `borrowed` input may hold the state's own messages, so whoever might edit them gets copies.
        """
        options = {name: value for name, value in options.items() if value is not None}
        tools, schema = options.pop("tools", ()), options.pop("output_schema", None)
        output_tools = options.pop("output_tools", ())
        audience = Audience(config or {}, stream)
        instruments = current_instruments()
        peeked = peek_messages(input)
        messages = paired(to_messages(peeked))
        may_be_edited = self._runs_users_code or any(each.edits_messages for each in instruments)
        if may_be_edited and (borrowed or peeked is not input):
            messages = copy_value(messages)
        call = ModelCall(self, messages, tools, options, schema, audience.listens)
        call.output_tools = output_tools
        if not instruments:
            return await _reply(host, call, audience)
        label_call(call, config or {})
        audience.admit(instruments, call)
        with around(instruments, lambda each: each.model(call)):
            reply = call.reply = await _reply(host, call, audience)
        return reply


def label_call(call: ModelCall, config: Mapping[str, Any]) -> None:
    """Give a call what its config and its model say of it, under LangChain's keys."""
    model = call.model
    call.name = config.get("run_name")
    call.tags = config.get("tags", ())
    call.metadata = {
        **config.get("metadata", {}),
        "ls_provider": model.provider,
        "ls_model_name": model.model_name,
        "ls_model_type": "chat",
    }


async def _reply(host: Host, call: ModelCall, audience: Audience) -> AIMessage:
    output = call.reply or await call.model.generate_on(call, host)
    if not isinstance(output, AIMessage) and isinstance(output, (Iterator, AsyncIterator)):
        await _relay(host, call.model, output, audience)
        return _identified(join(audience.pieces, audience.reply_id))
    reply = AIMessage(output) if isinstance(output, str) else output and to_message(output)
    if not isinstance(reply, AIMessage):
        raise ModelError(f"{type(call.model).__name__} must reply with an AIMessage or text, not {output!r}.")
    # A model may hand out one object twice, and `add_messages` would take the second for an edit.
    reply = _identified(reply.model_copy())
    audience.add_whole(reply)
    if audience.stream:
        await hand_over()
    return reply


async def _relay(host: Host, model: ChatModel, pieces: Any, audience: Audience) -> None:
    """Pass each piece on. Only the caller of `stream` needs this body to stop between two."""
    if type(pieces) is type(iter([])):
        host = BLOCKING  # They are all there, so taking one cannot block an event loop.
    if isinstance(pieces, Iterator) and not audience.stream:
        await host.thread(partial(audience.add_all, pieces))
        return
    label = f"The model {type(model).__name__}"

    def take() -> Awaitable[Any]:
        if isinstance(pieces, Iterator):
            return host.thread(partial(next, pieces, _END))
        return host.wait_for(anext(pieces, _END), label)

    try:
        if isinstance(pieces, AsyncIterator) and host.is_async and not audience.stream:
            async for piece in pieces:
                audience.add(piece)
            return
        while (piece := await take()) is not _END:
            audience.add(piece)
            if audience.stream:
                await hand_over()
    finally:
        if isinstance(pieces, AsyncGenerator) and host.loop:
            await host.wait_for(pieces.aclose(), label)
        elif isinstance(pieces, Generator) and not pieces.gi_running:  # type: ignore[attr-defined]
            pieces.close()


class _Bound(ChatModel):
    """A model with defaults for its calls. It is no copy, so a model that keeps count has one count."""

    def __init__(self, model: ChatModel, options: Mapping[str, Any], config: Mapping[str, Any]) -> None:
        self._model = model
        self._options = options
        self._config = config
        self.provider = model.provider
        self.model_name = model.model_name
        self.structured_method = model.structured_method

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_model"), name)

    def generate(self, call: ModelCall) -> Any:
        return self._model.generate(call)

    async def run_on(
        self,
        host: Host,
        input: Prompt,
        config: Config,
        options: Mapping[str, Any],
        stream: Stream | None = None,
        borrowed: bool = False,
    ) -> AIMessage:
        if self._config:
            config = config or {}
            tags = [*self._config.get("tags", ()), *config.get("tags", ())]
            metadata = {**self._config.get("metadata", {}), **config.get("metadata", {})}
            config = {**self._config, **config, "tags": tags, "metadata": metadata}
        return await self._model.run_on(host, input, config, {**self._options, **options}, stream, borrowed)


def _identified(reply: AIMessage) -> AIMessage:
    """Give the reply and each of its calls an id of its own, as not every server does."""
    reply.id = reply.id or new_id()
    seen = set()
    for call in calls_of(reply):
        if not call.get("id") or call["id"] in seen:
            call["id"] = new_call_id()
        seen.add(call["id"])
    return reply
