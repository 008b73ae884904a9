"""What the wrappers of a model call and of a tool call are given, and what they may return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from typing_extensions import TypedDict, Unpack

from sharedgraph.agents.injection import ToolRuntime, runtime_for
from sharedgraph.agents.tools import Tool
from sharedgraph.control import Command
from sharedgraph.engine import Runtime, current_context
from sharedgraph.errors import ConfigError
from sharedgraph.messages import AIMessage, AnyMessage, SystemMessage, ToolMessage


class ModelChanges(TypedDict, total=False):
    model: Any
    system_prompt: str | SystemMessage | None
    system_message: SystemMessage | None
    messages: Sequence[Any]
    tools: Sequence[Any]
    tool_choice: Any
    model_settings: Mapping[str, Any]
    response_format: Any
    state: Any
    runtime: Runtime[Any]


@dataclass(frozen=True)
class ModelRequest:
    """What `wrap_model_call` gets. Changes made with `override` last for this call and are not saved."""

    model: Any
    system_prompt: str | SystemMessage | None
    messages: list[AnyMessage]
    tools: Sequence[Any]
    tool_choice: Any
    model_settings: Mapping[str, Any]
    state: Any
    runtime: Runtime[Any]
    response_format: Any = None

    @property
    def system_message(self) -> SystemMessage | None:
        """The system prompt, as a message."""
        if isinstance(self.system_prompt, str):
            return SystemMessage(self.system_prompt)
        return self.system_prompt

    def override(self, **changes: Unpack[ModelChanges]) -> "ModelRequest":
        """A copy with these fields changed."""
        fields: dict[str, Any] = dict(changes)
        if "system_message" in fields:
            if "system_prompt" in fields:
                raise ConfigError("Override system_prompt or system_message, not both.")
            fields["system_prompt"] = fields.pop("system_message")
        return ModelRequest(**{**vars(self), **fields})


class ToolChanges(TypedDict, total=False):
    tool_call: Mapping[str, Any]
    tool: Any
    state: Any
    runtime: ToolRuntime


@dataclass(frozen=True)
class ToolCallRequest:
    """What `wrap_tool_call` gets. `tool` is None if the call names none that the agent has."""

    tool_call: Mapping[str, Any]
    tool: Tool | None
    state: Any
    runtime: ToolRuntime

    def override(self, **changes: Unpack[ToolChanges]) -> "ToolCallRequest":
        """A copy with these fields changed."""
        return replace(self, **changes)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Finish a lazy request when its `state` or `runtime` is first read."""
            if name not in ("state", "runtime"):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            fields = vars(self)
            runtime = fields.setdefault("runtime", runtime_for(*fields["_sources"]))
            fields.setdefault("state", runtime.state)
            return fields[name]


def lazy_tool_request(
    call: Mapping[str, Any], tool: Tool | None, given: Mapping[str, Any]
) -> ToolCallRequest:
    """A request with no `state` or `runtime` as yet. They cost as much as a call, and few hooks read them."""
    request = object.__new__(ToolCallRequest)
    vars(request).update(tool_call=call, tool=tool, _sources=(call["id"], given, current_context()))
    return request


@dataclass(frozen=True)
class ModelResponse:
    """The whole outcome of a model call: the messages to add, and any structured answer."""

    result: Sequence[AnyMessage]
    structured_response: Any = None


@dataclass(frozen=True)
class ExtendedModelResponse:
    """A reply or a `ModelResponse`, with a command that is applied after it."""

    model_response: AIMessage | ModelResponse
    command: Command[Any] | None = None


ModelResult: TypeAlias = AIMessage | ModelResponse | ExtendedModelResponse | Command[Any]
ToolResult: TypeAlias = ToolMessage | Command[Any] | list[ToolMessage | Command[Any]]
