"""The providers that have a name: where each one is, and which environment variables are its own."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

_AZURE_DOMAINS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")


@dataclass(frozen=True)
class Service:
    """A provider's API. `prefixes` start its environment variables, such as `OPENAI_API_KEY`."""

    prefixes: tuple[str, ...]
    address: str = ""
    needs_key: bool = True
    key_header: str | None = None  # Where the key goes besides the SDK's own header.
    remedy: str = "Pass base_url=."  # What to do if there is no address.

    def setting(self, name: str) -> str:
        values = (os.environ.get(f"{prefix}_{name}", "").strip() for prefix in self.prefixes)
        return next(filter(None, values), "")

    def home(self) -> str:
        """The address to use when the program gives none."""
        return self.setting("BASE_URL") or self.address

    def is_at(self, url: str) -> bool:
        """Whether this is the provider's own address, or the one that the environment gives for it."""
        return _server(url) in (_server(self.home()), _server(self.address))


class _Azure(Service):
    def is_at(self, url: str) -> bool:
        parts = urlsplit(url)
        is_resource = parts.scheme == "https" and (parts.hostname or "").endswith(_AZURE_DOMAINS)
        return is_resource or super().is_at(url)

    def home(self) -> str:
        endpoint = self.setting("ENDPOINT")
        return super().home() or (endpoint and _azure_url(endpoint))


class _Vertex(Service):
    def home(self) -> str:
        project = os.environ.get("GOOGLE_CLOUD_PROJECT")
        if super().home() or not project:
            return super().home()
        location = os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"
        host = f"{location}-aiplatform.googleapis.com".removeprefix("global-")
        return f"https://{host}/v1/projects/{project}/locations/{location}/endpoints/openapi"


SERVICES = {
    "openai": Service(("OPENAI",), "https://api.openai.com/v1"),
    "anthropic": Service(("ANTHROPIC",), "https://api.anthropic.com"),
    "azure_openai": _Azure(
        ("AZURE_OPENAI",), key_header="api-key", remedy="Set AZURE_OPENAI_ENDPOINT, or pass azure_endpoint=."
    ),
    "google_genai": Service(("GOOGLE", "GEMINI"), "https://generativelanguage.googleapis.com/v1beta/openai"),
    "google_vertexai": _Vertex(("GOOGLE_VERTEXAI",), remedy="Set GOOGLE_CLOUD_PROJECT, or pass base_url=."),
    "deepseek": Service(("DEEPSEEK",), "https://api.deepseek.com"),
    "groq": Service(("GROQ",), "https://api.groq.com/openai/v1"),
    "ollama": Service(("OLLAMA",), "http://localhost:11434/v1", needs_key=False),
}
# How JS's `initChatModel` spells them.
_ALIASES = {
    "google": "google_genai",
    "google-genai": "google_genai",
    "google-vertexai": "google_vertexai",
    "google-vertexai-web": "google_vertexai",
}


def service_named(provider: str) -> Service:
    return SERVICES.get(provider) or Service((provider.upper(),), needs_key=provider != "custom")


def split_name(name: str, provider: str | None) -> tuple[str | None, str]:
    """The provider and the model in "provider:model". A model's own name may have a colon too."""
    provider = provider and _ALIASES.get(provider, provider)
    prefix, _, rest = name.partition(":")
    prefix = _ALIASES.get(prefix, prefix)
    if rest and prefix in SERVICES and provider in (None, prefix):
        provider = prefix
        name = rest
    if provider == "google_vertexai" and "/" not in name:
        name = f"google/{name}"  # Vertex AI wants the publisher.
    return provider, name


def provider_at(url: str) -> str | None:
    """The provider whose published address this is."""
    return next((name for name, each in SERVICES.items() if _server(each.address) == _server(url)), None)


def azure_options(deployment: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with Azure's own turned into the `base_url`, `default_query` and `api_key` they mean."""
    plain = dict(options)
    if endpoint := plain.pop("azure_endpoint", None):
        plain["base_url"] = _azure_url(endpoint)
    if get_token := plain.pop("azure_ad_token_provider", None):
        plain["api_key"] = get_token
    if version := plain.pop("api_version", None):
        plain["default_query"] = {**plain.get("default_query", {}), "api-version": version}
        url = plain.get("base_url") or SERVICES["azure_openai"].home()
        if url.endswith("/v1"):
            plain["base_url"] = f"{url.removesuffix('/v1')}/deployments/{quote(deployment, safe='')}"
    return plain


def _server(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc


def _azure_url(endpoint: str) -> str:
    """The address of a resource's v1 API, which needs no `api-version`."""
    return endpoint.rstrip("/").removesuffix("/openai/v1") + "/openai/v1"
