"""State schemas in the shape that LangGraph.js gives them."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

T = TypeVar("T")


class Root:
    """A schema made from a dict of keys. Roots combine: `Annotation.Root({**other.spec, ...})`."""

    State: TypeAlias = dict[str, Any]

    def __init__(self, spec: Mapping[str, Any]) -> None:
        self.spec = dict(spec)


class Annotation(Generic[T]):
    """One key of an `Annotation.Root`. `default` is a function that makes the starting value.

    State = Annotation.Root({
        "log": Annotation(reducer=operator.add, default=list),
        "topic": Annotation(),
        "info": SharedValue.on("user_id"),
    })
    """

    Root: TypeAlias = Root

    def __init__(
        self, reducer: Callable[[T, Any], T] | None = None, default: Callable[[], T] | None = None
    ) -> None:
        self.reducer = reducer
        self.default = default
