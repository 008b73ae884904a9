"""Runs record.mjs on real LangGraph.js, and reads what it recorded.

To record the fixtures again: python -m parity.threads.recording NODE_CACHE_FOLDER
"""

import gzip
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from parity.threads.releases import HERE, install

VERSIONS = ("1.7.5", "0.3.12")


def record(cache, version, *arguments):
    """Have JS leave its threads in a database, and return what it then did with them."""
    folder = install(cache, version)
    return json.loads(subprocess.check_output(["node", "record.mjs", *arguments], cwd=folder))


def recorded(version):
    return json.loads(gzip.decompress((HERE / version / "continued.json.gz").read_bytes()))


def unpack(version, folder):
    """Put the recorded SQLite file in a folder."""
    path = Path(folder, f"js-{version}.sqlite")
    path.write_bytes(gzip.decompress((HERE / version / "threads.sqlite.gz").read_bytes()))
    return path


if __name__ == "__main__":
    for version in VERSIONS:
        with TemporaryDirectory() as scratch:
            copy = Path(scratch, "copy")
            continued = json.dumps(record(sys.argv[1], version, Path(scratch, "js"), copy)).encode()
            (HERE / version / "continued.json.gz").write_bytes(gzip.compress(continued, mtime=0))
            (HERE / version / "threads.sqlite.gz").write_bytes(gzip.compress(copy.read_bytes(), mtime=0))
