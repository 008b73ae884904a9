import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, *args):
    done = subprocess.run([sys.executable, EXAMPLES / name, *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_shared_memory(snapshot):
    assert run("shared_memory.py") == snapshot


def test_approval(snapshot):
    assert run("approval.py") == snapshot


def test_map_reduce():
    assert run("map_reduce.py") == "[('to', 4), ('be', 3)]\n"
