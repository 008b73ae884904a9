"""Shows recorded values briefly, for the comments beside a stub."""

from typing import Any

from sharedgraph.messages import BaseMessage
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.scaffold.evidence import Visit
from sharedgraph.porting.scaffold.syntax import (
    Expression,
    call,
    comment,
    dict_of,
    flat,
    lay_out,
    list_of,
    literal,
    prefixed,
)
from sharedgraph.porting.trace import Scope, ToolUse

_LONGEST_TEXT = 160
_MOST_ITEMS = 3
_MOST_KEYS = 20
# What a server adds to each config says nothing of the app.
_SERVER_KEYS = ("langgraph_", "x-", "ls_", "checkpoint_", "run_id", "graph_id", "user-agent")


def sample(label: str, value: Any) -> list[str]:
    return comment(lay_out(prefixed(f"{label}: ", _brief(from_js(value)))))


def node_samples(visits: list[Visit], with_prompt: bool) -> list[str]:
    """The input and output of one visit that ended, and the first interrupt of any."""
    if not visits:
        return comment("No recorded run came here.")
    visit = next((each for each in visits if each.task.status == "done"), visits[0])
    task = visit.task
    lines = input_samples(visit)
    if with_prompt and task.models:
        lines += sample("Recorded prompt", task.models[0].messages)
    for use in task.store[:_MOST_ITEMS]:
        lines += sample(
            f"Recorded store {use.op}", [*use.namespace, use.key] if use.key else [*use.namespace]
        )
    asked = [question.value for each in visits for question in each.task.interrupts]
    if asked:
        lines += sample("Recorded interrupt", asked[0])
    if task.status == "done":
        return lines + sample("Recorded update", dict(task.update))
    return lines + _ending(task)


def input_samples(visit: Visit) -> list[str]:
    lines = sample("Recorded input", visit.input)
    config = visit.config
    settings = {key: value for key, value in config.configurable.items() if not key.startswith(_SERVER_KEYS)}
    if settings.keys() - {"thread_id"}:
        lines += sample("Recorded configurable", settings)
    if config.context:
        lines += sample("Recorded context", config.context)
    return lines


def route_samples(visits: list[Visit]) -> list[str]:
    """A router's input, and each place where its node then led."""
    done = [visit for visit in visits if visit.task.status == "done"]
    if not done:
        return comment("No recorded run came here.")
    first = done[0]
    lines = input_samples(first) + sample("Recorded update before it", dict(first.task.update))
    routes = dict.fromkeys(tuple(visit.task.goto) for visit in done if not visit.task.sends)
    if routes:
        lines += comment("Recorded routes: " + "; ".join(", ".join(route) or "END" for route in routes))
    sends = {send.node: send.arg for visit in reversed(done) for send in visit.task.sends}
    for node, argument in sends.items():
        lines += sample(f"Recorded Send to {node}", argument)
    return lines


def tool_samples(uses: list[ToolUse]) -> list[str]:
    if not uses:
        return comment("No recorded run called it.")
    use = next((each for each in uses if each.status == "done"), uses[0])
    lines = sample("Recorded arguments", use.args)
    if use.status != "done" or use.command:
        return lines + _ending(use)
    result = from_js(use.value)
    return lines + sample("Recorded result", result.content if isinstance(result, BaseMessage) else result)


def _ending(scope: Scope) -> list[str]:
    if scope.command:
        return sample("Recorded Command", scope.command.model_dump(exclude_none=True))
    return sample("Recorded error", scope.error.message) if scope.error else []


def _brief(value: Any) -> Expression:
    if isinstance(value, BaseMessage):
        calls = [{"name": each["name"], "args": each["args"]} for each in getattr(value, "tool_calls", ())]
        return call(type(value).__name__, _brief(value.content), tool_calls=_brief(calls) if calls else None)
    if isinstance(value, (list, set)):
        items = [_brief(item) for item in list(value)[-_MOST_ITEMS:]]
        return list_of(["...", *items] if len(value) > _MOST_ITEMS else items)
    if isinstance(value, dict):
        pairs = [(flat(_brief(key)), _brief(item)) for key, item in list(value.items())[:_MOST_KEYS]]
        return dict_of([*pairs, ("...", "...")] if len(value) > _MOST_KEYS else pairs)
    if isinstance(value, (str, bytes)) and len(value) > _LONGEST_TEXT:
        return f"{flat(literal(value[:_LONGEST_TEXT]))}..."
    return literal(value)
