"""A trace holds each value once, and gives back the runs that were written."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sharedgraph import MemorySaver, MessagesState, ScriptedModel, SharedGraphError, assert_replays
from sharedgraph.porting.trace import read_trace, write_trace
from sharedgraph.porting.trace_values import ValueReader, ValueWriter, dump
from tests.support import chain

FORMAT_1 = Path(__file__).with_name("format1_trace.jsonl")
RUNS = [json.loads(line) for line in FORMAT_1.read_text(encoding="utf-8").splitlines()[1:-1]]

CHAT = """
const model = new Scripted((text) => `About ${text.slice(-300)}`);
async function talk({ messages }) {
  const lines = messages.map((each) => each.content).join("\\n");
  await model.invoke(`Sum up:\\n${lines}\\nBe brief.`);
  return { messages: [await model.invoke([["system", "Be kind."], ...messages])] };
}
const graph = chain({ talk }, { checkpointer: new MemorySaver() }, lg.MessagesAnnotation);
for (let turn = 0; turn < TURNS; turn++) {
  await graph.invoke({ messages: [["user", `word${turn} `.repeat(40)]] }, thread());
}
"""


def talk(state):
    model = ScriptedModel([])
    lines = "\n".join(each.content for each in state["messages"])
    model.invoke(f"Sum up:\n{lines}\nBe brief.")
    return {"messages": [model.invoke([("system", "Be kind."), *state["messages"]])]}


def test_a_long_chats_trace_grows_in_line_with_its_text(recorded):
    trace = recorded(CHAT.replace("TURNS", "60"))
    assert assert_replays(trace, chain(MessagesState, talk, checkpointer=MemorySaver())).model_calls == 120
    sizes = [0]
    for line in trace.read_bytes().splitlines():
        sizes[-1] += len(line)
        if line.startswith(b'{"type":"run"'):
            sizes.append(0)
    assert sum(sizes[50:60]) < 1.05 * sum(sizes[10:20])


def test_the_runs_of_format_1_read_the_same_from_format_2(tmp_path):
    assert json.loads(FORMAT_1.read_bytes().splitlines()[0])["format"] == 1
    write_trace(tmp_path / "trace.jsonl", RUNS)
    assert read_trace(tmp_path / "trace.jsonl") == read_trace(FORMAT_1)


def test_a_trace_that_lacks_a_value_is_named(tmp_path):
    trace = tmp_path / "trace.jsonl"
    write_trace(trace, RUNS)
    header, _, *rest = trace.read_bytes().splitlines(keepends=True)
    trace.write_bytes(b"".join([header, *rest]))
    with pytest.raises(SharedGraphError, match="cut short or damaged"):
        read_trace(trace)


PIECES = st.sampled_from(["One. ", "two\n", '"$",', "é\ud800" * 30 + "\n", "1", "😀" * 90 + ". "])
TEXTS = st.lists(PIECES, max_size=12).map("".join)
KEYS = st.sampled_from(["$", "value", "state", "slice", "other"])
VALUES = st.recursive(
    st.sampled_from([None, 1, True, 1.5, {str(n): n for n in range(20)}]) | TEXTS,
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(KEYS, inner),
    max_leaves=20,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(VALUES, max_size=6))
def test_any_values_come_back_as_they_were(values):
    reader = ValueReader()
    writer = ValueWriter(lambda line: reader.add(json.loads(dump(line), object_hook=reader.resolve)))
    for count, value in enumerate(values):
        run = {"other": value, "value": value, "messages": [*values[:count], None, *values]}
        assert dump(json.loads(dump(writer.shorten(run)), object_hook=reader.resolve)) == dump(run)
