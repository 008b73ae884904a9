"""`RemoteModel`: what the adapters share, from a call to its request and from events to a reply."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from dataclasses import replace
from typing import Any, ClassVar

from sharedgraph.concurrency.host import BLOCKING, Host, run_sync
from sharedgraph.engine import ModelCall
from sharedgraph.messages import AIMessage, SystemMessage
from sharedgraph.models.base import ChatModel
from sharedgraph.models.chunks import Piece, as_chunk, join
from sharedgraph.models.connection import Connection
from sharedgraph.models.errors import IncompleteReplyError
from sharedgraph.models.event_stream import connection_errors
from sharedgraph.models.protocol import Exchange, NoReply, Origin, wire_name


class RemoteModel(ChatModel):
    """A model behind an official SDK."""

    sdk: ClassVar[str]
    model_name: str

    def __init__(self, model: str, provider: str | None, options: Mapping[str, Any]) -> None:
        self._runs_users_code = not type(self).__module__.startswith("sharedgraph.")  # As a subclass may.
        self.model_name = model
        self.provider = provider or self.sdk
        self.base_url: str | None = options.get("base_url")
        self._connection = Connection(self.sdk, self.provider, options)
        self.settings: Mapping[str, Any] = self._connection.defaults  # They go into each request.

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model_name!r}, provider={self.provider!r})"

    @abstractmethod
    def _exchange(self, call: ModelCall, origin: Origin) -> Exchange:
        """The call in the protocol that this model speaks."""

    @abstractmethod
    def _can_be_forced(self, options: Mapping[str, Any]) -> bool:
        """Whether the model accepts a `tool_choice` that makes it call a tool."""

    def generate(self, call: ModelCall) -> Any:
        output = run_sync(self._send(call, BLOCKING))
        return output if isinstance(output, AIMessage) else (as_chunk(piece) for piece in output)

    async def generate_on(self, call: ModelCall, host: Host) -> Any:
        if type(self).generate is not RemoteModel.generate:
            return await super().generate_on(call, host)
        return await self._send(call, host)

    async def _send(self, call: ModelCall, host: Host) -> Any:
        connection = self._connection
        options = {**connection.defaults, **call.options, "model": self.model_name}
        if options.pop("streaming", False) or call.stream:
            options["stream"] = True
        call = self._unforced(replace(call, options=options))
        exchange = self._exchange(call, Origin(self.provider, connection.server_id))
        body = exchange.request()
        response = await connection.post(host, exchange.path, body)
        if not body.get("stream"):
            if not (isinstance(response, dict) and response.get(exchange.reply_field)):
                connection.reject(self.model_name, response)
            with self._reading():
                return join(exchange.read_reply(response))
        if host.is_async:
            return self._apieces(exchange, response)
        return self._pieces(exchange, response)

    def _unforced(self, call: ModelCall) -> ModelCall:
        """Ask in words for a structured answer that the model cannot be forced to give as a call."""
        forced = call.options.get("tool_choice", "auto") not in ("auto", "none")
        names = call.output_tools or ([call.output_schema["name"]] if call.output_schema else [])
        if not (names and forced) or self._can_be_forced(call.options):
            return call
        name = " or ".join(map(wire_name, names))
        request = SystemMessage(f"Give your final answer by calling the {name} tool, and in no other way.")
        messages = list(call.messages)
        start = next((i for i, message in enumerate(messages) if message.type != "system"), len(messages))
        messages.insert(start, request)
        return replace(call, messages=messages, options={**call.options, "tool_choice": "auto"})

    def _pieces(self, exchange: Exchange, events: Any) -> Iterator[Piece]:
        with self._to_the_end(exchange), closing(iter(events)) as opened:
            for event in opened:
                yield from exchange.read_event(event)

    async def _apieces(self, exchange: Exchange, events: Any) -> AsyncIterator[Piece]:
        with self._to_the_end(exchange):
            async with aclosing(aiter(events)) as opened:
                async for event in opened:
                    for piece in exchange.read_event(event):
                        yield piece

    @contextmanager
    def _to_the_end(self, exchange: Exchange) -> Iterator[None]:
        """Raise if a stream ends early, whether or not HTTP's own framing shows that."""
        cause = None
        try:
            with self._reading():
                yield
        except connection_errors(self._connection.sdk) as error:
            cause = error
        if not exchange.finished:
            raise IncompleteReplyError(
                f'The stream from "{self.model_name}" ended in the middle of its reply. Call it again.'
            ) from cause

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Raise the failures that a server reports after its 200, without the key."""
        try:
            yield
        except NoReply as failure:
            sent = failure.args[0]
        except self._connection.sdk.APIError as error:
            self._connection.redact(error)
            raise
        else:
            return
        self._connection.reject(self.model_name, sent)  # Outside the handler, so that nothing is chained.
