"""`SummarizationMiddleware`: replaces the older part of a long conversation with a summary."""

import logging
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.agents.middleware.decorators import hook_config
from sharedgraph.agents.middleware.hooks import native
from sharedgraph.agents.middleware.sizes import (
    Size,
    TokenCounter,
    Trigger,
    count_tokens_approximately,
    read_keep,
)
from sharedgraph.agents.tool_node import conversation_in
from sharedgraph.agents.trim import trim_messages
from sharedgraph.concurrency.host import Host
from sharedgraph.engine import without_secrets
from sharedgraph.errors import ConfigError, is_time_limit
from sharedgraph.messages import REMOVE_ALL_MESSAGES, BaseMessage, HumanMessage, RemoveMessage, ToolMessage
from sharedgraph.models.errors import ModelError
from sharedgraph.models.pairing import calls_of
from sharedgraph.models.providers import init_chat_model
from sharedgraph.models.schemas import json_text
from sharedgraph.state.isolation import copy_value

_log = logging.getLogger("sharedgraph")

SUMMARY_PROMPT = """\
The conversation below is about to be removed from an assistant's context. Write the notes that will take \
its place. Keep what the user wants, the facts, names and figures that have come up, what has been decided, \
and which actions are done, so that none is done twice. Reply with the notes alone.

<messages>
{messages}
</messages>"""
_SPEAKERS = {"human": "Human", "ai": "AI", "system": "System", "tool": "Tool"}
_CALL_CONFIG = {"tags": ["nostream"], "metadata": {"lc_source": "summarization"}}


class SummarizationMiddleware(AgentMiddleware):
    """Once `trigger` is met, has `model` summarise all but the latest messages, of which it leaves `keep`.

    The summary replaces those messages in the state. If the model fails, they all stay.
    """

    name = "SummarizationMiddleware"

    def __init__(
        self,
        model: Any,
        *,
        trigger: Size | Sequence[Size],
        keep: Size = ("messages", 20),
        token_counter: TokenCounter = count_tokens_approximately,
        summary_prompt: str = SUMMARY_PROMPT,
        summary_prefix: str = "Here is a summary of the conversation to date:",
        trim_tokens_to_summarize: int | None = None,
    ) -> None:
        if "{messages}" not in summary_prompt:
            raise ConfigError("summary_prompt needs {messages}, where the conversation goes.")
        self._model = init_chat_model(model)
        self._trigger = Trigger(trigger, model)
        self._keep = read_keep(keep, model)
        self._count = token_counter
        self._prompt = summary_prompt
        self._prefix = summary_prefix
        self._most_tokens = trim_tokens_to_summarize

    @native
    @hook_config(can_jump_to=[])
    async def before_model(self, host: Host, state: Any) -> Any:
        messages = conversation_in(state)
        if self._count is not count_tokens_approximately:
            messages = copy_value(messages)  # A user's function must not reach the state's own.
        if not messages or not self._trigger.is_met(list(messages), self._count):
            return None
        instructions = list(messages[:1]) if messages[0].type == "system" else []
        conversation = list(messages[len(instructions) :])
        cut = _before_calls(conversation, self._first_kept(conversation))
        if cut <= 0:
            return None
        try:
            summary = await self._summarise(host, [*instructions, *conversation[:cut]])
        except Exception as error:
            if is_time_limit(error):
                raise
            _log.warning(
                "No summary could be made, so the conversation stays whole.", exc_info=without_secrets(error)
            )
            return None
        note = HumanMessage(
            f"{self._prefix}\n\n{summary}",
            id=conversation[0].id,
            additional_kwargs={"lc_source": "summarization"},
        )
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *instructions, note, *conversation[cut:]]}

    def _first_kept(self, messages: list[BaseMessage]) -> int:
        unit, amount = self._keep
        if unit == "messages":
            return max(0, len(messages) - amount)
        starts = range(len(messages) - 1)  # The last message is kept, however long it is.
        return bisect_left(starts, True, key=lambda start: self._count(messages[start:]) <= amount)

    async def _summarise(self, host: Host, messages: list[BaseMessage]) -> str:
        if self._most_tokens is not None:
            messages = trim_messages(
                messages, max_tokens=self._most_tokens, token_counter=self._count, include_system=True
            )
        prompt = self._prompt.replace("{messages}", "\n".join(map(_line, messages)))
        reply = await self._model.run_on(host, prompt, _CALL_CONFIG, {})
        if not reply.text.strip():
            raise ModelError("The summary is empty.")
        return reply.text.strip()


def _before_calls(messages: list[BaseMessage], cut: int) -> int:
    """Move a cut back so that it does not part tool results from the reply that asked for them."""
    while 0 < cut < len(messages) and isinstance(messages[cut], ToolMessage):
        cut -= 1
    return cut


def _line(message: BaseMessage) -> str:
    """One message of a transcript, laid out as in JS, since a prompt of the user's own may rely on that."""
    name = f"{message.name}, " if message.name else ""
    line = f"{_SPEAKERS[message.type]}: {name}{message.text}"
    if calls := calls_of(message):
        line += json_text([{key: call.get(key) for key in ("name", "args", "type", "id")} for call in calls])
    return line
