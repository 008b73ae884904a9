"""`ContextEditingMiddleware`: leaves old tool results out of what the model is sent."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.agents.middleware.hooks import Handler, native
from sharedgraph.agents.middleware.requests import ModelRequest
from sharedgraph.agents.middleware.sizes import (
    Size,
    TokenCounter,
    Trigger,
    count_tokens_approximately,
    read_keep,
)
from sharedgraph.concurrency.host import Host
from sharedgraph.errors import ConfigError
from sharedgraph.messages import AIMessage, ToolMessage


class ContextEdit(Protocol):
    def apply(self, messages: list[Any], *, count_tokens: TokenCounter) -> None:
        """Change the list in place."""


class ClearToolUsesEdit:
    """Once `trigger` is met, puts `placeholder` for all tool results but the latest `keep`.

    A bare number is tokens for `trigger`, and results for `keep`. With `clear_at_least`, it stops once it
    has saved that many tokens.
    """

    def __init__(
        self,
        *,
        trigger: int | Size | Sequence[Size] = 100_000,
        keep: int | Size = 3,
        clear_at_least: int = 0,
        clear_tool_inputs: bool = False,
        exclude_tools: Collection[str] = (),
        placeholder: str = "[cleared]",
    ) -> None:
        if isinstance(exclude_tools, str):
            raise ConfigError(f'exclude_tools takes a list, such as ["{exclude_tools}"].')
        self._trigger = Trigger(("tokens", trigger) if isinstance(trigger, int) else trigger, None)
        self._keep = read_keep(("messages", keep) if isinstance(keep, int) else keep, None)
        self._enough = clear_at_least
        self._clears_inputs = clear_tool_inputs
        self._excluded = exclude_tools
        self._placeholder = placeholder

    def apply(self, messages: list[Any], *, count_tokens: TokenCounter) -> None:
        """Change the list in place. The messages in it are replaced, never edited."""
        if not self._trigger.is_met(messages, count_tokens):
            return
        uses = _tool_uses(messages)
        kept = self._count_kept([messages[use.result] for use in uses], count_tokens)
        saved = 0
        for use in uses[: max(0, len(uses) - kept)]:
            if use.tool in self._excluded:
                continue
            before = [messages[use.reply], messages[use.result]]
            self._clear(messages, use)
            if self._enough:
                saved += count_tokens(before) - count_tokens([messages[use.reply], messages[use.result]])
                if saved >= self._enough:
                    return

    def _count_kept(self, results: list[ToolMessage], count_tokens: TokenCounter) -> int:
        unit, amount = self._keep
        if unit == "messages":
            return amount
        for kept, result in enumerate(reversed(results)):
            amount -= count_tokens([result])
            if amount < 0:
                return kept
        return len(results)

    def _clear(self, messages: list[Any], use: "_ToolUse") -> None:
        result = messages[use.result]
        messages[use.result] = result.model_copy(update={"content": self._placeholder, "artifact": None})
        if self._clears_inputs:
            reply = messages[use.reply]
            calls = [
                {**call, "args": {}} if call["id"] == result.tool_call_id else call
                for call in reply.tool_calls
            ]
            messages[use.reply] = reply.model_copy(update={"tool_calls": calls})


@dataclass(frozen=True, slots=True)
class _ToolUse:
    """A tool's name, and the places of its call and of its result."""

    tool: str
    reply: int
    result: int


def _tool_uses(messages: list[Any]) -> list[_ToolUse]:
    asked: dict[str, tuple[str, int]] = {}
    uses = []
    for index, message in enumerate(messages):
        if isinstance(message, AIMessage):
            asked.update({call["id"]: (call["name"], index) for call in message.tool_calls})
        elif isinstance(message, ToolMessage) and message.tool_call_id in asked:
            uses.append(_ToolUse(*asked[message.tool_call_id], index))
    return uses


class ContextEditingMiddleware(AgentMiddleware):
    """Applies `edits` to the messages of each model call. The state keeps them whole."""

    def __init__(
        self,
        *,
        edits: Sequence[ContextEdit] | None = None,
        token_counter: TokenCounter = count_tokens_approximately,
    ) -> None:
        self._edits = [ClearToolUsesEdit()] if edits is None else edits
        self._count = token_counter

    @native
    async def wrap_model_call(self, host: Host, request: ModelRequest, handler: Handler) -> Any:
        messages = list(request.messages)
        for edit in self._edits:
            edit.apply(messages, count_tokens=self._count)
        return await handler(host, request.override(messages=messages))
