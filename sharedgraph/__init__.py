"""Run LangGraph.js graphs in Python, with state that each user's threads share.

Every public name is imported from here, and its module loads on first use. The names are listed
once, in `__init__.pyi`, where type checkers see them too.
"""

from importlib import import_module as _import_module

with open(f"{__path__[0]}/__init__.pyi", encoding="utf-8") as _stub:
    _IMPORTS = [words for words in map(str.split, _stub) if words[:1] == ["from"]]

_HOMES = {words[3]: words[1] for words in _IMPORTS}
# `import *` must work on a plain install, so it leaves out the names that cannot load without an extra.
__all__ = sorted(words[3] for words in _IMPORTS if words[-1] != "extra")


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'sharedgraph' has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(_HOMES)
