"""Turns values into tagged JSON and back. `docs/format.md` describes the format."""

from sharedgraph.codec.decoding import decode, is_plain_dict, is_tagged
from sharedgraph.codec.encoding import encode, encode_plain
from sharedgraph.codec.limits import MAX_BYTES, MAX_DEPTH, check_bytes
from sharedgraph.codec.types import register_type

__all__ = [
    "MAX_BYTES",
    "MAX_DEPTH",
    "check_bytes",
    "decode",
    "encode",
    "encode_plain",
    "is_plain_dict",
    "is_tagged",
    "register_type",
]
