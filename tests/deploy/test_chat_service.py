"""The example service, started as its docstring says."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from benchmarks.load_servers import ROOT, Service, free_port, together, wait_until

EXAMPLES = ROOT / "examples"


@pytest.fixture(params=["sqlite", "workers"])
def service(request, tmp_path):
    """A client, and a function that makes a user's header."""
    env, port = {**os.environ, "CHAT_SECRET": "test"}, str(free_port())
    commands = [["uvicorn", "--app-dir", EXAMPLES, "chat_service:api", "--host", "127.0.0.1", "--port", port]]
    if request.param == "workers":
        _, postgres, redis = request.getfixturevalue("own_servers")
        env |= {"CHAT_POSTGRES": postgres.url, "CHAT_REDIS": redis.url}
        commands.append(["celery", "--workdir", EXAMPLES, "-A", "chat_service:queue", "worker", "-c", "1"])

    def login(user):
        command = [sys.executable, EXAMPLES / "chat_service.py", user]
        token = subprocess.check_output(command, env=env, cwd=tmp_path, text=True)
        return {"Authorization": f"Bearer {token.strip()}"}

    def is_up():
        with suppress(httpx.TransportError):
            return client.get("/docs")

    programs = [
        Service([sys.executable, "-m", *each], tmp_path / "log", env=env, cwd=tmp_path) for each in commands
    ]
    with (
        together(programs),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        wait_until(is_up, "the service")
        yield client, login


def test_users_chat_apart(service):
    client, login = service
    ann, bob = login("ann"), login("bob")

    def say(text, headers, thread="1", **more):
        response = client.post(f"/threads/{thread}/messages", json={"text": text, **more}, headers=headers)
        lines = response.raise_for_status().text.split("\n")
        return [(name[7:], json.loads(data[6:])) for name, data in zip(lines[::3], lines[1::3], strict=False)]

    once = {**ann, "Idempotency-Key": "a"}
    *tokens, (last, reply) = say("Remember that I like tea", once)
    assert (last, reply["text"]) == ("done", "The user has told you: I like tea ")
    assert [(name, data["text"]) for name, data in tokens] == [
        ("token", f"{w} ") for w in reply["text"].split()
    ]
    assert say("Remember that I like tea", once) == [("done", reply)]
    assert say("Something else", once) == [("error", {"type": "RunConflictError"})]
    assert "tea" in say("Hello", ann, thread="2")[-1][1]["text"]
    assert "nothing" in say("Hello", bob, user_id="ann")[-1][1]["text"]
    assert [client.get("/threads/1/messages", headers=user).json()[-2]["text"] for user in (ann, bob)] == [
        "Remember that I like tea",
        "Hello",
    ]
    for headers in ({}, {"Authorization": bob["Authorization"].replace("bob.", "ann.")}):
        assert client.get("/threads/1/messages", headers=headers).status_code in (401, 403)
