"""The models that run on Anthropic's SDK."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sharedgraph.engine import ModelCall
from sharedgraph.models.anthropic_messages import Messages
from sharedgraph.models.families import is_bound_claude
from sharedgraph.models.protocol import Exchange, Origin
from sharedgraph.models.remote import RemoteModel

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from sharedgraph.models.options import AnthropicOptions


class ChatAnthropic(RemoteModel):
    """A model at Anthropic, or at any `base_url` that speaks its protocol. It needs the `anthropic` extra.

    `timeout`, `max_retries` and `default_headers` go to the SDK's client, and any other keyword, such as
    `thinking`, into each request.

        model = ChatAnthropic("claude-sonnet-5-6", max_tokens=4096)
    """

    sdk = "anthropic"

    def __init__(
        self, model: str, *, provider: str | None = None, **options: Unpack[AnthropicOptions]
    ) -> None:
        super().__init__(model, provider, options)

    def _exchange(self, call: ModelCall, origin: Origin) -> Exchange:
        return Messages(call, origin, self._connection.default_header("anthropic-beta"))

    def _can_be_forced(self, options: Mapping[str, Any]) -> bool:
        thinks = options.get("thinking", {}).get("type", "disabled") != "disabled"
        return not thinks and not is_bound_claude(self.model_name)
