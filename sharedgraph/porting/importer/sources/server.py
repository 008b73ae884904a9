"""Reads a running Agent Server through its protocol, which is the only way out of a hosted one."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote

from sharedgraph.porting.importer.records import (
    AssistantRecord,
    JsItem,
    SourceError,
    ThreadError,
    ThreadRecord,
    read_time,
)
from sharedgraph.porting.importer.sources.base import Source
from sharedgraph.porting.importer.sources.client import PAGE, Client, RefusedError
from sharedgraph.porting.importer.states import State, read_states
from sharedgraph.porting.importer.steps import JsThread
from sharedgraph.porting.js_values import as_saved_message


class ServerSource(Source):
    """An Agent Server at a URL."""

    has_store = True
    is_server = True
    notes = (
        "A server does not give the history of finished subgraphs, or the arguments of past Sends.",
        "A server gives a Set, a Map or bytes as a plain object, and a store item without its expiry.",
    )

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._client = Client(url, headers)
        self._latest: tuple[str, State] | None = None  # What `version` got, for the `read` that follows.
        self._pages_by_config = True

    def close(self) -> None:
        self._client.close()

    def threads(self) -> dict[str, ThreadRecord]:
        # Unlike the default order, this one does not change as the threads are used.
        search = {"sort_by": "thread_id", "sort_order": "asc", "select": list(ThreadRecord.model_fields)}
        try:
            with _expecting_the_protocol():
                found = self._client.pages("/threads/search", search)
                return {fields["thread_id"]: ThreadRecord(**fields) for fields in found}
        except ThreadError as error:
            raise SourceError(
                f"{self._client.name} does not list its threads as an Agent Server does. {error}"
            ) from None

    def version(self, thread_id: str) -> str | None:
        self._latest = thread_id, self._current(thread_id)
        return json.dumps(self._latest[1], sort_keys=True)

    def read(self, thread_id: str, thread: JsThread) -> None:
        if self._latest and self._latest[0] == thread_id:
            current = self._latest[1]
        else:
            current = self._current(thread_id)
        if current.get("checkpoint"):
            read_states(thread, current, partial(self._history, thread_id))

    def _current(self, thread_id: str) -> State:
        path = f"/threads/{quote(thread_id, safe='')}/state?subgraphs=true"
        state: State = self._client.ask(path, None, as_saved_message)
        return state

    def _history(self, thread_id: str, ns: str) -> list[State]:
        path = f"/threads/{quote(thread_id, safe='')}/history"
        search = {"limit": PAGE, "checkpoint": {"checkpoint_ns": ns}}
        states: list[State] = []
        page = self._client.ask(path, search, as_saved_message)
        while page:
            states += page
            oldest = page[-1]
            if not oldest.get("parent_checkpoint"):
                break
            before = oldest["checkpoint"]["checkpoint_id"]
            page = self._page_before(path, search, before)
            if page and page[0]["checkpoint"]["checkpoint_id"] >= before:
                raise ThreadError("The server does not page through its history.")
        return states[::-1]

    def _page_before(self, path: str, search: dict[str, Any], id: str) -> Any:
        """A hosted server takes `before` as a config, and the JS dev server as a bare id."""
        if self._pages_by_config:
            config = {"configurable": {"checkpoint_id": id}}
            try:
                return self._client.ask(path, {**search, "before": config}, as_saved_message)
            except RefusedError as error:
                if error.status not in (400, 422):
                    raise
                self._pages_by_config = False
        return self._client.ask(path, {**search, "before": id}, as_saved_message)

    def items(self) -> Iterator[JsItem]:
        with _expecting_the_protocol():
            # Early servers refuse a search of the whole store.
            for [label] in self._client.pages("/store/namespaces", {"max_depth": 1}, "namespaces"):
                search = {"namespace_prefix": [label], "refresh_ttl": False}
                for item in self._client.pages("/store/items/search", search, "items"):
                    if item["namespace"][0] == label:  # Some take "user_1" for a prefix of "user_12".
                        times = read_time(item["created_at"]), read_time(item["updated_at"])
                        yield JsItem(item["namespace"], item["key"], json.dumps(item["value"]), *times)

    def assistants(self) -> Iterator[AssistantRecord]:
        with _expecting_the_protocol():
            for fields in self._client.pages("/assistants/search", {"sort_by": "assistant_id"}):
                yield AssistantRecord(**fields, versions=list(self._versions(fields["assistant_id"])))

    def _versions(self, assistant_id: str) -> Iterator[Any]:
        try:
            yield from self._client.pages(f"/assistants/{quote(assistant_id, safe='')}/versions", {})
        except RefusedError as error:
            if error.status != 404:  # The JS dev server's answer to a page past the last.
                raise


@contextmanager
def _expecting_the_protocol() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        # Its text could quote the answer, and a key with it.
        raise ThreadError(
            f"The server's answer is not as the protocol has it ({type(error).__name__})."
        ) from None
