"""Our models as LangChain's, so that a chain's parsers, streams and callbacks work with them."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, closing
from typing import Any

from langchain_core import messages as lc
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda

from sharedgraph.messages import AIMessage
from sharedgraph.models.base import ChatModel
from sharedgraph.models.chunks import AIMessageChunk, join
from sharedgraph.models.langchain import STREAMED_BY_US
from sharedgraph.models.langchain_patches import to_langchain


def as_runnable(step: Any, config: Mapping[str, Any]) -> Runnable[Any, Any]:
    """The `Runnable` for one use of a model, or of one with structured output, under a chain's config."""
    labels = {"tags": config.get("tags", []), "metadata": config.get("metadata", {})}
    if isinstance(step, ChatModel):
        model = step.with_config(labels)
        return _InChain(model=model, name=step.model_name or "ChatModel", tags=[STREAMED_BY_US])

    async def ainvoke(input: Any) -> Any:
        return await step.ainvoke(input, labels)

    return RunnableLambda(lambda input: step.invoke(input, labels), ainvoke, name="StructuredModel")


class _InChain(BaseChatModel):
    """A `ChatModel` behind LangChain's interface."""

    model: Any

    @property
    def _llm_type(self) -> str:
        return "sharedgraph"

    def _generate(self, messages: Any, stop: Any = None, run_manager: Any = None, **_: Any) -> ChatResult:
        return _result(self.model.invoke(messages))

    async def _agenerate(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **_: Any
    ) -> ChatResult:
        return _result(await self.model.ainvoke(messages))

    def _stream(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **_: Any
    ) -> Iterator[ChatGenerationChunk]:
        reply = _StreamedReply()
        with closing(self.model.stream(messages)) as chunks:
            yield from map(reply.add, chunks)
        yield reply.rest()

    async def _astream(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **_: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        reply = _StreamedReply()
        async with aclosing(self.model.astream(messages)) as chunks:
            async for chunk in chunks:
                yield reply.add(chunk)
        yield reply.rest()


def _result(reply: AIMessage) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=to_langchain(reply))])


class _StreamedReply:
    """A reply whose content goes out at once. Its other fields go last, since LangChain would sum them."""

    def __init__(self) -> None:
        self._chunks: list[Any] = []

    def add(self, chunk: AIMessage) -> ChatGenerationChunk:
        self._chunks.append(chunk)
        return ChatGenerationChunk(message=lc.AIMessageChunk(content=chunk.content, id=chunk.id))

    def rest(self) -> ChatGenerationChunk:
        is_whole = len(self._chunks) == 1 and not isinstance(self._chunks[0], AIMessageChunk)
        reply = self._chunks[0] if is_whole else join(self._chunks)
        fields = {**reply.fields(), "content": ""}
        return ChatGenerationChunk(message=lc.AIMessageChunk(**fields, chunk_position="last"))
