"""The handle with which other packages run a graph."""

from collections.abc import Awaitable, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sharedgraph.concurrency.host import Host
from sharedgraph.concurrency.stream import Stopped
from sharedgraph.concurrency.trip import TripHost
from sharedgraph.control import StateUpdate
from sharedgraph.engine.call import Call, make_call
from sharedgraph.engine.clock import has_timed_out
from sharedgraph.engine.context import CURRENT, NodeContext, current_context
from sharedgraph.engine.events import instruments_for
from sharedgraph.engine.instruments import Instrument, Resources, around, instruments_of
from sharedgraph.engine.listeners import Listener
from sharedgraph.engine.printing import PRINTER
from sharedgraph.engine.run import Run
from sharedgraph.engine.start import is_resume, start_outermost
from sharedgraph.engine.subgraphs import nest, start_subgraph
from sharedgraph.engine.update_state import edit_thread
from sharedgraph.engine.views import RunView
from sharedgraph.program.config import RunnableConfig, combine, thread_id_of
from sharedgraph.program.model import Program
from sharedgraph.program.owners import caller_scope, owner_after


class RunHandle:
    """One call of a graph, which is made once, by `await handle.execute(host)`.

    Inside a running node the call is that node's subgraph, unless it is `detached`. A subgraph that is
    itself the node gives its context `as_node`.
    """

    __slots__ = ("_input", "_run", "_wants_result")

    def __init__(
        self,
        program: Program,
        input: Any,
        config: Mapping[str, Any] | None,
        *,
        as_node: NodeContext | None = None,
        detached: bool = False,
    ) -> None:
        self._input = input
        self._wants_result = True
        caller = as_node or (
            None if detached else current_context(config if isinstance(config, dict) else None)
        )
        if caller and has_timed_out():
            raise Stopped
        if caller and not caller.task.running:
            caller = None
        call = make_call(program, config, caller.run.call if caller else None, as_node is not None)
        if call.config.get("debug"):
            call = replace(call, config=combine(call.config, {"instruments": [PRINTER]}))
        for instrument in instruments_of(call.config):
            call = _with_resources(call, instrument)
        if caller:
            caller.task.report_call(program.keys, has_scope=bool(program.scope_keys))
        if caller and call.nested:
            self._run, self._input = nest(call, input, caller.run, caller.task)
        else:
            self._run = Run(call)

    @property
    def config(self) -> Mapping[str, Any]:
        """The call's config, with the graph's defaults and all that it inherits."""
        return self._run.call.config

    @property
    def is_nested(self) -> bool:
        return self._run.parent is not None

    @property
    def thread_id(self) -> str:
        return thread_id_of(self._run.call.configurable)

    def scope(self, owner: Mapping[str, str]) -> dict[str, str]:
        """Who makes the call: its values for each key that the graph or a thread with this owner goes by."""
        call = self._run.call
        return caller_scope(call.program, owner, call.configurable, call.context)

    def check_owner(self, owner: Mapping[str, str]) -> None:
        """Raise what the call would if its thread had this owner."""
        call = self._run.call
        owner_after(call.program, self.thread_id, owner, call.configurable, call.context)

    @property
    def listener(self) -> Listener | None:
        return self._run.listeners.own

    def listen(self, listener: Listener, private_keys: bool = False) -> None:
        """Send the run's chunks to `listener`. They hold the output's keys, or the `private_keys` too."""
        is_entrypoint = self._run.call.program.is_entrypoint
        if is_entrypoint:
            listener.expect_live_chunks()  # Its tasks end while it runs.
        self._run.listen(listener, private_keys and not is_entrypoint)
        if instruments := instruments_for(listener):
            self._run.add_instruments(instruments)

    async def execute(self, host: Host) -> Any:
        """Run until the graph ends or pauses, and return its result."""
        run = self._run
        try:
            if instruments := instruments_of(run.call.config):
                view = RunView(run, self._input)
                with around(instruments, lambda each: each.run(view)):
                    return await self._begin(host)
            return await self._begin(host)
        finally:
            run.end()
            if run.parent is None and run.call.saver:
                await run.family.session.leave()

    def execute_for_chunks(self, host: Host) -> Coroutine[Any, Any, None]:
        """`execute`, without the result, which can take a copy of the whole state."""
        self._wants_result = False
        return self.execute(host)

    def _begin(self, host: Host) -> Awaitable[Any]:
        run = self._run
        saver = None if run.parent else run.call.saver
        trip = TripHost() if saver and saver.blocking and host.is_async else None
        run.run_on(trip or host)
        if saver:
            run.family.session.line_up(run.host, run.listeners.own)
        return trip.begin_away(self._start()) if trip else self._start()

    async def _start(self) -> Any:
        run = self._run
        if run.parent:
            # Its values may be those of the graph around it too.
            return run.call.program.shown(run.shared.expose(await start_subgraph(run, self._input)))
        if run.call.saver:
            await self._take_thread()
        values = await start_outermost(run, self._input)
        return run.call.program.shown(run.shared.for_caller(values)) if self._wants_result else None

    def _take_thread(self) -> Awaitable[None]:
        current = CURRENT.get()
        inside = current.run.family.session if current and current.task.running else None
        return self._run.family.session.enter(self._run.host, is_resume(self._input), inside)

    async def update_state(self, host: Host, supersteps: Sequence[Sequence[StateUpdate]]) -> RunnableConfig:
        """Edit the thread instead of running it. The handle must be `detached`."""
        run = self._run
        run.call.program.require_saver()
        run.run_on(host)
        try:
            run.family.session.line_up(host, None)
            await self._take_thread()
            return await edit_thread(run, supersteps)
        finally:
            await run.family.session.leave()


def _with_resources(call: Call, instrument: Instrument) -> Call:
    given = instrument.resources(call.program, Resources(call.saver, call.store, call.cache), call.nested)
    return replace(call, saver=given.saver, store=given.store, cache=given.cache)
