"""Notes on a model call that a recorded reply would hide: another model, other settings, or no tokens.

They are no differences, because a team may well change its model as it ports.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from sharedgraph.engine import ModelCall
from sharedgraph.porting import trace
from sharedgraph.porting.renames import snake_case
from sharedgraph.porting.replay.matching import MISSING
from sharedgraph.porting.replay.showing import show

# Each setting that is compared, with the values that ask for no more than leaving it out does.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "temperature": (1,),
    "top_p": (1, -1),
    "top_k": (-1,),
    "max_tokens": (-1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "seed": (),
    "stop": ([],),
    "reasoning_effort": (),
    "thinking": ({"type": "disabled"},),
    "parallel_tool_calls": (True,),
}
_SYNONYMS = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "stop_sequences": "stop",
}


def model_notes(node: str, request: trace.Request, call: ModelCall) -> Iterator[str]:
    where = f"In node {show(node)}"
    name = call.model.model_name
    if request.model and name and request.model != name:
        yield f"{where}, the model is {show(name)}, and in JS it was {show(request.model)}."
    if request.settings is not None:
        js = _settings(request.settings)
        python = _settings({**_defaults(call.model), **call.options})
        for setting in sorted(js.keys() | python.keys()):
            was = js.get(setting, MISSING)
            now = python.get(setting, MISSING)
            if was != now:
                yield f"{where}, the model's {setting} is {_value(now)}, and in JS it was {_value(was)}."
    streamed = request.streamed or request.chunked
    if streamed and not call.stream:
        yield f"{where}, the model's tokens were streamed in JS, and are not now."
    elif request.streamed is False and call.stream and not streamed:
        yield f'{where}, the model\'s tokens are streamed, and JS kept them back with the tag "nostream".'


def _value(value: Any) -> str:
    return "the default" if value is MISSING else show(value)


def _defaults(model: Any) -> Mapping[str, Any]:
    if model.provider == "langchain":
        return dict(vars(model.model))
    return getattr(model, "settings", {})


def _settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are compared, under one name whichever provider's spelling they have."""
    settings = {}
    for spelling, value in options.items():
        name = snake_case(spelling)
        name = _SYNONYMS.get(name, name)
        if name == "reasoning" and isinstance(value, dict):
            name = "reasoning_effort"
            value = value.get("effort")
        if name == "stop" and isinstance(value, str):
            value = [value]
        if name in _NEUTRAL and value is not None and value not in _NEUTRAL[name]:
            settings[name] = value
    return settings
