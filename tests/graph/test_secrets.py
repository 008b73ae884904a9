"""An API key that an exception quotes reaches no checkpoint, log or model."""

import logging
from dataclasses import dataclass
from traceback import format_exception
from urllib.parse import quote

import pytest
from pydantic import BaseModel, SecretStr

from sharedgraph import (
    START,
    AIMessage,
    MemorySaver,
    MessagesState,
    NodeError,
    ScriptedModel,
    StateGraph,
    ToolRetryMiddleware,
    create_agent,
    tool,
)
from tests.support import chain, thread

KEY = "hunter/two"


class Opaque(Exception):
    def __str__(self):
        return f"refused {KEY}"


class WithHeaders(Exception):
    def __init__(self):
        self.headers = {"x-key": KEY}

    def __str__(self):
        return str(self.headers)


def caused():
    error = RuntimeError("failed")
    error.__cause__ = ValueError(KEY)
    return error


ERRORS = {
    "text": lambda: ValueError(f"Bad key {KEY}"),
    "in a URL": lambda: ValueError(f"GET /v1?key={quote(KEY, safe='')}"),
    "a file name": lambda: FileNotFoundError(2, "No such file", KEY),
    "an attribute": WithHeaders,
    "its cause": caused,
    "its own text": Opaque,
}


def saved(saver):
    return repr(saver.rows("t"))


def failing(make_error, **options):
    def call(state):
        raise make_error()

    return chain(MessagesState, call, **options)


@pytest.mark.parametrize("how", ERRORS)
def test_a_nodes_exception_is_saved_without_the_key(how, through):
    saver = MemorySaver()
    graph = chain(MessagesState, ("inner", failing(ERRORS[how])), checkpointer=saver)
    with pytest.raises(type(ERRORS[how]())) as raised:
        through(graph).invoke({}, thread(api_key=KEY))
    assert graph.get_state(thread()).tasks[0].error.startswith(raised.type.__name__)
    assert "hunter" not in saved(saver)
    if how != "its own text":
        assert "hunter" not in "".join(format_exception(raised.value))


@dataclass(slots=True)
class Context:
    access_token: str


class Settings(BaseModel):
    provider: SecretStr


SHAPED = "AIzaSyA1b2C3d4E5f6G7h8I9"


@pytest.mark.parametrize(
    ("given", "secret", "name"),
    [
        ({"context": Context(KEY)}, KEY, "access_token"),
        ({"context": Settings(provider=KEY)}, KEY, "provider"),
        ({"context": {"keys": {"search": KEY}}}, KEY, "search"),
        ({"configurable": {"openAiApiKey": KEY}}, KEY, "openAiApiKey"),
        ({"configurable": {"headers": {"Authorization": f"Bearer {KEY}"}}}, KEY, "Authorization"),
        ({"configurable": {"gemini": SHAPED}}, SHAPED, "gemini"),
        ({"configurable": {"db": "postgresql://app:hunter2@db/app"}}, "hunter2", "db"),
    ],
)
def test_a_secret_is_known_by_its_name_its_class_or_its_shape(given, secret, name):
    with pytest.raises(ValueError, match=f"^Bad <{name}>"):
        failing(lambda: ValueError(f"Bad {secret}")).invoke({}, given)


def test_other_values_stay_in_the_text():
    given = {"model": "claude-sonnet-4-5-20250929", "city": "San Francisco", "user_id": "a1" * 16}
    with pytest.raises(ValueError) as raised:
        failing(lambda: ValueError(str(given))).invoke({}, {"configurable": {**given, "api_key": KEY}})
    assert str(raised.value) == str(given)


@pytest.mark.parametrize(
    "given",
    [{"sort_key": "created_at"}, {"outputKey": "messages"}, {"upload": f"uploads/{'a1' * 16}.pdf"}],
    ids=str,
)
def test_what_is_looked_up_stays_in_the_exception(given):
    [value] = given.values()
    with pytest.raises(KeyError) as raised:
        failing(lambda: KeyError(value)).invoke({}, {"configurable": given})
    assert raised.value.args == (value,)


def test_a_document_is_not_taken_for_a_key():
    image = "a1" * 50_000
    with pytest.raises(ValueError) as raised:
        failing(lambda: ValueError(image)).invoke({}, context={"image": image})
    assert raised.value.args == (image,)


def test_the_search_for_keys_raises_nothing_of_its_own():
    class SecretsManager:
        def get_secret_value(self, *, SecretId):
            return KEY

    class Batch(Exception):
        exceptions = None

    with pytest.raises(Batch, match=r"^<api_key>"):
        failing(lambda: Batch(KEY)).invoke({}, context={"vault": SecretsManager(), "api_key": KEY})


def test_an_error_handler_gets_the_safe_text():
    def call(state):
        raise ValueError(f"Bad key {KEY}")

    def handle(state, failure: NodeError):
        return {"messages": str(failure.error)}

    graph = StateGraph(MessagesState).add_node(call, error_handler=handle).add_edge(START, "call").compile()
    assert graph.invoke({}, thread(api_key=KEY))["messages"][-1].text == "Bad key <api_key>"


@pytest.mark.parametrize("retries", [False, True])
@pytest.mark.parametrize("how", ERRORS)
def test_a_tools_exception_is_told_and_logged_without_the_key(how, retries, caplog):
    @tool
    def search() -> str:
        """Fail."""
        raise ERRORS[how]()

    saver = MemorySaver()
    model = ScriptedModel([AIMessage(tool_calls=[{"name": "search", "args": {}, "id": "1"}]), "sorry"])
    middleware = [ToolRetryMiddleware(max_retries=0)] if retries else []
    agent = create_agent(model, [search], middleware=middleware, checkpointer=saver)
    with caplog.at_level(logging.WARNING, "sharedgraph"):
        chunks = list(agent.stream({"messages": "go"}, thread(api_key=KEY), stream_mode=["values", "tools"]))
    assert type(ERRORS[how]()).__name__ in caplog.text
    assert "hunter" not in caplog.text + repr(chunks) + saved(saver)
