"""Runs a JS app with the recorder preloaded, and puts its trace in place."""

import json
import os
import secrets
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from shutil import which
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from sharedgraph.porting.trace import TraceError, write_trace

_PRELOAD = Path(__file__).with_name("preload.mjs")


class Recording(NamedTuple):
    runs: int
    status: int  # The app's exit status, which is 0 if it was asked to stop.


def record(command: Sequence[str], output: Path, with_source: bool = True) -> Recording:
    """Record every Node process that the command starts. Without a run, `output` stays as it was."""
    program = which(command[0])
    if program is None:
        raise TraceError(f'Cannot find the command "{command[0]}". Recording needs Node 20.6 or later.')
    if output.is_dir() or not output.parent.is_dir():
        raise TraceError(f"Cannot write the trace to {output}. Name a file in a folder that exists.")
    with TemporaryDirectory(dir=output.parent, prefix=".recording-") as folder:
        draft = Path(folder, "runs").absolute()
        draft.touch()
        environment = {
            **os.environ,
            "NODE_OPTIONS": f"--import {_PRELOAD.as_uri()} {os.environ.get('NODE_OPTIONS', '')}",
            "SHAREDGRAPH_TRACE": str(draft),
            "SHAREDGRAPH_SALT": secrets.token_hex(16),
            "SHAREDGRAPH_NO_SOURCE": "" if with_source else "1",
        }
        status = _wait_for([program, *command[1:]], environment)
        trace = Path(folder, "trace")
        runs = write_trace(trace, _runs_in(draft))
        if status and not runs:
            raise TraceError(
                f"The app exited with status {status} before it ran a graph. No trace was written."
            )
        if not runs:
            raise TraceError(
                "The app ran no graph, so no trace was written. It must invoke or stream a StateGraph, "
                "with @langchain/langgraph loaded from node_modules rather than bundled."
            )
        trace.replace(output)
    return Recording(runs, status)


def _runs_in(draft: Path) -> Iterator[dict[str, Any]]:
    with draft.open("rb") as file:
        for line in file:
            # A process that was killed as it wrote leaves half a line.
            with suppress(ValueError):
                yield json.loads(line)


def _wait_for(command: Sequence[str], environment: dict[str, str]) -> int:
    """A server is recorded until it is stopped, so Ctrl-C and SIGTERM end the app and keep the trace."""
    stops = []

    def stop(number: int, _: object) -> None:
        stops.append(number)
        # The terminal has sent Ctrl-C to the app too. A second one is for an app that ignored the first.
        if number == signal.SIGTERM or len(stops) > 1:
            app.terminate()

    app = subprocess.Popen(command, env=environment)
    earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        status = app.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    return 0 if stops else status
