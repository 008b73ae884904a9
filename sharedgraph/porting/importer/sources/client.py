"""Asks an Agent Server for JSON. No message that it raises holds a key."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sharedgraph.errors import ConfigError, MissingExtraError
from sharedgraph.porting.importer.records import SourceError, ThreadError

try:
    import httpx2
except ImportError as error:
    raise MissingExtraError('Reading a server needs httpx2: pip install "sharedgraph[import]"') from error

PAGE = 100
_PAUSES = (0.5, 2, 8)  # Seconds before each further attempt.
_LONGEST_PAUSE = 60
_PASSING_FAULTS = (408, 429, 502, 503, 504)


class RefusedError(ThreadError):
    """The server answered one request with an error, and may well answer others."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """A connection to one server. It follows no redirect, which would hand the key to another."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        headers = {name: value.strip() for name, value in headers.items()}
        for name, value in headers.items():
            if not (value and value.isascii() and value.isprintable()):
                raise ConfigError(f"The key for {name} is empty, or has a character that no header can hold.")
        try:
            address = httpx2.URL(url)
        except httpx2.InvalidURL:
            raise SourceError("The source is not a valid URL.") from None
        self.name = str(address.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        self._keys = [*[value.split()[-1] for value in headers.values()], *filter(None, [address.password])]
        self._http = httpx2.Client(
            base_url=address.copy_with(query=None, fragment=None),
            headers=headers,
            timeout=httpx2.Timeout(120, connect=10),
        )
        self._has_answered = False

    def close(self) -> None:
        self._http.close()

    def ask(self, path: str, body: Any = None, object_hook: Callable[[Any], Any] | None = None) -> Any:
        """GET a path, or POST a search to it."""
        response = self._send(path, body)
        status = response.status_code
        if status == 401 or (status == 403 and not self._has_answered):
            problem = "refused the key" if self._keys else "needs a key"
            raise SourceError(f"{self.name} {problem} ({status}). Give one with --key-env or api_key=.")
        if response.is_redirect:
            raise SourceError(f"{self.name} redirects elsewhere ({status}). Give the server's own URL.")
        if status in _PASSING_FAULTS:
            raise SourceError(f"{self.name} is unavailable ({status}). Repeat the import to go on.")
        if response.is_error:
            raise RefusedError(
                f"The server answered {status}: {self._without_keys(response.text)[:200]!r}.", status
            )
        try:
            answer = json.loads(response.content, object_hook=object_hook)
        except (ValueError, RecursionError):
            raise ThreadError("The server's answer is not JSON.") from None
        self._has_answered = True
        return answer

    def pages(self, path: str, body: Mapping[str, Any], field: str | None = None) -> Iterator[Any]:
        """Every result of a search. A server may cap a page, so only an empty one is the last."""
        offset = 0
        earlier = None
        while True:
            answer = self.ask(path, {**body, "limit": PAGE, "offset": offset})
            page = answer[field] if field else answer
            if type(page) is not list or page == earlier:
                raise ThreadError(f"The server does not page through {path}.")
            if not page:
                return
            yield from page
            offset += len(page)
            earlier = page

    def _send(self, path: str, body: Any) -> httpx2.Response:
        # A server that has never answered is more likely mistyped than busy.
        pauses = list(_PAUSES) if self._has_answered else []
        while True:
            asked_for = ""
            try:
                response = self._http.request("GET" if body is None else "POST", path, json=body)
            except httpx2.RequestError as error:
                if not pauses:
                    reason = self._without_keys(str(error)) or type(error).__name__
                    advice = "Repeat the import to go on." if self._has_answered else "Check the URL."
                    raise SourceError(f"Cannot reach {self.name}: {reason}. {advice}") from None
            else:
                if response.status_code not in _PASSING_FAULTS or not pauses:
                    return response
                asked_for = response.headers.get("retry-after", "")
            pause = pauses.pop(0)
            time.sleep(min(int(asked_for), _LONGEST_PAUSE) if asked_for.isdecimal() else pause)

    def _without_keys(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, "[key]")
        return text
