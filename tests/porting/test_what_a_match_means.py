"""A match means that the port will work, and a port that will work matches."""

from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

from sharedgraph import (
    AgentMiddleware,
    ChatOpenAI,
    HumanInTheLoopMiddleware,
    MemorySaver,
    MemoryStore,
    SharedValue,
    ToolStrategy,
    assert_replays,
    create_agent,
    interrupt,
    replay,
    tool,
)
from sharedgraph.cli import main
from tests.porting.test_replay_command import TRACE
from tests.porting.test_scenarios import State, model, where
from tests.support import chain

PAY = """
    import { tool } from "@langchain/core/tools";
    import { z } from "zod";
    const schema = z.object({ sum: z.number(), note: z.string().optional() });
    const pay = tool(({ sum }) => ({ receiptId: `r${sum}` }), { name: "pay", schema });
"""


class Receipt(BaseModel):
    receipt_id: str


@pytest.mark.parametrize("recorded_tools", [False, True])
def test_a_tool_must_be_called_when_js_called_it(recorded, recorded_tools):
    trace = recorded(
        PAY
        + """
        const review = async () => void (lg.interrupt("ok?") === "yes" && (await pay.invoke({ sum: 5 })));
        const graph = chain({ review }, { checkpointer: new MemorySaver() });
        for (const resume of ["yes", "no"]) {
          await graph.invoke({ text: "" }, thread(resume));
          await graph.invoke(new lg.Command({ resume }), thread(resume));
        }
        """
    )
    paid = []
    pay = tool(lambda sum: paid.append(sum), name="pay")

    def check(before, after):
        def review(state):
            if before:
                pay.invoke({"sum": 5})
            if interrupt("ok?") in after:
                pay.invoke({"sum": 5})

        return replay(trace, chain(State, review, checkpointer=MemorySaver()), recorded_tools=recorded_tools)

    assert where(check(True, [])) == (1, "review", "tool")
    assert where(check(False, [])) == (2, "review", "tool")
    assert paid == []
    assert where(check(False, ["yes", "no"])) == (4, "review", "tool")
    assert check(False, ["yes"])


def test_a_tool_is_compared_by_what_its_code_sees_and_gives_its_declared_type(recorded):
    trace = recorded(
        PAY
        + """
        const buy = async () => ({ text: (await pay.invoke({ sum: 5, note: "gift", extra: 1 })).receiptId });
        await chain({ buy }).invoke({ text: "" });
        """
    )

    def pay(sum: int, note: str = "gift") -> Receipt:
        raise AssertionError

    def pay_without_note(sum: int) -> Receipt:
        raise AssertionError

    def check(function, **args):
        paying = tool(function, name="pay")
        return replay(trace, chain(State, ("buy", lambda _: {"text": paying.invoke(args).receipt_id})))

    assert check(pay, sum=5, note="gift")
    assert check(pay, sum=5)
    assert where(check(pay, sum=5, note="bill")) == (1, "buy", "tool.args.note")
    assert where(check(pay_without_note, sum=5)) == (1, "buy", "tool.args.note")


def test_a_shared_entry_is_found_only_under_the_name_that_the_port_wrote(recorded):
    trace = recorded(
        """
        const Shared = Annotation.Root({ text: Annotation(), prefs: lg.SharedValue.on("user_id") });
        const step = ({ text, prefs }) => (text ? { prefs: { bestColour: { text } } } : prefs.bestColour);
        const graph = chain({ step }, { store: new lg.InMemoryStore() }, Shared);
        for (const text of ["red", ""]) await graph.invoke({ text }, thread("t", { user_id: "ana" }));
        """,
        "0.3.12",
    )

    class Shared(TypedDict):
        text: str
        prefs: Annotated[dict, SharedValue.on("user_id")]

    def check(writes, reads):
        def step(state):
            return (
                {"prefs": {writes: {"text": state["text"]}}} if state["text"] else state["prefs"].get(reads)
            )

        return replay(trace, chain(Shared, step, store=MemoryStore()))

    assert check("bestColour", "bestColour").translated == {}
    consistent = check("best_colour", "best_colour")
    assert consistent and consistent.translated == {"fields": {"bestColour": "best_colour"}}
    assert where(check("best_colour", "bestColour")) == (2, "step", "update.text")


def test_a_middleware_that_jumps_and_one_that_does_not(recorded):
    trace = recorded(
        """
        import { createAgent, createMiddleware } from "langchain";
        import { FakeListChatModel } from "@langchain/core/utils/testing";
        const model = new FakeListChatModel({ responses: ["Hi."] });
        const hook = ({ messages }) => (messages[0].content === "stop" ? { jumpTo: "end" } : undefined);
        const middleware = [createMiddleware({ name: "Gate", beforeModel: { canJumpTo: ["end"], hook } })];
        const agent = createAgent({ model, tools: [], middleware });
        for (const messages of ["stop", "hello"]) await agent.invoke({ messages });
        """,
        "langchain",
    )

    def check(word):
        class Gate(AgentMiddleware):
            def before_model(self, state, runtime):
                return {"jump_to": "end"} if state["messages"][0].text == word else None

        return replay(trace, create_agent(model, middleware=[Gate()]), rename={"model_request": "model"})

    assert check("stop")
    assert where(check("halt")) == (1, "Gate.before_model", "route")


@pytest.mark.parametrize("name", [None, "clerk"])
def test_an_agent_that_asks_for_approval_and_gives_a_structured_answer(recorded, name):
    trace = recorded(
        PAY
        + f"const name = {name or ''!r} || undefined;"
        + """
        import { createAgent, humanInTheLoopMiddleware, toolStrategy } from "langchain";
        const replies = [{ name: "pay", args: { sum: 5 }, id: "1" }, { name: "Answer", args: {}, id: "2" }];
        const model = new Scripted(() => ({ content: "", tool_calls: [replies.shift()] }));
        model.bindTools = () => model;
        const agent = createAgent({
          name,
          model,
          tools: [pay],
          middleware: [humanInTheLoopMiddleware({ interruptOn: { pay: true } })],
          responseFormat: toolStrategy({ title: "Answer", type: "object", properties: {} }),
          checkpointer: new MemorySaver(),
        });
        await agent.invoke({ messages: "go" }, thread());
        await agent.invoke(new lg.Command({ resume: { decisions: [{ type: "approve" }] } }), thread());
        """,
        "langchain",
    )
    agent = create_agent(
        model,
        [tool(lambda sum: None, name="pay")],
        middleware=[HumanInTheLoopMiddleware({"pay": True})],
        response_format=ToolStrategy({"title": "Answer", "type": "object", "properties": {}}),
        name=name,
        checkpointer=MemorySaver(),
    )
    assert assert_replays(trace, agent, rename={"model_request": "model"}).model_calls == 2


@pytest.mark.parametrize("version", ["0.3.12", "1.7.5"])
def test_another_model_other_settings_and_lost_tokens_are_noted(recorded, version):
    trace = recorded(
        """
        import { ChatOpenAI } from "@langchain/openai";
        const model = new ChatOpenAI({ model: "gpt-4o", temperature: 0, maxTokens: 50 });
        const say = async () => void (await model.invoke("hi"));
        const think = async () => void (await model.invoke("hi", { tags: ["nostream"] }));
        for await (const _ of await chain({ say, think }).stream({ text: "" }, { streamMode: "messages" }));
        """,
        version,
        [{"when": "hi", "content": "Hello."}],
    )

    def notes(name="gpt-4o", silent="think", **settings):
        chat = ChatOpenAI(name, api_key="none", **{"temperature": 0, "max_completion_tokens": 50, **settings})

        def node(name):
            tags = ["nostream"] if name == silent else []
            return name, lambda _: chat.invoke("hi", {"tags": tags}) and None

        return assert_replays(trace, chain(State, node("say"), node("think"))).notes

    assert notes() == []
    assert notes("gpt-4.1")[0] == 'In node "say", the model is "gpt-4.1", and in JS it was "gpt-4o".'
    assert notes(temperature=None)[0].endswith("the model's temperature is the default, and in JS it was 0.")
    assert notes(silent="say") == [
        'In node "say", the model\'s tokens were streamed in JS, and are not now.',
        'In node "think", the model\'s tokens are streamed, and JS kept them back with the tag "nostream".',
    ]


def test_a_reply_that_js_read_piece_by_piece(recorded):
    trace = recorded(
        """
        import { FakeListChatModel } from "@langchain/core/utils/testing";
        const model = new FakeListChatModel({ responses: ["Hello."] });
        const say = async () => { for await (const _ of await model.stream("hi")); };
        await chain({ say }).invoke({ text: "" });
        """
    )
    assert assert_replays(trace, chain(State, ("say", lambda _: [*model.stream("hi")] and None))).notes == []
    [note] = assert_replays(trace, chain(State, ("say", lambda _: model.invoke("hi") and None))).notes
    assert "were streamed in JS" in note


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("bad_syntax", "def graph(:", "SyntaxError"),
        ("bad_import", "graph = 1 / 0", "ZeroDivisionError"),
        ("bad_factory", "def graph(): return {}['model']", "KeyError"),
        ("bad_exit", "raise SystemExit(1)", "SystemExit"),
    ],
)
def test_a_broken_port_has_status_2(tmp_path, capsys, name, source, cause):
    (tmp_path / f"{name}.py").write_text(source)
    assert main(["replay", str(TRACE), f"{tmp_path / name}.py:graph"]) == 2
    assert cause in capsys.readouterr().err
