"""Makes a trace's calls and notes what each gives. js/playback.mjs is the twin."""

from copy import deepcopy
from typing import Any
from uuid import uuid4

from parity.oracle.expressions import evaluate
from parity.oracle.graphs import Rig
from parity.oracle.notation import Notation
from parity.oracle.runtime import Runtime
from parity.oracle.values import Spec, canon, empty_to_null, plain

_NAMED_ERRORS = ("Boom", "GraphDrained", "GraphRecursionError", "InvalidUpdateError")
# These point at a gap in the library, so they never pass for an error that JS raises on purpose.
_GAPS = (AssertionError, AttributeError, ImportError, LookupError, NameError, NotImplementedError, TypeError)
_CONFIG = {"limit": "recursion_limit", "concurrency": "max_concurrency", "metadata": "metadata"}
_KEYWORDS = {"durability": "durability", "before": "interrupt_before", "after": "interrupt_after"}


class Playback:
    error: Exception | None = None  # What the latest call raised.

    def __init__(self, rig: Rig, runtime: Runtime, notation: Notation) -> None:
        self._rig, self._runtime, self._notation = rig, runtime, notation
        self._updated: Spec = {"configurable": {}}
        self._prefix = uuid4().hex  # Lets many playbacks use one saver.

    async def step(self, call: Spec) -> Spec:
        out: Spec = {}
        self._rig.saw, self.error = [], None
        try:
            await self._perform(deepcopy(call), out)
        except Exception as error:
            named = [cls.__name__ for cls in type(error).__mro__ if cls.__name__ in _NAMED_ERRORS]
            out["error"] = named[0] if named else repr(error) if isinstance(error, _GAPS) else "Error"
            self.error = error
        self._notation.end_call()
        return {**out, "saw": sorted(self._rig.saw, key=canon)}

    async def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return await self._runtime.call(self._rig.graph, method, *args, **kwargs)

    async def _history(self, config: Spec, **options: Any) -> list[Any]:
        return [s async for s in self._runtime.each(self._rig.graph, "get_state_history", config, **options)]

    async def _past(self, config: Spec, index: int) -> Any:
        return (await self._history(config))[-1 - index].config

    def _base(self, call: Spec) -> Spec:
        return {"configurable": {"thread_id": self._prefix + call.get("thread", ""), **call.get("cfg", {})}}

    async def _address(self, call: Spec) -> Spec:
        config = self._base(call)
        for _ in range(call.get("inside", 0)):
            if call.get("paused"):
                states = [await self._call("get_state", config, subgraphs=True)]
            else:
                states = await self._history(config)
            inner = next(task.state for state in states for task in state.tasks if task.state)
            config = _moved(self._base(call), getattr(inner, "config", inner))
        if "at" in call:
            return _moved(config, await self._past(config, call["at"]))
        return _moved(config, self._updated) if call.get("from_update") else config

    async def _input(self, call: Spec) -> Any:
        if "command" not in call:
            return call["input"]
        lib, parts = self._runtime.lib, call["command"]
        if "goto" in parts:
            parts["goto"] = evaluate(parts["goto"], {"lib": lib})
        if "by_id" in parts:
            state = await self._call("get_state", self._base(call))
            ids = {canon(plain(i.value)): i.id for task in state.tasks for i in task.interrupts}
            parts["resume"] = {ids[canon(question)]: answer for question, answer in parts.pop("by_id")}
        return lib.Command(**parts)

    async def _perform(self, call: Spec, out: Spec) -> None:
        config, notation = await self._address(call), self._notation
        match call["op"]:
            case "state":
                state = await self._call("get_state", config, subgraphs=call.get("subgraphs", False))
                out["result"] = notation.snapshot(state)
            case "history":
                before = await self._past(config, call["older_than"]) if "older_than" in call else None
                found = await self._history(
                    config, limit=call["limit"], filter=call.get("filter"), before=before
                )
                out["result"] = [notation.snapshot(state) for state in found]
            case "update":
                self._updated = await self._call("update_state", config, call["values"], call.get("as_node"))
                out["result"] = notation.checkpoint(self._updated)
            case "bulk":
                steps = [[self._runtime.lib.StateUpdate(**each) for each in step] for step in call["steps"]]
                out["result"] = notation.checkpoint(await self._call("bulk_update_state", config, steps))
            case "describe":
                described = self._rig.graph.get_graph(xray=call["xray"]).to_json()
                out["result"] = {
                    "nodes": sorted([node["id"] for node in described["nodes"]], key=canon),
                    "edges": sorted(described["edges"], key=canon),
                    "subgraphs": [name for name, _ in self._rig.graph.get_subgraphs(recurse=True)],
                }
            case "peek":
                await self._runtime.call(self._rig.peeker(), "invoke", {"total": 0}, config)
            case _:
                await self._run(call, config, out)

    async def _run(self, call: Spec, config: Spec, out: Spec) -> None:
        given = await self._input(call)
        config.update({key: call[field] for field, key in _CONFIG.items() if field in call})
        options = {key: call[field] for field, key in _KEYWORDS.items() if field in call}
        if call["op"] == "invoke":
            result = await self._call("invoke", given, config, **options)
            out["result"] = empty_to_null(self._notation.values(result))
            return
        options.update(stream_mode=call["mode"], subgraphs=call.get("subgraphs", False))
        out["chunks"] = []
        async for raw in self._runtime.each(self._rig.graph, "stream", given, config, **options):
            out["chunks"].append(self._notation.chunk(raw, call))


def _moved(config: Spec, to: Spec) -> Spec:
    return {"configurable": {**config["configurable"], **to["configurable"]}}
