"""A strict loopback server for each protocol, for what a small real model cannot be made to do.

with Server() as server:
    server.replies = [Reply(calls=[("add", '{"a": 1}')]), Reply("Done.")]
    create_agent(server.model("anthropic"), [add]).invoke({"messages": "hi"})
"""

import json
import threading
from array import array
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from sharedgraph import init_chat_model
from tests.models import rules
from tests.models.replies import Reply
from tests.models.rules import Refusal

__all__ = ["MODELS", "Refusal", "Reply", "Server"]

# A current model for each protocol and dialect, with the options that select it away from its provider.
MODELS = {
    "responses": ("openai:gpt-6.2-sol", {"use_responses_api": True}),
    "completions": ("openai:gpt-5.5", {}),
    "anthropic": ("anthropic:claude-sonnet-5-6", {}),
    "gemini": ("gemini-3.8-flash", {}),
    "deepseek": ("deepseek:deepseek-flash", {}),
}


class Server(ThreadingHTTPServer):
    """Refuses what the provider would, and otherwise answers with `replies` in turn.

    A reply is a `Reply`, `Items` or `Blocks`, a `Refusal`, an HTTP status, or a content type and text.
    `answer` may be replaced with another function from the request's body to a reply.
    """

    framed = False  # Whether HTTP itself shows that a stream was cut.

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = []
        self.paths = []
        self.bodies = []
        self.headers = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def model(self, kind, **options):
        """One of `MODELS`, at this server."""
        name, selecting = MODELS[kind]
        return init_chat_model(name, **{"base_url": self.url, "api_key": "key", **selecting, **options})

    def answer(self, body):
        return self.replies.pop(0)

    def embed(self, text):
        return [text.count(vowel) for vowel in "aeiou"]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.paths.append(self.path)
        self.server.bodies.append(body)
        self.server.headers.append(headers)
        protocol = urlsplit(self.path).path.rpartition("/")[2]
        try:
            getattr(rules, f"check_{protocol}")(body, headers)
            if protocol == "embeddings" and not self.server.replies:
                self.send_vectors(body)
            else:
                self.send_reply(self.server.answer(body), protocol, body)
        except Refusal as refusal:
            error = {"type": "invalid_request_error", "message": str(refusal)}
            self.send(refusal.status, "application/json", json.dumps({"type": "error", "error": error}))

    def send_reply(self, reply, protocol, body):
        if isinstance(reply, int):
            raise Refusal("No.", reply)
        if isinstance(reply, Refusal):
            raise reply
        if isinstance(reply, tuple):
            return self.send(200, *reply)
        whole, events = getattr(reply, protocol)(body)
        if not body.get("stream"):
            return self.send(200, "application/json", json.dumps(whole))
        length = len(sse(events)) if self.server.framed else None
        self.send(200, "text/event-stream", sse(events[: reply.cut_after]), length)

    def send_vectors(self, body):
        data = []
        for index, text in enumerate(body["input"]):
            vector = self.server.embed(text)
            if body.get("encoding_format") == "base64":
                vector = b64encode(array("f", vector)).decode()
            data.append({"object": "embedding", "index": index, "embedding": vector})
        # Only its index says which text a vector belongs to.
        self.send(200, "application/json", json.dumps({"object": "list", "data": data[::-1]}))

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


def sse(events):
    return "".join(
        f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n" for event in events
    )
