"""`LLMToolSelectorMiddleware`: offers the model only the tools that suit the user's request."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.agents.middleware.hooks import Handler, native
from sharedgraph.agents.middleware.requests import ModelRequest
from sharedgraph.agents.model_node import structured_reply
from sharedgraph.agents.tool_node import as_tool
from sharedgraph.agents.tools import Tool
from sharedgraph.concurrency.host import Host
from sharedgraph.errors import ConfigError, nearest
from sharedgraph.messages import HumanMessage, SystemMessage
from sharedgraph.models.errors import StructuredOutputError
from sharedgraph.models.providers import init_chat_model

SELECTION_PROMPT = "Pick the tools that an assistant would need for the user's request."
SELECTION_LIMIT = "\nPut the most useful first, since no more than {count} will be kept."
SELECTION_TOOLS = "\n\nThe tools are:\n"
_CALL_CONFIG = {"tags": ["nostream"], "metadata": {"lc_source": "llmToolSelector"}}


class LLMToolSelectorMiddleware(AgentMiddleware):
    """Before each model call, asks `model`, or the agent's own, which tools to offer.

    Those in `always_include`, and those that the provider runs, are offered besides the `max_tools`.
    """

    def __init__(
        self,
        *,
        model: Any = None,
        system_prompt: str = SELECTION_PROMPT,
        max_tools: int | None = None,
        always_include: Sequence[str] = (),
    ) -> None:
        if max_tools is not None and max_tools < 1:
            raise ConfigError(f"max_tools is at least 1, not {max_tools}.")
        self._model = None if model is None else init_chat_model(model)
        self._prompt = system_prompt
        if max_tools is not None:
            self._prompt += SELECTION_LIMIT.format(count=max_tools)
        self._most = max_tools
        self._always = always_include

    def check_tools(self, names: Collection[str]) -> None:
        for name in self._always:
            if name not in names:
                raise ConfigError(f'always_include names "{name}", which is no tool. {nearest(name, names)}')

    @native
    async def wrap_model_call(self, host: Host, request: ModelRequest, handler: Handler) -> Any:
        remote = [each for each in request.tools if isinstance(each, Mapping)]
        local = [as_tool(each) for each in request.tools if not isinstance(each, Mapping)]
        optional = [each for each in local if each.name not in self._always]
        question = next((each for each in reversed(request.messages) if isinstance(each, HumanMessage)), None)
        if not optional or question is None:
            return await handler(host, request)
        names = await self._select(host, request, optional, question)
        chosen = [each for each in optional if each.name in names]
        always = [each for each in local if each.name in self._always]
        return await handler(host, request.override(tools=[*chosen, *always, *remote]))

    async def _select(
        self, host: Host, request: ModelRequest, tools: Sequence[Tool], question: HumanMessage
    ) -> list[str]:
        known = [each.name for each in tools]
        choices = {
            "type": "array",
            "items": {"type": "string", "enum": known},
            "description": "Tools to use. Place the most relevant tools first.",
        }
        schema = {
            "title": "selection",
            "type": "object",
            "properties": {"tools": choices},
            "required": ["tools"],
        }
        listing = "\n".join(f"- {each.name}: {each.description}" for each in tools)
        model = (self._model or init_chat_model(request.model)).with_config(_CALL_CONFIG)
        messages = [SystemMessage(self._prompt + SELECTION_TOOLS + listing), question]
        match await structured_reply(host, model.with_structured_output(schema), messages):
            case {"tools": list(names)} if all(name in known for name in names):
                return list(dict.fromkeys(names))[: self._most]
            case answer:
                raise StructuredOutputError(f"The model was to select among {known}, but gave {answer!r}.")
