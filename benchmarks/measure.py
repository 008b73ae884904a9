"""Times one workload on one Python library, in a process of its own.

It sets up and says `ready`. For each line that it then reads, it times a round and prints
`CPU-milliseconds milliseconds megabytes`, where each time is the median of the round's calls.
"""

import os
import resource
import sys
from inspect import iscoroutinefunction
from time import perf_counter, process_time

from benchmarks import libraries, other_peers, workloads

ROUND_SECONDS = 0.1
REQUESTS = 5  # In a round of a service. It is fixed, because a thread grows with each.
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


async def serve(one_round):
    print("ready", flush=True)
    for _ in sys.stdin:
        medians = [sorted(each)[len(each) // 2] * 1000 for each in zip(*await one_round(), strict=True)]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(*medians, peak / (2**20 if sys.platform == "darwin" else 2**10), flush=True)
    os._exit(0)  # Some savers have threads that would keep the process alive.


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

    return serve(one_round), iscoroutinefunction(run)


def service(library, name, size):
    # These import pydantic, which a cold start must not pay for.
    from benchmarks.agent_peers import AGENT_PEERS
    from benchmarks.floors import FLOORS
    from benchmarks.services import SERVICES, Interface

    row = SERVICES[name]
    via = Interface(row.interface)
    others = {**AGENT_PEERS, "floor": FLOORS}

    async def body():
        if library in others:
            begin = await others[library][name](size, via, row.database)
        else:
            begin = await row.set_up(LIBRARIES[library](), size, via, row.database)

        async def one_round():
            request = await begin()
            return [await timed(request) for _ in range(REQUESTS)]

        await serve(one_round)

    return body(), via.is_async or library in AGENT_PEERS


def main(library, name, size):
    kind = overhead if name in workloads.WORKLOADS else service
    body, is_async = kind(library, name, int(size))
    if is_async:
        import asyncio

        asyncio.run(body)
    else:
        body.send(None)


if __name__ == "__main__":
    main(*sys.argv[1:])
