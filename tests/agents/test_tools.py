"""`@tool`: schemas, direct calls and injected parameters. Annotations are postponed on purpose."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Annotated, Literal, TypedDict, TypeVar

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypeAliasType

from sharedgraph import (
    AsyncNodeError,
    BaseStore,
    Command,
    ConfigError,
    InjectedState,
    InjectedStore,
    InjectedToolArg,
    InjectedToolCallId,
    MemoryStore,
    RunnableConfig,
    ToolMessage,
    ToolRuntime,
    tool,
)
from tests.support import Through


class Address(TypedDict):
    city: str


def call(args):
    return {"type": "tool_call", "name": "any", "args": args, "id": "c1"}


def test_the_schema_comes_from_hints_and_docstring():
    @dataclass
    class Parcel:
        kilos: float

    @tool
    def ship(
        to: Address,
        parcel: Parcel,
        schema: Annotated[str, "A name that pydantic keeps"],
        state: Annotated[dict, InjectedState],
        speed: Literal["slow", "fast"] = "slow",
        copies: int = Field(1, gt=0, description="How many"),
    ):
        """Ship a parcel.

        Args:
            to (Address): Where it goes,
                in full.
            state: Not for the model's eyes.

        Returns:
            A receipt.
        """
        return to, parcel, schema, speed, copies

    assert ship.description == "Ship a parcel.\n\nReturns:\n    A receipt."
    assert ship.tool_call_schema["required"] == ["to", "parcel", "schema"]
    assert ship.args == {
        "to": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
            "description": "Where it goes, in full.",
        },
        "parcel": {"type": "object", "properties": {"kilos": {"type": "number"}}, "required": ["kilos"]},
        "schema": {"type": "string", "description": "A name that pydantic keeps"},
        "speed": {"type": "string", "enum": ["slow", "fast"], "default": "slow"},
        "copies": {"type": "integer", "exclusiveMinimum": 0, "default": 1, "description": "How many"},
    }
    args = {"to": {"city": "Oslo"}, "parcel": {"kilos": "2"}, "schema": "s"}
    assert ship.invoke(args) == ({"city": "Oslo"}, Parcel(2.0), "s", "slow", 1)


def test_a_docstring_that_lost_its_indentation():
    def price(course: str, store: Annotated[BaseStore, InjectedStore()]): ...

    price.__doc__ = "Look up a price.\nArgs:\ncourse: its name\nstore: injected\n"
    assert (tool(price).description, tool(price).args["course"]["description"]) == (
        "Look up a price.",
        "its name",
    )


class Booking(BaseModel):
    """Book a room."""

    day: date
    nights: int = 1
    user_id: Annotated[str, InjectedToolArg]


def test_args_schema():
    @tool("book", args_schema=Booking)
    def anything(day, nights, user_id):
        return day, nights, user_id

    assert (anything.name, anything.description, list(anything.args)) == (
        "book",
        "Book a room.",
        ["day", "nights"],
    )
    assert anything.invoke({"day": "2030-01-02", "user_id": "eve"}, user_id="ann") == (
        date(2030, 1, 2),
        1,
        "ann",
    )


def test_a_json_schema_lets_through_only_what_it_lists():
    @tool(args_schema={"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"]})
    def find(q, admin=False):
        return q, admin

    assert find.invoke({"q": "x", "admin": True}) == ("x", False)
    with pytest.raises(ValueError, match="q: Field required"):
        find.invoke({})


def test_what_a_partial_binds_is_not_the_models():
    def read(path: str, root: str):
        return root + path

    assert tool(partial(read, root="/safe/")).invoke({"path": "a", "root": "/"}) == "/safe/a"


@tool
def everything(
    text: str,
    runtime: ToolRuntime,
    config: RunnableConfig,
    state: Annotated[dict, InjectedState],
    count: Annotated[int, InjectedState("count")],
    store: Annotated[BaseStore, InjectedStore],
    id: Annotated[str, InjectedToolCallId()],
    user_id: Annotated[str, InjectedToolArg()],
    role: Annotated[str, InjectedToolArg] | None = None,
    also: ToolRuntime | None = None,
):
    """Show what was injected."""
    assert runtime.store is store and also.state is state
    return [text, config["configurable"], state, count, id, user_id, role]


@pytest.mark.parametrize(
    "source",
    [{"user_id": "ann"}, {"context": {"user_id": "ann"}}, {"config": {"configurable": {"user_id": "ann"}}}],
)
def test_the_model_neither_sees_nor_fills_an_injected_parameter(source, through):
    forged = dict.fromkeys(
        ["runtime", "config", "state", "count", "store", "id", "user_id", "role", "also"], "x"
    )
    result = through(everything).invoke(
        call({"text": "hi", **forged}), state={"count": 2}, store=MemoryStore(), **source
    )
    assert list(everything.args) == ["text"]
    assert result.text.endswith('{"count":2},2,"c1","ann",null]') and '"x"' not in result.text


@pytest.mark.parametrize(
    ("missing", "remedy"),
    [
        ("store", r"everything\.invoke\(args, store=store\)"),
        ("user_id", r"invoke\(args, user_id=\.\.\.\)"),
        ("state", 'state key "count"'),
        ("tool_call_id", "the id of its call"),
    ],
)
def test_what_cannot_be_injected_says_how_to_give_it(missing, remedy):
    given = {"state": {"count": 1}, "store": MemoryStore(), "user_id": "ann", "tool_call_id": "c"}
    del given[missing]
    with pytest.raises(ConfigError, match=remedy):
        everything.invoke({"text": "hi", missing: "forged"}, **given)


def test_the_state_of_a_direct_call_is_empty():
    @tool
    def count(state: Annotated[dict, InjectedState]):
        return len(state.get("messages", []))

    assert count.invoke({}) == 0


def test_an_async_tool():
    @tool
    async def double(n: int):
        return n * 2

    assert Through(double, use_async=True).invoke(21) == 42
    with pytest.raises(AsyncNodeError, match='Tool "double"'):
        double.invoke({"n": 1})


@pytest.mark.parametrize(
    ("result", "content"),
    [
        ("text", "text"),
        ({"a": [1, "é"]}, '{"a":[1,"é"]}'),
        ([], "[]"),
        ([{"type": "image", "url": "a.png"}], '[{"type":"image","url":"a.png"}]'),
        (date(2030, 1, 2), '"2030-01-02"'),
        ([{"type": "text", "text": "a block"}], [{"type": "text", "text": "a block"}]),
    ],
)
def test_a_whole_call_gets_a_message(result, content):
    assert tool(lambda: result, name="f").invoke(call({})) == ToolMessage(content, "c1", name="f")


def test_content_and_artifact():
    found = tool(lambda: ("2 rows", [1, 2]), name="f", response_format="content_and_artifact")
    assert found.invoke({}) == "2 rows"
    assert found.invoke(call({})).artifact == [1, 2]
    with pytest.raises(ConfigError, match=r"\(content, artifact\)"):
        tool(lambda: "ab", name="f", response_format="content_and_artifact").invoke({})


def test_a_tool_that_cannot_be_described_is_named():
    def unknown(thing: Nowhere): ...  # noqa: F821

    def opaque(store: BaseStore): ...

    for fn, error in [
        (unknown, '"thing".*Nowhere'),
        (opaque, '"opaque".*InjectedToolArg'),
        (lambda: 1, "no name"),
    ]:
        with pytest.raises(ConfigError, match=error):
            tool(fn)


T = TypeVar("T")
Hidden = TypeAliasType("Hidden", Annotated[T, InjectedToolArg], type_params=(T,))
User = TypeAliasType("User", Hidden[str])


def test_a_type_alias_hides_a_parameter():
    @tool
    def whose(user: User, org: Hidden[int] | None = None):
        return user, org

    assert whose.args == {}
    assert whose.invoke({"user": "bob", "org": 2}, context={"user": "ann"}) == ("ann", None)


def test_a_marker_as_a_default_is_refused():
    def whose(user: str = InjectedToolArg): ...

    with pytest.raises(ConfigError, match=r"user: Annotated\[..., InjectedToolArg\]"):
        tool(whose)


def test_hints_are_read_in_the_module_of_the_function():
    def ship(to: Address): ...

    elsewhere = {"tool": tool, "ship": ship, "Address": int}
    assert eval("tool(ship)", elsewhere).args["to"]["required"] == ["city"]


def test_local_classes_may_refer_to_each_other():
    @dataclass
    class Line:
        count: int

    @dataclass
    class Order:
        line: Line

    @tool
    def place(order: Order):
        return order

    assert place.invoke({"order": {"line": {"count": "2"}}}) == Order(Line(2))


class Who(BaseModel):
    user: str


@pytest.mark.parametrize("schema", [Who, Who.model_json_schema(), {"type": "object"}])
def test_no_schema_lets_a_model_override_a_partial(schema):
    whose = tool(partial(lambda user: user, user="ann"), name="whose", args_schema=schema)
    assert whose.args == {}
    assert whose.invoke({"user": "bob"}) == whose.invoke({}) == "ann"


def test_a_method_of_the_context_is_not_injected():
    @tool
    def query(schema: Annotated[str, InjectedToolArg]):
        return schema

    assert query.invoke({}, {"configurable": {"schema": "shop"}}, context=Who(user="ann")) == "shop"


def test_results_that_would_be_lost_as_text_are_refused():
    with pytest.raises(ConfigError, match="mixes Commands"):
        tool(lambda: [Command(update={"n": 1}), "text"], name="several").invoke(call({}))
