"""`ToolNode`: runs the tool calls of the latest reply, side by side."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

from sharedgraph.agents.middleware.base import AgentMiddleware, ToolWrapper
from sharedgraph.agents.middleware.hooks import Handler, hooks_named
from sharedgraph.agents.middleware.requests import ToolCallRequest, lazy_tool_request
from sharedgraph.agents.tools import Tool, ToolArgumentsError, ToolServerError, tool
from sharedgraph.concurrency.host import AsyncHost, Host, run_sync
from sharedgraph.concurrency.parallel import run_all
from sharedgraph.control import END, Command
from sharedgraph.engine import (
    NodeContext,
    SubtaskSpec,
    blocking_host,
    current_context,
    gather,
    without_secrets,
)
from sharedgraph.errors import ConfigError, InvalidUpdateError, SharedGraphError, is_time_limit
from sharedgraph.messages import BaseMessage, ToolMessage, to_message, to_messages
from sharedgraph.models.chunks import cut_short
from sharedgraph.models.pairing import calls_of
from sharedgraph.program.callables import Action, Native
from sharedgraph.program.secrets import safe_error
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.message_list import peek_messages
from sharedgraph.state.schema import fields_of
from sharedgraph.state.view import peek

_log = logging.getLogger("sharedgraph")
_FOR_CALLER = "_sharedgraph_for_caller"

Call: TypeAlias = Mapping[str, Any]
ErrorPolicy: TypeAlias = (
    bool | str | type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], str]
)


class ToolNode(Native):
    """A node that answers each open tool call in `messages`. Each call can `interrupt` by itself.

    As in JS, a tool's exception becomes an error `ToolMessage`. `handle_tool_errors` may instead be False,
    the text to send, a function from the exception to text, or the exception types to report.
    `wrap_tool_call` and its async form `awrap_tool_call` are as in middleware.
    """

    def __init__(
        self,
        tools: Iterable[Any],
        *,
        name: str = "tools",
        handle_tool_errors: ErrorPolicy = True,
        messages_key: str = "messages",
        middleware: Sequence[AgentMiddleware] = (),
        wrap_tool_call: ToolWrapper | None = None,
        awrap_tool_call: ToolWrapper | None = None,
    ) -> None:
        self.name = name
        self._policy = handle_tool_errors
        self._key = messages_key
        self._streams_each_call = False
        self.tools_by_name: dict[str, Tool] = {}
        for each in map(as_tool, tools):
            if self.tools_by_name.setdefault(each.name, each) is not each:
                raise ConfigError(f'Two tools are named "{each.name}". Rename one.')
        own = AgentMiddleware()
        vars(own).update(wrap_tool_call=wrap_tool_call, awrap_tool_call=awrap_tool_call)
        self._hooks = hooks_named("wrap_tool_call", [*middleware, own])
        # The engine gives sync work a thread, and keeps its result if a sibling fails.
        self._on_thread = Action(lambda work: run_sync(work(blocking_host())), name)
        self._on_host = Action(_OnHost(), name)

    def streaming_each_call(self) -> "ToolNode":
        """The same node, but with an `updates` chunk for each call, as in JS's agents."""
        node = copy(self)
        node._streams_each_call = True
        return node

    def split_update(self, pairs: list[tuple[str, Any]]) -> list[list[tuple[str, Any]]]:
        if not self._streams_each_call or not pairs:
            return [pairs]
        if len(pairs) == 1 and _are_results(pairs[0][1]):
            return [[(pairs[0][0], [message])] for message in pairs[0][1]]
        groups: list[list[tuple[str, Any]]] = []
        for name, value in pairs:
            if name == self._key or not groups:  # `_messages_first` has put it at the start of each call's.
                groups.append([])
            groups[-1].append((name, value))
        return groups

    def keep_beside_edit(self, state: Any, edit: list[tuple[str, Any]], finished: list[Any]) -> list[Any]:
        """If the edit answers open calls, the finished calls keep their writes, and answer any others."""
        reply, results = latest_turn(value_in(state, self._key) or [])
        unanswered = {call["id"] for call in open_calls(reply, results)} if reply else set()
        answered = {id for name, value in edit if name == self._key for id in _calls_answered_by(value)}
        kept = []
        for part in [part for result in finished for part in _parts_of(result)]:
            update = {self._key: [part]} if isinstance(part, ToolMessage) else update_of(part)
            own = _calls_answered_by(update.get(self._key)) & unanswered
            if own & answered:
                update = {name: value for name, value in update.items() if name != self._key}
            if own and answered & unanswered:
                kept.append(Command[Any](update=update))
        return kept

    def invoke(self, input: Any, config: Any = None, **given: Any) -> Any:
        """Run the calls in a state or a list of messages. Keywords are as for `Tool.invoke`."""
        return run_sync(self._invoke(blocking_host(), input, {**given, "config": config}))

    async def ainvoke(self, input: Any, config: Any = None, **given: Any) -> Any:
        """`invoke` on the running event loop."""
        return await self._invoke(AsyncHost(), input, {**given, "config": config})

    async def _invoke(self, host: Host, state: Any, given: Mapping[str, Any]) -> Any:
        context = current_context()
        # A sync node of an async run is on a thread, and must wait there as a thread does.
        return await self._run(context and context.on(host), host, state, given)

    def definition(self) -> tuple[Any, ...]:
        return tuple(self.tools_by_name)

    async def run_in(self, context: NodeContext, state: Any) -> Any:
        if not (calls := sent_calls(state)):
            return await self._run(context, context.host, state, {})
        update = await self._run(context, context.host, calls, {"state": context.state()})
        return {self._key: update} if isinstance(update[0], ToolMessage) else update

    async def _run(
        self, context: NodeContext | None, host: Host, state: Any, given: Mapping[str, Any]
    ) -> Any:
        reply_id, calls = self._calls_in(state)
        given = {"state": state, **given}
        work = [partial(self._answer, copy_value(call), given) for call in calls]
        if context:
            parts = [
                SubtaskSpec(*identity(call, reply_id), self._action(call, host), each)
                for call, each in zip(calls, work, strict=True)
            ]
            results = await gather(context, parts)
        else:
            run = _await_on if host.is_async else lambda each, host: run_sync(each(host))
            results = await run_all([partial(run, each, host) for each in work], host, None, False)
        if all(isinstance(result, ToolMessage) for result in results):
            return results if isinstance(state, list) else {self._key: results}
        if context:
            _check_conflicts(context, calls, results)
        parts = [part for result in results for part in _parts_of(result)]
        if all(isinstance(part, ToolMessage) for part in parts):
            return parts if isinstance(state, list) else {self._key: parts}
        return [self._messages_first(part) for part in parts]

    def _messages_first(self, part: Any) -> Any:
        if not isinstance(part, Command):
            return {self._key: [part]}
        if self._streams_each_call and type(part.update) is dict and self._key in part.update:
            return replace(part, update={self._key: None, **part.update})
        return part

    def _calls_in(self, state: Any) -> tuple[str | None, Sequence[Call]]:
        """The id of the reply, and its open calls."""
        if calls := sent_calls(state):
            return None, calls
        reply, results = latest_turn(conversation_in(state, self._key))
        if reply is None:
            raise InvalidUpdateError(f'Node "{self.name}" runs the calls of an AIMessage, but there is none.')
        return reply.id, open_calls(reply, results)

    def _action(self, call: Call, host: Host) -> Action:
        if not host.is_async:
            return self._on_host
        tool = self.tools_by_name.get(call["name"])
        return self._on_host if tool is not None and tool.is_async else self._on_thread

    async def _answer(self, call: Call, given: Mapping[str, Any], host: Host) -> Any:
        tool = self.tools_by_name.get(call["name"])
        raised: list[Exception] = []
        try:
            if self._hooks:
                request = lazy_tool_request(call, tool, given)
                result = await self._wrapped(partial(_handle, raised))(host, request)
            else:
                result = await _use(host, tool, call, given)
        except Exception as error:
            # What a middleware raises itself is for the caller, not for the model.
            is_for_caller = self._hooks and (error not in raised or vars(error).pop(_FOR_CALLER, False))
            safe = without_secrets(error)
            text = None if is_for_caller else self._report(error)
            if text is None:
                raise
            # A model's bad arguments are routine. Anything else may be a bug that only the model would see.
            level = logging.INFO if isinstance(error, ToolArgumentsError) else logging.WARNING
            _log.log(level, "Tool %r failed, and the model is told so.", call["name"], exc_info=safe)
            return ToolMessage(text, call["id"] or "", name=call["name"], status="error")
        _check_result(call, result)
        return result

    def _wrapped(self, handler: Handler) -> Handler:
        """The handler inside the hooks, the first outermost."""
        for hook in reversed(self._hooks):
            handler = partial(hook.wrap, inner=handler)
        return handler

    def _report(self, error: Exception) -> str | None:
        """What to tell the model, or None to raise. A fault in the program's set-up is not its to fix."""
        policy = self._policy
        if not policy or is_time_limit(error):
            return None
        mistake = isinstance(error, ToolArgumentsError)
        if isinstance(error, SharedGraphError) and not (mistake or isinstance(error, ToolServerError)):
            return None
        if isinstance(policy, str):
            return policy
        if isinstance(policy, (type, tuple)):
            if not (mistake or isinstance(error, policy)):
                return None
        elif callable(policy):
            return policy(error)
        text = str(safe_error(error)) or type(error).__name__
        return f"Error: {text}\n Please fix your mistakes."  # JS's words.


def as_tool(source: Any) -> Tool:
    """Read one of our tools, one of LangChain's, or a function."""
    if isinstance(source, Tool):
        return source
    if hasattr(source, "tool_call_schema"):
        from sharedgraph.agents.langchain import LangChainTool

        return LangChainTool(source)
    if isinstance(source, type) or not callable(source):
        raise ConfigError(f"A tool that is to be run must be a function or a @tool, not {source!r}.")
    function: Callable[..., Any] = source
    return tool(function)


class _OnHost(Native):
    def run_in(self, context: NodeContext, state: Any) -> Any:
        return state(context.host)


async def _await_on(work: Any, host: Host) -> Any:
    return await work(host)


async def _handle(raised: list[Exception], host: Host, request: ToolCallRequest) -> Any:
    try:
        tool = request.tool and as_tool(request.tool)
        given = {**vars(request.runtime), "state": request.state} if tool and tool._signature.hidden else {}
        return await _use(host, tool, request.tool_call, given)
    except Exception as error:
        raised.append(error)
        raise


def _use(host: Host, tool: Tool | None, call: Call, given: Mapping[str, Any]) -> Awaitable[Any]:
    if "error" in call:
        raise ToolArgumentsError(call["error"] or "The arguments are not valid JSON.")
    if tool is None:
        raise ToolArgumentsError(f'Tool "{call["name"]}" not found.')
    return tool.use(host, call["args"], call["id"] or "", given)


def for_caller(error: Exception) -> None:
    """Mark a tool's exception as one that ends the run, whatever `handle_tool_errors` says."""
    vars(error)[_FOR_CALLER] = True


def _parts_of(result: Any) -> list[Any]:
    """A list is what the tool returned, or what a graph inside it sent up with `Command.PARENT`."""
    return result if isinstance(result, list) else [result]


def _calls_answered_by(messages: Any) -> set[str]:
    read = to_messages(messages) if isinstance(messages, (list, dict, BaseMessage)) else []
    return {each.tool_call_id for each in read if isinstance(each, ToolMessage)}


def _are_results(value: Any) -> bool:
    return type(value) is list and bool(value) and all(isinstance(each, ToolMessage) for each in value)


def _check_result(call: Call, result: Any) -> None:
    for part in _parts_of(result):
        if not isinstance(part, (ToolMessage, Command)):
            raise InvalidUpdateError(f"wrap_tool_call must return a ToolMessage or a Command, not {part!r}.")
        if isinstance(part, ToolMessage) and part.tool_call_id != (call["id"] or ""):
            raise InvalidUpdateError(
                f'The ToolMessage for tool "{call["name"]}" has the tool_call_id "{part.tool_call_id}", '
                f'but must have that of its call, "{call["id"]}".'
            )


def update_of(part: Any) -> Mapping[str, Any]:
    """What an update or a command writes to this graph's state."""
    if isinstance(part, Command):
        part = part.update if part.graph is None else None
    if isinstance(part, Mapping):
        return part
    return fields_of(part) or dict(part or ())


def _check_conflicts(context: NodeContext, calls: Sequence[Call], results: Sequence[Any]) -> None:
    """The engine would refuse these too, but knows only the node's name."""
    keys = context.program.keys
    writers: dict[str, Call] = {}
    for call, result in zip(calls, results, strict=True):
        commands = [part for part in _parts_of(result) if isinstance(part, Command)]
        for name in [name for command in commands for name in update_of(command)]:
            key, first = keys.get(name), writers.setdefault(name, call)
            if first is not call and key and not (key.reducer or key.shared):
                raise InvalidUpdateError(
                    f'Tools "{first["name"]}" ({first["id"]}) and "{call["name"]}" ({call["id"]}) both '
                    f'wrote "{name}" in one step, but that key takes one value per step. Give it a reducer, '
                    "such as Annotated[int, operator.add], or write to separate keys."
                )


def value_in(state: Any, key: str) -> Any:
    """A value of a state of any kind, or None. It is to be read only, as it may be the state's own."""
    return peek(state, key) if isinstance(state, (dict, Mapping)) else getattr(state, key, None)


def set_value(state: Any, key: str, value: Any) -> None:
    """Change a node's own view of the state, of any kind."""
    if isinstance(state, dict):
        state[key] = value
    else:
        object.__setattr__(state, key, value)


def conversation_in(state: Any, key: str = "messages") -> Sequence[Any]:
    """The conversation, to be read only: it may be the state's own."""
    if isinstance(state, list):
        return state
    messages = value_in(state, key)
    if messages is None:
        raise InvalidUpdateError(f'The state has no "{key}". Pass messages_key= if it goes by another name.')
    return peek_messages(messages)  # type: ignore[no-any-return]


def identity(call: Call, reply_id: str | None) -> tuple[object, object, object]:
    """A call's kind, name and request as a `Part`. Some models give every reply's calls the same ids."""
    return call["name"], call["id"], (reply_id, call["args"])


def sent_calls(arg: Any) -> Sequence[Call]:
    """Instead of a state, a `Send` may bring one tool call or a list of them."""
    sent = arg if isinstance(arg, list) else [arg]
    for each in sent:
        if not (isinstance(each, dict) and peek(each, "type") == "tool_call"):
            return ()
    return sent


def latest_turn(messages: Sequence[Any]) -> tuple[BaseMessage | None, list[ToolMessage]]:
    """The latest reply, and the tool results since."""
    results: list[ToolMessage] = []
    for message in map(to_message, reversed(messages)):
        if message.type == "ai":
            return message, results
        if isinstance(message, ToolMessage):
            results.append(message)
    return None, results


def open_calls(reply: BaseMessage, results: Sequence[ToolMessage]) -> list[Call]:
    calls: list[Call] = [*calls_of(reply)]
    fields = vars(reply)
    # Our adapters set a cut call aside, but LangChain's repair its JSON and pass it on.
    error = "response_metadata" in fields and cut_short(fields["response_metadata"])
    if error and calls and not fields.get("invalid_tool_calls"):
        calls[-1] = {**calls[-1], "error": error}
    if not results:
        return calls
    answered = {result.tool_call_id for result in results}
    return [call for call in calls if call["id"] not in answered]


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: "tools" if the last message calls any, even with unreadable arguments, and else `END`."""
    messages = conversation_in(state, messages_key)
    return "tools" if messages and calls_of(to_message(messages[-1])) else END
