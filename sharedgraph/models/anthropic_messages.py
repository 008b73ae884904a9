"""Anthropic's messages protocol.

A reply's blocks are the message's `content`, and its calls are `tool_calls`. A call that other blocks
follow also leaves `{"type": "tool_use", "id": ...}` in the content, so that it goes back in its place.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from sharedgraph.engine import ModelCall
from sharedgraph.models.anthropic_turns import THINKING, Block, Conversation, is_server_call
from sharedgraph.models.chunks import CITED_LENGTH, AIMessageChunk, Piece, is_paused
from sharedgraph.models.connection import without_nulls
from sharedgraph.models.families import is_bound_claude
from sharedgraph.models.pairing import calls_of
from sharedgraph.models.protocol import CALL_FIELDS, Exchange, Origin, is_function, wire_name
from sharedgraph.models.schemas import json_text
from sharedgraph.models.strict import anthropic_can_enforce, anthropic_schema
from sharedgraph.models.usage import usage

_MAX_TOKENS = 8192  # The API has no default, and the SDK allows every model this many without streaming.
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_HEADER_OPTIONS = {"user_profile_id": "anthropic-user-profile-id", "workspace_id": "anthropic-workspace-id"}
_STANDARD_IN_CALL = ("type", "id", "name", "input")


class Messages(Exchange):
    """A call of `/v1/messages`. `default_betas` are those in the client's own headers."""

    path = "/v1/messages"
    reply_field = "usage"  # Its `content` may be empty.

    def __init__(self, call: ModelCall, origin: Origin, default_betas: str) -> None:
        super().__init__(call, origin)
        self._default_betas = default_betas
        self._reply: dict[str, Any] = {}
        self._streamed = True
        self._open: dict[int, Block] = {}  # The blocks that have started, by index.
        self._server_input: dict[int, list[str]] = {}
        self._unplaced: list[Block] = []  # A mark for each call that nothing has followed yet.
        self._call_fields: dict[str, Any] = {}
        self._text_read = 0
        self._block_start = 0  # How much text there was before the latest block.

    def request(self) -> dict[str, Any]:
        conversation = Conversation(self.call.messages, self.origin)
        body = dict(self.call.options)
        body.update(body.pop("extra_body", {}))
        body["messages"] = conversation.turns
        if conversation.system:
            body["system"] = conversation.system
        if stop := body.pop("stop", None):
            body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        # Thinking counts toward the limit.
        body.setdefault("max_tokens", _MAX_TOKENS + body.get("thinking", {}).get("budget_tokens", 0))
        if body["max_tokens"] > _MAX_TOKENS:
            body["stream"] = True  # A connection that is silent for so long may be dropped.
        if container := self._container_in_use():
            body.setdefault("container", container)
        if is_bound_claude(body["model"]):
            _allow_changed_history(body)
        self._add_tools(body)
        self._add_headers(body)
        return body

    def _container_in_use(self) -> str | None:
        """The sandbox of code that is waiting for this request. That of a finished turn may have expired."""
        reply = next((message for message in reversed(self.call.messages) if message.type != "tool"), None)
        if reply and self.origin.wrote(reply) and (calls_of(reply) or is_paused(reply)):
            return reply.response_metadata.get("container", {}).get("id")  # type: ignore[no-any-return]
        return None

    def _add_tools(self, body: dict[str, Any]) -> None:
        tools = self.call.tools
        schema = self.call.output_schema
        strict = body.pop("strict", False)
        choice = _tool_choice(body.pop("tool_choice", "auto"), body.pop("parallel_tool_calls", True))
        if tools:
            body["tools"] = [_tool(tool, strict) for tool in tools]
            body["tool_choice"] = choice
        if schema and (self.call.text_schema or _text_can_be_held_to(schema, body["model"])):
            wanted = {"type": "json_schema", "schema": anthropic_schema(schema)}
            body["output_config"] = {**body.get("output_config", {}), "format": wanted}

    def _add_headers(self, body: dict[str, Any]) -> None:
        headers = {name.lower(): value for name, value in body.get("extra_headers", {}).items()}
        headers.update({header: body.pop(name) for name, header in _HEADER_OPTIONS.items() if name in body})
        betas = list(body.pop("betas", ()))
        if "block_binding" in body.get("thinking", ()):
            betas.append(_BINDING_BETA)
        if betas:
            given = headers.get("anthropic-beta", self._default_betas).split(",")
            headers["anthropic-beta"] = ",".join(dict.fromkeys(filter(None, [*given, *betas])))
        body["extra_headers"] = headers

    def read_reply(self, reply: dict[str, Any]) -> Sequence[Piece]:
        self._reply = reply
        self._streamed = False
        chunks: list[Piece] = []
        for index, block in enumerate(reply["content"]):
            chunks += self._start(index, block)
            chunks += self._stop(index)
        return [*chunks, self._end()]

    def read_event(self, event: dict[str, Any]) -> Sequence[Piece]:
        match event.get("type"):
            case "content_block_delta":
                return self._continue(event["index"], event["delta"])
            case "content_block_start":
                return self._start(event["index"], event["content_block"])
            case "content_block_stop":
                return self._stop(event["index"])
            case "message_start":
                self._reply = event["message"]
            case "message_delta":
                counts = {**(self._reply.get("usage") or {}), **without_nulls(event.get("usage") or {})}
                self._reply = {**self._reply, **without_nulls(event["delta"]), "usage": counts}
                return [self._end()]
        return ()

    def _start(self, index: int, block: Block) -> list[Piece]:
        block = self._open[index] = dict(block)
        if block["type"] == "tool_use":
            return [self._start_call(index, block)]
        chunks: list[Piece] = [AIMessageChunk(self._unplaced)] if self._unplaced else []
        self._unplaced = []
        if block["type"] == "text":
            self._block_start = self._text_read
            if block["text"]:
                chunks.append(self._text(block["text"]))
        elif is_server_call(block):
            self._server_input[index] = []
        elif self._streamed:
            chunks.append(AIMessageChunk([{**block, "index": index}]))  # Its deltas have the same index.
        else:
            chunks.append(AIMessageChunk([block]))
        return chunks

    def _start_call(self, index: int, block: Block) -> AIMessageChunk:
        self._unplaced.append({"type": "tool_use", "id": block["id"]})
        if extra := without_nulls({name: block[name] for name in block if name not in _STANDARD_IN_CALL}):
            self._call_fields[block["id"]] = extra
        args = json_text(block["input"]) if block.get("input") else ""
        return AIMessageChunk(tool_call_chunks=[self.call_piece(index, args, block["id"], block["name"])])

    def _text(self, text: str) -> str:
        self._text_read += len(text)
        return text

    def _continue(self, index: int, delta: dict[str, Any]) -> Sequence[Piece]:
        match delta["type"]:
            case "text_delta":
                return [self._text(delta["text"])]
            case "citations_delta":
                block = self._open[index]
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
                return ()
            case "input_json_delta" if index in self._server_input:
                self._server_input[index].append(delta["partial_json"])
                return ()
            case "input_json_delta":
                return [AIMessageChunk(tool_call_chunks=[self.call_piece(index, delta["partial_json"])])]
        return [AIMessageChunk([{**delta, "type": self._open[index]["type"], "index": index}])]

    def _stop(self, index: int) -> Sequence[Piece]:
        block = self._open.pop(index, {})
        if block.get("type") == "text" and block.get("citations"):
            cited = {**block, "text": "", CITED_LENGTH: self._text_read - self._block_start}
            return [AIMessageChunk([cited])]
        if index not in self._server_input:
            return ()
        if text := "".join(self._server_input.pop(index)):
            try:
                block["input"] = json.loads(text)
            except ValueError:
                return ()  # It was cut off, so the server never ran it.
        return [AIMessageChunk([block])]

    def _end(self) -> AIMessageChunk:
        reply = self._reply
        metadata = self.finish(reply, reply.get("stop_reason"))
        metadata["stop_reason"] = reply.get("stop_reason")
        metadata.update({name: reply[name] for name in ("stop_details", "container") if reply.get(name)})
        explanation = None
        if metadata["stop_reason"] == "refusal" and not self._text_read:
            explanation = metadata.get("stop_details", {}).get("explanation")
        return AIMessageChunk(
            explanation or "",
            additional_kwargs={CALL_FIELDS: self._call_fields} if self._call_fields else None,
            response_metadata=metadata,
            usage_metadata=self.usage_since(_usage(reply.get("usage") or {})),
        )


def _allow_changed_history(body: dict[str, Any]) -> None:
    """Keep a thread going when its system prompt, tools or earlier messages change under signed thinking."""
    turns = body["messages"]
    if not any(block.get("type") in THINKING for turn in turns for block in turn["content"]):
        return
    thinking = body.get("thinking", {"type": "adaptive"})  # These models think by default.
    if thinking["type"] in ("adaptive", "enabled"):
        body["thinking"] = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}, **thinking}
        return
    # With thinking off there is no such setting, and no need of the blocks.
    for turn in turns:
        turn["content"] = [block for block in turn["content"] if block.get("type") not in THINKING]
    body["messages"] = [turn for turn in turns if turn["content"]]


def _text_can_be_held_to(schema: Mapping[str, Any], model: str) -> bool:
    """A model that cannot be forced to call the answer's tool may answer in text, which must then fit too."""
    return is_bound_claude(model) and anthropic_can_enforce(schema["parameters"])


def _tool(tool: Mapping[str, Any], strict: bool) -> Mapping[str, Any]:
    if not is_function(tool):
        return tool
    sent = {**tool, "name": wire_name(tool["name"])}
    sent["input_schema"] = sent.pop("parameters")
    if tool.get("strict", strict):
        sent.update(strict=True, input_schema=anthropic_schema(tool))
    return sent


def _tool_choice(choice: Any, parallel: bool) -> dict[str, Any]:
    if choice in ("auto", "any", "none"):
        choice = {"type": choice}
    elif isinstance(choice, str):
        choice = {"type": "tool", "name": wire_name(choice)}
    if parallel or choice["type"] == "none":
        return dict(choice)
    return {**choice, "disable_parallel_tool_use": True}


def _usage(counts: Mapping[str, Any]) -> dict[str, Any]:
    read = counts.get("cache_read_input_tokens") or 0
    created = counts.get("cache_creation_input_tokens") or 0
    input = (counts.get("input_tokens") or 0) + read + created
    return usage(input, counts.get("output_tokens"), cache_read=read, cache_creation=created)
