"""The agent's turn of services.py on Pydantic AI and the OpenAI Agents SDK, with their tracing off.

Pydantic AI saves nothing, so its conversation is a list in memory. The Agents SDK has its `SQLiteSession`.
Both are async underneath, and are called that way whatever the interface.
"""

from uuid import uuid4

from benchmarks.services import INSTRUCTIONS, conversation, shop_functions
from benchmarks.workloads import text


def _client():
    from openai import AsyncOpenAI

    from benchmarks import model_server as server

    return AsyncOpenAI(base_url=server.URL, api_key="unused", http_client=server.async_client())


async def pydantic_ai(size, via, database):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from benchmarks.model_server import ANSWER, MODEL

    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=_client()))
    agent = Agent(model, instructions=INSTRUCTIONS, tools=shop_functions())

    async def begin():
        history = []
        for _ in range(size // 2):
            history += [ModelRequest([UserPromptPart(text(300))]), ModelResponse([TextPart(text(300))])]

        async def request():
            if via.streams:
                async with agent.run_stream(text(300), message_history=history) as result:
                    tokens = result.stream_text(delta=True, debounce_by=None)
                    said = "".join([token async for token in tokens])
            else:
                result = await agent.run(text(300), message_history=history)
                said = result.output
            assert said == ANSWER
            history.extend(result.new_messages())

        return request

    return begin


async def openai_agents(size, via, database):
    import agents

    from benchmarks.model_server import ANSWER, MODEL

    agents.set_tracing_disabled(True)
    agent = agents.Agent(
        "support",
        instructions=INSTRUCTIONS,
        model=agents.OpenAIChatCompletionsModel(MODEL, _client()),
        tools=[agents.function_tool(function) for function in shop_functions()],
    )

    async def begin():
        session = agents.SQLiteSession(uuid4().hex, ":memory:" if database == "memory" else "threads.db")
        await session.add_items(conversation(size))

        async def request():
            if via.streams:
                run = agents.Runner.run_streamed(agent, text(300), session=session)
                raw = [each.data async for each in run.stream_events() if each.type == "raw_response_event"]
                said = "".join([each.delta for each in raw if each.type == "response.output_text.delta"])
            else:
                said = (await agents.Runner.run(agent, text(300), session=session)).final_output
            assert said == ANSWER

        return request

    return begin


_TURNS = ("agent/invoke/memory", "agent/astream/sqlite")
AGENT_PEERS = {
    "pydantic-ai": dict.fromkeys(_TURNS, pydantic_ai),
    "openai-agents": dict.fromkeys(_TURNS, openai_agents),
}
