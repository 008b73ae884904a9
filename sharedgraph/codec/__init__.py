"""Turns values into tagged JSON and back. `docs/values.md` describes the format."""

from sharedgraph.codec.tagged import MAX_BYTES, MAX_DEPTH, decode, encode, is_tagged
from sharedgraph.codec.types import register_type

__all__ = ["MAX_BYTES", "MAX_DEPTH", "decode", "encode", "is_tagged", "register_type"]
