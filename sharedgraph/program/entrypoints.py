"""An entrypoint's state. It has the keys of JS's channels, but its callers see only plain values."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sharedgraph.control import END, INTERRUPT, START
from sharedgraph.state.schema import Key, Schema

ValueT = TypeVar("ValueT")
SaveT = TypeVar("SaveT")

INPUT = START
RESULT = END
PREVIOUS = "__previous__"


@dataclass(frozen=True, kw_only=True)
class Final(Generic[ValueT, SaveT]):
    """What an entrypoint returns to give its caller `value`, and its next call `save` as `previous`."""

    value: ValueT
    save: SaveT


class InputSchema(Schema):
    """The schema of an entrypoint's node, which gets the input itself and not a dict of keys."""

    def __init__(self, key: Key) -> None:
        super().__init__({INPUT: key}, cls=object)

    def build(self, values: dict[str, Any]) -> Any:
        return values.get(INPUT)


def as_update(returned: Any) -> dict[str, Any]:
    """The update for what an entrypoint has returned."""
    if isinstance(returned, Final):
        return {RESULT: returned.value, PREVIOUS: returned.save}
    return {RESULT: returned, PREVIOUS: returned}


def as_result(values: dict[str, Any]) -> Any:
    """What a caller is shown of an entrypoint's state or update. A pause has only its interrupts."""
    if INTERRUPT in values:
        return {INTERRUPT: values[INTERRUPT]}
    return values.get(RESULT)
