"""Follows the tutorial: saves its files, runs its commands, and compares what they print.

In what the page shows as output, `...` stands for any text.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.server.support import Server

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^(?:<!-- file: (\S+) -->\n)?```(\w+)\n(.*?)^```", re.M | re.S)


def follow(text, folder, env):
    """Carry out a part of the page, and count its commands."""
    commands = 0
    for name, language, body in BLOCK.findall(text):
        if name:
            (folder / name).write_text(body, encoding="utf-8")
        elif language == "console":
            for exchange in re.split(r"^\$ ", body, flags=re.M)[1:]:
                command, shown = exchange.strip().split("\n", 1)
                done = subprocess.run(
                    command, shell=True, cwd=folder, env=env, capture_output=True, text=True
                )
                printed = (done.stdout + done.stderr).strip()
                pattern = ".*".join(map(re.escape, shown.split("...")))
                assert re.fullmatch(pattern, printed, re.S), f"{command}\n{printed}"
                commands += 1
    return commands


def test_the_tutorial(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    before, after = page.split("sharedgraph serve --db app.db --port 8123 &\n```")
    before += "\n```"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "ANN_KEY": "a" * 32, "BOB_KEY": "b" * 32}

    assert follow(before, tmp_path, env) == before.count("\n$ ")
    with Server(tmp_path / "langgraph.json", "--db", tmp_path / "app.db", env=env) as server:
        assert follow(after.replace("localhost:8123", server.url), tmp_path, env) == after.count("\n$ ")
