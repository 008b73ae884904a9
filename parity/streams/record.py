"""Records the cases again: `python -m parity.streams.record`. It needs Node 20 and npm."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from parity.apps.record import install

HERE = Path(__file__).parent
RECORDING = HERE / "recording.jsonl"


def record(cache):
    """A line for each case: its name, and what each of its calls gave."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LANG")}
    return subprocess.check_output(
        ["node", "record.mjs"], cwd=install(HERE, cache), env=environment, encoding="utf-8"
    )


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        RECORDING.write_text(record(Path(folder)), encoding="utf-8")
