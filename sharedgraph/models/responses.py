"""OpenAI's Responses protocol.

A reply is a list of items, all of which OpenAI wants back in order. The message gets their text as
`content` and their calls as `tool_calls`. The items are saved without that text and those arguments,
and are filled in from the message when they go back.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sharedgraph.engine import ModelCall
from sharedgraph.messages import AIMessage, Content, ToolMessage
from sharedgraph.models.chunks import AIMessageChunk, Piece
from sharedgraph.models.connection import without_nulls
from sharedgraph.models.families import is_reasoning_gpt
from sharedgraph.models.media import blocks_of, read_media
from sharedgraph.models.pairing import calls_of
from sharedgraph.models.protocol import (
    Exchange,
    NoReply,
    Origin,
    arguments_text,
    attached,
    is_function,
    wire_name,
)
from sharedgraph.models.strict import openai_format, openai_function
from sharedgraph.models.usage import usage

_ITEMS = "output_items"  # The key of the saved items in `additional_kwargs`.
_TEXT_FIELDS = {"output_text": "text", "refusal": "refusal"}  # Where each kind of part has its text.
_NEEDS_STORAGE = frozenset({"previous_response_id", "conversation", "background"})
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}
_LONGEST_ID = 64


class Responses(Exchange):
    """A call of `/responses`."""

    path = "/responses"
    reply_field = "status"

    def __init__(self, call: ModelCall, origin: Origin) -> None:
        super().__init__(call, origin)
        # The thread is in the checkpoints, so OpenAI need not keep a copy, as it would by default.
        self._stored = call.options.get("store", not _NEEDS_STORAGE.isdisjoint(call.options))
        self._text_read = 0
        self._arguments_read: list[int] = []  # For each call so far, in characters.
        self._places: dict[int | None, int] = {}  # From an item's index to that of its call.
        self._items_done: list[dict[str, Any]] = []

    def request(self) -> dict[str, Any]:
        call = self.call
        body = {**_translated(call.options), "input": self._input(), "store": self._stored}
        strict = body.pop("strict", False)
        choice = body.pop("tool_choice", None)
        if call.tools:
            body["tools"] = [_tool(tool, strict) for tool in call.tools]
            if choice:
                body["tool_choice"] = _tool_choice(choice)
        if schema := call.text_schema:
            wanted = {"type": "json_schema", "strict": False, **openai_format(schema, strict)}
            body["text"] = {**body.get("text", {}), "format": wanted}
        if not self._stored and is_reasoning_gpt(body["model"]):
            body["include"] = list(dict.fromkeys([*body.get("include", ()), "reasoning.encrypted_content"]))
        return body

    def _input(self) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        for message in self.call.messages:
            if isinstance(message, AIMessage):
                items += self._output(message)
            elif isinstance(message, ToolMessage):
                id = _call_id(message.tool_call_id)
                items.append(
                    {"type": "function_call_output", "call_id": id, "output": _parts(message.content)}
                )
            else:
                role = "system" if message.type == "system" else "user"
                items.append({"role": role, "content": _parts(message.content)})
        return items

    def _output(self, message: AIMessage) -> list[dict[str, Any]]:
        """An earlier reply as items."""
        saved = attached(message).get(_ITEMS, ()) if self.origin.wrote(message) else ()
        calls = {call["id"]: call for call in calls_of(message)}
        text = message.text
        edited = _length_of_text(saved) != len(text)
        items = []
        for item in saved:
            kind = item["type"]
            if kind == "message":
                item, text = _with_text(item, text, edited)
            elif kind == "function_call":
                call = calls.pop(item["call_id"], None)
                item = call and {**item, **_call(call)}
            elif kind == "reasoning" and not self._stored:
                # Nothing stands behind its id, so it must carry its content.
                item = item if item.get("encrypted_content") or item.get("content") else None
            if item:
                items.append(item)
        while items and items[-1]["type"] == "reasoning":
            items.pop()  # OpenAI refuses reasoning that led to nothing.
        if text:
            items.append({"type": "message", "role": "assistant", "content": text})
        items += map(_call, calls.values())
        return items

    def read_event(self, event: dict[str, Any]) -> Sequence[Piece]:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._text_read += len(event["delta"])
                return [event["delta"]]
            case "response.output_item.added" if event["item"]["type"] == "function_call":
                self._places[event.get("output_index")] = len(self._arguments_read)
                return [AIMessageChunk(tool_call_chunks=[self._start_call(event["item"])])]
            case "response.function_call_arguments.delta":
                place = self._places[event.get("output_index")]
                self._arguments_read[place] += len(event["delta"])
                return [AIMessageChunk(tool_call_chunks=[self.call_piece(place, event["delta"])])]
            case "response.output_item.done":
                self._items_done.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                return self.read_reply(event["response"])
            case "error":
                raise NoReply(event)
        return ()

    def _start_call(self, item: Mapping[str, Any]) -> Any:
        arguments = item.get("arguments") or ""
        self._arguments_read.append(len(arguments))
        return self.call_piece(len(self._arguments_read) - 1, arguments, item["call_id"], item["name"])

    def read_reply(self, reply: dict[str, Any]) -> Sequence[Piece]:
        """Read all that no event has brought. A stream ends with the whole reply too."""
        if reply["status"] not in ("completed", "incomplete"):
            raise NoReply(reply.get("error") or f"a response that is {reply['status']}")
        items = reply.get("output") or self._items_done
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        calls = [item for item in items if item["type"] == "function_call"]
        pieces = []
        for place, item in enumerate(calls):
            if place == len(self._arguments_read):
                pieces.append(self._start_call(item))
            elif rest := item["arguments"][self._arguments_read[place] :]:
                pieces.append(self.call_piece(place, rest))
        fields: dict[str, Any] = {_ITEMS: [_without_text(item) for item in items]}
        if refusal := "".join(part.get("refusal") or "" for part in parts):
            fields["refusal"] = refusal
        if annotations := [each for part in parts for each in part.get("annotations") or ()]:
            fields["annotations"] = annotations
        chunk = AIMessageChunk(
            "".join(map(_text_of, parts))[self._text_read :],
            tool_call_chunks=pieces or None,
            additional_kwargs=fields,
            response_metadata=self.finish(reply, _finish_reason(reply, bool(calls))),
            usage_metadata=_usage(reply["usage"]) if reply.get("usage") else None,
        )
        return [chunk]


def _text_of(part: Mapping[str, Any]) -> str:
    return part.get(_TEXT_FIELDS.get(part["type"], "text")) or ""


def _without_text(item: Mapping[str, Any]) -> dict[str, Any]:
    """An item as it is saved. OpenAI refuses as input some of the nulls in its own output."""
    saved = without_nulls(item)
    if item["type"] == "function_call":
        saved.pop("arguments", None)
    elif item["type"] == "message":
        saved["content"] = []
        for part in item["content"]:
            rest = {name: value for name, value in part.items() if name not in _TEXT_FIELDS.values()}
            saved["content"].append({**without_nulls(rest), "length": len(_text_of(part))})
    return saved


def _length_of_text(saved: Sequence[Mapping[str, Any]]) -> int:
    length = 0
    for item in saved:
        for part in item["content"] if item["type"] == "message" else ():
            length += part["length"]
    return length


def _with_text(item: Mapping[str, Any], text: str, edited: bool) -> tuple[dict[str, Any] | None, str]:
    """A saved message item with its share of the text, and the text that is left for later items."""
    if edited:
        whole = {"type": "output_text", "text": text, "annotations": []}
        return ({**item, "content": [whole]} if text else None), ""
    parts = []
    for saved in item["content"]:
        part = dict(saved)
        length = part.pop("length")
        part[_TEXT_FIELDS.get(part["type"], "text")] = text[:length]
        parts.append(part)
        text = text[length:]
    return {**item, "content": parts}, text


def _finish_reason(reply: Mapping[str, Any], has_calls: bool) -> str:
    """The reason in the words of chat completions, so that a program sees the same on both."""
    if reply["status"] == "incomplete":
        details = reply.get("incomplete_details") or {}
        return _FINISH_REASONS.get(details.get("reason", ""), "incomplete")
    return "tool_calls" if has_calls else "stop"


def _usage(counts: Mapping[str, Any]) -> dict[str, Any]:
    cache = counts.get("input_tokens_details") or {}
    return usage(
        counts.get("input_tokens"),
        counts.get("output_tokens"),
        cache_read=cache.get("cached_tokens"),
        cache_creation=cache.get("cache_write_tokens"),
        reasoning=(counts.get("output_tokens_details") or {}).get("reasoning_tokens"),
    )


def _translated(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with those of chat completions under the names that they have here."""
    body = dict(options)
    for name in "max_tokens", "max_completion_tokens":
        if name in body:
            body["max_output_tokens"] = body.pop(name)
    if "reasoning_effort" in body:
        body["reasoning"] = {**body.get("reasoning", {}), "effort": body.pop("reasoning_effort")}
    if "verbosity" in body:
        body["text"] = {**body.get("text", {}), "verbosity": body.pop("verbosity")}
    if "response_format" in body:
        body["text"] = {**body.get("text", {}), "format": _flat(body.pop("response_format"))}
    if "include_usage" in body.get("stream_options", ()):
        del body["stream_options"]  # Usage always comes.
    return body


def _flat(value: Mapping[str, Any]) -> dict[str, Any]:
    """Chat completions nest the fields of a tool, a choice or a format under its type. Responses do not."""
    flat = dict(value)
    flat.update(flat.pop(flat.get("type", ""), {}))
    return flat


def _tool(tool: Mapping[str, Any], strict: bool) -> dict[str, Any]:
    if not is_function(tool):
        return _flat(tool)
    # Unless told otherwise, this API makes a tool strict, and so all of its optional arguments required.
    return {"type": "function", "strict": False, **openai_function(tool, strict)}


def _tool_choice(choice: Any) -> Any:
    if not isinstance(choice, str):
        return _flat(choice)
    if choice in ("auto", "none", "required"):
        return choice
    if choice == "any":
        return "required"
    return {"type": "function", "name": wire_name(choice)}


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "type": "function_call",
        "call_id": _call_id(call["id"]),
        "name": wire_name(call["name"]),
        "arguments": arguments_text(call),
    }


def _call_id(id: str) -> str:
    return wire_name(id, _LONGEST_ID) if len(id) > _LONGEST_ID else id


def _parts(content: Content) -> Content:
    return content if isinstance(content, str) else [_part(block) for block in blocks_of(content)]


def _part(block: dict[str, Any]) -> dict[str, Any]:
    if block.get("type") == "text":
        return {"type": "input_text", "text": block["text"]}
    media = read_media(block)
    if media is None:
        return block
    if media.text is not None:
        return {"type": "input_text", "text": media.text}
    if media.is_image:
        image = {"image_url": media.url, "file_id": media.file_id, "detail": media.detail or "auto"}
        return {"type": "input_image", **without_nulls(image)}
    if not media.url:
        return {"type": "input_file", "file_id": media.file_id}
    if media.url.startswith(("http://", "https://")):
        return {"type": "input_file", "file_url": media.url}
    return {"type": "input_file", "file_data": media.url, "filename": media.filename}
