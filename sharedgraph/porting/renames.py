"""What the keys and nodes of a JS graph are called in its port."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from sharedgraph.control import START
from sharedgraph.errors import ConfigError, SharedGraphError, nearest

if TYPE_CHECKING:
    from sharedgraph.program.model import Program

_WORD_START = re.compile("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


class MissingNameError(SharedGraphError, LookupError):
    """The JS graph has a key or a node that its port lacks."""


def snake_case(name: str) -> str:
    """`userId` and `userID` become `user_id`, and `parseHTMLPage` becomes `parse_html_page`."""
    return _WORD_START.sub("_", name).lower()


class Renames:
    """One map serves keys and nodes, at every depth of subgraph. The port's own names settle each case."""

    def __init__(self, given: Mapping[str, str] | None = None) -> None:
        self.given = dict(given or {})
        if not all(isinstance(name, str) and name for pair in self.given.items() for name in pair):
            raise ConfigError(f'rename= maps JS names to Python ones, as in {{"old": "new"}}, not {given!r}.')

    def find(self, name: str, known: Collection[str]) -> str | None:
        """The first that the port has of: the name given for it, the name itself, its snake_case."""
        if (given := self.given.get(name)) is not None and given in known:
            return given
        if name in known:
            return name
        return snake if (snake := snake_case(name)) in known else None

    def key(self, program: "Program", name: str) -> str:
        """The port's name for a JS state key."""
        return self._require("state key", name, program.keys)

    def node(self, program: "Program", name: str) -> str:
        """The port's name for a JS node."""
        return self._require("node", name, program.nodes)

    def _require(self, kind: str, name: str, known: Collection[str]) -> str:
        found = self.find(name, known)
        if found is None:
            renamed = f' (renamed to "{self.given[name]}")' if name in self.given else ""
            raise MissingNameError(
                f'The port lacks the JS {kind} "{name}"{renamed}. '
                f"{nearest(self.given.get(name, name), [other for other in known if other != START])} "
                f'Add it, or give its new name with --rename {name}=NEW or rename={{"{name}": "NEW"}}.'
            )
        return found
