"""What fills the unread slots of a `MessageList`.

C code, such as pydantic's, reads a list's slots without calling its methods. So an unread slot holds a
stand-in, which turns into a copy of its message if it is ever touched.

Making one for each message on each turn would cost what the list is there to save. So a set of them is used
again, but only once nobody holds it, or an edit by one holder would show to another.
"""

from collections.abc import Sequence
from sys import getrefcount
from typing import Any

from sharedgraph.codec.types import add_plain_form
from sharedgraph.concurrency.forks import ForkSafe
from sharedgraph.messages import BaseMessage
from sharedgraph.state.isolation import add_copier, copy_message

_get_field = object.__getattribute__
_set_field = object.__setattr__
_guard = ForkSafe()


class StandIns:
    """One stand-in for each message of a conversation."""

    __slots__ = ("_count", "_read", "_slots", "touched")

    def __init__(self) -> None:
        self.touched: list[bool] = []  # The stand-ins share it, and fill it when one has become a message.
        self._slots: list[BaseMessage] = []
        self._count = 0  # So many were last given out,
        self._read: set[int] = set()  # and their list has since replaced these.

    def give(self, messages: Sequence[BaseMessage], count: int, read: set[int]) -> list[BaseMessage]:
        """Those of the first `count` messages and perhaps more, for a list that notes what it has `read`."""
        for message in messages[len(self._slots) : count]:
            stand_in = object.__new__(_StandIn)
            _set_field(stand_in, "_stands_for", message)
            _set_field(stand_in, "_touched", self.touched)
            self._slots.append(stand_in)
        self._count = count
        self._read = read
        return self._slots

    def are_held(self) -> bool:
        """Whether their last list still holds them, or a copy of it that C code has made.

        Such a copy has every slot that was unread. It may have been cut since, so both ends are asked.
        """
        first = 0
        last = self._count - 1
        while first <= last and first in self._read:
            first += 1
        while first <= last and last in self._read:
            last -= 1
        places = (first, last) if first <= last else range(self._count)
        return any(count_references(self._slots, place) > UNHELD for place in places)


def count_references(items: Sequence[object], place: int) -> int:
    return getrefcount(items[place])


UNHELD = count_references([object()], 0)  # Of an item that only its list holds.


class _StandIn(BaseMessage):
    """What fills an unread slot. Any use of its fields turns it into a copy of its message."""

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            # `isinstance` asks for this, and ignores the answer if it is the object's type by then.
            return type(_message_of(self))
        return getattr(_touch(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_touch(self), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_touch(self), name)

    def __eq__(self, other: object) -> bool:
        return _touch(self) == other

    def __repr__(self) -> str:
        return repr(_touch(self))

    def __copy__(self) -> BaseMessage:
        return copy_message(_message_of(self))


def _message_of(stand_in: BaseMessage) -> BaseMessage:
    """What it stands for, or what another thread has just turned it into. Do not edit it or give it out."""
    with _guard.lock:
        if type(stand_in) is not _StandIn:
            return stand_in
        message: BaseMessage = _get_field(stand_in, "_stands_for")
        return message


def _touch(stand_in: BaseMessage) -> BaseMessage:
    with _guard.lock:
        if type(stand_in) is _StandIn:
            message = _get_field(stand_in, "_stands_for")
            _get_field(stand_in, "_touched")[:] = [True]
            _set_field(stand_in, "__dict__", vars(copy_message(message)))
            _set_field(stand_in, "__class__", type(message))
    return stand_in


add_copier(_StandIn, lambda stand_in: copy_message(_touch(stand_in)))
add_plain_form(_StandIn, _touch)
