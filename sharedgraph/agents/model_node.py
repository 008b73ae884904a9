"""The node of an agent that calls its model, inside the `wrap_model_call` hooks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.agents.middleware.hooks import hooks_named
from sharedgraph.agents.middleware.requests import ExtendedModelResponse, ModelRequest, ModelResponse
from sharedgraph.agents.strategies import Strategy, strategy_for
from sharedgraph.agents.tool_node import conversation_in
from sharedgraph.concurrency.host import Host, call_user
from sharedgraph.control import Command
from sharedgraph.engine import NodeContext
from sharedgraph.errors import InvalidUpdateError
from sharedgraph.messages import AIMessage, AnyMessage, BaseMessage, SystemMessage, to_messages
from sharedgraph.models.base import ChatModel
from sharedgraph.models.chunks import is_paused
from sharedgraph.models.errors import ModelError
from sharedgraph.models.providers import init_chat_model
from sharedgraph.models.structured import StructuredModel
from sharedgraph.program.callables import Native
from sharedgraph.state.message_list import peek_messages

Prompt: TypeAlias = str | SystemMessage | Callable[[Any], Any] | None

_MOST_PAUSES = 25  # Each is a paid call, and the recursion limit does not count them.


class _Outcome(NamedTuple):
    """What a model call comes to, after the hooks so far."""

    reply: AIMessage | None = None  # What a handler returns. It is one of the `messages`.
    messages: Sequence[AnyMessage] = ()
    answer: Any = None
    commands: Sequence[Command[Any]] = ()
    strategy: Strategy | None = None  # The one that read the answer.
    paused: Sequence[AIMessage] = ()  # The replies before it, with which the provider paused the turn.

    def with_reply(self, reply: AIMessage) -> "_Outcome":
        response = self.strategy.read(reply) if self.strategy else ModelResponse([reply])
        return self._replace(reply=reply, messages=response.result, answer=response.structured_response)


class ModelNode(Native):
    """Calls the model with the conversation, and signs its reply with the agent's `name`."""

    def __init__(
        self,
        model: ChatModel,
        tools: Sequence[Any],
        prompt: Prompt,
        strategy: Strategy | None,
        middleware: Sequence[AgentMiddleware],
        name: str | None,
    ) -> None:
        self._model = model
        self._tools = list(tools)
        self._prompt = prompt
        self._strategy = strategy
        self._name = name
        self._bound = _bind(model, tools, None, strategy)
        self._hooks = hooks_named("wrap_model_call", middleware)

    def definition(self) -> tuple[Any, ...]:
        return self._model.model_name, self._prompt

    async def run_in(self, context: NodeContext, state: Any) -> Any:
        host = context.host
        prompt = self._prompt
        if callable(prompt):
            prompt = await call_user(host, "The system_prompt function", prompt, state)
        if self._hooks:
            history = _as_messages(copy_of_messages(state))
            tools = list(self._tools)
            request = ModelRequest(
                self._model, prompt, history, tools, None, {}, state, context.runtime, self._strategy
            )
            outcome = await self._through(0, host, request)
        else:
            messages = with_prompt(prompt, conversation_in(state))
            outcome = await _ask(host, self._bound, messages, {}, self._strategy)
        return self._update(outcome)

    def _update(self, outcome: _Outcome) -> Any:
        update: dict[str, Any] = {"messages": [*outcome.paused, *outcome.messages]}
        # An agent without a name signs as "model", as in JS, where a structured answer is not signed.
        name = self._name or ("model" if outcome.answer is None else None)
        for reply in (*outcome.paused, outcome.reply):
            if reply and name:
                reply.name = name
        if outcome.answer is not None:
            update["structured_response"] = outcome.answer
        if outcome.commands:
            return [update, *outcome.commands]
        return update

    async def _through(self, index: int, host: Host, request: ModelRequest) -> _Outcome:
        """Call the model inside the hooks from `index` on.

        As in JS, a handler returns the reply alone. The rest of its last outcome is kept here for the hook.
        """
        if index == len(self._hooks):
            return await self._call(host, request)
        inner = _Outcome(strategy=strategy_for(request.response_format))

        async def handler(host: Host, request: ModelRequest) -> Any:
            nonlocal inner
            inner = await self._through(index + 1, host, request)
            return inner.reply or next(iter(inner.commands), None) or ModelResponse(inner.messages)

        hook = self._hooks[index]
        result = await hook.wrap(host, request, handler)
        return _outcome_of(result, inner, hook.label)

    async def _call(self, host: Host, request: ModelRequest) -> _Outcome:
        strategy = strategy_for(request.response_format)
        same_tools = request.tools == self._tools and request.tool_choice is None
        if same_tools and request.model is self._model and strategy is self._strategy:
            model = self._bound
        else:
            model = _bind(init_chat_model(request.model), request.tools, request.tool_choice, strategy)
        messages = with_prompt(request.system_prompt, peek_messages(request.messages))
        return await _ask(host, model, messages, request.model_settings, strategy)


def _as_messages(history: Any) -> Any:
    """A list of messages stays as it is, so that a long one is copied only as far as the hooks read it."""
    if isinstance(history, list) and all(isinstance(each, BaseMessage) for each in peek_messages(history)):
        return history
    return to_messages(list(history))


def _outcome_of(result: Any, inner: _Outcome, label: str) -> _Outcome:
    """What a hook's `result` makes of the outcome of its handler."""
    if isinstance(result, AIMessage):
        if result is inner.reply and inner.strategy is None:
            return inner
        return inner.with_reply(result)  # The hook may have changed the answer in it.
    if isinstance(result, Command):
        if any(result is each for each in inner.commands):
            return inner
        return inner._replace(commands=[*inner.commands, result])
    if isinstance(result, ModelResponse):
        messages: Any = to_messages(list(result.result))
        reply = next((each for each in messages if isinstance(each, AIMessage)), None)
        return _Outcome(reply, messages, result.structured_response, inner.commands, None, inner.paused)
    if isinstance(result, ExtendedModelResponse):
        outcome = _outcome_of(result.model_response, inner, label)
        if result.command is None:
            return outcome
        return _outcome_of(result.command, outcome, label)
    raise InvalidUpdateError(
        f"{label} must return an AIMessage, a ModelResponse or a Command, not {result!r}."
    )


def _bind(model: ChatModel, tools: Sequence[Any], choice: Any, strategy: Strategy | None) -> ChatModel:
    if strategy:
        model = model.bind(**strategy.options)
        if strategy.tools:
            tools = [*tools, *strategy.tools]
            choice = choice or "any"
    if not tools:
        return model
    return model.bind_tools(tools, tool_choice=choice)


async def _ask(
    host: Host, model: ChatModel, messages: list[Any], options: Mapping[str, Any], strategy: Strategy | None
) -> _Outcome:
    *paused, reply = await whole_turn(host, model, messages, options)
    if strategy is None:
        return _Outcome(reply, [reply], paused=paused)
    return _Outcome(strategy=strategy, paused=paused).with_reply(reply)


async def whole_turn(
    host: Host, model: ChatModel, messages: list[Any], options: Mapping[str, Any]
) -> list[AIMessage]:
    """The model's reply, after those with which its provider paused the turn. `messages` stay as they are."""
    replies = [await model.run_on(host, messages, None, options, borrowed=True)]
    while is_paused(replies[-1]):
        if len(replies) > _MOST_PAUSES:
            raise ModelError(f"The provider paused one turn {len(replies)} times without finishing it.")
        replies.append(await model.run_on(host, [*messages, *replies], None, options, borrowed=True))
    return replies


async def structured_reply(host: Host, model: StructuredModel[Any], messages: list[Any]) -> Any:
    return await model.ainvoke(messages) if host.is_async else model.invoke(messages)


def copy_of_messages(state: Any) -> Any:
    """The node's one copy of the conversation, which a prompt function and the hooks share."""
    return state["messages"] if isinstance(state, dict) else state.messages


def with_prompt(prompt: Any, messages: Sequence[Any]) -> list[Any]:
    if not prompt:
        return list(messages)
    if isinstance(prompt, str):
        prompt = SystemMessage(prompt)
    return [prompt, *messages]
