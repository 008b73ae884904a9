"""`ToolNode`: runs the tool calls of the latest reply, side by side."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

from sharedgraph.agents.injection import runtime_for
from sharedgraph.agents.middleware import AgentMiddleware, ToolCallRequest, hooks_named, wrapped
from sharedgraph.agents.tools import Tool, ToolArgumentsError, ToolServerError, tool
from sharedgraph.concurrency.host import AsyncHost, Host, run_sync
from sharedgraph.concurrency.parallel import run_all
from sharedgraph.control import END, Command
from sharedgraph.engine import NodeContext, SubtaskSpec, blocking_host, current_context, gather
from sharedgraph.errors import ConfigError, InvalidUpdateError, SharedGraphError, is_time_limit
from sharedgraph.messages import BaseMessage, ToolMessage, to_message, to_messages
from sharedgraph.models.chunks import cut_short
from sharedgraph.models.pairing import calls_of
from sharedgraph.program.callables import Action, Native
from sharedgraph.state.isolation import copy_value, peek
from sharedgraph.state.reducers import Overwrite
from sharedgraph.state.schema import fields_of

_log = logging.getLogger("sharedgraph")

Call: TypeAlias = Mapping[str, Any]
ErrorPolicy: TypeAlias = (
    bool | str | type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], str]
)


class ToolNode(Native):
    """A node that answers each open tool call in `messages`. Each call can `interrupt` by itself.

    As in JS, a tool's exception becomes an error `ToolMessage`. `handle_tool_errors` may instead be False,
    the text to send, a function from the exception to text, or the exception types to report.
    """

    def __init__(
        self,
        tools: Iterable[Any],
        *,
        name: str = "tools",
        handle_tool_errors: ErrorPolicy = True,
        messages_key: str = "messages",
        middleware: Sequence[AgentMiddleware] = (),
    ) -> None:
        self.name, self._policy, self._key = name, handle_tool_errors, messages_key
        self.tools_by_name: dict[str, Tool] = {}
        for each in map(as_tool, tools):
            if self.tools_by_name.setdefault(each.name, each) is not each:
                raise ConfigError(f'Two tools are named "{each.name}". Rename one.')
        self._hooks = hooks_named("wrap_tool_call", middleware)
        # The engine gives sync work a thread, and keeps its result if a sibling fails.
        self._on_thread = Action(lambda work: run_sync(work(blocking_host())), name)
        self._on_loop = Action(_OnHost(), name)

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

    async def run_in(self, context: NodeContext, state: Any) -> Any:
        if not (calls := sent_calls(state)):
            return await self._run(context, context.host, state, {})
        update = await self._run(context, context.host, calls, {"state": context.state()})
        return {self._key: update} if isinstance(update[0], ToolMessage) else update

    async def _run(
        self, context: NodeContext | None, host: Host, state: Any, given: Mapping[str, Any]
    ) -> Any:
        (reply_id, calls), given = self._calls_in(state), {"state": state, **given}
        work = [partial(self._answer, copy_value(call), given) for call in calls]
        if context:
            parts = [
                SubtaskSpec(*identity(call, reply_id), self._action(call), each)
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
        # A list is what a graph inside the tool sent up with `Command.PARENT`.
        flat = [each for result in results for each in (result if isinstance(result, list) else [result])]
        return [each if isinstance(each, Command) else {self._key: [each]} for each in flat]

    def _calls_in(self, state: Any) -> tuple[str | None, Sequence[Call]]:
        """The id of the reply, and its open calls."""
        if calls := sent_calls(state):
            return None, calls
        reply, results = latest_turn(messages_in(state, self._key))
        if reply is None:
            raise InvalidUpdateError(f'Node "{self.name}" runs the calls of an AIMessage, but there is none.')
        return reply.id, open_calls(reply, results)

    def _action(self, call: Call) -> Action:
        tool = self.tools_by_name.get(call["name"])
        return self._on_loop if tool is not None and tool.is_async else self._on_thread

    async def _answer(self, call: Call, given: Mapping[str, Any], host: Host) -> Any:
        tool = self.tools_by_name.get(call["name"])
        raised: list[Exception] = []
        try:
            if self._hooks:
                runtime = runtime_for(call["id"], given)
                request = ToolCallRequest(call, tool, runtime.state, runtime)
                result = await wrapped(partial(_handle, raised), self._hooks)(host, request)
            else:
                result = await _use(host, tool, call, given)
        except Exception as error:
            # What a middleware raises itself is for the caller, not for the model.
            text = None if self._hooks and error not in raised else self._report(error)
            if text is None:
                raise
            # A model's bad arguments are routine. Anything else may be a bug that only the model would see.
            level = logging.INFO if isinstance(error, ToolArgumentsError) else logging.WARNING
            _log.log(level, "Tool %r failed, and the model is told so.", call["name"], exc_info=error)
            return ToolMessage(text, call["id"] or "", name=call["name"], status="error")
        return self._checked(call, result)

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
        return f"Error: {str(error) or type(error).__name__}\n Please fix your mistakes."  # JS's words.

    def _checked(self, call: Call, result: Any) -> Any:
        if isinstance(result, ToolMessage) and result.tool_call_id != (call["id"] or ""):
            raise InvalidUpdateError(
                f'The ToolMessage for tool "{call["name"]}" has the tool_call_id "{result.tool_call_id}", '
                f'but must have that of its call, "{call["id"]}".'
            )
        if isinstance(result, ToolMessage) or (isinstance(result, Command) and result.graph is not None):
            return result
        if not isinstance(result, Command):
            raise InvalidUpdateError(
                f"wrap_tool_call must return a ToolMessage or a Command, not {result!r}."
            )
        written = _update_of(result).get(self._key, [])
        messages = to_messages(written.value if isinstance(written, Overwrite) else written)
        if not any(isinstance(m, ToolMessage) and m.tool_call_id == call["id"] for m in messages):
            raise InvalidUpdateError(
                f'Tool "{call["name"]}" returned a Command without the ToolMessage that answers it. Add '
                f'"{self._key}": [ToolMessage("...", tool_call_id=runtime.tool_call_id)] to the update.'
            )
        return result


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
    async def run_in(self, context: NodeContext, state: Any) -> Any:
        return await state(context.host)


async def _await_on(work: Any, host: Host) -> Any:
    return await work(host)


async def _handle(raised: list[Exception], host: Host, request: ToolCallRequest) -> Any:
    given = {**vars(request.runtime), "state": request.state}
    try:
        return await _use(host, request.tool and as_tool(request.tool), request.tool_call, given)
    except Exception as error:
        raised.append(error)
        raise


async def _use(host: Host, tool: Tool | None, call: Call, given: Mapping[str, Any]) -> Any:
    if "error" in call:
        raise ToolArgumentsError(call["error"] or "The arguments are not valid JSON.")
    if tool is None:
        raise ToolArgumentsError(f'Tool "{call["name"]}" not found.')
    return await tool.use(host, call["args"], call["id"] or "", given)


def _update_of(command: Command[Any]) -> Mapping[str, Any]:
    return fields_of(command.update) or dict(command.update or ())


def _check_conflicts(context: NodeContext, calls: Sequence[Call], results: Sequence[Any]) -> None:
    """The engine would refuse these too, but knows only the node's name."""
    keys = context.program.keys
    writers: dict[str, Call] = {}
    for call, result in zip(calls, results, strict=True):
        for name in _update_of(result) if isinstance(result, Command) and result.graph is None else ():
            key, first = keys.get(name), writers.setdefault(name, call)
            if first is not call and key and not (key.reducer or key.shared):
                raise InvalidUpdateError(
                    f'Tools "{first["name"]}" ({first["id"]}) and "{call["name"]}" ({call["id"]}) both '
                    f'wrote "{name}" in one step, but that key takes one value per step. Give it a reducer, '
                    "such as Annotated[int, operator.add], or write to separate keys."
                )


def messages_in(state: Any, key: str = "messages") -> Sequence[Any]:
    """The conversation, to be read only: it may be the state's own."""
    if isinstance(state, list):
        return state
    messages = peek(state, key) if isinstance(state, Mapping) else getattr(state, key, None)
    if messages is None:
        raise InvalidUpdateError(f'The state has no "{key}". Pass messages_key= if it goes by another name.')
    return messages  # type: ignore[no-any-return]


def identity(call: Call, reply_id: str | None) -> tuple[object, object, object]:
    """A call's kind, name and request as a `Part`. Some models give every reply's calls the same ids."""
    return call["name"], call["id"], (reply_id, call["args"])


def sent_calls(arg: Any) -> Sequence[Call]:
    """Instead of a state, a `Send` may bring one tool call or a list of them."""
    sent = arg if isinstance(arg, list) else [arg]
    return sent if all(isinstance(each, dict) and each.get("type") == "tool_call" for each in sent) else ()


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
    answered = {result.tool_call_id for result in results}
    calls, fields = calls_of(reply), vars(reply)
    # Our adapters set a cut call aside, but LangChain's repair its JSON and pass it on.
    error = cut_short(fields.get("response_metadata", {}))
    if error and calls and not fields.get("invalid_tool_calls"):
        calls[-1] = {**calls[-1], "error": error}
    return [call for call in calls if call["id"] not in answered]


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: "tools" if the last message calls any, even with unreadable arguments, and else `END`."""
    messages = messages_in(state, messages_key)
    return "tools" if messages and calls_of(to_message(messages[-1])) else END
