"""Lays out the graph of `create_agent`: a node for each hook that takes the state, and all the edges.

    before_agent... -> before_model... -> model -> after_model... -> after_agent...
                          ^------------------ tools <----'

Each hook is a step of its own, so that resuming its `interrupt` does not call the model again.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.agents.middleware.hooks import Hook, hooks_named
from sharedgraph.agents.tool_node import (
    conversation_in,
    latest_turn,
    open_calls,
    set_value,
    update_of,
    value_in,
)
from sharedgraph.control import END, START, Command
from sharedgraph.engine import NodeContext
from sharedgraph.errors import InvalidGraphError, InvalidUpdateError
from sharedgraph.graph.builder import StateGraph
from sharedgraph.graph.drawing import HIDDEN
from sharedgraph.messages import to_message
from sharedgraph.models.pairing import calls_of
from sharedgraph.program.callables import Native
from sharedgraph.state.isolation import copy_value

ENDS_RUN = "ends_run"
"""In a tool result's `response_metadata`, it says not to go back to the model if no call is left to run."""

# Release 0.1.0 began an agent with a `response_format` here, and a saved thread may still have it due.
_FORMER_ENTRY = "clear_response.before_agent"
_TARGETS = ("model", "tools", "end", "model_request", END)
# From a hook to its router, which runs next in the same context. A state key would be saved and shown.
_JUMP: ContextVar[str | None] = ContextVar("sharedgraph_jump", default=None)


class Layout:
    """The nodes of one agent, in the order in which they run. `direct` names its `return_direct` tools."""

    def __init__(self, middleware: Sequence[AgentMiddleware], direct: Collection[str], structured: bool):
        self._hooks: dict[str, Hook] = {}
        self._direct = direct
        self._structured = structured
        self._opening = self._name(hooks_named("before_agent", middleware))
        self._closing = [*self._name(hooks_named("after_agent", middleware)[::-1]), END]
        before = self._name(hooks_named("before_model", middleware))
        self._reviews = self._name(hooks_named("after_model", middleware)[::-1])
        self._turn = [*before, "model", *self._reviews]
        self._may_answer_calls = structured or self._reviews or hooks_named("wrap_model_call", middleware)
        self.entry = [*self._opening, *self._turn][0]

    def _name(self, hooks: Sequence[Hook]) -> list[str]:
        names = []
        for hook in hooks:
            repeats = sum(other.name == hook.name for other in self._hooks.values())
            name = f"{hook.name}.{repeats + 1}" if repeats else hook.name
            self._hooks[name] = hook
            names.append(name)
        return names

    def hook_steps(self, model_calls: int) -> int:
        """The steps that the hooks take in a run with so many model calls."""
        return len(self._opening) + len(self._closing) - 1 + (len(self._turn) - 1) * model_calls

    def build(
        self, builder: StateGraph[Any, Any], model: Native, tools: Native, run_defaults: Mapping[str, Any]
    ) -> None:
        nodes = {"model": model, "tools": tools}
        nodes.update({name: _HookNode(hook) for name, hook in self._hooks.items()})
        for name in nodes.keys() - {"tools"}:
            if self._next_reviewer(name):
                nodes[name] = _BeforeReview(nodes[name], name)
        if run_defaults:
            nodes[self.entry] = _EntryNode(nodes[self.entry], run_defaults)
        for name, node in nodes.items():
            builder.add_node(name, node)
        for source, target in [*pairwise([START, *self._opening, *self._turn]), *pairwise(self._closing)]:
            if self._jumps(source):
                self._route(builder, source, _always(target), [target])
            else:
                builder.add_edge(source, target)
        if self._structured:
            builder.add_node(_FORMER_ENTRY, _no_update, destinations=[_FORMER_ENTRY], metadata={HIDDEN: True})
            builder.add_edge(_FORMER_ENTRY, self.entry)
        start = self._turn[0]
        end = self._closing[0]
        after_reply = ["tools", end]
        if self._may_answer_calls:
            after_reply.append(start)
        self._route(builder, self._turn[-1], self._after_reply, after_reply)
        if self._direct:
            self._route(builder, "tools", self._after_tools, [start, end])
        else:
            builder.add_edge("tools", start)

    def _jumps(self, node: str) -> dict[str, str]:
        """Where each jump that a node may make leads."""
        hook = self._hooks.get(node)
        if hook is None:
            return {}
        end = END if node in self._closing else self._closing[0]
        paths = {
            "model": self._turn[0],
            "tools": self._next_reviewer(node) or "tools",
            "end": end,
            # JS's own two jumps, which pass the hooks on their way.
            "model_request": "model",
            END: end if node in self._opening or node == self._turn[-1] else END,
        }
        if hook.can_jump_to is None:
            return paths
        for target in set(hook.can_jump_to) - paths.keys():
            raise InvalidGraphError(f'{hook.label} may jump to "model", "tools" or "end", not {target!r}.')
        return {target: paths[target] for target in hook.can_jump_to}

    def _next_reviewer(self, node: str) -> str | None:
        later = self._reviews
        if node in later:
            later = later[later.index(node) + 1 :]
        return next((name for name in later if self._hooks[name].middleware.reviews_calls), None)

    def _route(
        self, builder: StateGraph[Any, Any], node: str, router: Callable[[Any], str], targets: Sequence[str]
    ) -> None:
        jumps = self._jumps(node)

        def jump_or_route(state: Any) -> str:
            jump = _JUMP.get()
            return jumps[jump] if jump else router(state)

        builder.add_conditional_edges(node, jump_or_route if jumps else router, [*targets, *jumps.values()])

    def _after_reply(self, state: Any) -> str:
        reply, results = latest_turn(conversation_in(state))
        if reply is None or not calls_of(reply):
            return self._closing[0]
        if open_calls(reply, results):
            return "tools"
        # A hook has answered every call, or the structured answer did not fit.
        if not self._structured and vars(results[0]).get("response_metadata", {}).get(ENDS_RUN):
            return self._closing[0]
        return self._turn[0]

    def _after_tools(self, state: Any) -> str:
        """As in JS, a `return_direct` tool ends the run only if its result is the last message."""
        messages = conversation_in(state)
        if (
            messages
            and to_message(messages[-1]).type == "tool"
            and has_direct_result(messages, self._direct, 1)
        ):
            return self._closing[0]
        return self._turn[0]


def has_direct_result(messages: Sequence[Any], direct: Collection[str], latest: int | None = None) -> bool:
    """Whether one of these tools has succeeded, among the `latest` results since the last reply."""
    reply, results = latest_turn(messages)
    if reply is None:
        return False
    ids = {call["id"] for call in calls_of(reply) if call["name"] in direct}
    return any(result.tool_call_id in ids and result.status == "success" for result in results[:latest])


def _no_update(state: Any) -> None:
    return None


def _always(target: str) -> Callable[[Any], str]:
    return lambda state: target


class _HookNode(Native):
    def __init__(self, hook: Hook) -> None:
        self._hook = hook

    async def run_in(self, context: NodeContext, state: Any) -> Any:
        hook = self._hook
        update = await hook.run(context, state)
        if update is None or not (isinstance(update, Mapping) and "jump_to" in update):
            return update
        update = dict(update)
        jump = update.pop("jump_to")
        allowed = _TARGETS if hook.can_jump_to is None else hook.can_jump_to
        if jump is not None and jump not in allowed:
            raise InvalidUpdateError(f"{hook.label} may jump to {list(allowed)}, not {jump!r}.")
        _JUMP.set(jump)
        return update


class _BeforeReview(Native):
    """A node whose `Command` must not start the tools, as their calls have yet to be reviewed."""

    def __init__(self, node: Native, name: str) -> None:
        self._node = node
        self._name = name

    async def run_in(self, context: NodeContext, state: Any) -> Any:
        result = await self._node.run_in(context, state)
        for part in _listed(result):
            goto = part.goto if isinstance(part, Command) and part.graph is None else part
            if any(getattr(target, "node", target) == "tools" for target in _listed(goto)):
                raise InvalidUpdateError(
                    f'Node "{self._name}" would send calls to "tools" before they are reviewed. '
                    'Leave out the goto, or use {"jump_to": "tools"}.'
                )
        return result


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, (list, tuple)) else [value]


class _EntryNode(Native):
    """An agent's first node, which also resets the keys that belong to one run.

    A node of its own would do that too, but JS has none, and a run may end without reaching `after_agent`.
    """

    def __init__(self, node: Native, defaults: Mapping[str, Any]) -> None:
        self._node = node
        self._defaults = defaults

    async def run_in(self, context: NodeContext, state: Any) -> Any:
        if not context.follows_input:
            return await self._node.run_in(context, state)
        stale = [name for name, value in self._defaults.items() if value_in(state, name) not in (None, value)]
        resets = {name: copy_value(self._defaults[name]) for name in stale}
        for name, value in resets.items():
            set_value(state, name, value)
        result = await self._node.run_in(context, state)
        parts = _listed(result)
        for part in parts:
            for name in update_of(part):
                resets.pop(name, None)
        return [Command(update=resets), *parts] if resets else result
