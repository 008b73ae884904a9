import os

import pytest

from sharedgraph import tool
from tests.models.wire import Server


@pytest.fixture
def server(monkeypatch):
    for name in list(os.environ):
        if name.startswith(
            ("OPENAI_", "ANTHROPIC_", "GROQ_", "DEEPSEEK_", "OLLAMA_", "AZURE_", "GOOGLE_", "GEMINI_")
        ):
            monkeypatch.delenv(name)
    with Server() as server:
        yield server


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streaming(request):
    return request.param


@pytest.fixture
def ran():
    return []


@pytest.fixture
def add(ran):
    @tool
    def add(a: int = 0, b: int = 0) -> int:
        """Add."""
        ran.append((a, b))
        return a + b

    return add
