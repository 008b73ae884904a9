"""`PIIMiddleware`: finds personal data in a conversation, and hides it or stops the run."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any, Literal, TypeAlias

from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.agents.middleware.decorators import hook_config
from sharedgraph.agents.middleware.hooks import native
from sharedgraph.agents.tool_node import conversation_in, latest_turn
from sharedgraph.concurrency.host import Host
from sharedgraph.errors import ConfigError, SharedGraphError
from sharedgraph.messages import BaseMessage

Span: TypeAlias = tuple[int, int]
Detector: TypeAlias = str | re.Pattern[str] | Callable[[str], Iterable[Mapping[str, Any]]]

_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_PATTERNS = {
    # An address is tried only from the start of a word, or a long text would take quadratic time.
    "email": r"(?<![\w.%+-])[\w.%+-]+@[a-z0-9.-]+\.[a-z]{2,}\b",
    "credit_card": r"\b\d{4}(?:[-\s]?\d{4}){3}\b|\b3[47]\d\d[-\s]?\d{6}[-\s]?\d{5}\b",
    "ip": rf"\b{_OCTET}(?:\.{_OCTET}){{3}}\b",
    "mac_address": r"\b[0-9a-f]{2}(?:[:-][0-9a-f]{2}){5}\b",
    "url": r"""(?:https?://|www\.)[^\s<>"{}|\\^`\[\]]+""",
}
_HIDDEN = re.compile(r"\[REDACTED_\w+\]|<\w+_hash:[0-9a-f]{8}>")


class PIIDetectionError(SharedGraphError):
    """A message has personal data of a kind that is blocked. Its text does not quote that data."""

    def __init__(self, pii_type: str, count: int) -> None:
        super().__init__(pii_type, count)
        self.pii_type = pii_type
        self.count = count

    def __str__(self) -> str:
        return f"PII detected: {self.pii_type} found {self.count} occurrence(s)"


class PIIMiddleware(AgentMiddleware):
    """Hides one kind of personal data in the state's messages, and so from the model.

    The kinds "email", "credit_card", "ip", "mac_address" and "url" are built in. Any other needs a
    `detector`: a regular expression, or a function from text to dicts with "start" and "end".
    """

    def __init__(
        self,
        pii_type: str,
        *,
        strategy: Literal["redact", "mask", "hash", "block"] = "redact",
        detector: Detector | None = None,
        apply_to_input: bool = True,
        apply_to_output: bool = False,
        apply_to_tool_results: bool = False,
    ) -> None:
        if strategy not in ("redact", "mask", "hash", "block"):
            raise ConfigError(f'strategy is "redact", "mask", "hash" or "block", not {strategy!r}.')
        self._checks_digits = detector is None and pii_type == "credit_card"
        if detector is None:
            if pii_type not in _PATTERNS:
                raise ConfigError(f'"{pii_type}" needs a detector. Those built in are {list(_PATTERNS)}.')
            detector = re.compile(_PATTERNS[pii_type], re.ASCII | re.IGNORECASE)
        self._detector = re.compile(detector) if isinstance(detector, str) else detector
        self._type = pii_type
        self._strategy = strategy
        self._checks_output = apply_to_output
        self._checked = {"human": apply_to_input, "tool": apply_to_tool_results}

    @property
    def name(self) -> str:
        return f"PIIMiddleware[{self._type}]"

    @native
    @hook_config(can_jump_to=[])
    async def before_model(self, host: Host, state: Any) -> Any:
        """Every message is checked, since an input may bring several, or one that was blocked may remain."""
        messages = conversation_in(state)
        cleaned = []
        is_latest = True  # It is the user's latest message, or a result since then.
        for message in reversed(messages):
            if self._checked.get(message.type):
                cleaned += self._cleaned(message, may_block=is_latest)
            if message.type in ("human", "ai"):
                is_latest = False
        return {"messages": cleaned[::-1]} if cleaned else None

    @native
    @hook_config(can_jump_to=[])
    async def after_model(self, host: Host, state: Any) -> Any:
        if not self._checks_output:
            return None
        reply, _ = latest_turn(conversation_in(state))
        cleaned = self._cleaned(reply, may_block=True) if reply else []
        return {"messages": cleaned} if cleaned else None

    def _cleaned(self, message: BaseMessage, may_block: bool) -> list[BaseMessage]:
        """The message without the data, or nothing if it has none."""
        content = self._clean(message.content, may_block)
        if content == message.content:
            return []
        return [message.model_copy(update={"content": content})]

    def _clean(self, content: Any, may_block: bool) -> Any:
        if isinstance(content, list):
            return [self._clean(block, may_block) for block in content]
        if isinstance(content, dict) and content.get("type") == "text":
            return {**content, "text": self._clean(content.get("text"), may_block)}
        if not isinstance(content, str):
            return content
        spans = sorted(self._find(content))
        if not spans:
            return content
        spans = _outside(spans, [match.span() for match in _HIDDEN.finditer(content)])
        if spans and may_block and self._strategy == "block":
            raise PIIDetectionError(self._type, len(spans))
        pieces = []
        done = 0
        for start, end in spans:
            if end > done:
                start = max(start, done)
                pieces += [content[done:start], self._hide(content[start:end])]
                done = end
        return "".join([*pieces, content[done:]])

    def _find(self, text: str) -> Iterator[Span]:
        if not isinstance(self._detector, re.Pattern):
            yield from [(match["start"], match["end"]) for match in self._detector(text)]
            return
        for match in self._detector.finditer(text):
            if match[0] and (not self._checks_digits or _passes_luhn(match[0])):
                yield match.span()

    def _hide(self, text: str) -> str:
        if self._strategy == "hash":
            return f"<{self._type}_hash:{sha256(text.encode(errors='replace')).hexdigest()[:8]}>"
        if self._strategy != "mask":
            return f"[REDACTED_{self._type.upper()}]"
        if self._type == "credit_card":
            return "****-****-****-" + re.sub(r"\D", "", text)[-4:]
        if self._type == "email":
            return f"{text[0]}***@{text.partition('@')[2]}"
        return text[-4:].rjust(len(text), "*")


def _outside(spans: Sequence[Span], hidden: Sequence[Span]) -> list[Span]:
    """The spans that are not part of what an earlier pass put in, whose digits a pattern may match."""
    covered = {place for start, end in hidden for place in range(start, end)}
    return [(start, end) for start, end in spans if not covered.issuperset(range(start, end))]


def _passes_luhn(number: str) -> bool:
    digits = [int(each) for each in reversed(number) if each.isdigit()]
    doubled = [sum(divmod(2 * digit, 10)) for digit in digits[1::2]]
    return (sum(digits[::2]) + sum(doubled)) % 10 == 0
