"""Ready-made schemas for a conversation."""

from typing import Annotated

from typing_extensions import TypedDict

from sharedgraph.messages import AnyMessage
from sharedgraph.state.annotation import Annotation
from sharedgraph.state.reducers import add_messages


class MessagesState(TypedDict):
    """A state with one key, `messages`, merged by `add_messages`. Subclass it to add keys."""

    messages: Annotated[list[AnyMessage], add_messages]


MessagesAnnotation = Annotation.Root({"messages": Annotation(reducer=add_messages, default=list)})
"""`MessagesState` as an `Annotation.Root`."""
