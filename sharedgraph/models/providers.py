"""`init_chat_model`: from a model's name to the adapter that speaks to its provider."""

import re
from typing import Any

from sharedgraph.errors import ConfigError
from sharedgraph.models.anthropic import ChatAnthropic
from sharedgraph.models.base import ChatModel
from sharedgraph.models.openai import ChatOpenAI
from sharedgraph.models.remote import ADDRESSES

_FAMILIES = {"openai": r"gpt-|chatgpt|o\d|ft:gpt-", "anthropic": "claude", "deepseek": "deepseek"}


def init_chat_model(model: Any, *, model_provider: str | None = None, **options: Any) -> ChatModel:
    """The model named "provider:name", or by a name that gives its provider away, such as "gpt-4o".

    Any other name needs the `base_url` of a server that speaks OpenAI's protocol. `options` are as for
    `ChatOpenAI` and `ChatAnthropic`. Given a LangChain model, it returns a `ChatModel` that calls it.
    """
    if not isinstance(model, str):
        adapted = _adapt(model)
        return adapted.bind(**options) if options else adapted
    prefix, _, rest = model.partition(":")
    if rest and prefix in ADDRESSES and model_provider in (None, prefix):
        model_provider, model = prefix, rest
    provider = model_provider or next(
        (name for name, start in _FAMILIES.items() if re.match(start, model)), None
    )
    if provider == "anthropic":
        return ChatAnthropic(model, **options)
    if provider in ADDRESSES or options.get("base_url"):
        return ChatOpenAI(model, provider=provider or "custom", **options)
    raise ConfigError(
        f'Cannot tell who serves "{model}". Write "provider:name" for one of {", ".join(ADDRESSES)}, '
        "or pass base_url= for a server that speaks OpenAI's protocol."
    )


def _adapt(model: Any) -> ChatModel:
    if isinstance(model, ChatModel):
        return model
    if not hasattr(model, "astream_events"):
        raise ConfigError(f"A model is a name, a ChatModel or a LangChain chat model, not {model!r}.")
    from sharedgraph.models.langchain import LangChainModel

    return LangChainModel(model)
