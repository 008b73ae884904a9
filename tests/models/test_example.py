"""The main example on a current model of each protocol, whose prompt changes with each saved fact."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.models.wire import MODELS, Reply

EXAMPLE = Path(__file__).parents[2] / "examples" / "shared_memory.py"


def answer(body):
    turns = body.get("messages") or body["input"]
    if "pepperoni" in str(turns[-1]):
        return Reply(calls=[("Info", '{"fact": "Likes pizza", "topic": "Food"}')], reasoning="A fact.")
    knows = "Likes pizza" in str([body.get("system"), turns[0]])
    return Reply("Pizza!" if knows else "Who are you?", reasoning="Hmm.")


@pytest.mark.parametrize("kind", MODELS)
def test_shared_memory(server, kind):
    server.answer = answer
    name, options = MODELS[kind]
    flags = ["--model", name, "--base-url", server.url, "--options", json.dumps(options)]
    done = subprocess.run([sys.executable, EXAMPLE, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    replies = [line.split("model: ")[1] for line in done.stdout.splitlines() if "model: " in line]
    assert replies == ["Who are you?", "Pizza!", "Pizza!", "Who are you?"]
