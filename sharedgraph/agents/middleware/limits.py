"""Middleware that caps the model calls or tool calls of a run or of a thread.

The counts are state keys with JS's names, so an imported thread keeps them.
"""

from collections.abc import Sequence
from typing import Any, Literal

from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.agents.middleware.decorators import hook_config
from sharedgraph.agents.middleware.hooks import native
from sharedgraph.agents.tool_node import Call, conversation_in, latest_turn, open_calls, value_in
from sharedgraph.agents.wiring import ENDS_RUN
from sharedgraph.concurrency.host import Host
from sharedgraph.control import END
from sharedgraph.errors import ConfigError, SharedGraphError
from sharedgraph.messages import AIMessage, ToolMessage
from sharedgraph.state.annotation import Annotation, Root

_ALL_TOOLS = "__all__"


class ModelCallLimitExceededError(SharedGraphError):
    """A run or a thread has made all the model calls that its limit allows."""


class ToolCallLimitExceededError(SharedGraphError):
    """A reply asks for more tool calls than the limit of its run or thread allows."""


def _check(thread_limit: int | None, run_limit: int | None, behavior: str, known: Sequence[str]) -> None:
    limits = [limit for limit in (thread_limit, run_limit) if limit is not None]
    if not limits:
        raise ConfigError("Give a thread_limit, a run_limit or both.")
    for limit in limits:
        if type(limit) is not int or limit < 0:
            raise ConfigError(f"A limit is a whole number of calls, not {limit!r}.")
    if behavior not in known:
        raise ConfigError(f"exit_behavior is one of {list(known)}, not {behavior!r}.")


class ModelCallLimitMiddleware(AgentMiddleware):
    """Stops a run at the limit: with a reply that says so ("end"), or by raising ("error")."""

    name = "ModelCallLimitMiddleware"
    state_schema = Root(
        {"threadModelCallCount": Annotation(default=int), "runModelCallCount": Annotation(default=int)}
    )

    def __init__(
        self,
        *,
        thread_limit: int | None = None,
        run_limit: int | None = None,
        exit_behavior: Literal["end", "error"] = "end",
    ) -> None:
        _check(thread_limit, run_limit, exit_behavior, ("end", "error"))
        self._limits = {"thread": thread_limit, "run": run_limit}
        self._exit_behavior = exit_behavior
        if run_limit is not None:
            # `after_agent` resets it too, but a run that is stopped or that fails does not get there.
            self.run_defaults = {"runModelCallCount": 0}

    @native
    @hook_config(can_jump_to=[END])
    async def before_model(self, host: Host, state: Any) -> Any:
        for scope, limit in self._limits.items():
            count = value_in(state, f"{scope}ModelCallCount") or 0
            if limit is not None and count >= limit:
                text = (
                    f"Model call limits exceeded: {scope} level call limit reached with {count} model calls"
                )
                if self._exit_behavior == "error":
                    raise ModelCallLimitExceededError(text)
                return {"jump_to": END, "messages": [AIMessage(text)]}
        return None

    @native
    @hook_config(can_jump_to=[])
    async def after_model(self, host: Host, state: Any) -> Any:
        return {key: (value_in(state, key) or 0) + 1 for key in ("threadModelCallCount", "runModelCallCount")}

    @native
    @hook_config(can_jump_to=[])
    async def after_agent(self, host: Host, state: Any) -> Any:
        return {"runModelCallCount": 0}


class ToolCallLimitMiddleware(AgentMiddleware):
    """Refuses the calls of `tool_name`, or of all tools, that are over the limit.

    With "continue", the calls within the limit still run. "end" stops the run with a reply that says why,
    and "error" raises.
    """

    state_schema = Root(
        {"threadToolCallCount": Annotation(default=dict), "runToolCallCount": Annotation(default=dict)}
    )

    def __init__(
        self,
        *,
        tool_name: str | None = None,
        thread_limit: int | None = None,
        run_limit: int | None = None,
        exit_behavior: Literal["continue", "end", "error"] = "continue",
    ) -> None:
        _check(thread_limit, run_limit, exit_behavior, ("continue", "end", "error"))
        self._tool = tool_name
        self._limits = {"thread": thread_limit, "run": run_limit}
        self._exit_behavior = exit_behavior
        if run_limit is not None:
            self.run_defaults = {"runToolCallCount": {}}

    @property
    def name(self) -> str:
        return f"ToolCallLimitMiddleware[{self._tool}]" if self._tool else "ToolCallLimitMiddleware"

    @native
    @hook_config(can_jump_to=[END])
    async def after_model(self, host: Host, state: Any) -> Any:
        reply, results = latest_turn(conversation_in(state))
        if reply is None:
            return None
        calls = [call for call in vars(reply).get("tool_calls", ()) if self._tool in (None, call["name"])]
        if not calls:
            return None
        key = self._tool or _ALL_TOOLS
        counts = {scope: value_in(state, f"{scope}ToolCallCount") or {} for scope in self._limits}
        used = {scope: each.get(key, 0) for scope, each in counts.items()}
        room = [limit - used[scope] for scope, limit in self._limits.items() if limit is not None]
        allowed = max(0, min(len(calls), *room))
        # As in JS, a refused call counts toward the run but not toward the thread.
        update: dict[str, Any] = {
            "threadToolCallCount": {**counts["thread"], key: used["thread"] + allowed},
            "runToolCallCount": {**counts["run"], key: used["run"] + len(calls)},
        }
        if allowed == len(calls):
            return update

        unanswered = open_calls(reply, results)
        if self._exit_behavior == "continue":
            ids = {call["id"] for call in calls[allowed:]}
            return {**update, "messages": [self._refusal(call) for call in unanswered if call["id"] in ids]}
        text = self._describe({scope: count + len(calls) for scope, count in used.items()})
        if self._exit_behavior == "error":
            raise ToolCallLimitExceededError(text)
        # No call of this reply will run, and a provider refuses a conversation in which one has no result.
        return {**update, "jump_to": END, "messages": [*map(self._refusal, unanswered), AIMessage(text)]}

    @native
    @hook_config(can_jump_to=[])
    async def after_agent(self, host: Host, state: Any) -> Any:
        return {"runToolCallCount": {}}

    def _refusal(self, call: Call) -> ToolMessage:
        advice = f"Do not call '{self._tool}' again." if self._tool else "Do not make additional tool calls."
        return ToolMessage(
            f"Tool call limit exceeded. {advice}",
            call["id"] or "",
            name=call["name"],
            status="error",
            response_metadata={ENDS_RUN: True},
        )

    def _describe(self, wanted: dict[str, int]) -> str:
        exceeded = [
            f"{scope} limit exceeded ({wanted[scope]}/{limit} calls)"
            for scope, limit in self._limits.items()
            if limit is not None and wanted[scope] > limit
        ]
        subject = f"'{self._tool}' tool" if self._tool else "Tool"
        return f"{subject} call limit reached: {' and '.join(exceeded)}."
