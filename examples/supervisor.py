"""A supervisor reads what is in the state and decides which of three workers goes next."""

from typing import Literal

from pydantic import BaseModel

from sharedgraph import END, START, AIMessage, Command, MessagesState, ScriptedModel, StateGraph

WORK = {"researcher": "notes", "analyst": "findings", "writer": "article"}


class Newsroom(MessagesState):
    notes: str
    findings: str
    article: str


class Choice(BaseModel):
    """Who works next."""

    worker: Literal["researcher", "analyst", "writer", "nobody"]


def choose(messages):
    """Stands in for a real model, such as init_chat_model("gpt-6.2-sol")."""
    worker = next((name for name, key in WORK.items() if key in messages[-1].text), "nobody")
    return AIMessage(tool_calls=[{"name": "Choice", "args": {"worker": worker}}])


chooser = ScriptedModel(choose).with_structured_output(Choice)
author = ScriptedModel(lambda messages: f"{messages[0].text}({messages[1].text})")


def supervisor(state: Newsroom) -> Command[Literal["researcher", "analyst", "writer", "__end__"]]:
    missing = [key for key in WORK.values() if key not in state]
    choice = chooser.invoke(f"Still missing: {', '.join(missing)}")
    return Command(goto=END if choice.worker == "nobody" else choice.worker)


def worker(key):
    def work(state: Newsroom):
        latest = state.get("findings") or state.get("notes") or state["messages"][0].text
        return {key: author.invoke([("system", key), ("user", latest)]).text}

    return work


builder = StateGraph(Newsroom).add_node(supervisor).add_edge(START, "supervisor")
for name, key in WORK.items():
    builder.add_node(name, worker(key)).add_edge(name, "supervisor")
graph = builder.compile()

if __name__ == "__main__":
    print("The models are scripted.")
    for update in graph.stream({"messages": "tidal power"}):
        for name in WORK.keys() & update.keys():
            print(name, update[name])
