"""Finds the counterpart of one of JS's built-in middleware, and gives it the same options."""

import re
from inspect import signature
from typing import Any, NamedTuple

from sharedgraph.agents.middleware.hooks import hooks_named
from sharedgraph.errors import SharedGraphError
from sharedgraph.models.scripted import ScriptedModel
from sharedgraph.porting.renames import snake_case
from sharedgraph.porting.scaffold.definitions import Middleware
from sharedgraph.porting.scaffold.syntax import Expression, call, guess, literal, todo

# Keys within an option that the library defines. The others are the app's, such as the names of tools.
_INNER_KEYS = ("allowedDecisions", "argsSchema")
_OTHER_NAMES = {"promptcaching": "anthropicpromptcaching"}


class Counterpart(NamedTuple):
    call: Expression
    nodes: dict[str, str]  # The names of its nodes, where they differ from JS's.
    notes: list[str]


def counterpart(middleware: Middleware, model: str) -> Counterpart | None:
    """None if there is no such class, or if the recorded options do not make one."""
    cls = _class_for(middleware.name)
    if cls is None:
        return None
    parameters = signature(cls).parameters
    options = {}
    lost = []
    for js_name, option in middleware.options.items():
        name = snake_case(js_name)
        value = _respelled(option.value)
        if name.endswith("_ms") and isinstance(value, (int, float)):
            name = name.removesuffix("_ms")
            value /= 1000
        if name in parameters and option.has_value:
            options[name] = value
        else:
            lost.append(js_name)
    arguments = {name: literal(value) for name, value in options.items()}
    notes = []
    if "model" in parameters and "model" in lost:
        lost.remove("model")
        options["model"] = ScriptedModel([])
        arguments["model"] = model
        notes += guess(f"{cls.__name__} gets the agent's model. JS may give it another.")
    if lost:
        notes += todo(f"JS also gives {cls.__name__}: {', '.join(lost)}.")
    try:
        instance = cls(**options)
    except (SharedGraphError, TypeError, ValueError):
        return None
    kinds = [snake_case(hook) for hook in middleware.hooks if not hook.startswith("wrap")]
    nodes = {
        f"{middleware.name}.{kind}": hook.name for kind in kinds for hook in hooks_named(kind, [instance])
    }
    renamed = {old: new for old, new in nodes.items() if old != new}
    return Counterpart(call(cls.__name__, **arguments), renamed, notes)


def _class_for(js_name: str) -> Any:
    import sharedgraph

    stem = re.sub(r"(?:middleware)?(?:\[.*)?$", "", js_name.lower(), count=1)
    wanted = _OTHER_NAMES.get(stem, stem) + "middleware"
    return next((getattr(sharedgraph, name) for name in dir(sharedgraph) if name.lower() == wanted), None)


def _respelled(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {snake_case(key) if key in _INNER_KEYS else key: _respelled(item) for key, item in value.items()}
