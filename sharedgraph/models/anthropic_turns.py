"""A conversation as the system prompt and the alternating turns of Anthropic's protocol."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from sharedgraph.messages import AIMessage, BaseMessage, Content, ToolMessage
from sharedgraph.models.chunks import cut_short
from sharedgraph.models.media import Media, blocks_of, read_media
from sharedgraph.models.pairing import calls_of
from sharedgraph.models.protocol import CALL_FIELDS, Origin, attached, wire_name

Block = dict[str, Any]

THINKING = ("thinking", "redacted_thinking")
# LangChain's own forms of calls and reasoning.
_NOT_SENT = ("tool_call", "input_json_delta", "reasoning", "function_call")
# Other libraries add fields of their own, such as an id, and Anthropic refuses those.
_TEXT_FIELDS = ("type", "text", "cache_control", "citations")
_DOCUMENT_FIELDS = ("title", "context", "citations")


class Conversation:
    """The `system` and `turns` of a request. The API refuses blank text, and so an empty turn."""

    def __init__(self, messages: Sequence[BaseMessage], origin: Origin) -> None:
        self.system: list[Block] = []
        self.turns: list[dict[str, Any]] = []
        self._origin = origin
        self._sent_ids: dict[str, str] = {}
        instructions: list[Block] = []
        for message in messages:
            if message.type == "system":
                instructions += _input_blocks(message.content)
                continue
            if instructions:
                self._place(instructions, before_reply=message.type == "ai")
                instructions = []
            if isinstance(message, AIMessage):
                self._add("assistant", self._reply(message))
            elif isinstance(message, ToolMessage):
                self._add("user", [self._result(message)])
            else:
                self._add("user", _input_blocks(message.content))
        if self.turns:
            self._place(instructions, before_reply=True)
        else:
            self._add("user", instructions)

    def _place(self, instructions: list[Block], before_reply: bool) -> None:
        """System messages join the system prompt, unless they are all that prompts a reply."""
        if before_reply and self.turns and self.turns[-1]["role"] == "assistant":
            self._add("user", instructions)
        else:
            self.system += instructions

    def _add(self, role: str, blocks: list[Block]) -> None:
        if not blocks:
            return
        if self.turns and self.turns[-1]["role"] == role:
            self.turns[-1]["content"] += blocks
        else:
            self.turns.append({"role": role, "content": blocks})

    def _reply(self, message: AIMessage) -> list[Block]:
        asked = calls_of(message)
        if isinstance(message.content, str) and not asked:
            return _input_blocks(message.content)
        metadata = vars(message).get("response_metadata", {})
        # Blocks that a program wrote by hand name no provider, and are taken to be Anthropic's.
        own = "model_provider" not in metadata or self._origin.wrote(message)
        fields = attached(message).get(CALL_FIELDS, {}) if own else {}
        calls = {call["id"]: self._call(call, fields) for call in asked}
        if isinstance(message.content, str):
            return [*_input_blocks(message.content), *calls.values()]
        blocks = []
        for block in blocks_of(message.content if own else message.text):
            if block.get("type") == "tool_use":
                # The block only marks the call's place, since the call may have been edited or removed.
                if block["id"] in calls:
                    blocks.append(calls.pop(block["id"]))
            elif block.get("type") != "thinking" or block.get("signature"):  # Unsigned, it was cut off.
                blocks += _input_blocks([block])
        if cut_short(metadata):
            answered = {block.get("tool_use_id") for block in blocks}
            blocks = [block for block in blocks if not is_server_call(block) or block["id"] in answered]
        return [*blocks, *calls.values()]

    def _call(self, call: Mapping[str, Any], fields: Mapping[str, Any]) -> Block:
        # Other servers may use one id in every reply, or characters that Anthropic refuses.
        id = call["id"]
        unique = f"{id}_{len(self.turns)}" if id in self._sent_ids else id
        self._sent_ids[id] = wire_name(unique)
        return {
            **fields.get(id, {}),
            "type": "tool_use",
            "id": self._sent_ids[id],
            "name": wire_name(call["name"]),
            "input": {} if "error" in call else call["args"],
        }

    def _result(self, message: ToolMessage) -> Block:
        id = self._sent_ids.get(message.tool_call_id, message.tool_call_id)
        result = {"type": "tool_result", "tool_use_id": id, "is_error": message.status == "error"}
        if blocks := _input_blocks(message.content):
            result["content"] = blocks
        return result


def is_server_call(block: Mapping[str, Any]) -> bool:
    """Whether the block calls a tool that Anthropic runs itself."""
    return bool(block.get("type", "").endswith("_tool_use"))


def _input_blocks(content: Content) -> list[Block]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content and not content.isspace() else []
    blocks = []
    for block in blocks_of(content):
        if block.get("type") == "text":
            if block["text"].strip():
                blocks.append(_text(block))
        elif media := read_media(block):
            blocks.append(_media(media, block))
        elif block.get("type") not in _NOT_SENT:
            blocks.append(_without(block, "index"))
    return blocks


def _text(block: Mapping[str, Any]) -> Block:
    text = _only(block, _TEXT_FIELDS)
    if "citations" in text:
        # A reply's citation has this field, and a request's may not.
        text["citations"] = [_without(citation, "file_id") for citation in text["citations"]]
    return text


def _media(media: Media, block: Mapping[str, Any]) -> Block:
    source: Block
    if media.text is not None:
        source = {"type": "text", "media_type": "text/plain", "data": media.text}
    elif not media.url:
        source = {"type": "file", "file_id": media.file_id}
    elif inline := re.match(r"data:([^;,]+);base64,", media.url):
        source = {"type": "base64", "media_type": inline[1], "data": media.url[inline.end() :]}
    else:
        source = {"type": "url", "url": media.url}
    if media.is_image:
        return {"type": "image", "source": source, **_only(block, ("cache_control", "transformations"))}
    return {"type": "document", "source": source, **_only(block, ("cache_control", *_DOCUMENT_FIELDS))}


def _only(block: Mapping[str, Any], names: Sequence[str]) -> Block:
    return {name: block[name] for name in names if block.get(name) is not None}


def _without(block: Mapping[str, Any], name: str) -> Block:
    return {key: value for key, value in block.items() if key != name}
