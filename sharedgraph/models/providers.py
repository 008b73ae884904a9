"""`init_chat_model` and `init_embeddings`: from a model's name to the adapter for its provider."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sharedgraph.errors import ConfigError
from sharedgraph.models.anthropic import ChatAnthropic
from sharedgraph.models.base import ChatModel
from sharedgraph.models.embeddings import OpenAIEmbeddings
from sharedgraph.models.families import provider_of
from sharedgraph.models.openai import AzureChatOpenAI, ChatOpenAI
from sharedgraph.models.services import SERVICES, azure_options, split_name

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from sharedgraph.models.options import AnyEmbeddingOptions, ModelOptions


def init_chat_model(
    model: Any, *, model_provider: str | None = None, **options: Unpack[ModelOptions]
) -> ChatModel:
    """The model named "provider:name", or by a name that gives its provider away, such as "gpt-6.2-sol".

    Any other name needs the `base_url` of a server that speaks OpenAI's protocol. `options` are as for
    `ChatOpenAI` and `ChatAnthropic`. Given a LangChain model, it returns a `ChatModel` that calls it.
    """
    given: dict[str, Any] = dict(options)  # Which of them apply depends on the provider.
    if not isinstance(model, str):
        adapted = _adapt(model)
        return adapted.bind(**given) if given else adapted
    provider, name = _resolve(model, model_provider, options)
    if provider == "anthropic":
        return ChatAnthropic(name, **given)
    if provider == "azure_openai":
        return AzureChatOpenAI(name, **given)
    return ChatOpenAI(name, provider=provider, **given)


def init_embeddings(
    model: str, *, provider: str | None = None, **options: Unpack[AnyEmbeddingOptions]
) -> OpenAIEmbeddings:
    """The embedding model of this name, which is read as by `init_chat_model`."""
    provider, name = _resolve(model, provider, options)
    if provider == "anthropic":
        raise ConfigError("Anthropic has no embedding models. Name one of another provider.")
    given: dict[str, Any] = dict(options)
    if provider == "azure_openai":
        given = azure_options(name, options)
    return OpenAIEmbeddings(name, provider=provider, **given)


def _resolve(model: str, provider: str | None, options: Mapping[str, Any]) -> tuple[str, str]:
    provider, name = split_name(model, provider)
    provider = provider or provider_of(name) or "custom"
    if provider not in SERVICES and not options.get("base_url"):
        raise ConfigError(
            f'Cannot tell who serves "{model}". Write "provider:name" for one of {", ".join(SERVICES)}, '
            "or pass base_url= for a server that speaks OpenAI's protocol."
        )
    return provider, name


def _adapt(model: Any) -> ChatModel:
    if isinstance(model, ChatModel):
        return model
    if not hasattr(model, "astream_events"):
        raise ConfigError(f"A model is a name, a ChatModel or a LangChain chat model, not {model!r}.")
    from sharedgraph.models.langchain import LangChainModel

    return LangChainModel(model)
