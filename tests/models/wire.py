"""A loopback server for what a small real model cannot be made to do.

Each reply is checked against the SDK's own type before it is sent, so it cannot drift from the protocol.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import TypeAdapter

EVENT = TypeAdapter(RawMessageStreamEvent)


class Server(ThreadingHTTPServer):
    """Answers with `replies` in turn: a `Reply`, an HTTP status, or a content type and text."""

    framed = False  # Whether HTTP itself shows that a stream was cut.

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.bodies, self.headers = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        reply = self.server.replies.pop(0)
        if isinstance(reply, int):
            return self.send(reply, "application/json", json.dumps({"error": {"message": "No."}}))
        if isinstance(reply, tuple):
            return self.send(200, *reply)
        whole, events = reply.anthropic() if self.path.endswith("/messages") else reply.openai()
        if not body.get("stream"):
            return self.send(200, "application/json", json.dumps(whole))
        lines = [f"event: {e.get('type', 'message')}\ndata: {json.dumps(e)}\n\n" for e in events]
        length = len("".join(lines)) if self.server.framed else None
        self.send(200, "text/event-stream", "".join(lines[: reply.cut_after]), length)

    def send(self, status, kind, text, length=None):
        self.send_response(status)
        if length:
            self.send_header("Content-Length", str(length))
        self.send_header("Content-Type", kind)
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


class Reply:
    """One reply in both protocols. `calls` are (name, JSON text); `end` is "stop", "length" or "refusal"."""

    def __init__(self, text="", calls=(), reasoning="", end="stop", cut_after=None):
        self.text, self.calls, self.reasoning, self.end, self.cut_after = (
            text,
            calls,
            reasoning,
            end,
            cut_after,
        )

    def openai(self):
        head = {"id": "same-every-time", "created": 0, "model": "m"}
        usage = {"prompt_tokens": 10, "completion_tokens": 4, "total_tokens": 14}
        usage["prompt_tokens_details"] = {"cached_tokens": 3}
        reason = "length" if self.end == "length" else "tool_calls" if self.calls else "stop"
        field = "refusal" if self.end == "refusal" else "content"
        calls = [
            {"id": f"call_{i}", "type": "function", "function": {"name": name, "arguments": args}}
            for i, (name, args) in enumerate(self.calls)
        ]
        message = {"role": "assistant", field: self.text or None, "tool_calls": calls or None}
        message["reasoning_content"] = self.reasoning
        choice = {"index": 0, "finish_reason": reason}
        whole = {
            **head,
            "object": "chat.completion",
            "choices": [{**choice, "message": message}],
            "usage": usage,
        }

        deltas = [{"reasoning_content": half} for half in halves(self.reasoning)]
        deltas += [{field: half} for half in halves(self.text)]
        for i, call in enumerate(calls):
            deltas.append(
                {"tool_calls": [{**call, "index": i, "function": {**call["function"], "arguments": ""}}]}
            )
        for part in 0, 1:  # The arguments of parallel calls take turns.
            for i, (_, args) in enumerate(self.calls):
                deltas += [
                    {"tool_calls": [{"index": i, "function": {"arguments": half}}]}
                    for half in halves(args)[part : part + 1]
                ]
        events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        events += [{"choices": [{**choice, "delta": {}}]}, {"choices": [], "usage": usage}]
        events = [{**head, "object": "chat.completion.chunk", **event} for event in events]
        ChatCompletion.model_validate(whole)
        for event in events:
            ChatCompletionChunk.model_validate(event)
        return whole, events

    def anthropic(self):
        blocks = []  # Each as it starts, its deltas, and as it ends.
        if self.reasoning:
            deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(self.reasoning)]
            deltas.append({"type": "signature_delta", "signature": "signed"})
            start = {"type": "thinking", "thinking": "", "signature": ""}
            blocks.append((start, deltas, {"thinking": self.reasoning, "signature": "signed"}))
        if self.text:
            deltas = [{"type": "text_delta", "text": half} for half in halves(self.text)]
            blocks.append(({"type": "text", "text": ""}, deltas, {"text": self.text}))
        for i, (name, args) in enumerate(self.calls):
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(args)]
            start = {"type": "tool_use", "id": f"call_{i}", "name": name, "input": {}}
            blocks.append((start, deltas, {"input": json.loads(args) if args.endswith("}") else {}}))
        reason = {"length": "max_tokens", "refusal": "refusal"}.get(
            self.end, "tool_use" if self.calls else "end_turn"
        )
        usage = {"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 1}
        head = {"id": "same-every-time", "type": "message", "role": "assistant", "model": "m", "usage": usage}
        whole = {**head, "content": [{**start, **end} for start, _, end in blocks], "stop_reason": reason}
        whole["usage"] = {**usage, "output_tokens": 4}

        events = [{"type": "message_start", "message": {**head, "content": []}}]
        for index, (start, deltas, _) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events.append(
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 4}}
        )
        events.append({"type": "message_stop"})
        Message.model_validate(whole)
        for event in events:
            EVENT.validate_python(event)
        return whole, events
