"""The one place where tracing and replay look in on a run. With no observer it costs nothing."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sharedgraph.engine.job import Job
    from sharedgraph.engine.run import Run


class Observer:
    """Each method gives a block that is entered in the work's context, so it may set context variables."""

    def run(self, run: "Run") -> AbstractContextManager[object]:
        """Around a graph's run, a nested one too."""
        return nullcontext()

    def job(self, job: "Job") -> AbstractContextManager[object]:
        """Around a node's task or a sub-task, with all its attempts and routers."""
        return nullcontext()


OBSERVERS: list[Observer] = []
