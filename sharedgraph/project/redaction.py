"""Takes secrets out of the text of an error, before a client sees it."""

import os
import re

_SECRET_NAME = re.compile("key|secret|token|password", re.IGNORECASE)
_SECRET_TEXT = re.compile(r"(?<=://)[^/\s:@]*:[^/\s]+(?=@)|(?<=Bearer )\S{8,}|\bsk-[\w*-]{8,}")
_SHORTEST_SECRET = 8


def redact(text: str) -> str:
    """An error's text, less the passwords in URLs, what looks like an API key, and secret variables."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            text = text.replace(value, "[hidden]")
    return _SECRET_TEXT.sub("[hidden]", text)
