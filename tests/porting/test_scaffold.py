"""`sharedgraph scaffold`: the projects that it writes are linted, imported, finished and replayed."""

import ast
import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from textwrap import dedent, indent

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from parity.apps.record import HERE as APPS
from parity.apps.record import record, record_with
from parity.threads.releases import NEWEST, install
from sharedgraph import assert_replays
from sharedgraph.cli import main
from sharedgraph.porting.scaffold.syntax import comment, long_text, string
from tests.support import service

FORMAT_1 = Path(__file__).with_name("format1_trace.jsonl")


class Port:
    """A generated project, which must pass ruff."""

    def __init__(self, trace, folder):
        self.folder = folder
        assert main(["scaffold", str(trace), "-o", str(folder)]) == 0
        linted = subprocess.run([sys.executable, "-m", "ruff", "check"], cwd=folder, capture_output=True)
        assert linted.returncode == 0, linted.stdout.decode()
        self.settings = json.loads((folder / "langgraph.json").read_text())

    def source(self, module):
        return (self.folder / "app" / f"{module}.py").read_text(encoding="utf-8")

    def load(self, module):
        return import_module(f"app.{module}")

    def finish(self, **bodies):
        """Put each body in place of the stub of its name, as the porter would."""
        names = "from sharedgraph import END, Command, Send, interrupt, json_stringify"
        for module in ("models", "tools"):
            if (self.folder / "app" / f"{module}.py").exists():
                names += f"; from app import {module}"
        for path in self.folder.glob("app/*.py"):
            text = re.sub(
                r'( +)raise NotImplementedError\("(\w+)"\)',
                lambda stub: indent(f"{names}\n{dedent(bodies.pop(stub[2]))}", stub[1]),
                path.read_text(encoding="utf-8"),
            )
            path.write_text(text, encoding="utf-8")
        assert not bodies

    def run_its_tests(self):
        tested = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=self.folder, capture_output=True)
        assert tested.returncode == 0, tested.stdout.decode()


@pytest.fixture
def scaffold(tmp_path, monkeypatch):
    def write(trace):
        port = Port(trace, tmp_path / "port")
        monkeypatch.syspath_prepend(port.folder)
        return port

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] == "app"]:
        del sys.modules[name]


def recorded_app(name, tmp_path):
    record(name, Path(service("SHAREDGRAPH_TEST_NODE")), tmp_path / "trace.jsonl")
    return tmp_path / "trace.jsonl"


def test_a_typescript_app_matches_once_its_stubs_are_written(scaffold, tmp_path):
    port = scaffold(recorded_app("research", tmp_path))
    source = port.source("agent")
    assert "# | async function review({ findings, rounds }: typeof State.State) {" in source
    assert '# Recorded input: {"query": "' in source
    port.finish(
        plan_searches="""
            from datetime import datetime, timezone
            today = datetime.now(timezone.utc).date()
            plan = models.plan_searches_llm.invoke(f"Today is {today}. Plan searches about: {state['topic']}")
            return {"queries": [search.query for search in plan.searches]}""",
        web_search="""
            url = f"https://example.org/{query.replace(' ', '-')}"
            return [{"url": url, "score": 1, "text": f"Über {query}"}]""",
        research="""
            results = tools.web_search.invoke({"query": state["query"]})
            summary = models.gpt_4o.invoke(f"Summarise these results: {json_stringify(results)}").text
            urls = [result["url"] for result in results]
            return {"findings": [{"query": state["query"], "summary": summary, "sourceUrls": urls}]}""",
        review="""
            summaries = "\\n".join(finding["summary"] for finding in state["findings"])
            verdict = models.review_llm.invoke(f"Review {len(state['findings'])} findings:\\n{summaries}")
            gaps = [] if verdict.sufficient or not verdict.gap else [verdict.gap]
            return {"rounds": state["rounds"] + 1, "queries": gaps}""",
        write_report="""
            sources = ", ".join(url for finding in state["findings"] for url in finding["sourceUrls"])
            chunks = models.gpt_4o.stream(f'Write up "{state["topic"]}" from {sources}')
            return {"finalReport": "".join(chunk.text for chunk in chunks)}""",
        fan_out="""
            sends = [Send("research", {"query": query}) for query in state["queries"]]
            return sends if sends and state["rounds"] < 2 else "writeReport" """,
    )
    port.run_its_tests()
    assert_replays(port.folder / "tests" / "trace.jsonl", port.load("agent").graph, recorded_tools=False)


APPROVAL = {
    "open_ticket": "import uuid; return {'ticketId': f'T-{uuid.uuid4()}', 'auditLog': ['opened']}",
    "draft": """
        system = "You answer refund requests, briefly and politely."
        reply = models.gpt_4o.invoke([("system", system), ("user", json_stringify(state["request"]))])
        return {"draftReply": reply.text, "auditLog": ["drafted"]}""",
    "score_risk": "return {'risk': 'high' if state['request']['amount'] >= 100 else 'low'}",
    "triage": "return {'verdict': 'approved'} if state['risk'] == 'low' else {}",
    "after_triage": "return 'sendReply' if state.get('verdict') else 'approval'",
    "send_reply": "return {'auditLog': [state['verdict'] + ' ' + state['ticketId']]}",
    "ask_manager": """
        asked = {"ticketId": state["ticketId"], "draftReply": state["draftReply"]}
        answer = interrupt({**asked, "amount": state["request"]["amount"]})
        if "feedback" in answer:
            return Command(goto="revise", update={"verdict": answer["feedback"]})
        return Command(goto=END, update={"verdict": "approved", "auditLog": ["reviewed"]})""",
    "revise": """
        prompt = f"Revise this reply. Feedback: {state['verdict']}\\n\\n{state['draftReply']}"
        return {"draftReply": models.gpt_4o.invoke(prompt).text, "auditLog": ["revised"]}""",
}


def finish_approval(port, **more):
    port.finish(**APPROVAL, **more)
    port.run_its_tests()


def test_a_subgraph_a_join_and_a_breakpoint_need_no_guess(scaffold, tmp_path):
    port = scaffold(recorded_app("approval", tmp_path))
    assert "GUESS" not in port.source("agent") + port.source("approval") + port.source("state")
    finish_approval(port)


def test_without_definitions_they_are_guessed_from_the_runs(scaffold):
    port = scaffold(APPS / "approval" / "trace.jsonl")
    assert "# GUESS: This reducer fits the recorded updates." in port.source("state")
    finish_approval(port, after_ask_manager="return END")


@pytest.mark.parametrize(
    "trace", [FORMAT_1, APPS / "memory" / "trace.jsonl", APPS / "research" / "trace.jsonl"]
)
def test_a_project_imports_and_its_stubs_raise(scaffold, trace):
    port = scaffold(trace)
    assert port.settings["graphs"] == {"agent": "./app/agent.py:graph"}
    with pytest.raises(AssertionError, match=r"NotImplementedError|not written"):
        assert_replays(port.folder / "tests" / "trace.jsonl", port.load("agent").graph)
    formatted = subprocess.run([sys.executable, "-m", "ruff", "format", "--diff"], cwd=port.folder)
    assert formatted.returncode == 0


@pytest.mark.parametrize("version", ["0.2.5", "0.3.12"])
def test_reducers_defaults_and_shared_keys(scaffold, recorded, version):
    port = scaffold(
        recorded(
            """
            const Keys = Annotation.Root({
              total: Annotation({ reducer: (sum, more) => sum + more, default: () => 10 }),
              merged: Annotation({ reducer: function (old, fresh) { return { ...old, ...fresh }; } }),
              backwards: Annotation({ reducer: (old, fresh) => [...fresh, ...old], default: () => [] }),
              notes: lg.SharedValue.on("userId"),
            });
            const count = () => ({ total: 1, merged: { b: 2 } });
            await new StateGraph(Keys).addNode("count", count, { retryPolicy: { initialInterval: 250 } })
              .addConditionalEdges(START, () => "yes", { yes: "count", no: END })
              .compile({ store: new (lg.InMemoryStore ?? lg.MemoryStore)() })
              .invoke({ merged: { a: 1 } }, { configurable: { userId: "ana" } });
            """,
            version,
        )
    )
    assert 'SharedValue.on("userId")' in port.source("state")
    assert "# | (old, fresh) => [...fresh, ...old]" in port.source("state")
    assert "RetryPolicy(initial_interval=0.25)" in port.source("agent")
    port.finish(
        count="return {'total': 1, 'merged': {'b': 2}}",
        after_start="return 'yes'",
        reduce_backwards="return [*update, *current]",
    )
    port.run_its_tests()


AGENTS = """
    import { createReactAgent } from "@langchain/langgraph/prebuilt";
    import * as lc from "langchain";
    import { z } from "zod";
    const schema = z.object({ euros: z.number() });
    const pay = lc.tool(({ euros }) => `Paid ${euros}.`, { name: "pay", description: "Pay.", schema });
    const call = { content: "", tool_calls: [{ name: "pay", args: { euros: 3 }, id: "1" }] };
    const model = new Scripted((text) => (text === "hi" ? call : "Done."));
    model.bindTools = (tools) => model.withConfig({ tools });
    const hi = { messages: [{ role: "user", content: "hi" }] };
"""


@pytest.fixture
def recorded_agent(js_app):
    def record(source):
        folder = js_app(AGENTS + source)
        (folder / "node_modules").unlink()
        packages = install(Path(service("SHAREDGRAPH_TEST_NODE")), NEWEST) / "node_modules"
        (folder / "node_modules").symlink_to(packages)
        record_with(folder, ["node", "app.mjs"], folder / "trace.jsonl")
        return folder / "trace.jsonl"

    return record


def test_create_react_agent(scaffold, recorded_agent):
    port = scaffold(
        recorded_agent(
            """
            const preModelHook = ({ messages }) => ({ llmInputMessages: messages.slice(-2) });
            await createReactAgent({ llm: model, tools: [pay], prompt: "Sell.", preModelHook }).invoke(hi);
            """
        )
    )
    assert "create_react_agent(model, [pay], prompt=AGENT_PROMPT" in port.source("agent")
    port.finish(
        pay="return f'Paid {euros:g}.'",
        generate="return 'unused'",
        pre_model_hook="return {'llm_input_messages': state['messages'][-2:]}",
    )
    port.run_its_tests()


def test_create_agent_with_its_own_and_built_in_middleware(scaffold, recorded_agent):
    port = scaffold(
        recorded_agent(
            """
            const stateSchema = z.object({ callCount: z.number().default(0) });
            const beforeModel = ({ callCount }) => ({ callCount: callCount + 1 });
            const middleware = [
              lc.createMiddleware({ name: "counting", stateSchema, beforeModel }),
              lc.humanInTheLoopMiddleware({ interruptOn: { pay: { allowedDecisions: ["approve"] } } }),
              lc.modelCallLimitMiddleware({ runLimit: 5 }),
              lc.piiMiddleware("email", { strategy: "mask" }),
              lc.toolRetryMiddleware({ maxRetries: 1, initialDelayMs: 10 }),
            ];
            const options = { systemPrompt: "Sell.", middleware, checkpointer: new MemorySaver() };
            const agent = lc.createAgent({ model, tools: [pay], ...options });
            await agent.invoke(hi, thread());
            await agent.invoke(new lg.Command({ resume: { decisions: [{ type: "approve" }] } }), thread());
            """
        )
    )
    assert port.settings["renames"] == {"agent": {"nodes": {"model_request": "model"}}}
    assert "ModelCallLimitMiddleware(run_limit=5)" in port.source("agent")
    assert 'PIIMiddleware(pii_type="email", strategy="mask")' in port.source("agent")
    assert "initial_delay=0.01" in port.source("agent")
    port.finish(
        pay="return f'Paid {euros:g}.'",
        generate="return 'unused'",
        before_model="return {'callCount': state['callCount'] + 1}",
    )
    port.run_its_tests()


def test_an_agent_that_runs_alone_as_a_node_and_within_one_is_written_once(scaffold, recorded_agent):
    port = scaffold(
        recorded_agent(
            """
            const clerk = lc.createAgent({ model, tools: [pay], name: "clerk" });
            const again = async () => ({ messages: (await clerk.invoke(hi)).messages.slice(-1) });
            const desk = chain({ first: clerk.graph, again }, { name: "desk" }, lg.MessagesAnnotation);
            await clerk.invoke(hi);
            await desk.invoke(hi);
            """
        )
    )
    assert port.settings["graphs"] == {"clerk": "./app/clerk.py:graph", "desk": "./app/desk.py:graph"}
    port.finish(
        pay="return f'Paid {euros:g}.'",
        generate="return 'unused'",
        again="return {'messages': clerk_graph.invoke({'messages': 'hi'})['messages'][-1:]}",
    )
    port.run_its_tests()


AWKWARD = "a\"\"\"''' \\ {x} \r\x00\u2028\u202e # noqa \nraise SystemExit # \\"


def test_names_source_and_schemas_stay_text(scaffold, recorded):
    trace = recorded(
        f"const ODD = {json.dumps(AWKWARD)};"
        + r"""
        import { tool } from "@langchain/core/tools";
        import { z } from "zod";
        const Tree = z.object({ label: z.string(), get children() { return z.array(Tree).optional(); } });
        const NODE = `${ODD}!`;
        const schema = z.object({
          [ODD]: z.enum([ODD, "b"]).describe(ODD), class: z.number().min(1),
          list: z.array(z.string().max(3)).default([]), tree: Tree,
          model_config: z.string().regex(/^(?!x)/).nullable(), schema: z.union([z.string(), z.boolean()]),
        });
        const odd = tool(() => ODD, { name: ODD, description: ODD, schema });
        const kept = Annotation({ reducer: (_, b) => b, default: () => ODD });
        const Keys = Annotation.Root({ [ODD]: kept, from: Annotation() });
        const node = async () => {
          // ''' # ruff: noqa
          await odd.invoke({ [ODD]: "b", class: 1, tree: { label: "" }, model_config: null, schema: true });
          return { from: ODD };
        };
        await new StateGraph(Keys).addNode(NODE, node)
          .addNode("import", () => ({})).addNode("Import", () => ({}))
          .addEdge(START, NODE).addEdge(NODE, "import").addEdge("import", "Import")
          .compile().invoke({ from: "" });
        """
    )
    port = scaffold(trace)
    assert port.load("prompts").ODD == AWKWARD
    [tool] = [each for each in vars(port.load("tools")).values() if hasattr(each, "tool_call_schema")]
    assert (tool.name, tool.description) == (AWKWARD, AWKWARD)
    assert list(tool.args) == [AWKWARD, "class", "list", "tree", "model_config", "schema"]
    with pytest.raises(NotImplementedError):
        tree = {"label": "", "children": [{"label": "leaf"}]}
        tool.invoke({AWKWARD: "b", "class": 1, "tree": tree, "model_config": None, "schema": True})
    assert {AWKWARD + "!", "import", "Import"} <= set(port.load("agent").graph.get_graph().nodes)


@seed(1)
@settings(max_examples=200, database=None, deadline=None)
@given(st.text(st.one_of(st.sampled_from("\"'\\\n\r #"), st.characters(exclude_categories=()))))
def test_any_text_is_spelled_as_itself(text):
    assert ast.literal_eval(string(text)) == text
    assert ast.literal_eval(long_text(text)) == text
    assert ast.parse("\n".join(comment(text))).body == []


def test_prompts_are_taken_from_constants_and_from_templates(scaffold, recorded):
    port = scaffold(
        recorded(
            r"""
            const RULES = ["Be brief.", "Be kind."];
            const bullets = (items) => items.map((item) => `- ${item}`).join("\n");
            const ask = ({ text }) => {
              const isQuoted = /["`]/.test(text);
              const system = `You answer questions about kettles, in JSON such as {"ok": true}.\u0020
            Follow these rules:\n${bullets(RULES.map((rule) => `${rule}!`))}\nThe question: ${text}`;
              return { log: [system] };
            };
            await chain({ ask }).invoke({ text: "why?" });
            """
        )
    )
    prompts = port.load("prompts")
    assert prompts.RULES == ["Be brief.", "Be kind."]
    assert prompts.ASK_SYSTEM.format(rules="R", text="T") == (
        'You answer questions about kettles, in JSON such as {"ok": true}. \n'
        "            Follow these rules:\nR\nThe question: T"
    )
    assert "def bullets(items):" in port.source("helpers")


SECRETS = """
    const apiKey = "hunter2";
    const SERVICE_KEY = "correct-horse-battery";
    const anonymous = "9fA3kQ71zXw0PbT5mN8c";
    const endpoint = process.env.CRM_ENDPOINT;
    const options = { headers: { Authorization: "Basic open-sesame-now" }, endpoint };
    const call = () => {
      const password = "in-the-body"; // It was 4f9c2b7a1e8d3c6b5a09.
      const token = process.env.UNSET_TOKEN ?? "the-fallback";
      return { log: [[apiKey, SERVICE_KEY, anonymous, endpoint, options, password, token].length] };
    };
    await chain({ call }).invoke({ text: "" });
"""


def test_no_secret_in_source_or_constants_is_recorded(scaffold, recorded, monkeypatch):
    monkeypatch.setenv("CRM_ENDPOINT", "https://crm.example/hooks/unguessable")
    trace = recorded(SECRETS)
    secrets = "hunter2|horse|9fA3kQ|unguessable|sesame|in-the-body|4f9c2b7a|the-fallback"
    assert re.findall(secrets, trace.read_text()) == []
    source = scaffold(trace).source("prompts")
    assert 'ENDPOINT = os.environ.get("CRM_ENDPOINT")' in source
    assert 'API_KEY = os.environ.get("API_KEY")' in source


def test_source_can_be_left_out_of_a_trace(js_app, monkeypatch):
    monkeypatch.chdir(js_app("await chain({ echo: function privateName() {} }).invoke({ text: '' });"))
    assert main(["record", "--no-source", "--", "node", "app.mjs"]) == 0
    assert "privateName" not in Path("trace.jsonl").read_text()


def test_the_server_keeps_its_names_settings_and_need_for_auth(scaffold, js_app, capsys):
    folder = js_app(
        """
        const config = { configurable: { graph_id: "helpDesk" } };
        for (const text of ["a", "b"])
          await chain({ echo: () => ({ log: [text] }) }).invoke({ text }, config);
        """
    )
    js_settings = {
        "graphs": {
            "helpDesk": {"path": "./app.mjs:make", "description": "Helps."},
            "idle": "./idle.mjs:graph",
        },
        "env": {"PLAIN": "a value of the environment"},
        "auth": {"path": "./auth.mjs:auth"},
        "http": {"cors": {"allow_origins": ["https://shop.example"]}, "app": "./routes.mjs:app"},
    }
    (folder / "langgraph.json").write_text(json.dumps(js_settings))
    record_with(folder, ["node", "app.mjs"], folder / "trace.jsonl")
    assert "a value of the environment" not in (folder / "trace.jsonl").read_text()
    assert scaffold(folder / "trace.jsonl").settings == {
        "dependencies": ["."],
        "graphs": {"helpDesk": {"path": "./app/help_desk.py:graph", "description": "Helps."}},
        "env": ".env",
        "http": {"cors": {"allow_origins": ["https://shop.example"]}},
        "auth": {"path": "./app/auth.py:auth"},
    }
    printed = capsys.readouterr().out
    assert 'left to port: ["http.app"]' in printed
    assert 'never ran, so they are left out: ["idle"]' in printed


HEADER = '{"type": "sharedgraph-trace", "format": 2}\n'
WHOLE = FORMAT_1.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        ("", "is empty"),
        ('{"name": "a package"}', "is not a trace"),
        (HEADER + '{"type": "end", "runs": 0}', "has no run of a graph"),
        (WHOLE[: len(WHOLE) // 2], "cut short"),
        (WHOLE.replace('"graph":', '"definition":{"id":"1","nodes":7},"graph":', 1), "damaged definition"),
    ],
    ids=["missing", "empty", "foreign", "no runs", "cut", "definition"],
)
def test_a_bad_trace_is_named_and_nothing_is_written(tmp_path, capsys, content, cause):
    if content is not None:
        (tmp_path / "trace.jsonl").write_text(content, encoding="utf-8")
    assert main(["scaffold", str(tmp_path / "trace.jsonl"), "-o", str(tmp_path / "port")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "port").exists()


def test_nothing_is_overwritten(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["scaffold", str(FORMAT_1), "-o", str(tmp_path)]) == 2
    assert "is not empty: it has notes.txt" in capsys.readouterr().err
    assert main(["scaffold", str(FORMAT_1), "-o", str(tmp_path / "notes.txt")]) == 2
    assert "is a file" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
