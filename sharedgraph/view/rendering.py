"""Fills in the templates."""

from functools import cache
from importlib.util import find_spec
from secrets import token_urlsafe
from typing import TYPE_CHECKING, Any

from sharedgraph.errors import MissingExtraError
from sharedgraph.messages import BaseMessage
from sharedgraph.view import values

if TYPE_CHECKING:
    from jinja2 import Environment


def require_extra() -> None:
    if not all(map(find_spec, ("jinja2", "pygraphviz"))):
        raise MissingExtraError('Drawing needs Jinja and PyGraphviz. Run: pip install "sharedgraph[view]"')


def render(template: str, **context: Any) -> str:
    text = _environment().get_template(template).render(context, nonce=token_urlsafe())
    return text.encode(errors="backslashreplace").decode()  # Users' text may have a lone surrogate.


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("sharedgraph.view"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(as_text=values.as_text, cut=values.cut)
    environment.tests["message"] = lambda value: isinstance(value, BaseMessage)
    environment.tests["with_messages"] = values.has_messages
    environment.globals.update(SHORT=values.SHORT, LONG=values.LONG)
    return environment
