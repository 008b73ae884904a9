"""The deployment page's example is two programs, so it is run here."""

import os
import re
import subprocess
import sys

from benchmarks.load_servers import ROOT, Service


def test_the_workers_example(own_servers, tmp_path):
    _, postgres, redis = own_servers
    page = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
    tasks, caller = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    (tmp_path / "tasks.py").write_text(tasks, encoding="utf-8")
    worker = re.search(r"^celery .*", page, re.M)[0].split()
    place = {"env": {**os.environ, "REDIS_URL": redis.url, "DATABASE_URL": postgres.url}, "cwd": tmp_path}
    with Service([sys.executable, "-m", *worker], tmp_path / "log", **place):
        subprocess.run([sys.executable, "-c", caller], check=True, **place)
