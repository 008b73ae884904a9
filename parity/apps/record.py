"""Records the apps again: `python -m parity.apps.record [NAME ...]`. It needs Node 20 and npm."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from parity.apps.provider import provider

HERE = Path(__file__).parent
COMMANDS = {
    "memory": ["node", "app.cjs"],
    "research": ["npx", "--no", "tsx", "app.ts"],
    "approval": ["node", "app.mjs"],
}
API_KEY = "a-key-for-the-loopback-provider"


def install(source, cache):
    """Copy an app into the cache, and install its packages there unless they are in place."""
    folder = cache / f"record-{source.name}"
    shutil.copytree(source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.py*", "*.jsonl"))
    npm_install(folder)
    return folder


def npm_install(folder, scripts=False):
    wanted, installed = (folder / "package.json").read_text(), folder / "installed.json"
    if not installed.exists() or installed.read_text() != wanted:
        options = ["--no-audit", "--no-fund", "--no-package-lock", "--prefer-offline", "--loglevel=error"]
        if not scripts:
            options.append("--ignore-scripts")
        subprocess.run(["npm", "install", *options], cwd=folder, check=True)
        installed.write_text(wanted)


def record_with(folder, command, trace, replies=()):
    """Run `sharedgraph record` with a provider on loopback, and return what the app printed."""
    with provider(replies) as url:
        settings = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": API_KEY}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("LANG")}
        return subprocess.run(
            [sys.executable, "-m", "sharedgraph", "record", "-o", trace.absolute(), "--", *command],
            cwd=folder,
            env={**inherited, **settings},
            stdout=subprocess.PIPE,
            encoding="utf-8",
            check=True,
        ).stdout


def record(name, cache, trace):
    replies = json.loads((HERE / name / "replies.json").read_text(encoding="utf-8"))
    record_with(install(HERE / name, cache), COMMANDS[name], trace, replies)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        for name in sys.argv[1:] or COMMANDS:
            record(name, Path(folder), HERE / name / "trace.jsonl")
