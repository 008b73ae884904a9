"""Spells values, calls and comments as Python, laid out as ruff lays them out.

Recorded text reaches generated code only through `literal`, `long_text`, `comment` and `identifier`. None of
them lets a character end its string or its comment, or be read as a directive to a linter.
"""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from sharedgraph.porting.renames import snake_case

WIDTH = 110
INDENT = "    "

_DIRECTIVE = re.compile(r"#(?=\s*(?:noqa|(?:ruff|flake8|fmt|isort|type|yapf)\s*:))", re.IGNORECASE)


class Brackets(NamedTuple):
    """A call or a collection. It takes one line if it fits, and otherwise a line for each item."""

    opening: str
    items: "list[Expression]"
    closing: str


Expression = str | Brackets


def flat(expression: Expression) -> str:
    if isinstance(expression, str):
        return expression
    return expression.opening + ", ".join(map(flat, expression.items)) + expression.closing


def lay_out(expression: Expression, indent: str = "", end: str = "") -> str:
    line = indent + flat(expression) + end
    if isinstance(expression, str) or len(line) <= WIDTH or not expression.items:
        return line
    items = [lay_out(item, indent + INDENT, ",") for item in expression.items]
    return "\n".join([indent + expression.opening, *items, indent + expression.closing + end])


def prefixed(prefix: str, expression: Expression) -> Expression:
    if isinstance(expression, str):
        return prefix + expression
    return expression._replace(opening=prefix + expression.opening)


def call(function: str, /, *arguments: Expression, **keywords: Expression | None) -> Brackets:
    """A keyword that is None is left out."""
    named = [prefixed(f"{name}=", value) for name, value in keywords.items() if value is not None]
    return Brackets(f"{function}(", [*arguments, *named], ")")


def list_of(items: Iterable[Expression]) -> Brackets:
    return Brackets("[", list(items), "]")


def dict_of(pairs: Iterable[tuple[str, Expression]]) -> Brackets:
    """The keys are source already."""
    return Brackets("{", [prefixed(f"{key}: ", value) for key, value in pairs], "}")


def assignment(name: str, value: Expression) -> str:
    line = lay_out(prefixed(f"{name} = ", value))
    if isinstance(value, str) and "\n" not in value and len(INDENT + value) <= WIDTH < len(line):
        return f"{name} = (\n{INDENT}{value}\n)"
    return line


def literal(value: Any) -> Expression:
    """JSON data as Python."""
    if isinstance(value, str):
        return string(value)
    if isinstance(value, (list, tuple)):
        return list_of(map(literal, value))
    if isinstance(value, dict):
        return dict_of((flat(literal(key)), literal(item)) for key, item in value.items())
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value).replace("e+", "e") if isinstance(value, float) else repr(value)


def optional(value: Any) -> Expression | None:
    """The literal for a keyword of `call` that is left out when it is None, false or empty."""
    return literal(value) if value else None


def string(text: str) -> str:
    quote = "'" if text.count('"') > text.count("'") else '"'
    return quote + _visible(text.replace("\\", "\\\\").replace(quote, "\\" + quote)) + quote


def long_text(text: str) -> str:
    """A string that keeps its lines, for the top level of a module."""
    if "\n" not in text:
        return string(text)
    escaped = re.sub(r'"(?=""|\Z)', r'\\"', text.replace("\\", "\\\\"))
    # An editor would strip a space at the end of a line, and so change the prompt.
    lines = [re.sub(" $", r"\\x20", _visible(line)) for line in escaped.split("\n")]
    return '"""\\\n' + "\n".join(lines) + '"""'


def comment(text: str, margin: str = "") -> list[str]:
    """The lines of a comment."""
    lines = [_visible(line.expandtabs(2)) for line in re.split(r"\r?\n", text)]
    return [("# " + _DIRECTIVE.sub(r"\\x23", margin + line)).rstrip() for line in lines]


def guess(text: str) -> list[str]:
    return comment(f"GUESS: {text}")


def todo(text: str) -> list[str]:
    return comment(f"TODO: {text}")


def _visible(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def identifier(text: str, fallback: str) -> str:
    """The nearest snake_case name in ASCII. It may still be a keyword, or be taken."""
    name = re.sub(r"[^a-z0-9]+", "_", snake_case(text)).strip("_")[:60]
    return name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")


def class_name(text: str, fallback: str) -> str:
    return "".join(word.capitalize() for word in identifier(text, fallback).split("_"))


def block(header: Expression, body: Iterable[Expression], indent: str = "") -> str:
    """A `def` or a `class`. Each part of the body is one line, or one expression."""
    lines = [lay_out(part, indent + INDENT).rstrip() for part in body]
    return "\n".join([lay_out(header, indent, ":"), *lines])
