"""Who listens to a run's stream, and in which modes."""

from collections.abc import Mapping
from typing import Any, get_args

from sharedgraph.concurrency.stream import Stream
from sharedgraph.errors import ConfigError
from sharedgraph.program.config import StreamMode
from sharedgraph.storage.addresses import ns_path

_MODES = get_args(StreamMode)
_LIVE_MODES = frozenset({"custom", "messages", "tools", "events"})  # Their chunks come while a node runs.
_FROM_ANY_DEPTH = frozenset({"custom", "events"})


class Listener(Stream):
    """One caller's stream. `modes` is a mode or a list of them, as `stream_mode` is."""

    __slots__ = ("_several", "live", "modes", "subgraphs")

    def __init__(self, modes: Any, subgraphs: bool = False) -> None:
        super().__init__()
        self._several = isinstance(modes, (list, tuple))
        named = modes if self._several else [modes]
        for mode in named or [modes]:
            if mode not in _MODES:
                raise ConfigError(f"{mode!r} is not a stream mode. The modes are {', '.join(_MODES)}.")
        self.modes = frozenset(named)
        self.subgraphs = subgraphs
        # Whether chunks can come while a node runs, in which case it must not run on the caller's thread.
        self.live = subgraphs or not _LIVE_MODES.isdisjoint(named)

    def expect_live_chunks(self) -> None:
        self.live = True

    def send(self, ns: str, mode: str, payload: Any) -> None:
        """Queue a chunk of one of its modes, in the shape that the caller asked for."""
        self.put(self.shaped(ns, mode, payload) if self.subgraphs or self._several else payload)

    def shaped(self, ns: str, mode: str, payload: Any) -> Any:
        if self.subgraphs:
            path = ns_path(ns)
            return (path, mode, payload) if self._several else (path, payload)
        return (mode, payload) if self._several else payload


class Listeners:
    """All the listeners of one run: its own caller's, and those of the runs around it. It never changes."""

    __slots__ = ("_all", "_by_mode", "_of_steps", "modes", "own", "shown")

    def __init__(
        self,
        own: Listener | None = None,
        of_steps: tuple[Listener, ...] = (),
        all: tuple[Listener, ...] = (),
        shown: Mapping[str, object] | None = None,
    ) -> None:
        self.own = own
        self._of_steps = of_steps
        self._all = all
        self.shown = shown  # The keys that chunks hold, if not those of the output.
        self.modes: frozenset[str] = frozenset().union(*[each.modes for each in of_steps])
        self._by_mode: dict[str, list[Listener]] = {}
        for listener in all:
            # As in JS, most chunks come from a subgraph only with `subgraphs`.
            for mode in listener.modes if listener in of_steps else listener.modes & _FROM_ANY_DEPTH:
                self._by_mode.setdefault(mode, []).append(listener)

    def adding(self, listener: Listener, shown: Mapping[str, object] | None) -> "Listeners":
        return Listeners(listener, (listener, *self._of_steps), (listener, *self._all), shown)

    def for_subgraph(self) -> "Listeners":
        if not self._all:
            return NOBODY
        return Listeners(None, tuple([each for each in self._of_steps if each.subgraphs]), self._all)

    def want(self, mode: str) -> bool:
        return mode in self._by_mode

    def send(self, ns: str, mode: str, payload: Any) -> None:
        for listener in self._by_mode.get(mode, ()):
            listener.send(ns, mode, payload)

    def hold(self) -> None:
        """Keep later chunks back until the run has ended, so that a caller can resume from its loop."""
        for listener in self._of_steps:
            listener.hold()


NOBODY = Listeners()
