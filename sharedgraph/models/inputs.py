"""The types of the arguments that a model's `invoke` and `stream` take."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from sharedgraph.messages import MessageLike

Prompt: TypeAlias = MessageLike | Sequence[MessageLike]
Config: TypeAlias = Mapping[str, Any] | None
