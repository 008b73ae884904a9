"""Anthropic's messages protocol."""

import re
from collections.abc import Mapping
from typing import Any

import orjson

from sharedgraph.messages import AIMessage, BaseMessage, Content, ToolMessage
from sharedgraph.models.chunks import AIMessageChunk, finished
from sharedgraph.models.hooks import ModelCall
from sharedgraph.models.media import blocks_of, media_url
from sharedgraph.models.pairing import calls_of
from sharedgraph.models.remote import EventReader, RemoteModel, usage

_MAX_TOKENS = 8192  # The API has no default, and the SDK allows every model this many without streaming.
# Calls are rebuilt from `tool_calls`, and reasoning that Anthropic did not sign is refused.
_NOT_SENT = ("tool_use", "tool_call", "input_json_delta", "reasoning", "function_call")


class ChatAnthropic(RemoteModel):
    """A model at Anthropic, or at any `base_url` that speaks its protocol. It needs the `anthropic` extra.

    `timeout`, `max_retries` and `default_headers` go to the SDK's client, and any other keyword, such as
    `thinking`, into each request.

        model = ChatAnthropic("claude-sonnet-4-5", max_tokens=1024)
    """

    sdk = "anthropic"
    client_class = "Anthropic"
    reply_field = "usage"  # Its `content` may be empty.

    def endpoint(self, client: Any) -> Any:
        return client.messages

    def request(self, call: ModelCall, options: dict[str, Any]) -> dict[str, Any]:
        body = {"max_tokens": _MAX_TOKENS, **options, "messages": _turns(call.messages)}
        if system := [block for m in call.messages if m.type == "system" for block in _blocks(m.content)]:
            body["system"] = system
        if stop := body.pop("stop", None):
            body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        strict = body.pop("strict", False)
        choice, parallel = body.pop("tool_choice", "auto"), body.pop("parallel_tool_calls", True)
        if call.output_schema and body.get("thinking", {}).get("type", "disabled") != "disabled":
            choice = "auto"  # A model that thinks cannot be forced to call a tool.
        if isinstance(choice, str):
            choice = (
                {"type": choice} if choice in ("auto", "any", "none") else {"type": "tool", "name": choice}
            )
        if call.tools:
            body["tools"] = [_tool(tool, strict) for tool in call.tools]
            single = not parallel and choice["type"] != "none"
            body["tool_choice"] = {**choice, "disable_parallel_tool_use": True} if single else choice
        elif call.output_schema:
            wanted = {"type": "json_schema", "schema": _tool(call.output_schema, True)["input_schema"]}
            body["output_config"] = {**body.get("output_config", {}), "format": wanted}
        if body["max_tokens"] > _MAX_TOKENS:
            body["stream"] = True  # The SDK refuses to wait for a reply that may be long.
        return body

    def read_reply(self, reply: dict[str, Any]) -> AIMessage:
        blocks = [_without_nulls(block) for block in reply["content"]]
        calls = [{**block, "args": block["input"]} for block in blocks if block["type"] == "tool_use"]
        content = [block for block in blocks if block["type"] != "tool_use"]
        return finished(content, calls, _metadata(reply), usage_metadata=_usage(reply["usage"]))

    def event_reader(self) -> EventReader:
        return _Stream().read


class _Stream:
    """Reads the events of one reply, which refer back to its start."""

    def __init__(self) -> None:
        self._message: dict[str, Any] = {}
        self._counts: dict[str, Any] = {}
        self._server_calls: dict[int, tuple[dict[str, Any], list[str]]] = {}

    def read(self, event: dict[str, Any]) -> AIMessageChunk | None:
        index = event.get("index", 0)
        match event["type"]:
            case "message_start":
                self._message, self._counts = event["message"], event["message"].get("usage") or {}
            case "content_block_start":
                return self._start(index, _without_nulls(event["content_block"]))
            case "content_block_delta":
                return self._add(index, event["delta"])
            case "content_block_stop" if index in self._server_calls:
                block, pieces = self._server_calls.pop(index)
                try:
                    return AIMessageChunk([{**block, "input": orjson.loads("".join(pieces) or "{}")}])
                except orjson.JSONDecodeError:
                    return None  # Cut off, so the server never ran it.
            case "message_delta":
                self._counts.update(_without_nulls(event.get("usage") or {}))
                metadata = _metadata({**self._message, **event["delta"]})
                return AIMessageChunk(response_metadata=metadata, usage_metadata=_usage(self._counts))
        return None

    def _start(self, index: int, block: dict[str, Any]) -> AIMessageChunk | None:
        if block["type"] == "tool_use":
            return AIMessageChunk(
                tool_call_chunks=[{"index": index, "id": block["id"], "name": block["name"], "args": ""}]
            )
        if block["type"].endswith("_tool_use"):
            self._server_calls[index] = block, []
        elif block["type"] != "text":
            return AIMessageChunk([{**block, "index": index}])
        elif block["text"]:
            return self._add(index, {**block, "type": "text_delta"})
        return None

    def _add(self, index: int, delta: dict[str, Any]) -> AIMessageChunk | None:
        if index in self._server_calls:
            self._server_calls[index][1].append(delta["partial_json"])
            return None
        match delta.pop("type"):
            case "text_delta":
                return AIMessageChunk(delta["text"])
            case "citations_delta":
                return AIMessageChunk([{"type": "text", "text": "", "citations": [delta["citation"]]}])
            case "input_json_delta":
                return AIMessageChunk(
                    tool_call_chunks=[
                        {"index": index, "id": None, "name": None, "args": delta["partial_json"]}
                    ]
                )
            case "thinking_delta" | "signature_delta":
                return AIMessageChunk([{"type": "thinking", **delta, "index": index}])
        return None


def _without_nulls(data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in data.items() if value is not None}


def _metadata(reply: Mapping[str, Any]) -> dict[str, Any]:
    reason = reply.get("stop_reason")
    return {
        "id": reply.get("id"),
        "model_name": reply.get("model"),
        "model_provider": "anthropic",
        "stop_reason": reason,
        "finish_reason": reason,
    }


def _usage(counts: Mapping[str, Any]) -> dict[str, Any]:
    read, created = counts.get("cache_read_input_tokens") or 0, counts.get("cache_creation_input_tokens") or 0
    input = (counts.get("input_tokens") or 0) + read + created
    return usage(input, counts.get("output_tokens") or 0, cache_read=read, cache_creation=created)


def _tool(tool: Mapping[str, Any], strict: bool) -> dict[str, Any]:
    from anthropic import transform_schema

    sent = {"input_schema" if key == "parameters" else key: value for key, value in tool.items()}
    if strict and "parameters" in tool:
        sent.update(strict=True, input_schema=transform_schema(dict(tool["parameters"])))
    return sent


def _turns(messages: list[BaseMessage]) -> list[dict[str, Any]]:
    """The conversation as alternating turns. The API refuses empty text, and so an empty turn."""
    turns: list[dict[str, Any]] = []
    for message in messages:
        role, blocks = "assistant" if message.type == "ai" else "user", _blocks(message.content)
        if isinstance(message, ToolMessage):
            result = {"type": "tool_result", "tool_use_id": _id(message.tool_call_id)}
            blocks = [
                {**result, "is_error": message.status == "error", **({"content": blocks} if blocks else {})}
            ]
        for call in calls_of(message):
            input = {} if "error" in call else call["args"]
            blocks.append({"type": "tool_use", "id": _id(call["id"]), "name": call["name"], "input": input})
        if message.type == "system" or not blocks:
            continue
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def _id(id: str) -> str:
    """Other providers' ids may have characters that Anthropic refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", id)


def _blocks(content: Content) -> list[dict[str, Any]]:
    blocks = []
    for block in blocks_of(content):
        kind = block.get("type")
        if kind in _NOT_SENT or (kind == "text" and not block["text"].strip()):
            continue
        if kind == "thinking" and not block.get("signature"):
            continue  # It was cut off.
        if "source" not in block and (url := media_url(block)):
            inline = re.fullmatch(r"data:([^;,]+);base64,(.*)", url, re.DOTALL)
            source = (
                {"type": "base64", "media_type": inline[1], "data": inline[2]}
                if inline
                else {"type": "url", "url": url}
            )
            block = {"type": "document" if kind == "file" else "image", "source": source}
        blocks.append({key: value for key, value in block.items() if key != "index"})
    return blocks
