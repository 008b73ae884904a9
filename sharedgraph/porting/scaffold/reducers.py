"""The reducers that most apps use, known by their JS text or else by what they were seen to do."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from sharedgraph.messages import BaseMessage
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.scaffold.evidence import Write


class Reducer(NamedTuple):
    """`body` is what its Python function returns, or None for one that is imported."""

    name: str
    body: str | None
    js: tuple[str, ...]  # Its spellings, with `a` for the value and `b` for the update.
    model: Callable[[Any, Any], Any] | None = None  # What it does, if a run could tell it from the others.


def _listed(update: Any) -> list[Any]:
    return update if isinstance(update, list) else [update]


ADD_MESSAGES = Reducer("add_messages", None, ("messagesStateReducer(a,b)", "addMessages(a,b)"))
REPLACE = Reducer("replace", "update", ("b",), lambda _, update: update)
_CONCAT = Reducer(
    "concat",
    "[*current, *update] if isinstance(update, list) else [*current, update]",
    ("a.concat(b)", "a.concat(Array.isArray(b)?b:[b])", "Array.isArray(b)?a.concat(b):a.concat([b])"),
    lambda current, update: current + _listed(update),
)
_KNOWN = (
    ADD_MESSAGES,
    REPLACE,
    Reducer("operator.add", None, ("a+b", "[...a,...b]"), operator.add),
    _CONCAT,
    Reducer("operator.or_", None, ("{...a,...b}", "Object.assign({},a,b)"), lambda a, b: {**a, **b}),
    Reducer("max", None, ("Math.max(a,b)",)),
    Reducer("min", None, ("Math.min(a,b)",)),
    Reducer("replace_unless_none", "current if update is None else update", ("b??a",)),
    Reducer("append", "[*current, update]", ("[...a,b]", "a.concat([b])")),
    Reducer(
        "union",
        "list(dict.fromkeys([*current, *update]))",
        ("[...newSet([...a,...b])]", "Array.from(newSet([...a,...b]))", "[...newSet(a.concat(b))]"),
        lambda current, update: list(dict.fromkeys(current + update)),
    ),
)
_FUNCTION = re.compile(r"[\w$ ]*\(\s*([\w$]+)\s*,\s*([\w$]+)\s*\)\s*(?:=>)?(.*)", re.DOTALL)


def by_text(text: str) -> Reducer | None:
    function = _FUNCTION.fullmatch(re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL))
    if not function:
        return None
    names = {function[1]: "a", function[2]: "b"}
    # Any other variable called `a` or `b` must not pass for a parameter.
    names = {"a": "?", "b": "?", **names}
    body = "".join(re.sub(r"[\w$]+", lambda word: names.get(word[0], word[0]), function[3]).split())
    body = re.sub(r"^\{return(.*?);?\}$", r"\1", body)
    body = re.sub(r"^\((.*)\)$", r"\1", body)
    return next((reducer for reducer in _KNOWN if body in reducer.js), None)


def by_writes(writes: list[Write]) -> Reducer | None:
    """The first reducer that explains every write."""
    if any(_is_chat(write) for write in writes):
        return ADD_MESSAGES
    telling = [write for write in writes if write.before and write.updates]
    fitting = (each for each in _KNOWN if each.model and all(_explains(each.model, w) for w in telling))
    return next(fitting, None)


def _is_chat(write: Write) -> bool:
    """Whether it added to a list of messages that all have ids, as the reducer of messages sees to."""
    after = from_js(write.after)
    if not (isinstance(after, list) and all(isinstance(item, BaseMessage) and item.id for item in after)):
        return False
    return bool(after and write.updates) and write.updates[-1] != write.after


def _explains(model: Callable[[Any, Any], Any], write: Write) -> bool:
    [value] = write.before
    try:
        for update in write.updates:
            value = model(value, update)
    except TypeError:
        return False
    return bool(value == write.after)
