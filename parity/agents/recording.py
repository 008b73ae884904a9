"""Records the scenarios on real JS, and reads the recordings.

To record them again: python -m parity.agents.recording NODE_CACHE_FOLDER
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_LZMA, ZipFile, ZipInfo

from parity.agents.scenarios import APPS, all_scenarios
from parity.apps.record import record_with
from parity.threads.releases import install

HERE = Path(__file__).parent
ARCHIVE = HERE / "recordings.zip"
"""What each call did (calls.jsonl), the paused threads (paused.sqlite), and a trace of each app."""


def recorded_calls():
    with ZipFile(ARCHIVE) as archive:
        return [json.loads(line) for line in archive.read("calls.jsonl").splitlines()]


def unpack(name, folder):
    with ZipFile(ARCHIVE) as archive:
        return Path(archive.extract(name, folder))


def record(cache, folder):
    """Leave the recordings in a folder, and return their paths."""
    (folder / "node_modules").symlink_to(install(cache, "1.7.5") / "node_modules")
    shutil.copy(HERE / "play.mjs", folder)

    def command(scenarios, *arguments):
        (folder / "scenarios.json").write_text(json.dumps(scenarios))
        return ["node", "play.mjs", "scenarios.json", *arguments]

    scenarios = all_scenarios()
    apps = [each for each in scenarios if each["id"] in APPS]
    pausing = [each for each in apps if "approval" in dict(each["middleware"])]
    (folder / "calls.jsonl").write_bytes(subprocess.check_output(command(scenarios), cwd=folder))
    subprocess.check_output(command(pausing, "paused.sqlite"), cwd=folder)
    for each in apps:
        record_with(folder, command([each]), folder / f"{each['id']}.jsonl")
    return [folder / "paused.sqlite", *sorted(folder.glob("*.jsonl"))]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        paths = record(Path(sys.argv[1]), Path(scratch))
        with ZipFile(ARCHIVE, "w") as archive:
            for path in paths:
                archive.writestr(ZipInfo(path.name), path.read_bytes(), ZIP_LZMA)
