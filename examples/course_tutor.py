"""Tools that read the conversation and keep a learner's profile, called directly and then by an agent."""

from typing import Annotated, Any

from sharedgraph import (
    AIMessage,
    BaseStore,
    InjectedState,
    InjectedStore,
    MemoryStore,
    ScriptedModel,
    create_agent,
    tool,
)

store = MemoryStore()
store.put(("learners",), "lena", {"level": "beginner", "finished": ["Knots"]})
store.put(("school",), "catalogue", {"Rigging": "free, 6 hours", "Navigation": "40 euros, 18 hours"})


@tool
def count_messages(state: Annotated[dict[str, Any], InjectedState]) -> str:
    """Say how long the conversation is."""
    return f"{len(state.get('messages', []))} messages so far"


@tool
def finish_course(course: str, store: Annotated[BaseStore, InjectedStore]) -> str:
    """Add a course to those that the learner has finished."""
    store.update(
        ("learners",), "lena", lambda profile: {**profile, "finished": [*profile["finished"], course]}
    )
    learner = store.get(("learners",), "lena")
    assert learner
    return f"Finished: {', '.join(learner.value['finished'])}"


@tool
def describe_course(course: str, store: Annotated[BaseStore, InjectedStore]) -> str:
    """Give the price and length of a course.

    Args:
        course: Its title in the catalogue.
    """
    catalogue = store.get(("school",), "catalogue")
    assert catalogue
    return f"{course}: {catalogue.value.get(course, 'not taught here')}"


def tutor(messages):
    """Stands in for a real model, such as "deepseek:deepseek-flash"."""
    if messages[-1].type == "tool":
        return "; ".join(message.text for message in messages if message.type == "tool")
    calls = [{"name": "describe_course", "args": {"course": name}} for name in ("Rigging", "Navigation")]
    return AIMessage(tool_calls=[*calls, {"name": "count_messages", "args": {}}])


if __name__ == "__main__":
    print("The model is shown:", describe_course.args)
    print("With no agent:", count_messages.invoke({}))
    print("With no agent:", finish_course.invoke({"course": "Tides"}, store=store))

    agent = create_agent(
        ScriptedModel(tutor),
        [count_messages, finish_course, describe_course],
        system_prompt="You advise the learners of a sailing school.",
        store=store,
    )
    result = agent.invoke({"messages": "What do Rigging and Navigation cost?"})
    print("The scripted agent says:", result["messages"][-1].text)
