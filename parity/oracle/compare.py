"""Replays one trace, and describes the first place where the library answers differently from JS."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sharedgraph
from parity.oracle.corrections import compile_options
from parity.oracle.graphs import Rig
from parity.oracle.notation import Notation
from parity.oracle.playback import Playback
from parity.oracle.runtime import Runtime
from parity.oracle.values import Json, Spec, canon


def disagreement(trace: Spec, runtime: Runtime, backend: Mapping[str, Any] | None = None) -> str | None:
    """None if every call agrees. `backend` is a `checkpointer` and an empty `store`, by default in memory."""
    # On a busy machine, a planned failure may need to wait longer for its siblings.
    waits = (0.015, 0.1, 0.5) if '"escapes":true' in canon(trace["graph"]) else (0.0,)
    if backend and trace["store"]:
        waits = waits[-1:]  # The store would not be empty a second time.
    lib, problem = runtime.lib, None
    for quiet in waits:
        storage = backend or {"checkpointer": lib.MemorySaver(), "store": lib.MemoryStore()}
        parts = {**storage, "cache": lib.MemoryCache()}
        options = {name: part for name, part in parts.items() if trace.get(name)}
        if lib is sharedgraph:
            options.update(compile_options(trace))
        rig = Rig(trace, runtime, options, quiet)
        playback = Playback(rig, runtime, Notation(old=trace["family"] == "shared"))
        if not (problem := runtime.run(_play(playback, trace["steps"]))):
            return None
    return f"{trace['id']} [{' '.join(trace['tags'])}]\n  {problem}"


async def _play(playback: Playback, steps: Sequence[Spec]) -> str | None:
    for index, step in enumerate(steps):
        want, got = step["expect"], await playback.step(step["call"])
        if "chunks" in got:
            got["chunks"] = _regroup(got["chunks"], want.get("chunks", ()))
        for path, js, py in _differences(want, got, ""):
            raised = f"\n  raised {playback.error!r}" if playback.error else ""
            return (
                f"call {index} {canon(step['call'])}\n  at {path or 'top'}\n"
                f"  js {canon(js)[:1200]}\n  py {canon(py)[:1200]}{raised}"
            )
    return None


def _regroup(chunks: list[Json], groups: Sequence[list[Json]]) -> list[list[Json]]:
    """Cut a stream into the trace's groups. Order is ignored only inside a group."""
    cut = []
    for group in groups:
        if chunks:
            cut.append(sorted(chunks[: len(group)], key=canon))
            chunks = chunks[len(group) :]
    return cut + [[chunk] for chunk in chunks]


def _differences(want: Json, got: Json, path: str) -> Iterator[tuple[str, Json, Json]]:
    if want == "<any>":
        return
    if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        for key in sorted(want, key=lambda key: key != "error"):
            yield from _differences(want[key], got[key], f"{path}.{key}")
    elif isinstance(want, list) and isinstance(got, list):
        for index, (js, py) in enumerate(zip(want, got, strict=False)):
            yield from _differences(js, py, f"{path}[{index}]")
        if len(want) != len(got):
            common = min(len(want), len(got))
            yield f"{path}[{common}:]", want[common:], got[common:]
    elif canon(want) != canon(got):
        yield path, want, got
