"""The two ways in which an agent gets a structured answer: as a tool call, or as the provider's JSON."""

from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, Generic, Union, get_args, get_origin

from typing_extensions import TypeVar

from sharedgraph.agents.injection import ToolRuntime
from sharedgraph.agents.middleware.requests import ModelResponse
from sharedgraph.agents.tool_node import ErrorPolicy, conversation_in, latest_turn
from sharedgraph.agents.tools import Tool, ToolArgumentsError, tool
from sharedgraph.control import Command
from sharedgraph.errors import ConfigError
from sharedgraph.messages import AIMessage, AnyMessage, ToolMessage
from sharedgraph.models.errors import StructuredOutputError
from sharedgraph.models.pairing import calls_of
from sharedgraph.models.schemas import json_text
from sharedgraph.models.structured import Shape
from sharedgraph.models.tool_schemas import tool_schema

T = TypeVar("T", default=Any)


class ProviderStrategy(Generic[T]):
    """A `response_format` that the provider enforces on the text of the model's last reply."""

    def __init__(self, schema: Any, *, strict: bool | None = None) -> None:
        self.schema = schema
        self._shape = Shape(schema)
        self.tools: Sequence[Tool] = ()
        self.options = {"output_schema": self._shape.schema}
        if strict is not None:
            self.options["output_schema"] = {**self._shape.schema, "strict": strict}

    def read(self, reply: AIMessage) -> ModelResponse:
        """The reply, with its answer if it is the last."""
        if calls_of(reply):
            return ModelResponse([reply])
        return ModelResponse([reply], self._shape.read(reply))


class ToolStrategy(Generic[T]):
    """A `response_format` that the model gives as a tool call. `schema` may be a union, or a list.

    An answer that does not fit goes back to the model. `handle_errors` may instead be False, the text to
    send, a function from the error to text, or the error types to send back.
    """

    def __init__(
        self, schema: Any, *, tool_message_content: str | None = None, handle_errors: ErrorPolicy = True
    ) -> None:
        self.schema = schema
        self._closing = tool_message_content
        self._policy = handle_errors
        shapes = [Shape(each) for each in _alternatives(schema)]
        self._shapes = {shape.name: shape for shape in shapes}
        if not shapes or len(self._shapes) < len(shapes):
            raise ConfigError(
                'A response_format needs one or more schemas, each with its own name or "title".'
            )
        self.tools: Sequence[Tool] = [self._tool_for(shape) for shape in shapes]
        self.options: dict[str, Any] = {"output_schema": tool_schema(self.tools[0])}
        if len(shapes) > 1:
            self.options = {"output_tools": list(self._shapes)}

    def read(self, reply: AIMessage) -> ModelResponse:
        """The reply, with its answer and the messages that close the turn if it gives one."""
        calls = calls_of(reply)
        if not calls:
            return ModelResponse([reply], self._read_text(reply))
        call = calls[0]
        if len(calls) > 1 or call["name"] not in self._shapes:
            return ModelResponse([reply])
        try:
            answer = self._shapes[call["name"]].read(reply)
        except StructuredOutputError as error:
            return ModelResponse([reply, self._refusal(call, error)])
        return ModelResponse([reply, *self._receipt(call)], answer)

    def _read_text(self, reply: AIMessage) -> Any:
        """A model that cannot be made to call a tool may give its answer as JSON text."""
        errors = []
        for shape in self._shapes.values():
            try:
                return shape.read(reply)
            except StructuredOutputError as error:
                errors.append(str(error))
        raise StructuredOutputError(" ".join(errors))

    def _receipt(self, call: Mapping[str, Any]) -> list[AnyMessage]:
        """The two messages with which JS ends the turn."""
        text = json_text(call["args"])
        closing = self._closing or f"Returning structured response: {text}"
        return [ToolMessage(text, call["id"], name=call["name"]), AIMessage(closing)]

    def _refusal(self, call: Mapping[str, Any], error: StructuredOutputError) -> ToolMessage:
        policy = self._policy
        text = f"Error: {error}\n Please fix your mistakes."
        if isinstance(policy, (type, tuple)):
            policy = isinstance(error, policy)
        if policy is False:
            raise error
        if isinstance(policy, str):
            text = policy
        elif callable(policy):
            text = policy(error)
        return ToolMessage(text, call["id"], name=call["name"], status="error")

    def _tool_for(self, shape: Shape) -> Tool:
        """It runs only for an answer that `read` left open: one beside other calls, or an edited one."""

        def answer(_runtime: ToolRuntime, **fields: Any) -> Command[Any]:
            reply, _ = latest_turn(conversation_in(_runtime.state))
            if reply and len(calls_of(reply)) > 1:
                raise ToolArgumentsError(f"Call {shape.name} once and by itself, after all other tools.")
            text = json_text(fields)
            try:
                value = shape.load(text)
            except StructuredOutputError as error:
                raise ToolArgumentsError(str(error)) from error
            message = ToolMessage(text, _runtime.tool_call_id, name=shape.name)
            return Command(update={"messages": [message], "structured_response": value})

        description = shape.schema["description"] or "Give the final answer."
        schema = shape.schema["parameters"]
        return tool(answer, name=shape.name, description=description, args_schema=schema, return_direct=True)


Strategy = ToolStrategy[Any] | ProviderStrategy[Any]


def strategy_for(response_format: Any) -> Strategy | None:
    """A bare schema is asked for as a tool call, which every provider can make beside other tools."""
    if response_format is None or isinstance(response_format, (ToolStrategy, ProviderStrategy)):
        return response_format
    return ToolStrategy(response_format)


def _alternatives(schema: Any) -> Sequence[Any]:
    if get_origin(schema) in (Union, UnionType):
        return get_args(schema)
    if isinstance(schema, (list, tuple)):
        return schema
    if isinstance(schema, Mapping) and "oneOf" in schema:
        return list(schema["oneOf"])
    return [schema]
