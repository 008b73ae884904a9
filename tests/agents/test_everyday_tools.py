"""Tools as people write them: methods, strict schemas, notes, and results that are not plain JSON."""

import json
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, TypedDict

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, ConfigDict, SecretStr
from typing_extensions import NotRequired

from sharedgraph import (
    ConfigError,
    InjectedState,
    MemorySaver,
    ToolArgumentsError,
    ToolNode,
    create_agent,
    tool,
)
from tests.agents.support import HI, calling, calls, results
from tests.support import thread


class Till:
    def __init__(self, rate):
        self.rate = rate

    @tool
    def convert(self: "Till", amount: int) -> int:
        """Convert an amount."""
        return amount * self.rate


def test_a_method_is_a_tool_of_each_instance(through):
    tools = [Till(3).convert, Till(4).convert]
    assert list(tools[0].args) == ["amount"]
    agents = [through(create_agent(calling(("convert", {"amount": 5})), [each])) for each in tools]
    assert [results(agent.invoke(HI)) for agent in agents] == [["15"], ["20"]]
    with pytest.raises(ConfigError, match="from an instance"):
        Till.convert.invoke({"amount": 5})


def test_a_strict_schema_takes_what_json_can_give_and_no_more():
    class Room(Enum):
        SINGLE = "single"

    class Booking(BaseModel):
        model_config = ConfigDict(strict=True)
        day: date
        room: Room
        nights: int

    book = tool(lambda **fields: fields, name="book", args_schema=Booking)
    args = {"day": "2027-03-01", "room": "single", "nights": 2}
    assert book.invoke(args) == {"day": date(2027, 3, 1), "room": Room.SINGLE, "nights": 2}
    with pytest.raises(ToolArgumentsError, match="schema: nights"):
        book.invoke({**args, "nights": "2"})


class ParcelDict(TypedDict):
    weight: NotRequired[Annotated[int, ..., "In grams"]]


@dataclass
class ParcelData:
    weight: Annotated[int, "In grams"]


class ParcelModel(BaseModel):
    weight: Annotated[int, "In grams"]


@pytest.mark.parametrize("kind", [ParcelDict, ParcelData, ParcelModel])
def test_a_fields_note_reaches_the_model(kind):
    @tool
    def post(parcel: kind):
        """Post it."""

    assert post.args["parcel"]["properties"]["weight"]["description"] == "In grams"


def test_the_docstrings_notes_reach_the_model_beside_an_args_schema():
    @tool(args_schema={"type": "object", "properties": {"weight": {"type": "integer"}}})
    def post(weight):
        """Post it.

        Args:
            weight: In grams.
        """

    assert post.args == {"weight": {"type": "integer", "description": "In grams."}}


def answer(result, saver=None, **options):
    give = tool(lambda: result, name="give", **options)
    return create_agent(calling(("give", {})), [give], checkpointer=saver).invoke(HI, thread())["messages"][2]


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "url": "https://maps.invalid/2.png"},
        {"type": "image", "file_id": "file-1"},
        {"type": "file", "base64": "JVBERg==", "mime_type": "application/pdf"},
        {"type": "file", "data": "JVBERg==", "mimeType": "application/pdf"},
        {"type": "file", "file": {"file_id": "file-1"}},
    ],
)
def test_images_and_files_stay_blocks(block):
    blocks = [{"type": "text", "text": "Floor 2"}, block]
    assert answer(blocks).content == blocks


@pytest.mark.parametrize("kind", ["file", "image"])
def test_a_listing_of_files_is_data(kind):
    listing = [{"type": kind, "name": "a.png", "size": 3, "url": "https://files.invalid/a.png"}]
    assert json.loads(answer(listing).content) == listing


SALES = pd.DataFrame({"n": [1.5, None], "day": pd.to_datetime(["2027-03-01", None])}, index=["tea", "jam"])


@pytest.mark.parametrize(
    ("result", "sent"),
    [
        (np.arange(2000), list(range(2000))),
        ({"n": np.int64(3), "x": np.float32(0.5), "ok": np.True_}, {"n": 3, "x": 0.5, "ok": True}),
        (np.array(["2027-03-01"], "datetime64[ns]"), ["2027-03-01T00:00:00.000000000"]),
        (np.str_("3"), 3),
        (
            SALES,
            {
                "index": ["tea", "jam"],
                "columns": ["n", "day"],
                "data": [[1.5, "2027-03-01T00:00:00"], [None, None]],
            },
        ),
        (SALES["n"], {"index": ["tea", "jam"], "columns": ["n"], "data": [[1.5], [None]]}),
        ({"key": SecretStr("hunter2")}, {"key": "**********"}),
    ],
)
def test_a_result_reaches_the_model_whole(result, sent):
    assert json.loads(answer(result, MemorySaver()).content) == sent


@pytest.mark.parametrize("artifact", [np.arange(3), np.int64(0), SALES, SecretStr("")])
def test_an_artifact_is_never_tested_for_truth(artifact):
    message = answer(("3 readings", artifact), response_format="content_and_artifact")
    assert message.model_copy().artifact is message.artifact
    assert "3 readings" in repr(message)


def test_a_state_key_that_a_list_cannot_supply_is_the_programs_fault():
    def balance(account: Annotated[str, InjectedState("account")]):
        """Look it up."""

    with pytest.raises(ConfigError, match="account"):
        ToolNode([balance]).invoke([calls(("balance", {}))])
