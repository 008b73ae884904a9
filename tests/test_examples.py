import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import pytest

from tests.support import service

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, *args):
    done = subprocess.run([sys.executable, EXAMPLES / name, *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_shared_memory(snapshot):
    assert run("shared_memory.py") == snapshot


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_second_run_of_shared_memory_remembers_the_first(kind, tmp_path, request):
    db = str(tmp_path / "memory.db") if kind == "sqlite" else request.getfixturevalue("empty_database")
    first, second = (run("shared_memory.py", "--db", db) for _ in range(2))
    greeting = "user:  hi\n  model: I remember: The user likes pepperoni pizza"
    assert greeting not in first and greeting in second
    assert "User 2's entries: []" in second


@pytest.fixture
def empty_database():
    import psycopg

    url, name = service("SHAREDGRAPH_TEST_POSTGRES"), f"example_{uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield urlsplit(url)._replace(path=f"/{name}").geturl()
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_shared_memory_on_a_real_model(monkeypatch):
    url = service("SHAREDGRAPH_TEST_MODEL") + "/v1"
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    options = json.dumps({"temperature": 0, "max_tokens": 200})
    printed = run("shared_memory.py", "--model", "openai:smollm2", "--base-url", url, "--options", options)
    assert "scripted" not in printed
    assert printed.count("This thread holds") == 3


def test_approval(snapshot):
    assert run("approval.py") == snapshot


def test_map_reduce():
    assert run("map_reduce.py") == "[('to', 4), ('be', 3)]\n"


def test_recall():
    *_, ines, otto = run("recall.py").splitlines()
    assert "beagle" in ines and "thunder" in ines
    assert otto.endswith("Nothing is known.")
