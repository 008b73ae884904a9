"""Short texts that tell whether two values are the same."""

from typing import Any

from sharedgraph.codec.encoding import encode
from sharedgraph.errors import SerializationError


def digest(data: bytes) -> str:
    from hashlib import blake2b  # Loading OpenSSL takes longer than a first run.

    return blake2b(data, digest_size=16).hexdigest()


def digest_value(value: Any) -> str:
    return encode_and_digest(value)[1]


def encode_and_digest(value: Any) -> tuple[bytes, str]:
    """All the values that cannot be saved count as one."""
    try:
        data = encode(value)
    except SerializationError:
        return b"", ""
    return data, digest(data)
