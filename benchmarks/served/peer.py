"""The chat of `graphs.py` on LangGraph, for `langgraph dev` and Aegra."""

import re

from langchain_core.language_models.chat_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.graph import START, MessagesState, StateGraph


class Echo(BaseChatModel):
    @property
    def _llm_type(self):
        return "echo"

    def _generate(self, messages, stop=None, run_manager=None):
        reply = AIMessage(f"You said: {messages[-1].text}")
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _astream(self, messages, stop=None, run_manager=None):
        for word in re.findall(r"\S+\s*", f"You said: {messages[-1].text}"):
            yield ChatGenerationChunk(message=AIMessageChunk(word))


echo = Echo()


async def model(state):
    return {"messages": await echo.ainvoke(state["messages"])}


chat = StateGraph(MessagesState).add_node(model).add_edge(START, "model").compile()
