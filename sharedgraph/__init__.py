"""Run LangGraph.js graphs in Python, with state that each user's threads share.

Every public name is imported from here, and its module loads on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sharedgraph._public import *  # noqa: F403
else:

    def _homes() -> dict[str, str]:
        """Read the module of each name from the stub that type checkers read, so that there is one list."""
        with open(f"{__path__[0]}/_public.pyi", encoding="utf-8") as stub:
            imports = [line.split() for line in stub if line.startswith("from ")]
        return {name: module for _, module, _, name, *_ in imports}

    _HOMES = _homes()
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'sharedgraph' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value

    def __dir__() -> list[str]:
        return __all__
