"""One app goes the whole way of docs/porting.md, by the commands that a user would type."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import parity
from parity.apps.provider import provider
from parity.apps.record import API_KEY, install
from parity.threads import dev_server
from tests.server.support import Server
from tests.support import service

APP = Path(parity.__file__).parent / "refunds"
SHAREDGRAPH = [sys.executable, "-m", "sharedgraph"]
RENAMES = {
    "nodes": {"draftReply": "draft_reply", "askManager": "ask_manager", "fileVerdict": "file_verdict"},
    "config": {"replyTone": "reply_tone"},
    "fields": {"orderId": "order_id"},
}


def run(folder, *command, status=0):
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(900)  # It may have to install the JS server.
def test_a_thread_that_js_paused_is_answered_by_the_same_client_in_python(tmp_path, monkeypatch):
    js = shutil.copytree(APP, tmp_path / "js")
    (js / "node_modules").symlink_to(install(APP, Path(service("SHAREDGRAPH_TEST_NODE"))) / "node_modules")
    port = tmp_path / "port"
    trace = tmp_path / "trace.jsonl"
    monkeypatch.setenv("PYTHONPATH", str(APP.parent.parent))
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)

    def front_end(action, url):
        return json.loads(run(js, "node", "client.mjs", action, str(url)))

    with provider([{"when": "Refund", "content": "We are sorry."}]) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        with dev_server.serving(js, [*SHAREDGRAPH, "record", "-o", trace, "--"]) as client:
            front_end("ask", client.base_url)
            dev_server.wait_until_saved(client, js)
            paused = shutil.copytree(js / ".langgraph_api", tmp_path / "paused")
            from_js = front_end("answer", client.base_url)
    assert from_js["next"] == ["askManager"]
    assert from_js["filed"]["sofa"] == {"verdict": "approved", "tone": "warm"}

    assert "Left to write: 3 functions" in run(tmp_path, *SHAREDGRAPH, "scaffold", trace, "-o", port)
    assert "is not written" in run(port, *SHAREDGRAPH, "replay", trace, "refunds", "--each-node", status=1)

    shutil.copy(APP / "refunds.py", port / "app")
    project = port / "langgraph.json"
    project.write_text(json.dumps({**json.loads(project.read_text()), "renames": {"refunds": RENAMES}}))
    assert "matches JS in 4 runs" in run(port, *SHAREDGRAPH, "replay", trace, "refunds")

    imported = run(port, *SHAREDGRAPH, "import-js", paused, "refunds")
    assert "Imported 2 threads, 1 assistant and 1 store item." in imported
    with Server(project) as server:
        assert front_end("answer", server.url) == from_js
