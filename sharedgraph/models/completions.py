"""OpenAI's chat completions protocol, which Gemini, DeepSeek, Groq and most local servers speak too."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from sharedgraph.engine import ModelCall
from sharedgraph.messages import BaseMessage, Content
from sharedgraph.models.chunks import AIMessageChunk, Piece
from sharedgraph.models.media import blocks_of, read_media
from sharedgraph.models.pairing import calls_of, new_call_id
from sharedgraph.models.protocol import (
    CALL_FIELDS,
    Exchange,
    Origin,
    arguments_text,
    attached,
    is_function,
    wire_name,
)
from sharedgraph.models.strict import openai_format, openai_function
from sharedgraph.models.usage import usage

# The fields of a reply that its server wants back: DeepSeek's and llama.cpp's, Groq's and Ollama's,
# OpenRouter's, and Gemini's.
_RETURNED = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
_SHOWN = ("refusal", "annotations")
_STANDARD_IN_CALL = ("index", "id", "type", "function")
# Google documents this stand-in for the signature of a call that Gemini did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_LONGEST_OPENAI_ID = 40
_REFUSED_IN_NAME = re.compile(r"[\s<|\\/>]")  # By OpenAI.


class Completions(Exchange):
    """A call of `/chat/completions`. `by_openai` says that one of OpenAI's own models answers it."""

    path = "/chat/completions"
    reply_field = "choices"

    def __init__(self, call: ModelCall, origin: Origin, by_openai: bool) -> None:
        super().__init__(call, origin)
        self._by_openai = by_openai
        self._call_ids: list[str] = []
        self._places: dict[int | None, int] = {}  # From the server's index of a call to ours.
        self._call_fields: dict[str, Any] = {}
        self._details: list[dict[str, Any]] = []
        self._seen: set[str] = set()

    def request(self) -> dict[str, Any]:
        call = self.call
        body = {**call.options, "messages": self._messages()}
        strict = body.pop("strict", False)
        if call.tools:
            body["tools"] = [_tool(tool, strict) for tool in call.tools]
            if "tool_choice" in body:
                body["tool_choice"] = _tool_choice(body["tool_choice"])
        else:
            body.pop("tool_choice", None)
            body.pop("parallel_tool_calls", None)
        if schema := call.text_schema:
            body["response_format"] = {"type": "json_schema", "json_schema": openai_format(schema, strict)}
        # OpenAI's reasoning models refuse the old name, and other servers may not know the new one.
        if self._by_openai and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if body.get("stream"):
            body.setdefault("stream_options", {"include_usage": True})
        return body

    def _messages(self) -> list[dict[str, Any]]:
        """This runs for each message of a thread on every call, so plain text takes the shortest way."""
        sent: list[dict[str, Any]] = []
        media: list[Any] = []
        turn: dict[str, Any]
        for message in self.call.messages:
            fields = message.__dict__
            content = fields["content"]
            kind = message.type
            if kind == "tool":
                sent.append(self._result(message))
                if type(content) is not str:
                    media += [_part(block) for block in blocks_of(content) if block.get("type") != "text"]
                continue
            if media:  # A result may hold only text, so its images follow the last result, as the user's.
                sent.append({"role": "user", "content": media})
                media = []
            if kind == "ai":
                turn = {"role": "assistant", "content": content if type(content) is str else message.text}
                if "tool_calls" in fields or "additional_kwargs" in fields or "invalid_tool_calls" in fields:
                    self._add_beside_text(turn, message)
            else:
                role = "system" if kind == "system" else "user"
                turn = {"role": role, "content": content if type(content) is str else _parts(content)}
            # An agent without a name signs as "model", which says nothing, and some servers refuse the field.
            if "name" in fields and message.name and message.name != "model":
                turn["name"] = _REFUSED_IN_NAME.sub("_", message.name)
            sent.append(turn)
        if media:
            sent.append({"role": "user", "content": media})
        self._add_missing_fields(sent)
        return sent

    def _result(self, message: Any) -> dict[str, Any]:
        return {"role": "tool", "tool_call_id": self._call_id(message.tool_call_id), "content": message.text}

    def _add_beside_text(self, turn: dict[str, Any], reply: BaseMessage) -> None:
        """Add a reply's calls, and what its server attached."""
        own = attached(reply)
        if own and self.origin.wrote(reply):
            turn.update({name: own[name] for name in _RETURNED if name in own})
        else:
            own = {}
        if calls := calls_of(reply):
            turn["tool_calls"] = [self._call(call, own.get(CALL_FIELDS, {})) for call in calls]

    def _add_missing_fields(self, sent: list[dict[str, Any]]) -> None:
        """Gemini and DeepSeek refuse a reply that lacks what they would have attached."""
        if self.origin.provider.startswith("google"):
            for turn in sent:
                if "tool_calls" in turn:
                    turn["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
        elif self.origin.provider == "deepseek":
            for turn in sent:
                if turn["role"] == "assistant":
                    turn.setdefault("reasoning_content", "")

    def _call(self, call: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
        return {
            **fields.get(call["id"], {}),
            "type": "function",
            "id": self._call_id(call["id"]),
            "function": {"name": wire_name(call["name"]), "arguments": arguments_text(call)},
        }

    def _call_id(self, id: str) -> str:
        if self._by_openai and len(id) > _LONGEST_OPENAI_ID:
            return wire_name(id, _LONGEST_OPENAI_ID)
        return id

    def read_reply(self, reply: dict[str, Any]) -> Sequence[Piece]:
        choice = reply["choices"][0]
        return [self._chunk(choice["message"], reply, self.finish(reply, choice.get("finish_reason")))]

    def read_event(self, event: dict[str, Any]) -> Sequence[Piece]:
        choice = (event.get("choices") or [{}])[0]
        if choice.get("index"):
            return ()  # One of the further replies that `n` asks for.
        delta = choice.get("delta") or {}
        if reason := choice.get("finish_reason"):
            return [self._chunk(delta, event, self.finish(event, reason))]
        text = delta.get("content")
        if text and type(text) is str and len(delta) == 1 and not event.get("usage"):
            return [text]
        chunk = self._chunk(delta, event, None)
        return [chunk] if chunk.content or len(vars(chunk)) > 1 else ()

    def _chunk(self, delta: Mapping[str, Any], reply: Mapping[str, Any], metadata: Any) -> AIMessageChunk:
        """Read a whole message, or one piece of it."""
        fields = self._read_fields(delta)
        pieces = []
        for call in delta.get("tool_calls") or ():
            pieces.append(self._read_call(call))
            extra = {name: value for name, value in call.items() if name not in _STANDARD_IN_CALL}
            if any(value is not None for value in extra.values()):
                id = self._call_ids[pieces[-1]["index"]]
                self._call_fields[id] = {**self._call_fields.get(id, {}), **extra}
                fields[CALL_FIELDS] = dict(self._call_fields)
        if metadata and self._details:
            fields["reasoning_details"] = self._details
            self._details = []
        counts = reply.get("usage")
        return AIMessageChunk(
            delta.get("content") or delta.get("refusal") or "",
            tool_call_chunks=pieces or None,
            additional_kwargs=fields or None,
            response_metadata=metadata,
            usage_metadata=self.usage_since(_usage(counts)) if counts else None,
        )

    def _read_fields(self, delta: Mapping[str, Any]) -> dict[str, Any]:
        fields = {name: delta[name] for name in _SHOWN if delta.get(name)}
        for name in _RETURNED:
            # An empty value goes back too, but once is enough to keep it.
            if delta.get(name) or (delta.get(name) is not None and name not in self._seen):
                fields[name] = delta[name]
                self._seen.add(name)
        if self.call.options.get("stream") and fields.get("reasoning_details"):
            for piece in fields.pop("reasoning_details"):
                _add_detail(self._details, piece)
        return fields

    def _read_call(self, call: Mapping[str, Any]) -> Any:
        """Some servers give no index or id, and some give every call the same one."""
        function = call.get("function") or {}
        place = self._places.get(call.get("index"))
        id = call.get("id")
        if place is not None and function.get("name"):
            repeated = call.get("index") is not None and (not id or id == self._call_ids[place])
            if not repeated:
                place = None
        if place is not None:
            return self.call_piece(place, function.get("arguments"), name=function.get("name"))
        if not id or id in self._call_ids:
            id = new_call_id()
        place = self._places[call.get("index")] = len(self._call_ids)
        self._call_ids.append(id)
        return self.call_piece(place, function.get("arguments"), id, function.get("name"))


def _add_detail(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """OpenRouter streams the text of one entry in pieces, and its signature last."""
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    last = details[-1] if details else {}
    if not field or any(last.get(name) != piece.get(name) for name in ("type", "index")):
        details.append(piece)
        return
    text = (last.get(field) or "") + (piece.get(field) or "")
    last.update({name: value for name, value in piece.items() if value})
    last[field] = text


def _usage(counts: Mapping[str, Any]) -> dict[str, Any]:
    input = counts.get("prompt_tokens") or 0
    # Gemini counts its thinking only in the total.
    output = max(counts.get("completion_tokens") or 0, (counts.get("total_tokens") or 0) - input)
    return usage(
        input,
        output,
        cache_read=(counts.get("prompt_tokens_details") or {}).get("cached_tokens"),
        reasoning=(counts.get("completion_tokens_details") or {}).get("reasoning_tokens"),
    )


def _tool(tool: Mapping[str, Any], strict: bool) -> Mapping[str, Any]:
    return {"type": "function", "function": openai_function(tool, strict)} if is_function(tool) else tool


def _tool_choice(choice: Any) -> Any:
    if not isinstance(choice, str) or choice in ("auto", "none", "required"):
        return choice
    if choice == "any":
        return "required"
    return {"type": "function", "function": {"name": wire_name(choice)}}


def _parts(content: Content) -> Content:
    return content if isinstance(content, str) else [_part(block) for block in blocks_of(content)]


def _part(block: dict[str, Any]) -> dict[str, Any]:
    if block.get("type") == "text":
        return {"type": "text", "text": block["text"]}
    media = read_media(block)
    if media is None:
        return block
    if media.text is not None:
        return {"type": "text", "text": media.text}
    if media.file_id:
        return {"type": "file", "file": {"file_id": media.file_id}}
    if not media.is_image:
        return {"type": "file", "file": {"file_data": media.url, "filename": media.filename}}
    image = {"url": media.url}
    if media.detail:
        image["detail"] = media.detail
    return {"type": "image_url", "image_url": image}
