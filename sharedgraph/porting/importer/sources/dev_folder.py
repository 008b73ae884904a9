"""Reads the `.langgraph_api` folder, in which the JS dev server saves all that it has in memory.

Each of its three files is superjson: plain JSON under `json`, where a Map is a list of pairs, a Date its
ISO text and bytes are base64. The server holds them whole, and so does this.
"""

import json
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sharedgraph.errors import SerializationError
from sharedgraph.porting.importer.checkpoints import read_checkpoints
from sharedgraph.porting.importer.records import (
    AssistantRecord,
    JsCheckpoint,
    JsItem,
    JsValue,
    JsWrite,
    SourceError,
    ThreadRecord,
    read_time,
)
from sharedgraph.porting.importer.sources.base import Source, read_checkpoint, read_payload
from sharedgraph.porting.importer.steps import JsThread
from sharedgraph.porting.js_values import parse

_CHECKPOINTS = ".langgraphjs_api.checkpointer.json"
_STORE = ".langgraphjs_api.store.json"
_OPERATIONS = ".langgraphjs_ops.json"


class DevFolderSource(Source):
    """A `.langgraph_api` folder, or the project that holds one."""

    has_store = True
    is_server = True

    def __init__(self, folder: Path) -> None:
        inner = folder / ".langgraph_api"
        self._folder = inner if inner.is_dir() else folder
        if not (self._folder / _OPERATIONS).exists():
            raise SourceError(self._why_not())
        with self._file(_OPERATIONS) as operations:
            self._threads = {id: ThreadRecord(**fields) for id, fields in operations["threads"].items()}
            versions = operations["assistant_versions"]
            self._assistants = [
                AssistantRecord(**fields, versions=[each for each in versions if each["assistant_id"] == id])
                for id, fields in operations["assistants"].items()
            ]
        with self._file(_CHECKPOINTS) as saved:
            self._storage = saved.get("storage", {})
            self._writes = {tuple(parse(place)): writes for place, writes in saved.get("writes", {}).items()}

    def _why_not(self) -> str:
        if any(self._folder.glob("*.pckl")):
            return (
                f'LangGraph Python wrote "{self._folder}", and only the folder of LangGraph.js can be read.'
            )
        return (
            f'"{self._folder}" is not the .langgraph_api folder of a JS dev server: it lacks {_OPERATIONS}.'
        )

    @contextmanager
    def _file(self, name: str) -> Iterator[dict[str, Any]]:
        """Give a file's content, and name the file if it is not as the block expects."""
        path = self._folder / name
        try:
            # The server writes a file only once it has used it.
            yield parse(path.read_text("utf-8-sig"))["json"] if path.exists() else {}
        except (SerializationError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise SourceError(
                f'"{path}" is cut short, or not as the JS dev server writes it ({type(error).__name__}). '
                "If the server is running, stop it first."
            ) from None

    def threads(self) -> dict[str, ThreadRecord]:
        return self._threads

    def assistants(self) -> Iterator[AssistantRecord]:
        return iter(self._assistants)

    def read(self, thread_id: str, thread: JsThread) -> None:
        checkpoints = [
            read_checkpoint(ns, id, parent, _payload(body), _payload(metadata))
            for ns, saved in self._storage.get(thread_id, {}).items()
            for id, (body, metadata, parent) in saved.items()
        ]
        checkpoints.sort(key=lambda each: each.id)
        values = (value for each in checkpoints for value in self._values(thread_id, each))
        writes = (write for each in checkpoints for write in self._writes_after(thread_id, each))
        read_checkpoints(thread, checkpoints, values, writes)

    def _values(self, thread_id: str, checkpoint: JsCheckpoint) -> Iterator[JsValue]:
        body = _payload(self._storage[thread_id][checkpoint.ns][checkpoint.id][0])
        for channel, value in body["channel_values"].items():
            yield JsValue([checkpoint], channel, value)

    def _writes_after(self, thread_id: str, checkpoint: JsCheckpoint) -> Iterator[JsWrite]:
        writes = self._writes.get((thread_id, checkpoint.ns, checkpoint.id), {})
        for turn, (task, channel, data, *path) in enumerate(writes.values()):
            yield JsWrite(
                checkpoint.id, task, channel, _write_payload(data), turn, "".join(filter(None, path))
            )

    def items(self) -> Iterator[JsItem]:
        with self._file(_STORE) as store:
            items = [item for _, pairs in store.get("data", ()) for _, item in pairs]
            found = [
                JsItem(
                    item["namespace"],
                    item["key"],
                    json.dumps(item["value"]),
                    read_time(item["createdAt"]),
                    read_time(item["updatedAt"]),
                )
                for item in items
            ]
        return iter(found)

    def close(self) -> None:
        pass


def _payload(text: str) -> Any:
    return read_payload("json", b64decode(text))


def _write_payload(text: str) -> Any:
    """The server does not note that a write is raw bytes rather than JSON."""
    try:
        return _payload(text)
    except SerializationError:
        return b64decode(text)
