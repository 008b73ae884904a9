"""Replies that fit a schema."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from sharedgraph.errors import ConfigError
from sharedgraph.messages import AIMessage
from sharedgraph.models.chaining import ChainStep
from sharedgraph.models.chunks import cut_short
from sharedgraph.models.errors import StructuredOutputError
from sharedgraph.models.inputs import Config, Prompt
from sharedgraph.models.pairing import calls_of
from sharedgraph.models.schemas import adapter_for, json_text
from sharedgraph.models.tool_schemas import tool_schema
from sharedgraph.state.schema import describe_invalid

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from sharedgraph.models.options import CallOptions
T = TypeVar("T")


class Shape:
    """What an answer must look like. A JSON schema is enforced only by the provider; a class here too."""

    def __init__(self, source: Any) -> None:
        if not isinstance(source, (type, Mapping)):
            raise ConfigError(
                f"An output schema is a pydantic model, a dataclass, a TypedDict or a dict, not {source!r}."
            )
        self.schema = tool_schema(source)
        self.name: str = self.schema["name"]
        if self.schema["parameters"].get("type") != "object":
            raise ConfigError(f"An output schema describes an object, so make {self.name} a field of one.")
        cls = source.get("schema") if isinstance(source, Mapping) else source
        self._adapter = adapter_for(cls if isinstance(cls, type) else Any)

    def load(self, text: str) -> Any:
        try:
            return self._adapter.validate_json(text)
        except ValueError as error:
            raise StructuredOutputError(
                f"The reply does not fit {self.name}: {describe_invalid(error)}."
            ) from error

    def read(self, reply: AIMessage) -> Any:
        """The answer in a reply, which is a call of the schema as a tool, or else JSON text."""
        for call in calls_of(reply):
            if call["name"] == self.name:
                if "error" in call:
                    raise StructuredOutputError(f"The reply does not fit {self.name}. {call['error']}")
                return self.load(json_text(call["args"]))
        refusal = reply.additional_kwargs.get("refusal")
        if refusal or reply.response_metadata.get("stop_reason") == "refusal":
            raise StructuredOutputError(f"The model refused to give a {self.name}: {refusal or reply.text}")
        if error := cut_short(reply.response_metadata):
            raise StructuredOutputError(
                f"{error} A {self.name} may need a higher max_tokens or a simpler schema."
            )
        return self.load(reply.text)


class _Model(Protocol):
    """What a `StructuredModel` needs of a `ChatModel`."""

    def bind(self, **options: Unpack[CallOptions]) -> _Model: ...
    def invoke(self, input: Prompt, config: Config = None, **options: Unpack[CallOptions]) -> AIMessage: ...
    async def ainvoke(
        self, input: Prompt, config: Config = None, **options: Unpack[CallOptions]
    ) -> AIMessage: ...


class StructuredModel(ChainStep, Generic[T]):
    """What `with_structured_output` returns."""

    def __init__(self, model: _Model, schema: Any, method: str, include_raw: bool) -> None:
        self._shape = Shape(schema)
        self._include_raw = include_raw
        wanted = self._shape.schema
        if method == "function_calling":
            # With one tool on offer "any" says the same as its name, and more servers obey it.
            self._model = model.bind(output_schema=wanted, tools=[wanted], tool_choice="any")
        elif method == "json_schema":
            self._model = model.bind(output_schema=wanted, tools=None, tool_choice=None)
        else:
            raise ConfigError(f'method is "function_calling" or "json_schema", not {method!r}.')

    def invoke(self, input: Prompt, config: Config = None, **options: Unpack[CallOptions]) -> T:
        """Return the answer, or raise `StructuredOutputError`."""
        return self._read(self._model.invoke(input, config, **options))  # type: ignore[no-any-return]

    async def ainvoke(self, input: Prompt, config: Config = None, **options: Unpack[CallOptions]) -> T:
        """`invoke` on the running event loop."""
        return self._read(await self._model.ainvoke(input, config, **options))  # type: ignore[no-any-return]

    def stream(self, input: Prompt, config: Config = None, **options: Unpack[CallOptions]) -> Iterator[T]:
        """Yield the answer once it is whole, since a part of one cannot be validated."""
        yield self.invoke(input, config, **options)

    async def astream(
        self, input: Prompt, config: Config = None, **options: Unpack[CallOptions]
    ) -> AsyncIterator[T]:
        """`stream` on the running event loop."""
        yield await self.ainvoke(input, config, **options)

    def _read(self, reply: AIMessage) -> Any:
        if not self._include_raw:
            return self._shape.read(reply)
        try:
            return {"raw": reply, "parsed": self._shape.read(reply), "parsing_error": None}
        except StructuredOutputError as error:
            return {"raw": reply, "parsed": None, "parsing_error": error}
