"""The models that run on OpenAI's SDK, and which of its two protocols each one speaks."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sharedgraph.engine import ModelCall
from sharedgraph.errors import ConfigError
from sharedgraph.models.base import Method
from sharedgraph.models.completions import Completions
from sharedgraph.models.families import gpt_version, is_reasoning_gpt
from sharedgraph.models.protocol import Exchange, Origin
from sharedgraph.models.remote import RemoteModel
from sharedgraph.models.responses import Responses
from sharedgraph.models.services import azure_options, provider_at

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from sharedgraph.models.options import AzureOptions, OpenAIOptions
_ONLY_IN_COMPLETIONS = frozenset(
    {
        "audio",
        "frequency_penalty",
        "logit_bias",
        "logprobs",
        "modalities",
        "n",
        "prediction",
        "presence_penalty",
        "seed",
        "stop",
        "web_search_options",
    }
)
_FEWEST_OUTPUT_TOKENS = 16  # The Responses API refuses a lower limit.


class ChatOpenAI(RemoteModel):
    """A model at OpenAI, or at any `base_url` that speaks its protocols. It needs the `openai` extra.

    It uses the Responses API at OpenAI and chat completions elsewhere, unless `use_responses_api` says
    otherwise. `timeout`, `max_retries` and `default_headers` go to the SDK's client, and any other
    keyword into each request.

        model = ChatOpenAI("gpt-6.2-sol", reasoning_effort="low")
    """

    sdk = "openai"

    def __init__(self, model: str, *, provider: str | None = None, **options: Unpack[OpenAIOptions]) -> None:
        # Many programs reach DeepSeek or Gemini with just an address and a key, and need its rules too.
        base_url = options.get("base_url")
        if provider in (None, "openai", "custom") and base_url and options.get("api_key"):
            provider = provider_at(base_url) or provider
        super().__init__(model, provider, options)

    @property
    def structured_method(self) -> Method:  # type: ignore[override]
        # DeepSeek has no JSON schemas, and Groq has them for only some models.
        return "function_calling" if self.provider in ("deepseek", "groq") else "json_schema"

    def _exchange(self, call: ModelCall, origin: Origin) -> Exchange:
        options = dict(call.options)
        responses = options.pop("use_responses_api", None)
        if "use_responses_api" in call.options:
            call = replace(call, options=options)
        if responses is None:
            responses = self._has_responses() and not self._needs_completions(options)
        if responses:
            return Responses(call, origin)
        return Completions(call, origin, by_openai=self._at_openai() or is_reasoning_gpt(self.model_name))

    def _at_openai(self) -> bool:
        return f".{self._connection.hostname}".endswith(".api.openai.com")

    def _has_responses(self) -> bool:
        # OPENAI_BASE_URL may be a proxy of OpenAI or any other server. Only recent models need the former.
        proxied = self.provider == "openai" and self._connection.at_home and gpt_version(self.model_name) >= 5
        return self._at_openai() or proxied

    def _needs_completions(self, options: Mapping[str, Any]) -> bool:
        limit = options.get("max_tokens") or options.get("max_completion_tokens") or _FEWEST_OUTPUT_TOKENS
        return (
            not _ONLY_IN_COMPLETIONS.isdisjoint(options)
            or limit < _FEWEST_OUTPUT_TOKENS
            or re.search("audio|-search-", self.model_name) is not None
        )

    def _can_be_forced(self, options: Mapping[str, Any]) -> bool:
        if self.provider != "deepseek":
            return True
        # DeepSeek refuses while it thinks, which it does by default.
        thinking = {**options, **options.get("extra_body", {})}.get("thinking", {})
        return bool(thinking.get("type") == "disabled")


class AzureChatOpenAI(ChatOpenAI):
    """A deployment on Azure OpenAI. Other keywords are as for `ChatOpenAI`.

    It uses the Responses API of Azure's v1 API. With an `api_version` it uses chat completions on that
    dated API. `azure_ad_token_provider` is a function that gives a token in place of a key.

        model = AzureChatOpenAI("my-deployment", azure_endpoint="https://my-resource.openai.azure.com")
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        azure_deployment: str | None = None,
        **options: Unpack[AzureOptions],
    ) -> None:
        deployment = azure_deployment or model
        if not deployment:
            raise ConfigError("AzureChatOpenAI needs the name of a deployment.")
        plain = azure_options(deployment, options)
        super().__init__(deployment, provider="azure_openai", **plain)
        self._dated = "api-version" in plain.get("default_query", {})

    def _at_openai(self) -> bool:
        return True

    def _has_responses(self) -> bool:
        return not self._dated
