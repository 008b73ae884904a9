"""Finds what the keys and nodes of a JS graph are called in its port."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from sharedgraph.control import START
from sharedgraph.errors import ConfigError, SharedGraphError, nearest
from sharedgraph.project.translation import Kind, Translation, Translator

if TYPE_CHECKING:
    from sharedgraph.program.model import Program

_WORD_START = re.compile("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


class MissingNameError(SharedGraphError, LookupError):
    """The JS graph has a key or a node that its port lacks."""


def snake_case(name: str) -> str:
    """`userId` and `userID` become `user_id`, and `parseHTMLPage` becomes `parse_html_page`."""
    return _WORD_START.sub("_", name).lower()


class Renames:
    """The port's name for each JS name, at every depth of subgraph.

    A graph of `langgraph.json` has its renames `declared`, and a client sees no others. For any other graph
    they are guessed, from those `given` and from snake_case, and the port's own names settle each case.
    """

    def __init__(self, given: Mapping[str, str] | None = None, declared: Translation | None = None) -> None:
        self.given = dict(given or {})
        if not all(isinstance(name, str) and name for pair in self.given.items() for name in pair):
            raise ConfigError(f'rename= maps JS names to Python ones, as in {{"old": "new"}}, not {given!r}.')
        if self.given and declared is not None:
            raise ConfigError(
                "This graph is named in langgraph.json, and the server reads only the renames that are "
                'declared there. Move them to its "renames".'
            )
        self.is_declared = declared is not None
        self.declared = declared or Translation()
        for pairs in self.declared.to_python.names.values():
            self.given.update(pairs)
        self.guessed: dict[Kind, dict[str, str]] = {}

    def find(self, name: str, known: Collection[str]) -> str | None:
        """The first that the port has of: the name given for it, the name itself, its snake_case."""
        given = self.given.get(name)
        if given is not None and given in known:
            return given
        if name in known:
            return name
        snake = snake_case(name)
        return snake if snake in known else None

    def match(self, kind: Kind, name: str, known: Collection[str]) -> str | None:
        """The port's name that counts as equal to a JS one. Each guess is noted, whether or not it counts."""
        if self.is_declared:
            declared = self.declared.to_python.name(kind, name)
            if declared in known and self.declared.to_js.name(kind, declared) == name:
                return declared
        guess = self.find(name, known)
        if guess is not None:
            self.note(kind, name, guess)
        return None if self.is_declared else guess

    def note(self, kind: Kind, js: str, python: str) -> None:
        if js != python:
            self.guessed.setdefault(kind, {})[js] = python

    def with_guesses(self) -> "Renames":
        """These renames and the fields guessed so far, for values that the port would have written."""
        if self.is_declared:
            return self
        renames = Renames({**self.guessed.get("fields", {}), **self.given})
        renames.guessed = self.guessed
        return renames

    def stored(self, value: Any) -> Any:
        """A value that JS saved, as the port keeps it. The server shows it under JS's names again."""
        return self.declared.to_python.value(value)

    def fields(self, value: Any) -> Any:
        """A value with the keys renamed that the user has named. No others can be guessed."""
        if self.is_declared:
            return self.stored(value)
        return Translator({"fields": self.given}).value(value)

    def key(self, program: "Program", name: str) -> str:
        """The port's name for a JS state key."""
        return self._require("state", "state key", name, program.keys)

    def node(self, program: "Program", name: str) -> str:
        """The port's name for a JS node."""
        return self._require("nodes", "node", name, program.nodes)

    def _require(self, kind: Kind, label: str, name: str, known: Collection[str]) -> str:
        found = self.match(kind, name, known)
        if found is not None:
            return found
        renamed = f' (renamed to "{self.given[name]}")' if name in self.given else ""
        similar = nearest(self.given.get(name, name), [other for other in known if other != START])
        how = f'with --rename {name}=NEW or rename={{"{name}": "NEW"}}'
        if self.is_declared:
            how = f'under "{kind}" in the graph\'s "renames" in langgraph.json'
        raise MissingNameError(
            f'The port lacks the JS {label} "{name}"{renamed}. {similar} Add it, or give its new name {how}.'
        )
