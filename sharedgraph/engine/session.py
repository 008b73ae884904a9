"""Holds a thread for a run and its subgraphs, and knows whose thread it is."""

import threading
from collections.abc import Mapping

from sharedgraph.concurrency.host import Host
from sharedgraph.concurrency.stream import Stream
from sharedgraph.engine.call import Call
from sharedgraph.engine.trail import debug_log
from sharedgraph.engine.turns import Turn
from sharedgraph.errors import ConfigError, ThreadBusyError
from sharedgraph.program.config import thread_id_of
from sharedgraph.program.model import Program
from sharedgraph.program.owners import owner_after
from sharedgraph.storage.rows import Saved
from sharedgraph.storage.saver import BUSY_TIMEOUT, Lease


class Session:
    """One caller's hold on one thread. Without a saver it holds nothing, but still has an owner."""

    __slots__ = ("_turn", "call", "lease", "on_arrival", "owner", "thread_id", "writing")

    lease: Lease  # Once it `is_held`.

    def __init__(self, call: Call) -> None:
        self.call = call  # That of the outermost graph.
        self.thread_id = ""
        self.owner: Mapping[str, str] = {}
        self.on_arrival: Saved | None = None  # The thread as a resume found it, if it then had to wait.
        self.writing = threading.RLock()  # Held while rows are gathered and committed.
        self._turn: Turn | None = None

    @property
    def is_held(self) -> bool:
        return self._turn is not None and self._turn.lease is not None

    def line_up(self, host: Host, stream: Stream | None) -> None:
        """Take a place behind this process's earlier callers. Call `leave` however the run ends."""
        assert self.call.saver
        self.thread_id = thread_id_of(self.call.configurable)
        self._turn = Turn(self.call.saver, self.thread_id, host, stream)

    async def enter(self, host: Host, resuming: bool, inside: "Session | None") -> None:
        """Wait for the thread. `inside` is the session of a node that is calling."""
        call = self.call
        saver = call.saver
        thread_id = self.thread_id
        turn = self._turn
        assert saver and turn
        if not await turn.try_take():
            if inside and inside.call.saver is saver and inside.thread_id == thread_id:
                raise ThreadBusyError(
                    f'Thread "{thread_id}" is held by the run that the calling node is part of. '
                    "Return an update instead."
                )
            if log := debug_log():
                log.debug("thread %r is busy; waiting for it", thread_id)
            if resuming:
                self.on_arrival = await host.storage(saver.blocking, saver.load, thread_id, "")
            await host.come_back()
            await turn.wait(call.config.get("busy_timeout", BUSY_TIMEOUT))
        assert turn.lease
        self.lease = turn.lease
        self.owner = turn.lease.owner

    async def leave(self) -> None:
        if self._turn:
            await self._turn.leave()

    def claim(self, has_history: bool, is_run: bool = True) -> bool:
        """Check the caller against the thread's owner, and say whether the thread has gained owner keys."""
        call = self.call
        before = self.owner
        self.owner = owner_after(
            call.program, self.thread_id, before, call.configurable, call.context, has_history, is_run
        )
        return self.owner is not before

    def check_called(self, program: Program, caller: str) -> None:
        """Refuse a called graph whose scope keys would have had to own the thread from its first run."""
        outermost = self.call.program
        if self.call.saver is None or outermost.thread_owner is not None:
            return
        for key in program.declared_keys:
            if key not in outermost.owner_keys and key not in self.owner:
                raise ConfigError(
                    f'{caller} calls a graph with the scope key "{key}", which does not own this thread, so '
                    "the thread could show one scope's data to another. List that graph in "
                    f"add_node(..., subgraphs=[...]), or name the owner's keys in compile(thread_owner=...)."
                )
