"""Middleware that tries a failed model call or tool call again, or tries another model."""

import logging
from collections.abc import Callable, Sequence
from random import uniform
from typing import Any, Literal, TypeAlias

from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.agents.middleware.hooks import Handler, native
from sharedgraph.agents.middleware.requests import ModelRequest, ModelResponse, ToolCallRequest
from sharedgraph.agents.tool_node import as_tool, for_caller
from sharedgraph.agents.tools import ToolServerError
from sharedgraph.concurrency.host import Host
from sharedgraph.control import RetryPolicy
from sharedgraph.engine import without_secrets
from sharedgraph.errors import ConfigError, SharedGraphError, is_time_limit
from sharedgraph.messages import AIMessage, ToolMessage
from sharedgraph.models.errors import ModelError
from sharedgraph.models.providers import init_chat_model
from sharedgraph.program.secrets import safe_error

_log = logging.getLogger("sharedgraph")

RetryOn: TypeAlias = type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool]
OnFailure: TypeAlias = Literal["continue", "error"] | Callable[[Exception], str]


def _is_final(error: Exception) -> bool:
    """Whether an error must go on as it is: a worker's time limit, or a mistake that would only repeat."""
    is_ours = isinstance(error, SharedGraphError) and not isinstance(error, (ModelError, ToolServerError))
    return is_ours or is_time_limit(error)


def _may_pass(error: Exception) -> bool:
    return isinstance(error, (ModelError, ToolServerError)) or RetryPolicy().covers(error)


class _Retrying(AgentMiddleware):
    def __init__(
        self,
        *,
        max_retries: int = 2,
        retry_on: RetryOn = _may_pass,
        on_failure: OnFailure = "continue",
        backoff_factor: float = 2,
        initial_delay: float = 1,
        max_delay: float = 60,
        jitter: bool = True,
    ) -> None:
        if min(max_retries, backoff_factor, initial_delay, max_delay) < 0:
            raise ConfigError("max_retries, backoff_factor, initial_delay and max_delay cannot be negative.")
        if not (callable(on_failure) or on_failure in ("continue", "error")):
            raise ConfigError(f'on_failure is "continue", "error" or a function, not {on_failure!r}.')
        self._policy = RetryPolicy(
            max_attempts=max_retries + 1,
            initial_interval=initial_delay,
            backoff_factor=backoff_factor or 1,
            max_interval=max_delay,
            jitter=False,
            retry_on=retry_on,
        )
        self._jitter = 0.25 if jitter else 0
        self._on_failure = on_failure

    async def _retry(self, host: Host, request: Any, handler: Handler) -> Any:
        attempts = 0
        while True:
            attempts += 1
            try:
                return await handler(host, request)
            except Exception as error:
                if _is_final(error):
                    raise
                if attempts >= self._policy.max_attempts or not self._policy.covers(error):
                    if self._on_failure == "error":
                        if isinstance(request, ToolCallRequest):
                            for_caller(error)
                        raise
                    _log.warning(
                        "%s gave up, and the agent goes on.",
                        type(self).__name__,
                        exc_info=without_secrets(error),
                    )
                    text = self._on_failure(error) if callable(self._on_failure) else None
                    tries = f"{attempts} attempt{'s' * (attempts > 1)}"
                    return self._give_up(request, error, tries, text)
            await host.sleep(self._policy.delay(attempts) * uniform(1 - self._jitter, 1 + self._jitter))

    def _give_up(self, request: Any, error: Exception, tries: str, text: str | None) -> Any:
        raise NotImplementedError


class ModelRetryMiddleware(_Retrying):
    """Tries a failed model call again, after delays that grow. They are in seconds.

    When it gives up, `on_failure` says what happens: "continue" ends the run with a reply that reports the
    error, "error" raises it, and a function from the error to text writes that reply.
    """

    @native
    async def wrap_model_call(self, host: Host, request: ModelRequest, handler: Handler) -> Any:
        return await self._retry(host, request, handler)

    def _give_up(self, request: Any, error: Exception, tries: str, text: str | None) -> ModelResponse:
        if text is None:
            text = f"Model call failed after {tries} with {type(error).__name__}: {safe_error(error)}"
        return ModelResponse([AIMessage(text)])


class ToolRetryMiddleware(_Retrying):
    """As `ModelRetryMiddleware`, for the calls of `tools`, or of all. "continue" tells the model."""

    def __init__(
        self,
        *,
        tools: Sequence[Any] | None = None,
        max_retries: int = 2,
        retry_on: RetryOn = _may_pass,
        on_failure: OnFailure = "continue",
        backoff_factor: float = 2,
        initial_delay: float = 1,
        max_delay: float = 60,
        jitter: bool = True,
    ) -> None:
        super().__init__(
            max_retries=max_retries,
            retry_on=retry_on,
            on_failure=on_failure,
            backoff_factor=backoff_factor,
            initial_delay=initial_delay,
            max_delay=max_delay,
            jitter=jitter,
        )
        if isinstance(tools, str):
            raise ConfigError(f'tools takes a list, such as ["{tools}"].')
        self._names = {each if isinstance(each, str) else as_tool(each).name for each in tools or ()}

    @native
    async def wrap_tool_call(self, host: Host, request: ToolCallRequest, handler: Handler) -> Any:
        if self._names and request.tool_call["name"] not in self._names:
            return await handler(host, request)
        return await self._retry(host, request, handler)

    def _give_up(self, request: Any, error: Exception, tries: str, text: str | None) -> ToolMessage:
        call = request.tool_call
        if text is None:
            text = f"Tool '{call['name']}' failed after {tries} with {type(error).__name__}"
        return ToolMessage(text, call["id"] or "", name=call["name"], status="error")


class ModelFallbackMiddleware(AgentMiddleware):
    """When the agent's model fails, tries each of these in turn. The last one's error is raised."""

    def __init__(self, first_model: Any, *more_models: Any) -> None:
        self._models = [init_chat_model(each) for each in (first_model, *more_models)]

    @native
    async def wrap_model_call(self, host: Host, request: ModelRequest, handler: Handler) -> Any:
        attempt = request
        for model in self._models:
            try:
                return await handler(host, attempt)
            except Exception as error:
                if is_time_limit(error):
                    raise
                _log.warning(
                    "A model failed, and %s is tried next.", model.model_name, exc_info=without_secrets(error)
                )
            settings = dict(request.model_settings)
            if model.provider != "anthropic":
                settings.pop("cache_control", None)  # Others would refuse it.
            attempt = request.override(model=model, model_settings=settings)
        return await handler(host, attempt)
