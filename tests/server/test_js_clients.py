"""Runs the tests in `js/`, which drive the server with the real JS SDK and both React hooks."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from parity.apps.record import npm_install
from tests.server.support import Server, write_project
from tests.support import service


@pytest.fixture(scope="module")
def folder():
    installed = Path(service("SHAREDGRAPH_TEST_NODE")) / "server-clients"
    shutil.copytree(Path(__file__).parent / "js", installed, dirs_exist_ok=True)
    npm_install(installed)
    return installed


@pytest.mark.parametrize("script", ["sdk.mjs", "hooks.mjs"])
def test_js_clients(script, folder, tmp_path):
    with Server(write_project(tmp_path, auth="logins.py:plain")) as server:
        env = {**os.environ, "SERVER_URL": server.url, "GATES": str(tmp_path)}
        command = ["node", "--test", "--test-force-exit", script]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr + server.log.read_text()
