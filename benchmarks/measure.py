"""Times one workload on one Python library, in a process of its own.

For each size that it reads, it times a round and prints `CPU-milliseconds milliseconds megabytes`.
Each time is the median of the round's calls.
"""

import os
import resource
import sys
from functools import cache, lru_cache, partial
from inspect import iscoroutinefunction
from time import perf_counter, process_time

from benchmarks import libraries, other_peers, workloads

ROUND_SECONDS = 0.1
REQUESTS = 5  # On each thread of a service. It is fixed, because a thread grows with each.
LIBRARIES = {
    "sharedgraph": libraries.Sharedgraph,
    "langgraph": libraries.LangGraph,
    "delta": libraries.LangGraphDelta,
}


async def timed(call):
    cpu = process_time()
    start = perf_counter()
    result = call()
    if hasattr(result, "__await__"):
        await result
    return process_time() - cpu, perf_counter() - start


def overhead(library, name, size):
    if library in other_peers.PEERS:
        run = other_peers.PEERS[library][name](size)
    else:
        run = workloads.WORKLOADS[name][0](LIBRARIES[library](), size)

    async def one_round():
        end = perf_counter() + (0 if name == "cold_start" else ROUND_SECONDS)
        times = [await timed(run)]
        while perf_counter() < end:
            times.append(await timed(run))
        return times

    return one_round, iscoroutinefunction(run)


def service(library, name, size):
    # These import pydantic, which a cold start must not pay for.
    from benchmarks.agent_peers import AGENT_PEERS
    from benchmarks.floors import FLOORS
    from benchmarks.services import SERVICES, Interface

    row = SERVICES[name]
    via = Interface(row.interface)
    others = {**AGENT_PEERS, "floor": FLOORS}
    is_async = via.is_async or library in AGENT_PEERS
    set_up = others[library][name] if library in others else partial(row.set_up, LIBRARIES[library]())
    begin = complete(set_up(size, via, row.database), is_async)

    async def one_round():
        end = perf_counter() + ROUND_SECONDS
        times = []
        while not times or perf_counter() < end:
            request = await begin()
            times += [await timed(request) for _ in range(REQUESTS)]
        return times

    return one_round, is_async


@cache
def event_loop():
    import asyncio

    return asyncio.new_event_loop()


def complete(body, is_async):
    """A sync workload runs with no event loop, as in a script."""
    if is_async:
        return event_loop().run_until_complete(body)
    try:
        body.send(None)
    except StopIteration as done:
        return done.value


def main(library, name):
    set_up = lru_cache(1)(overhead if name in workloads.WORKLOADS else service)
    for size in sys.stdin:
        one_round, is_async = set_up(library, name, int(size))
        times = complete(one_round(), is_async)
        medians = [sorted(each)[len(each) // 2] * 1000 for each in zip(*times, strict=True)]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(*medians, peak / (2**20 if sys.platform == "darwin" else 2**10), flush=True)
    os._exit(0)  # Some savers have threads that would keep the process alive.


if __name__ == "__main__":
    main(*sys.argv[1:])
