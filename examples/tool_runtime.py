"""Tools that know who is asking, report their progress, and keep data that the model never sees."""

from dataclasses import dataclass

from typing_extensions import TypedDict

from sharedgraph import AIMessage, MemoryStore, ScriptedModel, ToolRuntime, create_agent, tool

RECIPES: list[dict] = [{"title": "Leek soup", "minutes": 30}, {"title": "Leek tart", "minutes": 70}]


@dataclass
class Member:
    user_id: str


class Diet(TypedDict):
    avoids: list[str]


@tool
def save_diet(diet: Diet, runtime: ToolRuntime[Member]) -> str:
    """Record what the member does not eat."""
    runtime.store.put(("diets",), runtime.context.user_id, diet)
    return "Saved."


@tool
def read_diet(runtime: ToolRuntime[Member]) -> str:
    """Recall what the member does not eat."""
    saved = runtime.store.get(("diets",), runtime.context.user_id)
    return f"Avoids {', '.join(saved.value['avoids'])}." if saved else "Nothing is known."


@tool(response_format="content_and_artifact")
def find_recipes(word: str, runtime: ToolRuntime[Member]) -> tuple[str, list[dict]]:
    """Search the recipes by a word in their title."""
    found = []
    for count, recipe in enumerate(RECIPES, 1):
        runtime.stream_writer(f"searched {count} of {len(RECIPES)}")
        found += [recipe] if word in recipe["title"] else []
    return f"{len(found)} found.", found


CALLS = {
    "I avoid nuts.": {"name": "save_diet", "args": {"diet": {"avoids": ["nuts"]}}},
    "What do I avoid?": {"name": "read_diet", "args": {}},
    "Any soup?": {"name": "find_recipes", "args": {"word": "soup"}},
}


def cook(messages):
    """Stands in for a real model, such as "claude-sonnet-5-6"."""
    last = messages[-1]
    return last.text if last.type == "tool" else AIMessage(tool_calls=[CALLS[last.text]])


agent = create_agent(
    ScriptedModel(cook), [save_diet, read_diet, find_recipes], context_schema=Member, store=MemoryStore()
)

if __name__ == "__main__":
    print("The model is scripted.")
    for user, text in [("ines", "I avoid nuts."), ("ines", "What do I avoid?"), ("otto", "What do I avoid?")]:
        result = agent.invoke({"messages": text}, context=Member(user))
        print(f"{user}: {text} -> {result['messages'][-1].text}")

    chunks = agent.stream(
        {"messages": "Any soup?"}, context=Member("otto"), stream_mode=["custom", "updates"]
    )
    for mode, chunk in chunks:
        if mode == "custom":
            print("progress:", chunk)
        elif "tools" in chunk:
            [message] = chunk["tools"]["messages"]
            print(f"for the model: {message.text}\nfor the program: {message.artifact}")
