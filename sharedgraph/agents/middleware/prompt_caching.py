"""`AnthropicPromptCachingMiddleware`: asks Claude to cache the conversation so far."""

import warnings
from typing import Any, Literal

from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.agents.middleware.hooks import Handler, native
from sharedgraph.agents.middleware.requests import ModelRequest
from sharedgraph.concurrency.host import Host
from sharedgraph.errors import ConfigError
from sharedgraph.models.providers import init_chat_model


class AnthropicPromptCachingMiddleware(AgentMiddleware):
    """Sets `cache_control` on each call of a Claude model that has at least `min_messages_to_cache`."""

    def __init__(
        self,
        *,
        ttl: Literal["5m", "1h"] = "5m",
        min_messages_to_cache: int = 3,
        unsupported_model_behavior: Literal["ignore", "warn", "raise"] = "warn",
    ) -> None:
        if ttl not in ("5m", "1h"):
            raise ConfigError(f'ttl is "5m" or "1h", not {ttl!r}.')
        if unsupported_model_behavior not in ("ignore", "warn", "raise"):
            raise ConfigError(
                f'unsupported_model_behavior is "ignore", "warn" or "raise", '
                f"not {unsupported_model_behavior!r}."
            )
        self._setting = {"cache_control": {"type": "ephemeral", "ttl": ttl}}
        self._fewest = min_messages_to_cache
        self._if_unsupported = unsupported_model_behavior

    @native
    async def wrap_model_call(self, host: Host, request: ModelRequest, handler: Handler) -> Any:
        model = init_chat_model(request.model)
        # A LangChain model is known by its class.
        if model.provider != "anthropic" and type(getattr(model, "model", None)).__name__ != "ChatAnthropic":
            complaint = f"AnthropicPromptCachingMiddleware needs a Claude model, not {model.model_name}."
            if self._if_unsupported == "raise":
                raise ConfigError(complaint)
            if self._if_unsupported == "warn":
                warnings.warn(complaint, stacklevel=1)
        elif len(request.messages) + bool(request.system_prompt) >= self._fewest:
            request = request.override(model_settings={**request.model_settings, **self._setting})
        return await handler(host, request)
