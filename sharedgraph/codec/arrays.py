"""Saves numpy's arrays and scalars. It is imported only once one is saved or loaded."""

from typing import Any

import numpy
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from sharedgraph.codec.limits import check_bytes
from sharedgraph.errors import SerializationError

SCALAR_TYPES: set[type] = set(numpy.sctypeDict.values())


def dump_array(value: Any) -> list[Any]:
    """Its dtype, its shape, and its bytes in C order. An array of objects has its items instead."""
    array = numpy.asarray(value)
    check_bytes(array.nbytes * 4 // 3)  # As base64. A broadcast view can stand for terabytes.
    if array.dtype.kind == "O":
        return ["O", list(array.shape), array.ravel().tolist()]
    if array.dtype.hasobject:
        raise SerializationError(f"it holds a numpy array of dtype {array.dtype}. Save its tolist().")
    return [dtype_to_descr(array.dtype), list(array.shape), array.tobytes()]


def load_array(parts: list[Any]) -> Any:
    description, shape, data = parts
    if description == "O":
        return numpy.fromiter(data, object, len(data)).reshape(shape)
    dtype = descr_to_dtype(description)
    if dtype.hasobject:  # Stored bytes must never be taken for pointers.
        raise SerializationError(f"it holds the bytes of a numpy array of dtype {dtype}.")
    return numpy.ndarray(shape, dtype, bytearray(data))


def load_scalar(parts: list[Any]) -> Any:
    return load_array(parts)[()]
