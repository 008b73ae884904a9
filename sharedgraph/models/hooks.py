"""The one place where tracing and replay look in on model and tool calls. With no hook it costs nothing."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sharedgraph.control import UNSET
from sharedgraph.messages import AIMessage, BaseMessage

if TYPE_CHECKING:
    from sharedgraph.models.base import ChatModel


@dataclass(slots=True)
class ModelCall:
    """What a model is asked. This is the argument of `ChatModel.generate`.

    Each of `tools` is `{"name", "description", "parameters"}`, the last a JSON schema. `output_schema`
    has that form too, and is among `tools` if the model is to answer by calling it. `options` has
    `tool_choice` and any other keywords given to `bind` or `invoke`. `stream` says if chunks are wanted.
    """

    model: "ChatModel"
    messages: list[BaseMessage]
    tools: Sequence[Mapping[str, Any]]
    options: Mapping[str, Any]
    output_schema: Mapping[str, Any] | None = None
    stream: bool = False
    reply: AIMessage | None = None


@dataclass(slots=True)
class ToolCall:
    """One use of a tool. `args` are the model's, not yet validated, and `id` is None in a direct call.

    `result` is a `ToolMessage` or a `Command`, or in a direct call whatever the function returned.
    """

    tool: Any
    name: str
    args: Mapping[str, Any]
    id: str | None
    result: Any = UNSET


class Hook:
    """Each method gives a block that is entered in the work's context, so it may set context variables.

    A block that sets `call.reply` or `call.result` on entry stands in for the model or the tool, which
    is then not called. On a normal exit that field holds the outcome, whoever supplied it.
    """

    def model(self, call: ModelCall) -> AbstractContextManager[object]:
        """Around a model call, to the end of its stream."""
        return nullcontext()

    def tool(self, call: ToolCall) -> AbstractContextManager[object]:
        """Around a tool call, with the validation of its arguments."""
        return nullcontext()


HOOKS: list[Hook] = []
