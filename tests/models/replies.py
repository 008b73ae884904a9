"""Replies for the mock server, whole and as events, in each protocol.

Each is checked against the SDK's own type before it is sent, so it cannot drift from the protocol.
"""

import json
from dataclasses import dataclass, field
from functools import cache

from pydantic import TypeAdapter

from tests.models.rules import CHECK_TYPES, signature

adapter = cache(TypeAdapter)


@dataclass
class Reply:
    """One reply. `calls` are (name, JSON text), and `end` is "stop", "length" or "refusal".

    `cut_after` ends its stream after that many events.
    """

    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    end: str = "stop"
    cut_after: int | None = None

    def completions(self, body):
        message = {"role": "assistant", "content": None}
        deltas = []
        if not body["model"].startswith(("gpt", "gemini")):
            message["reasoning_content"] = self.reasoning
            deltas += [{"reasoning_content": half} for half in halves(self.reasoning) or [""]]
        name = "refusal" if self.end == "refusal" else "content"
        message[name] = self.text or None
        deltas += [{name: half} for half in halves(self.text)]
        for i, (name, args) in enumerate(self.calls):
            call = {"id": f"call_{i}", "type": "function", "function": {"name": name, "arguments": args}}
            if i == 0 and "gemini" in body["model"]:
                call["extra_content"] = {"google": {"thought_signature": self.reasoning or "signed"}}
            message.setdefault("tool_calls", []).append(call)
            deltas.append({"tool_calls": [{**call, "index": i, "function": {"name": name, "arguments": ""}}]})
        for part in 0, 1:  # The arguments of parallel calls take turns.
            for i, (_, args) in enumerate(self.calls):
                for half in halves(args)[part : part + 1]:
                    deltas.append({"tool_calls": [{"index": i, "function": {"arguments": half}}]})

        usage = {"prompt_tokens": 10, "completion_tokens": 4, "total_tokens": 14}
        usage["prompt_tokens_details"] = {"cached_tokens": 3}
        reason = "length" if self.end == "length" else "tool_calls" if self.calls else "stop"
        choice = {"index": 0, "finish_reason": reason}
        head = {"id": "same-every-time", "created": 0, "model": "m", "object": "chat.completion"}
        whole = {**head, "choices": [{**choice, "message": message}], "usage": usage}
        events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        events += [{"choices": [{**choice, "delta": {}}]}, {"choices": [], "usage": usage}]
        events = [{**head, "object": "chat.completion.chunk", **event} for event in events]

        from openai.types.chat import ChatCompletion, ChatCompletionChunk

        return checked(whole, ChatCompletion, events, ChatCompletionChunk)

    def responses(self, body):
        items = []
        if self.reasoning:
            items.append(
                {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": self.reasoning}
            )
        if self.end == "refusal":
            items.append(output_message({"type": "refusal", "refusal": self.text}))
        elif self.text:
            items.append(output_message({"type": "output_text", "text": self.text, "annotations": []}))
        for i, (name, args) in enumerate(self.calls):
            ids = {"id": f"fc_{i}", "call_id": f"call_{i}"}
            items.append({"type": "function_call", **ids, "name": name, "arguments": args})
        return Items(items, "max_output_tokens" if self.end == "length" else None).responses(body)

    def messages(self, body):
        blocks = []
        if self.reasoning:
            blocks.append({"type": "thinking", "thinking": self.reasoning, "signature": signature(body)})
        if self.text:
            blocks.append({"type": "text", "text": self.text})
        for i, (name, args) in enumerate(self.calls):
            blocks.append({"type": "tool_use", "id": f"call_{i}", "name": name, "input": args})
        ordinary = "tool_use" if self.calls else "end_turn"
        reason = {"length": "max_tokens", "refusal": "refusal"}.get(self.end, ordinary)
        return Blocks(blocks, reason).messages(body)


@dataclass
class Items:
    """A reply of the Responses API, item by item. `incomplete` is the reason why it was cut short."""

    items: list
    incomplete: str | None = None
    cut_after = None

    def responses(self, body):
        usage = {"input_tokens": 10, "output_tokens": 4, "total_tokens": 14}
        usage["input_tokens_details"] = {"cached_tokens": 3, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
        head = {"id": "same-every-time", "object": "response", "created_at": 0, "model": "m"}
        head.update(parallel_tool_calls=True, tool_choice="auto", tools=[], output=[])
        status = "incomplete" if self.incomplete else "completed"
        whole = {**head, "status": status, "output": self.items, "usage": usage}
        whole["incomplete_details"] = self.incomplete and {"reason": self.incomplete}

        events = [{"type": "response.created", "response": head}]
        for index, item in enumerate(self.items):
            place = {"output_index": index, "item_id": item["id"]}
            empty = {name: type(item[name])() for name in ("arguments", "content") if name in item}
            events.append({"type": "response.output_item.added", **place, "item": {**item, **empty}})
            for half in halves(item.get("arguments")):
                events.append({"type": "response.function_call_arguments.delta", **place, "delta": half})
            for i, part in enumerate(item.get("content", ())):
                delta = {
                    "type": f"response.{part['type']}.delta",
                    **place,
                    "content_index": i,
                    "logprobs": [],
                }
                events += [{**delta, "delta": half} for half in halves(part.get("text", part.get("refusal")))]
            events.append({"type": "response.output_item.done", **place, "item": item})
        events.append({"type": f"response.{status}", "response": whole})
        events = [{**event, "sequence_number": i} for i, event in enumerate(events)]

        from openai.types.responses import Response, ResponseStreamEvent

        return checked(whole, Response, events, ResponseStreamEvent)


@dataclass
class Blocks:
    """A reply of Anthropic's protocol, block by block. A call's `input` is JSON text."""

    blocks: list
    stop_reason: str = "end_turn"
    fields: dict = field(default_factory=dict)
    cut_after = None

    def messages(self, body):
        usage = {"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 1}
        head = {"id": "same-every-time", "type": "message", "role": "assistant", "model": "m", "usage": usage}
        end = {"stop_reason": self.stop_reason, **self.fields}
        whole = {**head, **end, "content": [], "usage": {**usage, "output_tokens": 4}}
        events = [{"type": "message_start", "message": {**head, "content": []}}]
        for index, block in enumerate(self.blocks):
            start, deltas = in_pieces(block)
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
            if "input" in block:
                block = {**block, "input": json.loads(block["input"]) if block["input"].endswith("}") else {}}
            whole["content"].append(block)
        events.append({"type": "message_delta", "delta": end, "usage": {"output_tokens": 4}})
        events.append({"type": "message_stop"})

        from anthropic.types import Message, RawMessageStreamEvent

        return checked(whole, Message, events, RawMessageStreamEvent)


def in_pieces(block):
    """A block as it starts, and its deltas."""
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {"type": "thinking", "thinking": "", "signature": ""}, deltas
    if block["type"] == "text":
        deltas = [{"type": "text_delta", "text": half} for half in halves(block["text"])]
        deltas[1:1] = [{"type": "citations_delta", "citation": each} for each in block.get("citations", ())]
        return {"type": "text", "text": ""}, deltas
    if "input" in block:
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(block["input"])]
        return {**block, "input": {}}, deltas
    return block, []


def output_message(*parts, id="msg_1", **fields):
    head = {"type": "message", "id": id, "role": "assistant", "status": "completed"}
    return {**head, "content": list(parts), **fields}


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def checked(whole, whole_type, events, event_type):
    if CHECK_TYPES:
        adapter(whole_type).validate_python(whole)
        for event in events:
            adapter(event_type).validate_python(event)
    return whole, events
