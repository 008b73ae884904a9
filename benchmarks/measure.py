"""Times one workload on one Python library, in a process of its own, and prints `milliseconds megabytes`."""

import resource
import sys
from inspect import iscoroutinefunction
from time import perf_counter

SECONDS = 0.6


def set_up(library, name, size):
    from benchmarks import libraries, other_peers, workloads

    if library in other_peers.PEERS:
        return other_peers.PEERS[library][name](size)
    lib = {
        "sharedgraph": libraries.Sharedgraph,
        "langgraph": libraries.LangGraph,
        "delta": libraries.LangGraphDelta,
    }
    return workloads.WORKLOADS[name][0](lib[library](), size)


async def measure(run, once):
    """The median of the runs after the first, unless that took so long that warming up cannot matter."""
    times, peak = [], None
    while not times or (not once and times[0] < 3 and (len(times) < 4 or sum(times[1:]) < SECONDS)):
        start = perf_counter()
        result = run()
        if hasattr(result, "__await__"):
            await result
        times.append(perf_counter() - start)
        peak = peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            2**20 if sys.platform == "darwin" else 2**10
        )
    times = sorted(times[1:] or times)
    print(times[len(times) // 2] * 1000, peak)


def main(library, name, size):
    run = set_up(library, name, int(size))
    body = measure(run, once=name == "cold_start")
    if iscoroutinefunction(run):
        import asyncio

        asyncio.run(body)
    else:
        next(body.__await__(), None)


if __name__ == "__main__":
    main(*sys.argv[1:])
