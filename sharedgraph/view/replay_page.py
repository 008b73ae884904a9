"""The page of a replay: each node call in JS beside the same call in Python."""

import json
import re
from difflib import SequenceMatcher
from string import ascii_letters
from typing import Any, NamedTuple

from sharedgraph.control import START
from sharedgraph.messages import BaseMessage
from sharedgraph.porting.replay.matching import MISSING
from sharedgraph.porting.replay.results import Difference, NodeCall, ReplayResult
from sharedgraph.porting.replay.showing import as_data, origin
from sharedgraph.view.rendering import render
from sharedgraph.view.values import SHORT, Repeats, as_text, cut

# The parts of a node call, each with the first word of the path of a difference in it.
_FIELDS = {
    "input": "input",
    "models": "model",
    "tools": "tool",
    "update": "update",
    "route": "route",
    "interrupts": "interrupts",
    "error": "error",
}
_WORD = re.compile(r"\w+|\W")
_COMPARED = 5_000  # Characters. Comparing words takes quadratic time.


class Piece(NamedTuple):
    """A stretch of one side's text."""

    text: str
    differs: bool


class Contrast(NamedTuple):
    """A difference, ready to show."""

    difference: Difference
    js: list[Piece]
    python: list[Piece]
    raised_at: str | None


class Field(NamedTuple):
    """A part of a node call, such as its update, on both sides."""

    name: str
    js: Any
    python: Any
    differs: bool


class Comparison(NamedTuple):
    """A node call, ready to show."""

    call: NodeCall
    contrasts: list[Contrast]
    fields: list[Field]


def replay_page(name: str, trace_name: str, result: ReplayResult) -> str:
    """`result` is that of a replay with `each_node`."""
    repeats = (Repeats(), Repeats())
    calls = [call for call in result.node_calls if call.differences or not call.node.endswith(START)]
    return render(
        "replay.html",
        name=name,
        trace_name=trace_name,
        result=result,
        first=result.difference and _contrast(result.difference),
        comparisons=[_compare(call, *repeats) for call in calls],
        box_ids={node: f"n{index}" for index, node in enumerate(result.progress)},
    )


def _compare(call: NodeCall, js_repeats: Repeats, python_repeats: Repeats) -> Comparison:
    at_fault = {re.split(r"[.\[]", each.path)[0] for each in call.differences}
    fields = []
    for name, word in _FIELDS.items():
        js = _plain(call.js.get(name))
        python = _plain((call.python or {}).get(name))
        if js or python:
            fields.append(Field(name, js_repeats.fold(js), python_repeats.fold(python), word in at_fault))
    return Comparison(call, [_contrast(each) for each in call.differences], fields)


def _plain(value: Any) -> Any:
    """Data and messages, so that a Python class does not look like a difference."""
    if isinstance(value, BaseMessage):
        return value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not MISSING}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return as_data(value)


def _contrast(difference: Difference) -> Contrast:
    js_before, js_words = _split(difference.js, difference.parting[0])
    python_before, python_words = _split(difference.python, difference.parting[1])
    js = [Piece(js_before, False)]
    python = [Piece(python_before, False)]
    matcher = SequenceMatcher(None, js_words, python_words)
    for kind, js_start, js_end, start, end in matcher.get_opcodes():
        js.append(Piece("".join(js_words[js_start:js_end]), kind != "equal"))
        python.append(Piece("".join(python_words[start:end]), kind != "equal"))
    return Contrast(difference, js, python, origin(difference.python))


def _split(value: Any, parting: int) -> tuple[str, list[str]]:
    """A value's text up to the word at which the sides part, and its words from there on.

    What comes before may differ too, but only in new ids and times, which count as equal.
    """
    if value is MISSING:
        return "", ["nothing"]
    if not isinstance(value, str):
        return "", _WORD.findall(as_text(as_data(value), _COMPARED))
    start = max(0, parting - SHORT)
    before = value[start:parting].rstrip(ascii_letters)
    rest = cut(value[start + len(before) :], _COMPARED)
    opening = '…"' if start else '"'
    return opening + _escaped(before), [*map(_escaped, _WORD.findall(rest)), '"']


def _escaped(text: str) -> str:
    """A line break that only one side has must be visible."""
    return json.dumps(text, ensure_ascii=False)[1:-1]
