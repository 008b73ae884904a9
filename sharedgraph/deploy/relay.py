"""Where tracing looks in on a run's way from its caller to a worker. It needs no optional package."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

from sharedgraph.engine.observers import OBSERVERS


class Relay:
    """An observer that is also a `Relay` can send text along with a run."""

    def sending(self, name: str, carrier: dict[str, str]) -> AbstractContextManager[object]:
        """Around a submission. What it puts in `carrier` on entry goes to the worker."""
        return nullcontext()

    def receiving(self, carrier: Mapping[str, str]) -> AbstractContextManager[object]:
        """Around a delivery."""
        return nullcontext()


def relay() -> Relay:
    return next((observer for observer in OBSERVERS if isinstance(observer, Relay)), Relay())
