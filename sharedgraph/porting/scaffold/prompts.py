"""Finds the fixed text of prompts: in the literals of a JS function, or else in the requests that it made."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sharedgraph.messages import SystemMessage
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.scaffold.syntax import identifier
from sharedgraph.porting.trace import Request

_SHORTEST = 80  # A shorter text is better written where it is used.
_DESCRIPTION = re.compile(r"(?:\.describe\(|description:)\s*$")  # It is in a schema or a tool already.
_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*' | [`{}]
    | (?<=[(=,:!&|?])\s*/(?![/*])(?:[^/\\\n]|\\.)+/  # A regular expression, which may hold a quote.
    """,
    re.DOTALL | re.VERBOSE,
)
_TEMPLATE_TEXT = re.compile(r"(?:[^`\\$]|\\.|\$(?!\{))*", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u\{([\da-f]{1,5})\}|u([\da-f]{4})|x([\da-f]{2})|(.))", re.DOTALL | re.IGNORECASE)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
_ASSIGNED = re.compile(r"([\w$]+)\s*(?::\s*string\s*)?[=:]\s*$")
_MAX_NESTING = 50


class Template(NamedTuple):
    """Fixed text. If there are `slots`, it is for `str.format`, and each slot says what JS put there."""

    name: str
    text: str
    slots: dict[str, str]


def templates_in(source: str) -> Iterator[Template]:
    """The long string and template literals of JS source, each named after what it is assigned to."""
    position = 0
    while token := _TOKEN.search(source, position):
        position = token.end()
        if token[0] == "`":
            parts, position = _read_template(source, position, 0)
        elif token[0][0] in "\"'":
            parts = [token[0][1:-1]]
        else:
            continue
        before = source[max(token.start() - 80, 0) : token.start()]
        if sum(map(len, parts[::2])) >= _SHORTEST and not _DESCRIPTION.search(before):
            assigned = _ASSIGNED.search(before)
            parts[::2] = map(_unescape, parts[::2])
            yield _template(assigned[1] if assigned else "text", parts)


def _read_template(source: str, position: int, nesting: int) -> tuple[list[str], int]:
    """The texts and expressions of a template, in turn, and the position after it."""
    parts = []
    while text := _TEMPLATE_TEXT.match(source, position):
        parts.append(text[0])
        position = text.end()
        if not source.startswith("${", position) or nesting > _MAX_NESTING:
            break
        start = position + 2
        position = start
        depth = 1
        while depth and (token := _TOKEN.search(source, position)):
            position = token.end()
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if token[0] == "`":
                position = _read_template(source, position, nesting + 1)[1]
        parts.append(source[start : position - 1])
    return parts, position + 1


def _unescape(text: str) -> str:
    def meaning(escape: re.Match[str]) -> str:
        if escape[4] is not None:
            return _ESCAPED.get(escape[4], escape[4])
        return chr(int(escape[1] or escape[2] or escape[3], 16))

    halves = _ESCAPE.sub(meaning, text.replace("\r\n", "\n")).encode("utf-16-le", "surrogatepass")
    return halves.decode("utf-16-le", "surrogatepass")


def _template(name: str, parts: list[str]) -> Template:
    if len(parts) == 1:
        return Template(name, parts[0], {})
    names: dict[str, str] = {}
    text = ""
    for index, part in enumerate(parts):
        if index % 2 == 0:
            text += part.replace("{", "{{").replace("}", "}}")
            continue
        if part not in names:
            # `state.facts.join(", ")` is "facts", and `format(user.name)` is "name".
            variables = re.findall(
                r"[A-Za-z_]\w*\b(?!\()", re.sub(r"([\"'`]).*?\1|\(?[\w, ]*\)?\s*=>.*", "", part)
            )
            wanted = identifier(variables[-1] if variables else "", "part")
            names[part] = f"{wanted}_{len(names) + 1}" if wanted in names.values() else wanted
        text += f"{{{names[part]}}}"
    return Template(name, text, {slot: expression for expression, slot in names.items()})


def system_texts(requests: Iterable[Request]) -> list[str]:
    """The different system prompts of some requests."""
    firsts = [from_js(request.messages[0]) for request in requests if request.messages]
    return list(dict.fromkeys(first.text for first in firsts if isinstance(first, SystemMessage)))


def common_template(name: str, texts: list[str]) -> Template | None:
    """The lines that all the texts have, with a slot for each stretch of other lines."""
    others = [set(text.split("\n")) for text in texts[1:]]
    parts = [""]
    for line in texts[0].split("\n"):
        if all(line in lines for lines in others):
            parts[-1] += line + "\n"
        elif parts[-1] != "\n" or len(parts) == 1:
            parts += [f"part{len(parts) // 2 + 1}", "\n"]
    parts[-1] = parts[-1].removesuffix("\n")
    template = _template(name, parts)
    if not "".join(parts[::2]).strip():
        return None
    return template._replace(slots=dict.fromkeys(template.slots, "text that varied"))
