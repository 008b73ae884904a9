"""The processes that the load script starts for itself, on loopback: Postgres, Redis and Celery workers."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from glob import glob
from pathlib import Path

import psycopg
import redis

ROOT = Path(__file__).parent.parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(0.02)
    return outcome


class Service:
    """A program and its children. As a context manager it is started, and killed at the end."""

    stop_signal = signal.SIGKILL

    def __init__(self, command, log, **options):
        self._command, self.log, self._options = command, Path(log), options

    def start(self):
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, stdout=log, stderr=log, start_new_session=True, **self._options
            )

    def is_ready(self):
        return True

    def wait(self):
        wait_until(lambda: self._process.poll() is not None or self.is_ready(), self._command[0])
        if self._process.poll() is not None:
            raise RuntimeError(f"{self._command[0]} did not start:\n{self.log.read_text()}")

    def stop(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, self.stop_signal)
            self._process.wait()

    def restart(self):
        self.stop()
        self.start()
        self.wait()

    def children(self):
        """Its children, and theirs."""
        family = [self._process.pid]
        for parent in family:
            for each in Path(f"/proc/{parent}/task").glob("*/children"):
                with suppress(OSError):  # That thread has just ended.
                    family += map(int, each.read_text().split())
        return family[1:]

    def cpu_seconds(self):
        seconds = 0
        for pid in (self._process.pid, *self.children()):
            with suppress(OSError):  # It has just ended, and now counts towards its parent.
                seconds += time.clock_gettime(~pid << 3 | 2)  # Linux's id for that process's CPU clock.
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                ticks_of_ended_children = int(fields[13]) + int(fields[14])
                seconds += ticks_of_ended_children / os.sysconf("SC_CLK_TCK")
        return seconds

    def megabytes(self):
        """The resident memory of its main process, and then of each child."""
        pids = (self._process.pid, *self.children())
        pages = [int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids]
        return [round(count * os.sysconf("SC_PAGE_SIZE") / 1e6, 1) for count in pages]

    def __enter__(self):
        self.start()
        try:
            self.wait()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()


class Postgres(Service):
    """With the default durability. It stops as in a crash, so a restart recovers from the log."""

    stop_signal = signal.SIGQUIT

    def __init__(self, folder):
        programs = os.environ.get("SHAREDGRAPH_TEST_POSTGRES_BIN") or max(glob("/usr/lib/postgresql/*/bin"))
        data, port = f"{folder}/postgres", free_port()
        user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if user:
            shutil.chown(folder, user)
        create = [
            f"{programs}/initdb",
            "-D",
            data,
            "-A",
            "trust",
            "-U",
            "postgres",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(create, user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)
        command = [f"{programs}/postgres", "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        super().__init__(command, f"{data}.log", user=user, cwd="/")
        self.url = f"postgresql://postgres@127.0.0.1:{port}/postgres"

    def new_database(self, name):
        """The URL of an empty database."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url.rpartition('/')[0]}/{name}"

    def ask(self, sql):
        with psycopg.connect(self.url) as connection:
            return connection.execute(sql).fetchone()[0]

    def is_ready(self):
        with suppress(psycopg.OperationalError):
            return self.ask("SELECT true")


class Redis(Service):
    """It keeps an append-only file, so that messages outlast a restart."""

    def __init__(self, folder, *settings):
        port = free_port()
        options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--appendonly", "yes"]
        super().__init__(["redis-server", *options, *settings], f"{folder}/redis.log", cwd=folder)
        self.url = f"redis://127.0.0.1:{port}/0"
        self.client = redis.Redis.from_url(self.url)

    def is_ready(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


class Worker(Service):
    """A Celery worker for the app that `connect(*args)` returns first."""

    def __init__(self, folder, connect, *args, concurrency=1, pool="prefork"):
        name = f"worker-{os.urandom(4).hex()}"
        self._ready = Path(folder, name)
        argv = [
            "worker",
            "-n",
            name,
            "-c",
            str(concurrency),
            "-P",
            pool,
            "--without-mingle",
            "--without-gossip",
        ]
        script = f"""
from celery.signals import worker_ready
from {connect.__module__} import {connect.__name__} as connect
worker_ready.connect(lambda **_: open({str(self._ready)!r}, "w").close(), weak=False)
connect(*{args!r})[0].worker_main({argv!r})"""
        super().__init__([sys.executable, "-c", script], f"{self._ready}.log", cwd=ROOT)

    def start(self):
        self._ready.unlink(missing_ok=True)
        super().start()

    def is_ready(self):
        return self._ready.exists()

    def kill_children(self):
        for pid in self.children():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@contextmanager
def servers():
    """A folder, and an empty Postgres and Redis in it."""
    with tempfile.TemporaryDirectory() as folder, Postgres(folder) as postgres, Redis(folder) as broker:
        yield folder, postgres, broker


@contextmanager
def together(services):
    """Start these side by side."""
    with ExitStack() as stack:
        for service in services:
            service.start()
            stack.callback(service.stop)
        for service in services:
            service.wait()
        yield services
