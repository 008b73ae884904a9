"""The way to one server: which key goes there, the official SDK's clients, and their errors.

Requests go through the SDK's `post`, which keeps its retries and errors but takes and gives plain bytes.
Its typed methods would walk the whole history on each call, and build an object for each token.
"""

import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from importlib import import_module
from inspect import iscoroutinefunction
from math import isfinite
from typing import Any, NoReturn
from urllib.parse import urlsplit

import orjson

from sharedgraph.concurrency.host import Host
from sharedgraph.errors import ConfigError, MissingExtraError
from sharedgraph.models.errors import ModelError
from sharedgraph.models.event_stream import EventStream
from sharedgraph.models.services import service_named

_CLIENT_CLASSES = {"openai": "OpenAI", "anthropic": "Anthropic"}
_CLIENT_OPTIONS = ("timeout", "max_retries", "default_headers", "default_query", "organization", "project")
# The keywords of a call that are not part of its body, with the names that `post` has for them.
_REQUEST_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_NO_KEY = "none"  # Given no key at all, an SDK would send the one in its own environment variable.
_SHORTEST_SECRET = 8  # A shorter key is a placeholder, and hiding it would garble ordinary words.

_CONNECTING = threading.Lock()


class Connection:
    """One server, reached through an SDK that is loaded, and asked for a key, only at the first call."""

    def __init__(self, sdk: str, provider: str, options: Mapping[str, Any]) -> None:
        """Take the options that concern the connection, and leave the others in `defaults`."""
        rest = without_nulls(options)
        self.provider = provider
        self._sdk_name = sdk
        self._service = service_named(provider)
        self._base_url: str | None = rest.pop("base_url", None)
        if self._base_url is not None and urlsplit(self._base_url).scheme not in ("http", "https"):
            raise ConfigError(f'base_url must start with http:// or https://, but is "{self._base_url}".')
        self._api_key = rest.pop("api_key", None)
        self._http_clients = {False: rest.pop("http_client", None), True: rest.pop("http_async_client", None)}
        self._client_options = {name: rest.pop(name) for name in _CLIENT_OPTIONS if name in rest}
        self._clients: dict[Any, Any] = {}
        self.defaults: dict[str, Any] = {**rest.pop("model_kwargs", {}), **rest}

    @cached_property
    def sdk(self) -> Any:
        try:
            return import_module(self._sdk_name)
        except ImportError as error:
            name = self._sdk_name
            raise MissingExtraError(f'This model needs the "{name}" extra: pip install {name}') from error

    @cached_property
    def _response_class(self) -> Any:
        return import_module("httpx2").Response

    @cached_property
    def url(self) -> str:
        url = self._base_url or self._service.home()
        if not url:
            raise ConfigError(f'The address of "{self.provider}" is not known. {self._service.remedy}')
        return url

    @cached_property
    def hostname(self) -> str:
        return urlsplit(self.url).hostname or ""

    @cached_property
    def server_id(self) -> str:
        """Tells this server from others. It is a digest, as messages that hold it may reach a browser."""
        return sha256(f"{self.hostname}:{urlsplit(self.url).port}".encode()).hexdigest()[:8]

    @cached_property
    def at_home(self) -> bool:
        return self._service.is_at(self.url)

    def default_header(self, name: str) -> str:
        headers = self._client_options.get("default_headers", {})
        return next((value for key, value in headers.items() if key.lower() == name), "")

    async def post(self, host: Host, path: str, body: Mapping[str, Any]) -> Any:
        """Send a request. Return its JSON or else its text, or with `"stream"` an `EventStream`.

        As in the SDK's typed methods, `body` may have `extra_body`, `extra_headers`, `extra_query`
        and `timeout`.
        """
        loop = host.loop if host.is_async else None
        client = self._clients.get(loop) or await host.thread(lambda: self._client(loop))
        body = dict(body)
        options = {theirs: body.pop(ours) for ours, theirs in _REQUEST_OPTIONS.items() if ours in body}
        body.update(body.pop("extra_body", {}))
        streams = bool(body.get("stream"))
        try:
            response = client.post(
                path, **_payload(body), options=options, cast_to=self._response_class, stream=streams
            )
            if loop:
                response = await response
        except self.sdk.APIError as error:
            if getattr(error, "status_code", None) == 401 and client.api_key == _NO_KEY:
                raise ConfigError(
                    f"The server at {self.hostname} wants a key. Pass api_key=. A key in the "
                    "environment is sent only to its own provider."
                ) from self.redact(error)
            self.redact(error)
            raise
        if streams:
            return EventStream(response, self.sdk, client)
        try:
            return response.json()
        except ValueError:
            return response.text

    def reject(self, model_name: str, sent: Any) -> NoReturn:
        """Raise for an answer that is no reply, which the SDKs do not check."""
        if isinstance(sent, dict):
            sent = sent.get("error") or sent
        text = self._without_keys(str(sent))
        raise ModelError(f'"{model_name}" at {self.hostname} sent no reply, but: {text:.300}')

    def redact(self, error: Exception) -> Exception:
        """Take the keys out of an error, since some servers quote the key that they refuse."""
        error.args = tuple(map(self._without_keys, error.args))
        vars(error).update(self._without_keys(vars(error)))
        return error

    def _without_keys(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._without_keys(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._without_keys(item) for item in value]
        if isinstance(value, str):
            for key in self._keys():
                value = value.replace(key, "[redacted]")
        return value

    def _keys(self) -> list[str]:
        keys = [client.api_key for client in self._clients.values()]
        for name, value in self._client_options.get("default_headers", {}).items():
            if isinstance(value, str) and re.search("auth|key|token", name, re.IGNORECASE):
                keys.append(value.removeprefix("Bearer "))
        return [key for key in keys if len(key) >= _SHORTEST_SECRET]

    def _client(self, loop: Any) -> Any:
        """An async client serves a single event loop, because its connections do."""
        with _CONNECTING:
            if loop not in self._clients:
                live = {key: each for key, each in self._clients.items() if not (key and key.is_closed())}
                self._clients = {**live, loop: self._connect(is_async=loop is not None)}
            return self._clients[loop]

    def _connect(self, is_async: bool) -> Any:
        prefix = "Async" if is_async else ""
        client_class = getattr(self.sdk, prefix + _CLIENT_CLASSES[self._sdk_name])
        key = self._key()
        headers = self._withheld_headers()
        if self._service.key_header and not callable(key):
            headers[self._service.key_header] = key
        if is_async and callable(key) and not iscoroutinefunction(key):
            key = _off_the_loop(key)
        headers.update(self._client_options.get("default_headers", {}))
        options = {**self._client_options, "default_headers": headers}
        return client_class(
            **options, base_url=self.url, api_key=key, http_client=self._http_clients[is_async]
        )

    def _key(self) -> Any:
        """The key, or the function that gives a fresh one for each request."""
        key = self._api_key
        if callable(key):
            return key
        if hasattr(key, "get_secret_value"):
            key = key.get_secret_value()
        if not key and self.at_home:
            key = self._service.setting("API_KEY")
            if not key and self._service.needs_key:
                variable = f"{self._service.prefixes[0]}_API_KEY"
                raise ConfigError(f'"{self.provider}" needs a key. Set {variable}, or pass api_key=.')
        key = (key or _NO_KEY).strip()
        if not (key.isascii() and key.isprintable()):
            # The HTTP client would refuse it too, in an error that quotes it.
            raise ConfigError(f'The key for "{self.provider}" has a line break or a character outside ASCII.')
        return key

    def _withheld_headers(self) -> dict[str, Any]:
        """Leave out, for other servers, the headers that the SDK reads from the environment."""
        if self.provider == self._sdk_name and self.at_home:
            return {}
        lines = os.environ.get(f"{self._sdk_name.upper()}_CUSTOM_HEADERS", "").splitlines()
        names = [line.partition(":")[0].strip() for line in lines if ":" in line]
        for option in "organization", "project":
            if option not in self._client_options:
                names.append(f"OpenAI-{option.title()}")
        return dict.fromkeys(names, self.sdk.omit)


def _payload(body: dict[str, Any]) -> dict[str, Any]:
    """The body as `post` takes it. Writing a long history would be most of an SDK's work on a call."""
    if all(isfinite(value) for value in body.values() if isinstance(value, float)):
        with suppress(orjson.JSONEncodeError):  # The SDK knows more types, and names what it cannot send.
            return {"content": orjson.dumps(body)}
    return {"body": body}


def _off_the_loop(get_key: Callable[[], str]) -> Callable[[], Any]:
    """An async client awaits its key function, and fetching a token may block."""
    import asyncio

    return lambda: asyncio.to_thread(get_key)


def without_nulls(data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in data.items() if value is not None}
