"""Builds the graph that a scenario describes, with nodes that note what they see."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, TypedDict

from parity.oracle.expressions import evaluate
from parity.oracle.runtime import Runtime
from parity.oracle.values import Json, Spec, plain


class Boom(Exception):
    """The failure that nodes raise on purpose."""


class Rig:
    """`options` go to `compile`. A fatal failure waits until no node has started for `quiet` seconds."""

    def __init__(self, scenario: Spec, runtime: Runtime, options: Mapping[str, Any], quiet: float) -> None:
        self._runtime, self._lib, self._quiet = runtime, runtime.lib, quiet
        self._channels = scenario["graph"]["channels"]
        self._inherited = {name: options[name] for name in ("store", "unknown_keys") if name in options}
        self._tries: Counter[tuple[str, str]] = Counter()
        self.saw: list[Json] = []
        self.graph = self._build(scenario["graph"], "", options)

    def peeker(self) -> Any:
        """Reads the store through a graph of its own, so that the store's layout plays no part."""
        builder = self._lib.StateGraph(self._schema(self._channels))
        builder.add_node("peek", self._action({"returns": None}, "peek", []))
        return builder.add_edge(self._lib.START, "peek").compile(**self._inherited)

    def _schema(self, channels: Spec, keys: Collection[str] | None = None) -> Any:
        fields = {key: self._hint(kind) for key, kind in channels.items() if keys is None or key in keys}
        make: Any = TypedDict
        return make("State", fields, total=False)

    def _hint(self, kind: Json) -> Any:
        if isinstance(kind, dict):
            return Annotated[dict, self._lib.SharedValue.on(kind["shared"])]
        return {
            "list": Annotated[list, operator.add],
            "sum": Annotated[int, operator.add],
            "messages": Annotated[list, self._lib.add_messages],
            "last": Any,
            "untracked": Annotated[Any, self._lib.UntrackedValue],
        }[kind]

    def _build(self, spec: Spec, prefix: str, options: Mapping[str, Any] | None = None) -> Any:
        channels = spec["channels"]
        sides = {f"{s}_schema": self._schema(channels, spec[s]) for s in ("input", "output") if spec.get(s)}
        builder = self._lib.StateGraph(self._schema(channels, spec.get("state")), **sides)
        if "defaults" in spec:
            builder.set_node_defaults(**self._policies(spec["defaults"]))
        sequence = dict.fromkeys(spec.get("sequence", ()))
        for node in spec["nodes"]:
            name, path = node["name"], prefix + node["name"]
            children = [self._build(node[key], path + "/") for key in ("graph", "second") if key in node]
            action = self._action(node, path, children)
            if name in sequence:
                sequence[name] = action
            else:
                builder.add_node(name, action, **self._node_options(node, channels, children))
        if sequence:
            builder.add_sequence(list(sequence.items()))
        for source, target in spec["edges"] + spec["joins"]:
            builder.add_edge(source, target)
        for branch in spec["branches"]:
            builder.add_conditional_edges(branch["from"], self._router(branch, prefix), branch["paths"])
        if options is None:
            options = {**self._inherited, "checkpointer": spec.get("checkpointer")}
        return builder.compile(**options, interrupt_before=spec["before"], interrupt_after=spec["after"])

    def _node_options(self, node: Spec, channels: Spec, children: list[Any]) -> dict[str, Any]:
        options: dict[str, Any] = {"defer": node.get("defer", False)}
        if "ends" in node:
            options["destinations"] = tuple(node["ends"])
        options.update(self._policies(node))
        if "cache" in node:
            key = node["cache"]["key"]
            keyed = {"key_func": lambda state: evaluate(key, {"state": state})} if key else {}
            options["cache_policy"] = self._lib.CachePolicy(**keyed)
        if "input" in node:
            options["input_schema"] = self._schema(channels, node["input"])
        if node.get("listed"):
            options["subgraphs"] = children
        return options

    def _policies(self, node: Spec) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if "attempts" in node:
            options["retry_policy"] = self._lib.RetryPolicy(
                max_attempts=node["attempts"], initial_interval=0.001, backoff_factor=1, jitter=False
            )
        if "timeout" in node:
            options["timeout"] = 0.002
        if "handler" in node:
            options["error_handler"] = self._handler(node["handler"])
        return options

    def _handler(self, handler: Spec) -> Callable[..., Any]:
        def handle(state: Any, error: self._lib.NodeError) -> Any:  # type: ignore[name-defined]
            self.saw.append([f"{error.node}!", plain(state)])
            env = {"lib": self._lib, "state": state, "failure": error}
            env["answers"] = [self._lib.interrupt(evaluate(expr, env)) for expr in handler.get("asks", ())]
            return evaluate(handler["returns"], env)

        return handle

    def _router(self, branch: Spec, prefix: str) -> Callable[[Any], Any]:
        def route(state: Any) -> Any:
            self.saw.append([f"{prefix}{branch['from']}?", plain(state)])
            return evaluate(branch["route"], {"lib": self._lib, "state": state})

        return route

    def _action(self, node: Spec, path: str, children: list[Any]) -> Any:
        if children and "passes" not in node:
            return children[0]
        lib, runtime, fails = self._lib, self._runtime, node.get("fails")

        async def body(state: Any, config):  # type: ignore[no-untyped-def]  # Each library has its own type.
            if "timeout" in node:
                return await runtime.sleep(0.01)
            self.saw.append([path, plain(state)])
            if "drains" in node:
                lib.get_runtime().control.request_drain()
            env = {"lib": lib, "state": state, "config": config, "answers": []}
            for expr in node.get("emits", ()):
                lib.get_stream_writer()(evaluate(expr, env))
            env["answers"] = [
                lib.interrupt(evaluate(expr, env), response_schema=node.get("schema"))
                for expr in node.get("asks", ())
            ]
            if fails and not fails.get("late"):
                await self._fail_as_planned(fails, path, env)
            for child in children * (2 if node.get("twice") else 1):
                given = evaluate(node["then" if "child" in env else "passes"], env)
                env["child"] = await runtime.call(child, "invoke", given, config)
            if fails and fails.get("late"):
                await self._fail_as_planned(fails, path, env)
            return evaluate(node["returns"], env)

        return body if runtime.use_async else lambda state, config: runtime.run(body(state, config))

    async def _fail_as_planned(self, fails: Spec, path: str, env: Mapping[str, Any]) -> None:
        if fails.get("item") != env["state"].get("item"):
            return
        key = env["config"]["configurable"]["thread_id"], path
        self._tries[key] += 1
        if self._tries[key] > fails["times"]:
            return
        # As in the recording, the siblings finish first.
        seen = None
        while fails["escapes"] and seen != len(self.saw):
            seen = len(self.saw)
            await self._runtime.sleep(self._quiet)
        raise Boom("planned failure")
