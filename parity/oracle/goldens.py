"""Records a seed on LangGraph.js, and reads what was recorded: one file for each family and seed."""

import gzip
import json
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from parity.oracle.scenarios import generate
from parity.oracle.values import Spec

FOLDER = Path(__file__).parent / "goldens"
_JS = Path(__file__).parent / "js"


def files(folder: Path = FOLDER) -> list[Path]:
    return sorted(folder.glob("*.json.gz"))


def load(file: Path) -> list[Spec]:
    """A file's traces, with ids such as `2/g017` that are unique across seeds."""
    seed = file.name.removesuffix(".json.gz").partition("-")[2]
    return [
        {**trace, "id": f"{seed}/{trace['id']}"} for trace in json.loads(gzip.decompress(file.read_bytes()))
    ]


def record(seed: int, families: Iterable[str], folder: Path, count: int | None = None) -> list[Path]:
    """Install the pinned npm packages in a scratch directory, and run the first `count` scenarios, or all."""
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    with TemporaryDirectory() as scratch:
        shutil.copy(_JS / "package.json", scratch)
        subprocess.run(
            ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=scratch, check=True
        )
        for family in families:
            traces = subprocess.check_output(
                ["node", _JS / "record.mjs", scratch],
                input=json.dumps(generate(family, seed)[:count]).encode(),
            )
            written.append(folder / f"{family}-{seed}.json.gz")
            written[-1].write_bytes(gzip.compress(traces, mtime=0))
    return written
