"""The keywords of models, for editors and type checkers. Nothing imports this at run time.

They are the request fields of OpenAI's and Anthropic's SDKs. A field that is not listed still reaches the
server. To get it past a type checker too, put it in `extra_body`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict


class _Transport(TypedDict, total=False):
    timeout: Any
    extra_body: Mapping[str, Any] | None
    extra_headers: Mapping[str, str] | None
    extra_query: Mapping[str, Any] | None


class _Client(TypedDict, total=False):
    api_key: Any  # Text, a `SecretStr` or a function.
    base_url: str | None
    max_retries: int | None
    default_headers: Mapping[str, str] | None
    default_query: Mapping[str, Any] | None
    organization: str | None
    project: str | None
    http_client: Any
    http_async_client: Any
    model_kwargs: Mapping[str, Any] | None


class _Azure(TypedDict, total=False):
    azure_endpoint: str | None
    azure_ad_token_provider: Callable[[], Any] | None
    api_version: str | None


class _Common(_Transport, total=False):
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: str | Sequence[str] | None
    streaming: bool | None
    strict: bool | None
    parallel_tool_calls: bool | None
    metadata: Mapping[str, Any] | None
    service_tier: str | None
    context_management: Any
    thinking: Mapping[str, Any] | None


class _OpenAI(_Common, total=False):
    use_responses_api: bool | None
    access_programs: Any
    audio: Mapping[str, Any] | None
    background: bool | None
    background_options: Mapping[str, Any] | None
    conversation: str | Mapping[str, Any] | None
    frequency_penalty: float | None
    image: Any
    include: Sequence[str] | None
    instructions: str | None
    logit_bias: Mapping[Any, int] | None
    logprobs: bool | None
    max_completion_tokens: int | None
    max_output_tokens: int | None
    max_tool_calls: int | None
    modalities: Sequence[str] | None
    moderation: Any
    n: int | None
    prediction: Mapping[str, Any] | None
    presence_penalty: float | None
    previous_response_id: str | None
    prompt: Mapping[str, Any] | None
    prompt_cache_key: str | None
    prompt_cache_options: Mapping[str, Any] | None
    prompt_cache_retention: str | None
    reasoning: Mapping[str, Any] | None
    reasoning_effort: str | None
    response_format: Mapping[str, Any] | None
    safety_identifier: str | None
    seed: int | None
    storage_routing: Any
    store: bool | None
    stream_options: Mapping[str, Any] | None
    text: Mapping[str, Any] | None
    top_logprobs: int | None
    truncation: str | None
    user: str | None
    verbosity: str | None
    web_search_options: Mapping[str, Any] | None


class _Anthropic(_Common, total=False):
    betas: Sequence[str] | None
    cache_control: Mapping[str, Any] | None
    container: str | Mapping[str, Any] | None
    diagnostics: Mapping[str, Any] | None
    inference_geo: str | None
    output_config: Mapping[str, Any] | None
    speed: str | None
    stop_sequences: Sequence[str] | None
    top_k: int | None
    user_profile_id: str | None
    workspace_id: str | None


class RequestOptions(_OpenAI, _Anthropic, total=False):
    """What goes into a request, to either provider."""


class CallOptions(RequestOptions, total=False):
    """The keywords of `invoke` and `bind`. `bind_tools` and `with_structured_output` set these four."""

    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Any
    output_schema: Mapping[str, Any] | None
    output_tools: Sequence[str] | None


class OpenAIOptions(_Client, _OpenAI, total=False):
    """The keywords of `ChatOpenAI`."""


class AzureOptions(OpenAIOptions, _Azure, total=False):
    """The keywords of `AzureChatOpenAI`."""


class AnthropicOptions(_Client, _Anthropic, total=False):
    """The keywords of `ChatAnthropic`."""


class ModelOptions(AzureOptions, AnthropicOptions, total=False):
    """The keywords of `init_chat_model`, which are those of every provider."""


class EmbeddingOptions(_Client, _Transport, total=False):
    """The keywords of `OpenAIEmbeddings`."""

    dimensions: int | None
    encoding_format: str | None
    user: str | None


class AnyEmbeddingOptions(EmbeddingOptions, _Azure, total=False):
    """The keywords of `init_embeddings`."""
