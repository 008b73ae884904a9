"""`SharedValue`: marks a state key that lives in the store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sharedgraph.errors import InvalidGraphError
from sharedgraph.storage.rows import Namespace


@dataclass(frozen=True)
class SharedValue:
    """Marks a state key as a dict of entries that lives in the store, one dict for each scope.

    class State(TypedDict):
        info: Annotated[dict[str, Fact], SharedValue.on("user_id")]
    """

    scope: tuple[str, ...]
    reducer: Callable[[Any, Any], Any] | None = None
    lazy: bool = False

    @classmethod
    def on(
        cls, *scope: str, reducer: Callable[[Any, Any], Any] | None = None, lazy: bool = False
    ) -> "SharedValue":
        """Share the key between the threads that have the same values for these `scope` keys.

        `reducer(stored_entry_or_None, update)` is applied to each written entry atomically in the store.
        With `lazy`, nodes get a `SharedEntries`, which loads only the entries that they ask for.
        """
        if not scope or not all(isinstance(key, str) and key for key in scope):
            raise InvalidGraphError('SharedValue.on takes the names of scope keys, such as on("user_id").')
        return cls(scope, reducer, lazy)

    def namespace(self, key: str, scope: Mapping[str, str]) -> Namespace:
        """Where the entries of the state key `key` are kept for this scope."""
        return ("scoped", *self.scope, key, *map(scope.__getitem__, self.scope))
