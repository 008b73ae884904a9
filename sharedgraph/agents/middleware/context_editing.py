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

_CLEARED = (
    "cleared_results"  # In a reply's metadata: for each edit, the results first cleared for that reply.
)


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
            if use.tool in self._excluded or messages[use.result].content == self._placeholder:
                continue
            before = [messages[use.reply], messages[use.result]]
            self._clear(messages, use)
            if self._enough:
                saved += count_tokens(before) - count_tokens([messages[use.reply], messages[use.result]])
                if saved >= self._enough:
                    return

    def _resume(self, messages: list[Any], earlier: Collection[str], count_tokens: TokenCounter) -> list[str]:
        """Clear the `earlier` results again, so that they do not count, and `apply`. Return the new ids."""
        for use in _tool_uses(messages):
            if messages[use.result].id in earlier:
                self._clear(messages, use)
        whole = {each.id for each in messages if each.content != self._placeholder}
        self.apply(messages, count_tokens=count_tokens)
        return [
            each.id for each in messages if each.id and each.id in whole and each.content == self._placeholder
        ]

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
    """Applies `edits` to the messages of each model call. The state keeps them whole.

    A result that was cleared stays so in later calls, since the reply notes its id.
    """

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
        marks = [vars(each).get("response_metadata", {}).get(_CLEARED, {}) for each in messages]
        cleared = {}
        for index, edit in enumerate(self._edits):
            if not isinstance(edit, ClearToolUsesEdit):
                edit.apply(messages, count_tokens=self._count)
                continue
            earlier = {id for mark in marks for id in mark.get(str(index), ())}
            if ids := edit._resume(messages, earlier, self._count):
                cleared[str(index)] = ids
        reply = await handler(host, request.override(messages=messages))
        if cleared and isinstance(reply, AIMessage):
            reply.response_metadata = {**reply.response_metadata, _CLEARED: cleared}
        return reply
