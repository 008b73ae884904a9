"""Turns the indexed fields of values into unit vectors, for semantic search."""

import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from inspect import iscoroutinefunction
from itertools import islice
from math import dist, hypot, isfinite
from typing import Any

from sharedgraph.codec import encode
from sharedgraph.errors import ConfigError
from sharedgraph.storage.filters import fields_of
from sharedgraph.storage.items import Vector

_BATCH = 256  # Providers limit the texts in one request.


class Index:
    """A store's `index=` option, checked."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        if not (
            isinstance(options, Mapping)
            and options.keys() <= {"embed", "dims", "fields"}
            and type(options.get("dims")) is int
            and options["dims"] > 0
        ):
            raise ConfigError('index= takes {"embed": fn, "dims": a positive integer, "fields": [...]}.')
        model: Any = options.get("embed")
        self.dims: int = options["dims"]
        self._fields = check_fields(options.get("fields") or ["$"])
        self._embed = getattr(model, "embed_documents", model)
        self._embed_query = getattr(model, "embed_query", lambda text: self._embed([text])[0])
        if not callable(self._embed) or iscoroutinefunction(self._embed):
            raise ConfigError(
                '"embed" is a sync function from a list of texts to their vectors, or an object with '
                "embed_documents and embed_query. The store's async methods call it on another thread."
            )

    def texts(self, value: Any, fields: Sequence[str] | None) -> list[str]:
        paths = [re.findall(r"\[[^\]]*\]|[^.\[]+", field) for field in fields or self._fields]
        found = [part for path in paths for part in _follow(value, path) if part not in (None, "")]
        return [part if isinstance(part, str) else encode(part).decode() for part in found]

    def embed(self, groups: Sequence[Sequence[str]]) -> list[list[Vector]]:
        """The vectors of each group of texts."""
        texts = iter(dict.fromkeys(text for group in groups for text in group))
        vectors: dict[str, Vector] = {}
        while batch := list(islice(texts, _BATCH)):
            found = self._embed(batch)
            if len(found) != len(batch):
                raise ConfigError(f'"embed" was given {len(batch)} texts but returned {len(found)} vectors.')
            vectors.update(zip(batch, map(self._unit, found), strict=True))
        return [[vectors[text] for text in group] for group in groups]

    def embed_query(self, query: str) -> Vector:
        return self._unit(self._embed_query(query))

    def _unit(self, vector: Sequence[float]) -> Vector:
        if len(vector) != self.dims:
            raise ConfigError(f'"embed" returned {len(vector)} numbers, but "dims" is {self.dims}.')
        length = hypot(*vector)
        if not isfinite(length):
            raise ConfigError('"embed" returned a vector that holds NaN or infinity.')
        # In single precision, as a database keeps it.
        return tuple(array("f", [number / (length or 1) for number in vector]))


def check_fields(fields: Sequence[str]) -> Sequence[str]:
    if not (isinstance(fields, (list, tuple)) and all(isinstance(field, str) for field in fields)):
        raise ConfigError(
            f'The fields to index are a list, such as ["text", "notes[*].body"], not {fields!r}.'
        )
    return fields


def similarity(query: Vector, vectors: Iterable[Vector]) -> float:
    """The best dot product. It is worked out from lengths, which `math` takes at the speed of C."""
    own = hypot(*query) ** 2
    best = max((own + hypot(*vector) ** 2 - dist(query, vector) ** 2) / 2 for vector in vectors)
    return round(best, 12) + 0.0  # Rounding errors must not decide a tie.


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
