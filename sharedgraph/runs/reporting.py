"""Turns what a run produces into the bytes that its followers read."""

from collections.abc import Callable
from typing import Any

from sharedgraph.codec import encode
from sharedgraph.errors import SerializationError
from sharedgraph.runs.failures import pack_error
from sharedgraph.storage.sql.run_records import RunRecord

Publish = Callable[[str, bytes], None]  # Takes an event's kind and its data.


class Reporter:
    """The events and the result of one attempt at a run, in the codec.

    A server subclasses this to publish its own protocol's events, already encoded, so that each is made
    once however many read it. It may also publish when it is made, which is when the attempt begins.
    Only one of its methods is called at a time, but from any thread.
    """

    def __init__(self, record: RunRecord, publish: Publish) -> None:
        self.record = record
        self.publish = publish

    def chunk(self, chunk: Any) -> None:
        """Publish a chunk, which is shaped as `stream` would yield it."""
        try:
            self.publish("chunk", encode(chunk, "a chunk for the run's followers"))
        except SerializationError as error:
            self.publish("unsent", pack_error(error))  # That is no reason to lose the turn.

    def flush(self) -> None:
        """Publish what has been held back. The graph has stopped, whether or not it succeeded."""

    def result(self, result: Any) -> bytes:
        """The outcome of a run that has finished or paused. That of one that failed is `pack_error`'s."""
        return encode(result, "the run's result")
