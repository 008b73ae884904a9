"""Records the notebook again: `python -m parity.notebook.record`. It needs Node 20 and npm."""

from pathlib import Path
from tempfile import TemporaryDirectory

from parity.apps.record import install, record_with

HERE = Path(__file__).parent


def record(cache, output):
    """Write the trace, and the chunks that the app's own loop got from the stream."""
    printed = record_with(install(HERE, cache), ["node", "app.mjs"], output / "trace.jsonl")
    (output / "chunks.jsonl").write_text(printed, encoding="utf-8")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        record(Path(folder), HERE)
