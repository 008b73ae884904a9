"""Turns the indexed fields of values into unit vectors, for semantic search."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from inspect import isawaitable, iscoroutinefunction
from itertools import islice, repeat
from math import hypot, isfinite
from operator import truediv
from typing import Any

from sharedgraph.codec import encode
from sharedgraph.concurrency.host import Host, run_sync
from sharedgraph.concurrency.pool import WAITING_LOOP
from sharedgraph.errors import ConfigError
from sharedgraph.storage.filters import fields_of
from sharedgraph.storage.items import Fields, Vector

BATCH = 256  # Providers limit the texts in one request.
_LARGE_NAMESPACE = 10_000


class Index:
    """A store's `index=` option, checked."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        if not (
            isinstance(options, Mapping)
            and options.keys() <= {"embed", "dims", "fields", "approximate_from"}
            and _is_positive(options.get("dims"))
        ):
            raise ConfigError('index= takes {"embed": fn, "dims": a positive integer, "fields": [...]}.')
        self.dims: int = options["dims"]
        self.approximate_from: int | None = options.get("approximate_from", _LARGE_NAMESPACE)
        if not (self.approximate_from is None or _is_positive(self.approximate_from)):
            raise ConfigError('"approximate_from" is a number of items, or None to keep every search exact.')
        self._fields = check_fields(options.get("fields") or ["$"])
        self._model: Any = options.get("embed")
        self._embed_sync: Any = getattr(self._model, "embed_documents", self._model)
        self._embed_async: Any = getattr(self._model, "aembed_documents", None)
        if _is_async(self._embed_sync):
            self._embed_async = self._embed_sync
        self.needs_loop = _is_async(self._embed_sync) or not callable(self._embed_sync)
        if self.needs_loop and not callable(self._embed_async):
            raise ConfigError(
                '"embed" is a function, sync or async, from a list of texts to their vectors, or an object '
                "with embed_documents or aembed_documents."
            )

    def texts(self, value: Any, fields: Fields) -> list[str]:
        """What to embed of an item with this `index=` of its own."""
        if fields is False:
            return []
        paths = [re.findall(r"\[[^\]]*\]|[^.\[]+", field) for field in fields or self._fields]
        found = [part for path in paths for part in _follow(value, path) if part not in (None, "")]
        return [part if isinstance(part, str) else encode(part).decode() for part in found]

    def embed(self, groups: Sequence[Sequence[str]], locked: bool = False) -> list[list[Vector]]:
        """The vectors of each group of texts. A caller that has `locked` items must not wait for a loop."""
        loop = None if locked else _waiting_loop()
        texts = iter(dict.fromkeys(text for group in groups for text in group))
        vectors: dict[str, Vector] = {}
        while batch := list(islice(texts, BATCH)):
            found = _call(self._embed_async if self._goes_async(loop) else self._embed_sync, batch, loop)
            if len(found) != len(batch):
                raise ConfigError(f'"embed" was given {len(batch)} texts but returned {len(found)} vectors.')
            vectors.update(zip(batch, map(self._unit, found), strict=True))
        return [[vectors[text] for text in group] for group in groups]

    def embed_query(self, query: str) -> Vector:
        loop = _waiting_loop()
        embed = getattr(self._model, "embed_query", None)
        if self._goes_async(loop):
            embed = getattr(self._model, "aembed_query", embed)
        if embed is None:
            return self.embed([[query]])[0][0]
        return self._unit(_call(embed, query, loop))

    def _goes_async(self, loop: object) -> bool:
        return self.needs_loop or bool(loop and self._embed_async)

    def _unit(self, vector: Sequence[float]) -> Vector:
        if len(vector) != self.dims:
            raise ConfigError(f'"embed" returned {len(vector)} numbers, but "dims" is {self.dims}.')
        length = hypot(*vector)
        if not isfinite(length):
            raise ConfigError('"embed" returned a vector that holds NaN or infinity.')
        # In single precision, as a database keeps it.
        return tuple(array("f", list(map(truediv, vector, repeat(length or 1)))))


def _is_positive(number: object) -> bool:
    return type(number) is int and number > 0


def _is_async(fn: Any) -> bool:
    return iscoroutinefunction(fn) or (callable(fn) and iscoroutinefunction(type(fn).__call__))


def _waiting_loop() -> Any:
    """The event loop of the async call that this thread works for, if it is free to run an embedder."""
    loop = WAITING_LOOP.get()
    if loop is None or not loop.is_running():
        return None
    from asyncio import _get_running_loop

    return None if _get_running_loop() is loop else loop


def _call(embed: Callable[[Any], Any], texts: Any, loop: Any) -> Any:
    result = embed(texts)
    if not isawaitable(result):
        return result
    if loop is None:
        getattr(result, "close", bool)()
        raise ConfigError(
            '"embed" is async, and a sync call has no event loop to run it on. '
            "Use the async form, such as aput, asearch, areindex or ainvoke."
        )
    return run_sync(Host(loop).wait_for(result, '"embed"'))


def check_fields(fields: Sequence[str]) -> Sequence[str]:
    if not (isinstance(fields, (list, tuple)) and all(isinstance(field, str) for field in fields)):
        raise ConfigError(
            f'The fields to index are a list, such as ["text", "notes[*].body"], not {fields!r}.'
        )
    return fields


def _follow(value: Any, path: Sequence[str]) -> Iterator[Any]:
    if not path:
        yield value
        return
    step, is_list = path[0], isinstance(value, (list, tuple))
    parts: Iterable[Any]
    if step == "$":
        parts = [value]
    elif step in ("*", "[*]"):
        parts = value if is_list else fields_of(value).values()
    elif re.fullmatch(r"\[-?\d+\]", step):
        place = int(step[1:-1])
        parts = [value[place]] if is_list and -len(value) <= place < len(value) else []
    else:
        parts = [fields_of(value).get(step)]
    for part in parts:
        yield from _follow(part, path[1:])
