"""Runs independent calls side by side, for `batch`."""

from collections.abc import Callable, Sequence
from typing import Any

from sharedgraph.concurrency.host import Host
from sharedgraph.concurrency.parallel import Crew


class _Call:
    awaitable, cancelled = True, False
    exception: BaseException | None = None
    result: Any = None

    def __init__(self, call: Callable[[], Any], keep_errors: bool) -> None:
        self._call, self._keep_errors = call, keep_errors

    async def perform(self, host: Host) -> None:
        try:
            self.result = await self._call() if host.is_async else self._call()
        except BaseException as error:
            if self._keep_errors and isinstance(error, Exception):
                self.result = error
            else:
                self.exception = error


async def run_all(
    calls: Sequence[Callable[[], Any]], host: Host, limit: int | None, keep_errors: bool
) -> list[Any]:
    jobs = [_Call(call, keep_errors) for call in calls]

    async def ignore(finished: list[_Call], more: bool) -> None:
        pass

    await Crew(jobs, host, limit, host.bell()).run(ignore, watching=False)
    for job in jobs:
        if job.exception and not job.cancelled:
            raise job.exception
    return [job.result for job in jobs]
