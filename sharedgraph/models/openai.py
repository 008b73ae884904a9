"""OpenAI's chat completions protocol, which DeepSeek, Groq, Ollama and most local servers speak too."""

import re
from collections.abc import Mapping
from typing import Any

from sharedgraph.messages import AIMessage, BaseMessage, Content, ToolMessage
from sharedgraph.models.base import Method
from sharedgraph.models.chunks import AIMessageChunk, finished
from sharedgraph.models.hooks import ModelCall
from sharedgraph.models.media import blocks_of, media_url
from sharedgraph.models.pairing import calls_of
from sharedgraph.models.remote import EventReader, RemoteModel, usage
from sharedgraph.models.schemas import json_text, strict_schema

_REASONING = ("reasoning_content", "reasoning")  # DeepSeek's and llama.cpp's name, and Groq's and Ollama's.


class ChatOpenAI(RemoteModel):
    """A model at OpenAI, or at any `base_url` that speaks its protocol. It needs the `openai` extra.

    `timeout`, `max_retries` and `default_headers` go to the SDK's client, and any other keyword, such as
    `temperature`, into each request.

        model = ChatOpenAI("gpt-4o", temperature=0)
    """

    sdk = "openai"
    client_class = "OpenAI"
    reply_field = "choices"

    @property
    def structured_method(self) -> Method:  # type: ignore[override]
        # DeepSeek has no JSON schemas, and Groq has them for only some models.
        return "function_calling" if self.provider in ("deepseek", "groq") else "json_schema"

    def endpoint(self, client: Any) -> Any:
        return client.chat.completions

    def request(self, call: ModelCall, options: dict[str, Any]) -> dict[str, Any]:
        body = {**options, "messages": self._messages(call.messages)}
        strict = body.pop("strict", False)
        if call.tools:
            body["tools"] = [
                {"type": "function", "function": _function(tool, strict)} if "parameters" in tool else tool
                for tool in call.tools
            ]
        elif call.output_schema:
            wanted = _function(call.output_schema, strict)
            wanted["schema"] = wanted.pop("parameters")
            body["response_format"] = {"type": "json_schema", "json_schema": wanted}
        choice = body.pop("tool_choice", None)
        if isinstance(choice, str) and choice not in ("auto", "none"):
            choice = "required" if choice == "any" else {"type": "function", "function": {"name": choice}}
        if choice and call.tools:
            body["tool_choice"] = choice
        # OpenAI's reasoning models refuse the old name, and other servers may not know the new one.
        if "max_tokens" in body and self._at_sdk_home():
            body["max_completion_tokens"] = body.pop("max_tokens")
        if body.get("stream"):
            body.setdefault("stream_options", {"include_usage": True})
        return body

    def _messages(self, messages: list[BaseMessage]) -> list[dict[str, Any]]:
        sent: list[dict[str, Any]] = []
        media: list[Any] = []
        for message, following in zip(messages, [*messages[1:], None], strict=False):
            if isinstance(message, ToolMessage):
                sent.append({"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text})
                # A result may hold only text, so its images follow the last result, as the user's.
                media += [_part(block) for block in blocks_of(message.content) if block.get("type") != "text"]
                if media and not isinstance(following, ToolMessage):
                    sent.append({"role": "user", "content": media})
                    media = []
                continue
            if isinstance(message, AIMessage):
                sent.append(self._assistant(message))
            else:
                role = "system" if message.type == "system" else "user"
                sent.append({"role": role, "content": _parts(message.content)})
            if message.name:
                sent[-1]["name"] = re.sub(r"[\s<|\\/>]", "_", message.name)  # OpenAI refuses these.
        return sent

    def _assistant(self, message: AIMessage) -> dict[str, Any]:
        reply: dict[str, Any] = {"role": "assistant", "content": message.text}
        if calls := calls_of(message):
            reply["tool_calls"] = [_call(call) for call in calls]
        # A provider wants its own reasoning back, and may refuse another's.
        if message.response_metadata.get("model_provider") == self.provider:
            reply.update(
                {
                    name: message.additional_kwargs[name]
                    for name in _REASONING
                    if name in message.additional_kwargs
                }
            )
        return reply

    def read_reply(self, reply: dict[str, Any]) -> AIMessage:
        content, calls, fields = _read_message(reply["choices"][0]["message"], reply)
        return finished(content, calls, self._metadata(reply), **fields)

    def event_reader(self) -> EventReader:
        return self._read_event

    def _read_event(self, event: dict[str, Any]) -> AIMessageChunk | None:
        choice = (event.get("choices") or [{}])[0]
        if choice.get("index"):
            return None  # One of the further replies that `n` asks for.
        content, calls, fields = _read_message(choice.get("delta") or {}, event)
        metadata = self._metadata(event) if choice.get("finish_reason") else None
        if not (content or calls or metadata or any(fields.values())):
            return None
        return AIMessageChunk(content, tool_call_chunks=calls or None, response_metadata=metadata, **fields)

    def _metadata(self, reply: Mapping[str, Any]) -> dict[str, Any]:
        # The server's id is not the message's: some repeat theirs, and `add_messages` would overwrite.
        return {
            "id": reply.get("id"),
            "model_name": reply.get("model"),
            "model_provider": self.provider,
            "finish_reason": reply["choices"][0].get("finish_reason"),
        }


def _function(tool: Mapping[str, Any], strict: bool) -> dict[str, Any]:
    return {**tool, "parameters": strict_schema(tool["parameters"]), "strict": True} if strict else {**tool}


def _parts(content: Content) -> Content:
    return content if isinstance(content, str) else [_part(block) for block in blocks_of(content)]


def _part(block: dict[str, Any]) -> dict[str, Any]:
    url = media_url(block)
    if url is None or "file" in block or isinstance(block.get("image_url"), dict):
        return {"type": "text", "text": block["text"]} if block.get("type") == "text" else block
    if block["type"] in ("file", "document"):
        return {"type": "file", "file": {"file_data": url, "filename": block.get("filename", "document")}}
    return {"type": "image_url", "image_url": {"url": url}}


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    # Some servers parse the arguments of earlier calls, and would refuse the thread for one broken call.
    arguments = "{}" if "error" in call else json_text(call["args"])
    return {"type": "function", "id": call["id"], "function": {"name": call["name"], "arguments": arguments}}


def _read_message(
    message: Mapping[str, Any], reply: Mapping[str, Any]
) -> tuple[Any, list[Any], dict[str, Any]]:
    """The content, calls and other fields of a whole message, or of one piece of it."""
    calls = []
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        calls.append(
            {
                "index": call.get("index"),
                "id": call.get("id"),
                "name": function.get("name"),
                "args": function.get("arguments"),
            }
        )
    extras = {name: message[name] for name in (*_REASONING, "refusal", "annotations") if message.get(name)}
    counts = reply.get("usage") or None
    used = counts and usage(
        counts.get("prompt_tokens") or 0,
        counts.get("completion_tokens") or 0,
        cache_read=(counts.get("prompt_tokens_details") or {}).get("cached_tokens"),
        reasoning=(counts.get("completion_tokens_details") or {}).get("reasoning_tokens"),
    )
    content = message.get("content") or message.get("refusal") or ""
    return content, calls, {"additional_kwargs": extras or None, "usage_metadata": used}
