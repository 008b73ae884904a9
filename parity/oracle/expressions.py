"""Evaluates the expressions that node bodies and routers are made of.

A list is `[operator, *operands]`, and anything else is a constant. js/expressions.mjs is the twin.
"""

from collections.abc import Callable, Mapping
from typing import Any

from parity.oracle.values import Json


def evaluate(expr: Json, env: Mapping[str, Any]) -> Any:
    if not isinstance(expr, list):
        return expr
    op, *a = expr
    lib: Any = env.get("lib")

    def v(operand: Json) -> Any:
        return evaluate(operand, env)

    def command() -> Any:
        parts = {name: v(part) for name, part in a[0].items() if name != "parent"}
        return lib.Command(**parts, graph=lib.Command.PARENT if a[0].get("parent") else None)

    operators: dict[str, Callable[[], Any]] = {
        "get": lambda: env["state"].get(a[0]),
        "cfg": lambda: env["config"]["configurable"].get(a[0]),
        "child": lambda: env["child"].get(a[0]),
        "answers": lambda: list(env["answers"]),
        "failure": lambda: env["failure"].node,
        "index": lambda: env["index"],
        "list": lambda: [v(x) for x in a],
        "join": lambda: [item for x in a for item in v(x)],
        "obj": lambda: {k: v(x) for k, x in a[0].items()},
        "entries": lambda: {v(k): v(x) for k, x in a},
        "cat": lambda: "".join(str(part) for part in map(v, a) if part is not None),
        "add": lambda: (v(a[0]) or 0) + v(a[1]),
        "mod": lambda: (v(a[0]) or 0) % a[1],
        "size": lambda: len(v(a[0]) or ()),
        "keys": lambda: ",".join(sorted(v(a[0]) or ())),
        "pick": lambda: v(a[1 + (v(a[0]) or 0) % (len(a) - 1)]),
        "send": lambda: lib.Send(a[0], v(a[1])),
        "sends": lambda: [lib.Send(a[1], evaluate(a[2], {**env, "index": i})) for i in range(v(a[0]))],
        "overwrite": lambda: lib.Overwrite(v(a[0])),
        "message": lambda: getattr(lib, a[0])(v(a[1]), id=v(a[2])),
        "remove": lambda: lib.RemoveMessage(id=v(a[0])),
        "id_at": lambda: env["state"]["messages"][a[0]].id if env["state"]["messages"] else "__remove_all__",
        "command": command,
    }
    return operators[op]()
