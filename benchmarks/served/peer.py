"""What `langgraph dev` and Aegra serve in the benchmarks."""

import asyncio

from langchain_core.language_models.chat_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from benchmarks.libraries import LangGraph
from benchmarks.served import shapes


class Model(BaseChatModel):
    @property
    def _llm_type(self):
        return "paced"

    def _generate(self, messages, stop=None, run_manager=None):
        return ChatResult(generations=[ChatGeneration(message=AIMessage("".join(shapes.TOKENS)))])

    async def _astream(self, messages, stop=None, run_manager=None):
        for token in shapes.TOKENS:
            await asyncio.sleep(shapes.TOKEN_SECONDS)
            yield ChatGenerationChunk(message=AIMessageChunk(token))


chat = shapes.chat(LangGraph(), Model())
approval = shapes.approval(LangGraph())
