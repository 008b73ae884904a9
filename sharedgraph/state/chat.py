"""Ready-made schemas for a conversation."""

import typing
from typing import TYPE_CHECKING, Annotated, Any

from typing_extensions import TypedDict

from sharedgraph.messages import AnyMessage
from sharedgraph.state.annotation import Annotation
from sharedgraph.state.reducers import add_messages

if TYPE_CHECKING:
    from typing_extensions import TypedDict as _Base
else:
    # Pydantic needs the `TypedDict` of `typing_extensions`, most programs use that of `typing`, and Python
    # refuses a class that inherits from both. So `MessagesState` has a metaclass that derives from both.
    _Extended = type(TypedDict("Extended", {}))
    _Standard = type(typing.TypedDict("Standard", {}))

    class _EitherTypedDict(*dict.fromkeys([_Extended, _Standard])):
        def __new__(cls, name: str, bases: tuple[Any, ...], namespace: dict[str, Any], **options: Any) -> Any:
            namespace.setdefault("__orig_bases__", bases)
            made = _Extended(name, tuple(map(_as_extended, bases)), namespace, **options)
            made.__class__ = cls
            return made

    def _as_extended(base: Any) -> Any:
        if not hasattr(base, "__total__"):
            return base
        same = TypedDict(base.__name__, base.__annotations__)
        same.__required_keys__ = base.__required_keys__
        same.__optional_keys__ = base.__optional_keys__
        return same

    class _Base(TypedDict):
        pass

    _Base.__class__ = _EitherTypedDict


class MessagesState(_Base):
    """A state with one key, `messages`, merged by `add_messages`. Subclass it to add keys."""

    messages: Annotated[list[AnyMessage], add_messages]


MessagesAnnotation = Annotation.Root({"messages": Annotation(reducer=add_messages, default=list)})
"""`MessagesState` as an `Annotation.Root`."""
