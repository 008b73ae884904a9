"""Shows how far a long job has come, and lets its async caller stop it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from sharedgraph.concurrency.pool import USER_THREADS
from sharedgraph.errors import MissingExtraError, StorageError

T = TypeVar("T")

_ABANDONED: ContextVar[threading.Event | None] = ContextVar("sharedgraph_abandoned", default=None)


@contextmanager
def progress_bar(total: int, unit: str, shown: bool) -> Iterator[Callable[[int], None]]:
    """Give the function that counts finished work. It raises once nobody waits for the job any more."""
    with ExitStack() as stack:
        bar = None
        if shown:
            try:
                from tqdm import tqdm
            except ImportError as error:
                raise MissingExtraError(
                    'A progress bar needs tqdm. Run: pip install "sharedgraph[search]"'
                ) from error
            bar = stack.enter_context(tqdm(total=total, unit=unit))

        def advance(count: int) -> None:
            if bar is not None:
                bar.update(count)
            if (abandoned := _ABANDONED.get()) and abandoned.is_set():
                raise StorageError("The job was cancelled.")

        yield advance


async def stoppable(job: Callable[[], T]) -> T:
    """Await a job on a thread. If the caller is cancelled, the job ends when it next reports progress."""
    abandoned = threading.Event()

    def work() -> T:
        _ABANDONED.set(abandoned)
        return job()

    try:
        return await USER_THREADS.call(work)
    finally:
        abandoned.set()
