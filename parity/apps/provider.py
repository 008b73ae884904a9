"""A scripted server on loopback that speaks OpenAI's chat protocol, for the JS apps to call.

Its reply is the first whose `when` is in the last message. A reply has `content` (text, or data to send
as JSON), `calls` (pairs of a tool's name and its arguments), or an HTTP `error`.
"""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        last, number = str(request["messages"][-1]["content"]), next(self.server.numbers)
        reply = next(reply for reply in self.server.replies if reply["when"] in last)
        if "error" in reply:
            return self._send(
                reply["error"], "application/json", '{"error": {"message": "Scripted failure"}}'
            )
        # A model may quote an id from its prompt.
        quoted = re.search(_UUID, json.dumps(request["messages"]))
        reply = json.loads(json.dumps(reply).replace("$FIRST_ID", quoted[0] if quoted else ""))
        content = reply.get("content", "")
        message = {
            "role": "assistant",
            "content": content if isinstance(content, str) else json.dumps(content),
        }
        for index, (name, args) in enumerate(reply.get("calls", ())):
            function = {"name": name, "arguments": json.dumps(args)}
            call = {"index": index, "id": f"call_{number}_{index}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        body = {"id": f"chatcmpl-{number}", "model": request["model"]}
        ending = {"index": 0, "finish_reason": "tool_calls" if "calls" in reply else "stop"}
        if not request.get("stream"):
            return self._send(
                200, "application/json", json.dumps({**body, "choices": [{**ending, "message": message}]})
            )
        words = [{"role": "assistant", "content": word} for word in re.findall(r"\S+\s*", message["content"])]
        choices = [
            *[{"index": 0, "delta": word} for word in words],
            {**ending, "delta": {**message, "content": ""}},
        ]
        events = [*[json.dumps({**body, "choices": [choice]}) for choice in choices], "[DONE]"]
        return self._send(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


@contextmanager
def provider(replies):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.replies, server.numbers = replies, count(1)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
