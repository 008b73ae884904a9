"""A long conversation stays decoded between runs, and still no edit reaches history or another run."""

import copy
import json
import pickle
import threading
from typing import Annotated, Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, TypeAdapter

from sharedgraph import (
    END,
    REMOVE_ALL_MESSAGES,
    START,
    AIMessage,
    AnyMessage,
    BaseMessage,
    Command,
    HumanMessage,
    MemorySaver,
    MemoryStore,
    MessagesState,
    RemoveMessage,
    SqliteSaver,
    StateGraph,
    add_messages,
    interrupt,
)
from tests.support import side_by_side, thread

LENGTH = 60


class Untyped(BaseModel):
    messages: list[Any]


class Typed(BaseModel):
    messages: list[AnyMessage]


def opening():
    call = {"name": "look", "args": {"at": ["sky"]}, "id": "call"}
    return [AIMessage(f"text {n}", id=f"m{n}", tool_calls=[call]) for n in range(LENGTH)]


def talking(node=lambda state: None, saver=None):
    graph = StateGraph(MessagesState).add_node("talk", node).add_edge(START, "talk")
    graph = graph.compile(checkpointer=saver or MemorySaver())
    graph.update_state(thread(), {"messages": opening()})
    return graph


def say(graph, id, config=None):
    return graph.invoke({"messages": [HumanMessage(id, id=id)]}, config or thread())["messages"]


def spoil(message):
    message.content = "spoiled"
    message.tool_calls[0]["args"]["at"].append("spoiled")


def placed_in_a_list(messages):
    other = [None]
    other[:1] = messages
    return other[0]


WAYS_TO_THE_FIRST = {
    "index": lambda messages: messages[0],
    "slice": lambda messages: messages[:2][0],
    "loop": lambda messages: next(iter(messages)),
    "reversed": lambda messages: list(reversed(messages))[-1],
    "pop": lambda messages: messages.pop(0),
    "added to": lambda messages: ([None] + messages)[1],  # noqa: RUF005
    "copy": lambda messages: copy.copy(messages)[0],
    "slice assignment": placed_in_a_list,
    "untyped pydantic": lambda messages: Untyped(messages=messages).messages[0],
    "typed pydantic": lambda messages: Typed(messages=messages).messages[0],
    "list's own method": lambda messages: list.__getitem__(messages, 0),
}


@pytest.mark.parametrize("way", WAYS_TO_THE_FIRST)
@pytest.mark.parametrize("on_disk", [False, True])
def test_an_edit_by_a_node_or_a_caller_reaches_nothing_else(way, on_disk, tmp_path):
    first_of = WAYS_TO_THE_FIRST[way]
    seen = []

    def talk(state):
        first = first_of(state["messages"])
        seen.append(copy.deepcopy(first))
        spoil(first)

    graph = talking(talk, SqliteSaver(tmp_path / "threads.db") if on_disk else None)
    earlier = say(graph, "a")
    spoil(first_of(say(graph, "b")))
    assert say(graph, "c")[:LENGTH] == earlier[:LENGTH] == opening()
    assert seen == opening()[:1] * 3
    assert all(each.values["messages"][:LENGTH] == opening() for each in graph.get_state_history(thread()))


def test_a_state_that_pydantic_reads_gives_no_way_into_the_next_run():
    graph = talking(lambda state: spoil(Untyped.model_validate(state).messages[0]))
    say(graph, "a")
    assert say(graph, "b")[:LENGTH] == opening()


def test_messages_that_pydantic_took_unread_are_equal_from_either_side():
    assert opening() == Untyped(messages=say(talking(), "a")).messages[:LENGTH]


def test_messages_that_pydantic_took_unread_are_instances_of_their_classes():
    messages = Untyped(messages=say(talking(), "a")).messages
    assert [isinstance(each, AIMessage) for each in messages] == [True] * LENGTH + [False]


@pytest.mark.parametrize("hint", [AnyMessage, BaseMessage, AIMessage | HumanMessage])
def test_messages_that_pydantic_has_validated_have_their_own_types(hint):
    messages = TypeAdapter(list[hint]).validate_python(say(talking(), "a"))
    assert [type(each) for each in messages] == [AIMessage] * LENGTH + [HumanMessage]


def test_models_that_validate_two_snapshots_share_no_message():
    graph = talking()
    say(graph, "a")
    snapshots = [graph.get_state(thread()) for _ in range(2)]
    edited, other = [Typed(**snapshot.values) for snapshot in snapshots]
    spoil(edited.messages[0])
    assert other.messages[:LENGTH] == opening()


def last_chunk(graph, input):
    *_, chunk = graph.stream(input, thread(), stream_mode="values")
    return chunk


SOURCES = {
    "results": lambda graph, id: say(graph, id),
    "snapshots": lambda graph, id: graph.get_state(thread()).values["messages"],
    "chunks": lambda graph, id: last_chunk(graph, {"messages": [id]})["messages"],
}


@pytest.mark.parametrize("kept", [slice(None), slice(5), slice(50, None)], ids=["all", "head", "tail"])
@pytest.mark.parametrize("source", SOURCES)
def test_lists_that_pydantic_took_unread_share_no_message(source, kept):
    graph = talking()
    say(graph, "first")
    edited, *others = [Untyped(messages=SOURCES[source](graph, str(n))).messages[kept] for n in range(10)]
    spoil(edited[0])
    assert [each[0] for each in others] == [opening()[kept][0]] * 9


def test_siblings_whose_lists_pydantic_took_unread_share_no_message():
    both_have_read = threading.Barrier(2, timeout=20)
    seen = []

    def edit(state):
        messages = Untyped.model_validate(state).messages
        both_have_read.wait()
        seen.append(messages[0].content)
        spoil(messages[0])
        both_have_read.wait()

    def look(state):
        messages = Untyped.model_validate(state).messages
        both_have_read.wait()
        both_have_read.wait()
        seen.append(messages[0].content)

    graph = side_by_side(MessagesState, edit, look, checkpointer=MemorySaver())
    graph.update_state(thread(), {"messages": opening()}, START)
    say(graph, "a")
    assert seen == ["text 0"] * 2


def test_messages_that_pydantic_took_unread_can_be_stored_among_others():
    messages = Untyped(messages=say(talking(), "a")).messages
    expected = [*opening(), HumanMessage("a", id="a")]
    store = MemoryStore()
    store.put(("chats",), "last", {"parts": [{"first": messages[0]}, *messages]})
    assert store.get(("chats",), "last").value["parts"] == [{"first": expected[0]}, *expected]


@pytest.mark.parametrize("hint", [list, list[AnyMessage]])
def test_a_pydantic_state_holds_it_too(hint):
    class Chat(BaseModel):
        messages: Annotated[hint, add_messages] = []

    dumps = []

    def talk(state):
        dumps.append(json.loads(state.model_dump_json())["messages"][0]["content"])
        spoil(state.model_copy().messages[0])
        spoil(Chat.model_validate(dict(state)).messages[1])

    graph = StateGraph(Chat).add_node(talk).add_edge(START, "talk").compile(MemorySaver())
    graph.update_state(thread(), {"messages": opening()})
    for id in "abc":
        messages = say(graph, id)
    assert messages[:LENGTH] == opening()
    assert dumps == ["text 0"] * 3


def test_an_edit_of_a_snapshot_reaches_nothing_else():
    graph = talking()
    say(graph, "first")
    spoil(graph.get_state(thread()).values["messages"][0])
    assert graph.get_state(thread()).values["messages"][:LENGTH] == opening()
    assert say(graph, "next")[:LENGTH] == opening()


def test_what_a_turn_added_can_be_edited_by_its_caller():
    graph = talking()
    say(graph, "a")[-1].content = "spoiled"
    assert say(graph, "b")[-2].content == "a"


def test_it_is_written_out_as_a_plain_list_would_be():
    expected = [*opening(), HumanMessage("a", id="a")]
    writers = [
        repr,
        lambda messages: pickle.loads(pickle.dumps(messages)),
        lambda messages: json.dumps(messages, default=dict),
        lambda messages: Untyped(messages=messages).model_dump_json(),
        lambda messages: Typed(messages=messages).model_dump_json(),
    ]
    for write in writers:
        assert write(say(talking(), "a")) == write(expected)


def test_forks_replacements_and_removals_see_only_their_own_past():
    graph = talking()
    say(graph, "a")
    fork = graph.get_state(thread()).config
    say(graph, "b")
    say(graph, "c")
    assert [each.id for each in say(graph, "c", fork)[LENGTH:]] == ["a", "c"]
    graph.invoke({"messages": [HumanMessage("again", id="a"), RemoveMessage("m0")]}, thread())
    messages = say(graph, "b")
    assert [each.content for each in messages[LENGTH - 2 :]] == [f"text {LENGTH - 1}", "again", "c", "b"]
    assert messages == graph.get_state(thread()).values["messages"]


def reply(text, id):
    return AIMessage(text, id=id, tool_calls=[{"name": "look", "args": {"at": [text]}, "id": "call"}])


REVISIONS = {
    "add": lambda ids, at, text: [reply(text, text)],
    "replace": lambda ids, at, text: [reply(text, ids[at % len(ids)])],
    "remove": lambda ids, at, text: [RemoveMessage(ids[at % len(ids)]), reply(text, text)],
    "trim": lambda ids, at, text: [*map(RemoveMessage, ids[:at]), reply(text, text)],
    "start again": lambda ids, at, text: [RemoveMessage(REMOVE_ALL_MESSAGES), *opening()[at:]],
}


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(list(REVISIONS)), st.integers(0, 40)), max_size=6),
    st.sampled_from(["node", "subgraph", "input", "edit"]),
)
def test_replacements_and_removals_give_what_add_messages_gives_whatever_readers_edit(revisions, writer):
    due = []

    def spoil_all(messages):
        for message in messages:
            spoil(message)

    def route(state):
        spoil_all(state["messages"])
        return END

    def revise(state):
        return {"messages": due.pop()} if due else None

    builder = StateGraph(MessagesState).add_edge(START, "revise").add_conditional_edges("revise", route)
    if writer == "subgraph":  # It hands back its whole list, so only what it adds or replaces counts.
        inner = StateGraph(MessagesState).add_node(revise).add_edge(START, "revise").compile()
        builder.add_node("revise", inner)
    else:
        builder.add_node(revise)
    # A sibling makes the router's state a preview.
    builder.add_node("beside", lambda state: spoil_all(state["messages"])).add_edge(START, "beside")
    graph = builder.compile(checkpointer=MemorySaver())
    graph.update_state(thread(), {"messages": opening()}, "beside")

    expected = opening()
    for turn, (name, at) in enumerate(revisions):
        update = REVISIONS[name]([each.id for each in expected], at, f"turn {turn}")
        revised = add_messages(expected, copy.deepcopy(update))
        expected = add_messages(expected, revised) if writer == "subgraph" else revised
        if writer == "edit":
            graph.update_state(thread(), {"messages": update}, "beside")
        elif writer != "input":
            due.append(update)
        given = {"messages": update if writer == "input" else []}
        messages = graph.invoke(given, thread())["messages"]
        assert messages == expected
        spoil_all([*messages, *[each for each in update if each.type == "ai"]])
        assert graph.get_state(thread()).values["messages"] == expected
    assert graph.invoke({"messages": []}, thread())["messages"] == expected


def test_a_turn_that_trims_it_to_a_few_messages_leaves_the_turn_before_as_it_was():
    graph = talking()
    say(graph, "a")
    before = graph.get_state(thread())
    trimmed = graph.invoke({"messages": [RemoveMessage(f"m{n}") for n in range(1, LENGTH)]}, thread())
    spoil(trimmed["messages"][0])
    assert before.values["messages"][:LENGTH] == opening()
    assert graph.get_state(thread()).values["messages"][0] == opening()[0]


def test_old_messages_that_a_node_hands_back_are_not_streamed():
    graph = talking(lambda state: {"messages": [*state["messages"], AIMessage("new")]})
    chunks = graph.stream({"messages": ["hi"]}, thread(), stream_mode="messages")
    assert [message.content for message, _ in chunks] == ["new"]


@pytest.mark.parametrize("subgraphs", [False, True])
def test_a_subgraph_streams_only_the_messages_that_it_adds(subgraphs):
    inner = StateGraph(MessagesState).add_sequence(
        [(name, lambda state, name=name: {"messages": [AIMessage(name)]}) for name in ("one", "two")]
    )
    graph = talking(inner.add_edge(START, "one").compile())
    for _ in range(2):
        chunks = graph.stream({"messages": ["hi"]}, thread(), stream_mode="messages", subgraphs=subgraphs)
        sent = [chunk[1] if subgraphs else chunk for chunk in chunks]
        assert [message.content for message, _ in sent] == ["one", "two"]


STEPS = [
    lambda messages, at: setattr(messages[at], "content", "edited"),
    lambda messages, at: [setattr(each, "name", "sliced") for each in messages[at::-7]],
    lambda messages, at: messages.append(HumanMessage("appended")),
    lambda messages, at: messages.insert(at, HumanMessage("inserted")),
    lambda messages, at: messages.__setitem__(at, HumanMessage("set")),
    lambda messages, at: messages.__delitem__(at),
    lambda messages, at: messages.sort(key=lambda each: each.content),
    lambda messages, at: messages.reverse(),
    lambda messages, at: messages.index(messages[at]),
    lambda messages, at: next(reversed(messages)),
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(-40, 40)), max_size=5))
def test_it_behaves_as_a_list_and_can_be_saved_as_it_then_is(steps):
    graph = talking()
    messages = say(graph, "a")
    plain = [*opening(), HumanMessage("a", id="a")]
    for step, at in steps:
        assert step(messages, at) == step(plain, at)
    saved = graph.invoke({"messages": messages}, thread("other"))["messages"]
    assert [(each.content, each.name) for each in saved] == [(each.content, each.name) for each in plain]
    assert messages == plain


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("beside", [False, True])
def test_a_subgraph_continues_it_across_a_pause(on_disk, beside, tmp_path):
    def greet(state):
        spoil(state["messages"][0])
        return {"messages": [AIMessage("hello", id=f"hello {len(state['messages'])}")]}

    def ask(state):
        return {"messages": [AIMessage(interrupt("Well?"))]}

    inner = StateGraph(MessagesState).add_sequence([greet, ask]).add_edge(START, "greet").compile()
    builder = StateGraph(MessagesState).add_node("a", inner).add_edge(START, "a")
    if beside:
        builder.add_node("b", lambda state: {"messages": [AIMessage("aside")]}).add_edge(START, "b")
    saver = SqliteSaver(tmp_path / "threads.db") if on_disk else MemorySaver()
    graph = builder.compile(checkpointer=saver)
    graph.update_state(thread(), {"messages": opening()}, as_node="a")
    expected = []
    for turn in "xy":
        say(graph, turn)
        messages = graph.invoke(Command(resume="yes"), thread())["messages"]
        expected += [turn, "hello", "yes", *["aside"] * beside]
        assert [each.content for each in messages[LENGTH:]] == expected
        assert messages == graph.get_state(thread()).values["messages"]
        spoil(messages[0])
    assert say(graph, "z")[:LENGTH] == opening()
