"""A user's function, with what must be known to call it worked out once."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import partial
from types import FunctionType
from typing import Any

from sharedgraph.errors import InvalidGraphError

INJECTED = ("config", "store", "writer", "runtime")


class Native(ABC):
    """A node written once, against its context's host, for both sync and async runs."""

    @abstractmethod
    async def run_in(self, context: Any, state: Any) -> Any:
        """Return the node's update. `context` is the engine's `NodeContext`; wait only through its host."""

    def definition(self) -> tuple[Any, ...]:
        """The texts and functions that tell it from another node of its class. See `identity.py`."""
        return ()

    def split_update(self, pairs: list[tuple[str, Any]]) -> list[list[tuple[str, Any]]]:
        """The node's writes, in one group for each chunk of the `updates` stream."""
        return [pairs]

    def keep_beside_edit(self, state: Any, edit: list[tuple[str, Any]], finished: list[Any]) -> list[Any]:
        """The commands to add when `update_state` stands in for it, from its `finished` sub-tasks' values."""
        return []


class Action:
    """A node's or a router's function.

    `fn` and `afn` are the sync and async ways to call it, and `wants` the parameters to inject.
    """

    __slots__ = ("afn", "error_name", "fn", "hint", "native", "source", "wants")

    def __init__(
        self, source: Any, label: str, injected: tuple[str, ...] = INJECTED, handles_errors: bool = False
    ) -> None:
        self.source = source
        self.fn: Callable[..., Any] | None = None
        self.afn: Callable[..., Any] | None = None
        self.native: Native | None = None
        self.wants: tuple[str, ...] = ()
        self.hint: Any = None  # The annotation of its first parameter.
        self.error_name = ""  # The parameter in which an error handler takes the `NodeError`.
        code = source.__code__ if type(source) is FunctionType else None
        if code and code.co_argcount == 1 and not (code.co_kwonlyargcount or source.__dict__):
            # Most nodes are such, and `signature` takes longer than all else that adding one needs.
            if hints := source.__annotations__:
                self.hint = hints.get(code.co_varnames[0])
        elif isinstance(source, Native):
            self.native = source
            return
        elif not code and hasattr(source, "invoke"):
            self.fn = source.invoke
            self.afn = getattr(source, "ainvoke", None)
            return
        elif callable(source):
            self._read_parameters(source, label, injected, handles_errors)
        else:
            raise InvalidGraphError(f"{label} must be a function or a compiled graph, not {source!r}.")
        if is_async(source):
            self.afn = source
        else:
            self.fn = source

    def given(self, failure: object) -> "Action":
        """An error handler, with the error that it is to handle filled in."""
        if not self.error_name:
            return self
        filled = copy(self)
        filled.fn = self.fn and partial(self.fn, **{self.error_name: failure})
        filled.afn = self.afn and partial(self.afn, **{self.error_name: failure})
        return filled

    def _read_parameters(
        self, source: Any, label: str, injected: tuple[str, ...], handles_errors: bool
    ) -> None:
        try:
            parameters = list(inspect.signature(source).parameters.values())
        except ValueError:  # A builtin that does not publish its signature.
            return
        if not parameters:
            raise InvalidGraphError(f"{label} must take the state as its first parameter.")
        self.hint = parameters[0].annotation
        bound = getattr(source, "keywords", ())  # What a `partial` has filled is not injected.
        parameters = [p for p in parameters if p.name not in bound]
        others = [p for p in parameters[1:] if p.name not in injected and p.kind is not p.VAR_KEYWORD]
        if handles_errors and others and others[0].kind is not others[0].VAR_POSITIONAL:
            self.error_name = others[0].name
            parameters.remove(others[0])
        self.wants = tuple(
            p.name for p in parameters[1:] if p.name in injected and p.kind is not p.VAR_KEYWORD
        )
        for p in parameters[1:]:
            if (
                p.default is p.empty
                and p.name not in injected
                and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            ):
                raise InvalidGraphError(
                    f'{label} has the parameter "{p.name}", which nothing can fill. '
                    f"After the state it may ask for {', '.join(injected)}."
                )


def is_async(source: Any) -> bool:
    if type(source) is FunctionType:
        return bool(source.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(source) or inspect.iscoroutinefunction(type(source).__call__)
