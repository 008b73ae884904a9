"""How large and how deep one saved value may be."""

from sharedgraph.errors import SerializationError

MAX_BYTES = 256 * 1024 * 1024
MAX_DEPTH = 100  # A level takes up to two in JSON, and orjson writes 255.


def check_bytes(size: int, context: str = "") -> None:
    """Refuse a value that is known to take at least `size` bytes, if that is too many."""
    if size > MAX_BYTES:
        raise SerializationError(
            f"{context}it takes at least {size:,} bytes, and the limit is {MAX_BYTES:,}. "
            "Keep it in a file or object store and save its address."
        )
