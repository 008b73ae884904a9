"""Gives sharedgraph and LangGraph Python one set of names, so that they run the very same workloads."""

import os
from contextlib import AsyncExitStack
from importlib import import_module
from typing import Annotated, TypedDict

OPEN = AsyncExitStack()  # Connections stay open until the process ends.


class Sharedgraph:
    name = "sharedgraph"

    def __getattr__(self, name):
        return vars(self).setdefault(name, getattr(import_module("sharedgraph"), name))

    def saver(self, kind):
        if kind == "memory":
            return self.MemorySaver()
        return (
            self.SqliteSaver("threads.db")
            if kind == "sqlite"
            else self.PostgresSaver(os.environ["BENCH_POSTGRES"])
        )

    async def open_saver(self, kind, is_async):
        return self.saver(kind)

    def store(self, kind):
        return self.MemoryStore() if kind == "memory" else self.SqliteStore("threads.db")

    def model(self, reply):
        return self.ScriptedModel(reply)


class LangGraph:
    name = "langgraph"
    _MODULES = ("graph", "types", "func", "checkpoint.memory", "store.memory")

    def __getattr__(self, name):
        if name == "create_agent":
            return import_module("langchain.agents").create_agent
        if name.endswith("Middleware"):
            return getattr(import_module("langchain.agents.middleware"), name)
        if name == "ChatOpenAI":
            return import_module("langchain_openai").ChatOpenAI
        if name == "tool":
            return import_module("langchain_core.tools").tool
        for module in (
            *[f"langgraph.{m}" for m in self._MODULES],
            "langchain_core.messages",
        ):
            if hasattr(import_module(module), name):
                return vars(self).setdefault(name, getattr(import_module(module), name))
        raise AttributeError(name)

    def saver(self, kind):
        if kind == "memory":
            return self.MemorySaver()
        module = import_module(f"langgraph.checkpoint.{kind}")
        if kind == "sqlite":
            return OPEN.enter_context(module.SqliteSaver.from_conn_string("threads.db"))
        saver = OPEN.enter_context(module.PostgresSaver.from_conn_string(os.environ["BENCH_POSTGRES"]))
        saver.setup()
        return saver

    async def open_saver(self, kind, is_async):
        if kind == "memory" or not is_async:
            return self.saver(kind)
        cls = getattr(import_module(f"langgraph.checkpoint.{kind}.aio"), f"Async{kind.title()}Saver")
        address = "threads.db" if kind == "sqlite" else os.environ["BENCH_POSTGRES"]
        saver = await OPEN.enter_async_context(cls.from_conn_string(address))
        await saver.setup()
        return saver

    def store(self, kind):
        if kind == "memory":
            return self.InMemoryStore()
        opening = import_module("langgraph.store.sqlite").SqliteStore.from_conn_string("threads.db")
        store = OPEN.enter_context(opening)
        store.setup()
        return store

    def model(self, reply):
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessageChunk
        from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

        class Scripted(BaseChatModel):
            _llm_type = property(lambda self: "scripted")

            def bind_tools(self, tools, **options):
                return self

            def _generate(self, messages, stop=None, run_manager=None, **options):
                return ChatResult(generations=[ChatGeneration(message=reply(messages))])

            def _stream(self, messages, stop=None, run_manager=None, **options):
                for word in reply(messages).content.split():
                    yield ChatGenerationChunk(message=AIMessageChunk(word + " "))

        return Scripted()


class LangGraphDelta(LangGraph):
    """With the opt-in channel that stores only each step's new messages."""

    @property
    def MessagesState(self):
        from langgraph.channels.delta import DeltaChannel
        from langgraph.graph.message import _messages_delta_reducer

        class Chat(TypedDict):
            messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]

        return Chat
