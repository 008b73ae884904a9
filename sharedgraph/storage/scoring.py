"""Scores items against a query, with numpy if it is installed.

An item's vectors are packed: unit vectors of little-endian 32-bit floats, end to end.
"""

import struct
from collections.abc import Iterable, Sequence
from functools import cache
from heapq import nlargest
from itertools import accumulate
from math import dist, hypot
from typing import Any

from sharedgraph.storage.items import Vector


def pack(vectors: Sequence[Vector]) -> bytes:
    return b"".join([struct.pack(f"<{len(vector)}f", *vector) for vector in vectors])


def similarity(query: Vector, vectors: Iterable[Vector]) -> float:
    """The best dot product. It is worked out from lengths, which `math` takes at the speed of C."""
    own = hypot(*query) ** 2
    best = max((own + hypot(*vector) ** 2 - dist(query, vector) ** 2) / 2 for vector in vectors)
    return round(best, 12) + 0.0  # Rounding errors must not decide a tie.


class Matrix:
    """The packed vectors of some items, each of which has at least one."""

    def __init__(self, items: Sequence[bytes], dims: int) -> None:
        self._dims = dims
        self._items = items
        if numpy := _numpy():
            self._rows = numpy.frombuffer(b"".join(items), "<f4").reshape(-1, dims)
            counts = [len(item) // (4 * dims) for item in items]
            self._first_rows = numpy.array([0, *accumulate(counts)][:-1], int)

    def best(self, query: Vector, count: int | None) -> list[tuple[int, float]]:
        """The positions and scores of the best items, or of all. Equal scores keep their order."""
        numpy = _numpy()
        if not (numpy and self._items):
            layout = f"<{self._dims}f"
            scores = [similarity(query, struct.iter_unpack(layout, item)) for item in self._items]
            return nlargest(len(scores) if count is None else count, enumerate(scores), lambda each: each[1])
        # BLAS would start threads, and round a row differently by its position, which would break ties.
        products = numpy.einsum("ij,j->i", self._rows, numpy.array(query, "f4"))
        if len(products) > len(self._items):
            products = numpy.maximum.reduceat(products, self._first_rows)
        order = numpy.arange(len(products))
        if count and count < len(products):  # Sort only those that can be among the best.
            order = numpy.flatnonzero(products >= numpy.partition(products, -count)[-count])
        order = order[numpy.argsort(-products[order], kind="stable")[:count]]
        return list(zip(order.tolist(), products[order].tolist(), strict=True))


@cache
def _numpy() -> Any:
    try:
        import numpy
    except ImportError:
        return None
    return numpy
