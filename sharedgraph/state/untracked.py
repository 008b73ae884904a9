"""The mark of a key that is never saved."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class UntrackedValue:
    """Marks a key that lasts for one call and is never saved, so it may hold a connection or a secret.

        client: Annotated[Client, UntrackedValue]

    With `guard=False` several nodes may write it in one step, and the last write wins.
    """

    type: Any = None
    guard: bool = True
