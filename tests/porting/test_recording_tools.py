"""`sharedgraph record` under the tools that teams run their graphs with: Jest, Vitest and the dev server."""

import json
from typing import Any

import pytest
from typing_extensions import TypedDict

from parity.threads import dev_server, graphs
from parity.threads.releases import NEWEST, install
from sharedgraph import MemorySaver, ScriptedModel, assert_replays, tool
from tests.porting.test_recording import RECORD, record
from tests.support import chain, service

pytestmark = pytest.mark.timeout(900)  # The first may have to install them.

IMPORTS = {
    "{ Annotation, START, StateGraph }": "@langchain/langgraph",
    "{ BaseChatModel }": "@langchain/core/language_models/chat_models",
    "{ AIMessage }": "@langchain/core/messages",
    "{ tool }": "@langchain/core/tools",
    "{ z }": "zod",
}
# Each value here is one that only the sandbox's own classes and environment know.
TEST = """
class Echo extends BaseChatModel {
  _llmType() {
    return "echo";
  }
  _generate = async () => ({ generations: [{ text: "", message: new AIMessage("fine") }] });
}
const schema = z.object({ city: z.string().describe("Where.") });
const look = tool(({ city }) => city, { name: "look", description: "Look.", schema });
test("runs", async () => {
  process.env.LATE_API_KEY = "SECRET-from-a-dotenv-file";
  const ask = async (_, { configurable }) => {
    const prompt = `${process.env.LATE_API_KEY} ${configurable.service.apiKeys[0]}`;
    const reply = await new Echo({}).invoke(prompt, { tools: [look] });
    const city = await look.invoke({ city: "Oslo" });
    return { out: [reply.content, city, new Set([1]), new Map([["a", new Date(0)]])] };
  };
  const builder = new StateGraph(Annotation.Root({ n: Annotation(), out: Annotation() })).addNode("ask", ask);
  const configurable = { service: { apiKeys: ["SECRET-in-the-config"], region: "north" } };
  const { out } = await builder.addEdge(START, "ask").compile().invoke({ n: 1 }, { configurable });
  expect(out[0]).toBe("fine");
});
"""


class State(TypedDict):
    n: int
    out: Any


@tool
def look(city: str) -> str:
    """Look.

    Args:
        city: Where.
    """
    return city


def ask(state, config):
    assert config["configurable"]["service"]["region"] == "north"
    reply = ScriptedModel([]).bind_tools([look]).invoke("one two")
    return {"out": [reply.text, look.invoke({"city": "Oslo"}), {1}, {"a": "1970-01-01T00:00:00.000Z"}]}


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("node_modules/.bin/jest --no-cache --runInBand", "cjs"),
        ("node_modules/.bin/jest --no-cache --maxWorkers=2", "cjs"),
        ("node --experimental-vm-modules node_modules/jest/bin/jest.js --no-cache --runInBand", "mjs"),
        ("node_modules/.bin/vitest run --globals --no-cache", "mjs"),
        ("node_modules/.bin/vitest run --globals --no-cache --pool=threads", "mjs"),
    ],
)
def test_a_test_suite_is_recorded(tmp_path, command, ending):
    (tmp_path / "node_modules").symlink_to(install(service("SHAREDGRAPH_TEST_NODE"), NEWEST) / "node_modules")
    jest = {"testMatch": ["**/*.test.?js"], "transform": {}, "watchman": False}
    (tmp_path / "package.json").write_text(json.dumps({"jest": jest}))
    form = 'const {} = require("{}");' if ending == "cjs" else 'import {} from "{}";'
    for name in ("one", "two"):
        (tmp_path / f"{name}.test.{ending}").write_text(
            "".join(form.format(*each) for each in IMPORTS.items()) + TEST
        )
    done = record(tmp_path, *command.split())
    assert done.returncode == 0, done.stderr
    assert "SECRET" not in (tmp_path / "trace.jsonl").read_text()
    result = assert_replays(tmp_path / "trace.jsonl", chain(State, ask))
    assert (result.runs, result.model_calls) == (2, 2)


def test_the_dev_server_is_recorded_until_it_is_stopped(tmp_path):
    dev_server.make_project(service("SHAREDGRAPH_TEST_NODE"), tmp_path, ["nested", "chat"])
    hello = {"input": {"messages": [{"role": "user", "content": "hello"}]}}
    steps = [{"input": {"topicName": "t"}}, {"resume": "yes"}, {"update": {"topicName": "u"}, "as": "after"}]
    with dev_server.serving(tmp_path, RECORD) as client:
        dev_server.leave_thread(client, "one", "nested", steps)
        dev_server.leave_thread(client, "two", "chat", [hello, hello])
    assert dev_server.API_KEY not in (tmp_path / "trace.jsonl").read_text()
    for name, runs in [("nested", 3), ("chat", 2)]:
        assert (
            assert_replays(tmp_path / "trace.jsonl", graphs.port(name, checkpointer=MemorySaver())).runs
            == runs
        )
