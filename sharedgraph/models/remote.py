"""What the adapters share: which key goes to which server, the SDK's clients, and reading a stream."""

import os
import threading
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from inspect import signature
from typing import Any, ClassVar
from urllib.parse import urlsplit

from sharedgraph.concurrency.host import BLOCKING, Host, run_sync
from sharedgraph.errors import ConfigError, MissingExtraError
from sharedgraph.messages import AIMessage
from sharedgraph.models.base import ChatModel
from sharedgraph.models.chunks import AIMessageChunk
from sharedgraph.models.errors import IncompleteReplyError, ModelError
from sharedgraph.models.hooks import ModelCall

ADDRESSES = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "deepseek": "https://api.deepseek.com",
    "groq": "https://api.groq.com/openai/v1",
    "ollama": "http://localhost:11434/v1",
}
_KEYLESS = ("ollama", "custom")
_NO_KEY = "none"  # Given no key at all, an SDK would send the one in its own environment variable.
_CLIENT_OPTIONS = ("timeout", "max_retries", "default_headers", "default_query", "organization", "project")

_CONNECTING = threading.Lock()

EventReader = Callable[[dict[str, Any]], AIMessageChunk | None]


class RemoteModel(ChatModel):
    """A model behind an official SDK, which is loaded, and asked for a key, only at the first call."""

    sdk: ClassVar[str]
    client_class: ClassVar[str]
    reply_field: ClassVar[str]  # What every reply has, and no error or web page.
    model_name: str

    def __init__(
        self,
        model: str,
        *,
        api_key: Any = None,
        base_url: str | None = None,
        provider: str | None = None,
        http_client: Any = None,
        http_async_client: Any = None,
        **options: Any,
    ) -> None:
        if base_url is not None and urlsplit(base_url).scheme not in ("http", "https"):
            raise ConfigError(f'base_url must start with http:// or https://, but is "{base_url}".')
        self.model_name, self.provider, self.base_url = model, provider or self.sdk, base_url
        self._api_key = api_key.get_secret_value() if hasattr(api_key, "get_secret_value") else api_key
        self._http_clients = http_client, http_async_client
        options = {name: value for name, value in options.items() if value is not None}
        self._client_options = {name: options.pop(name) for name in _CLIENT_OPTIONS if name in options}
        self._defaults = {**options.pop("model_kwargs", {}), **options}
        self._clients: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model_name!r}, provider={self.provider!r})"

    @abstractmethod
    def endpoint(self, client: Any) -> Any:
        """The SDK's resource that has `create`."""

    @abstractmethod
    def request(self, call: ModelCall, options: dict[str, Any]) -> dict[str, Any]:
        """The body of the request."""

    @abstractmethod
    def read_reply(self, reply: dict[str, Any]) -> AIMessage: ...

    @abstractmethod
    def event_reader(self) -> EventReader:
        """A function that turns each event of one stream into a chunk, or into None."""

    def generate(self, call: ModelCall) -> Any:
        return run_sync(self._send(call, BLOCKING))

    async def generate_on(self, call: ModelCall, host: Host) -> Any:
        overridden = type(self).generate is not RemoteModel.generate
        return await (super().generate_on if overridden else self._send)(call, host)

    async def _send(self, call: ModelCall, host: Host) -> Any:
        loop = host.loop if host.is_async else None
        client = self._clients.get(loop) or await host.thread(lambda: self._client(loop))
        endpoint = self.endpoint(client)
        options = {**self._defaults, **call.options}
        stream = options.pop("streaming", False) or call.stream
        body = self.request(
            call, {**options, "model": self.model_name, **({"stream": True} if stream else {})}
        )
        # Servers take fields that the SDK does not name, such as `top_k`.
        if unnamed := body.keys() - _parameters(endpoint.__class__):
            body["extra_body"] = {**{name: body.pop(name) for name in unnamed}, **body.get("extra_body", {})}
        try:
            response = await endpoint.create(**body) if loop else endpoint.create(**body)
        except Exception as error:
            if getattr(error, "status_code", None) == 401 and client.api_key == _NO_KEY:
                raise ConfigError(
                    f"The server at {client.base_url.host} wants a key. Pass api_key=. A key in the "
                    "environment is sent only to its own provider."
                ) from error
            raise
        if body.get("stream"):
            reading = _Reading(self)
            return reading.aiterate(response) if loop else reading.iterate(response)
        # The SDKs check nothing, and hand over as text what is not JSON.
        if not getattr(response, self.reply_field, None):
            sent = str(getattr(response, "error", response))
            raise ModelError(f'"{self.model_name}" at {client.base_url.host} sent no reply, but: {sent:.300}')
        return self.read_reply(_data(response))

    def _client(self, loop: Any) -> Any:
        """An async client serves a single event loop, because its connections do."""
        with _CONNECTING:
            if loop not in self._clients:
                live = {key: each for key, each in self._clients.items() if not (key and key.is_closed())}
                self._clients = {**live, loop: self._connect(loop is not None)}
            return self._clients[loop]

    def _connect(self, is_async: bool) -> Any:
        try:
            sdk = import_module(self.sdk)
        except ImportError as error:
            raise MissingExtraError(
                f'{type(self).__name__} needs the "{self.sdk}" extra: pip install {self.sdk}'
            ) from error
        base_url, api_key = self._credentials()
        options = {**self._client_options, "base_url": base_url, "api_key": api_key}
        if not self._at_sdk_home():
            options["default_headers"] = {**self._private_headers(sdk), **options.get("default_headers", {})}
        make = getattr(sdk, "Async" + self.client_class if is_async else self.client_class)
        return make(**options, http_client=self._http_clients[is_async])

    def _home(self) -> str:
        return os.environ.get(f"{self.provider.upper()}_BASE_URL") or ADDRESSES.get(self.provider, "")

    def _is_home(self, url: str) -> bool:
        homes = self._home(), ADDRESSES.get(self.provider, "")
        return urlsplit(url)[:2] in [urlsplit(home)[:2] for home in homes]

    def _at_sdk_home(self) -> bool:
        """Whether requests go to the provider that made the SDK."""
        return self.provider == self.sdk and self._is_home(self.base_url or self._home())

    def _credentials(self) -> tuple[str, Any]:
        url, variable = self.base_url or self._home(), f"{self.provider.upper()}_API_KEY"
        if not url:
            raise ConfigError(f'The provider "{self.provider}" is not a known one. Pass base_url=.')
        if self._api_key or not self._is_home(url):
            return url, self._api_key or _NO_KEY
        key = os.environ.get(variable, "").strip()
        if not key and self.provider not in _KEYLESS:
            raise ConfigError(f'The model "{self.model_name}" needs a key. Set {variable}, or pass api_key=.')
        return url, key or _NO_KEY

    def _private_headers(self, sdk: Any) -> dict[str, Any]:
        """Leave out the headers that the SDK takes from the environment for its own provider."""
        lines = os.environ.get(f"{self.sdk.upper()}_CUSTOM_HEADERS", "").splitlines()
        names = [line.partition(":")[0].strip() for line in lines if ":" in line]
        names += [f"OpenAI-{n.title()}" for n in ("organization", "project") if n not in self._client_options]
        return dict.fromkeys(names, sdk.omit)


class _Reading:
    """One stream. If its connection ends early, the SDKs raise only if HTTP's framing shows that."""

    def __init__(self, model: RemoteModel) -> None:
        self._model, self._read, self._whole = model, model.event_reader(), False

    def iterate(self, events: Any) -> Iterator[AIMessageChunk]:
        with self._to_its_end(), events:
            yield from filter(None, map(self._chunk, events))

    async def aiterate(self, events: Any) -> AsyncIterator[AIMessageChunk]:
        with self._to_its_end():
            async with events:
                async for event in events:
                    if chunk := self._chunk(event):
                        yield chunk

    def _chunk(self, event: Any) -> AIMessageChunk | None:
        chunk = self._read(_data(event))
        self._whole = self._whole or bool(chunk and chunk.response_metadata.get("finish_reason"))
        return chunk

    @contextmanager
    def _to_its_end(self) -> Iterator[None]:
        cause = None
        try:
            yield
        except import_module(self._model.sdk).APIConnectionError as error:
            cause = error
        if not self._whole:
            raise IncompleteReplyError(
                f'The stream from "{self._model.model_name}" ended in the middle of its reply. Call it again.'
            ) from cause


def _data(response: Any) -> Any:
    return response.to_dict(warnings=False)


@cache
def _parameters(endpoint: Any) -> Mapping[str, Any]:
    return signature(endpoint.create).parameters


def usage(input: int, output: int, **details: int | None) -> dict[str, Any]:
    """Token counts under LangChain's names. `input` includes the tokens that came from a cache."""
    counts: dict[str, Any] = {"input_tokens": input, "output_tokens": output, "total_tokens": input + output}
    for name, count in details.items():
        if count:
            side = "output" if name == "reasoning" else "input"
            counts.setdefault(f"{side}_token_details", {})[name] = count
    return counts
