"""`sharedgraph record`, on real JS."""

import json
import os
import signal
import subprocess
import sys

import pytest

from sharedgraph import MemorySaver, ScriptedModel, assert_replays
from tests.porting.test_scenarios import State
from tests.support import chain, service

ONE_RUN = 'await chain({ echo: ({ text }) => ({ log: [text] }) }).invoke({ text: "hi" });\n'
PORT = chain(State, ("echo", lambda state: {"log": [state["text"]]}))
RECORD = [sys.executable, "-m", "sharedgraph", "record", "--"]


def record(folder, *command, **environment):
    return subprocess.run(
        [*RECORD, *(command or ["node", "app.mjs"])],
        cwd=folder,
        env={**os.environ, **environment},
        capture_output=True,
        encoding="utf-8",
    )


def test_every_process_of_a_command_is_recorded_and_keeps_its_output(js_app):
    folder = js_app(ONE_RUN + 'console.log("done");')
    (folder / "package.json").write_text('{"scripts": {"twice": "node app.mjs & node app.mjs; wait"}}')
    done = record(folder, "npm", "run", "--silent", "twice")
    assert (done.returncode, done.stdout) == (0, "done\ndone\n")
    assert done.stderr.endswith("Recorded 2 runs in trace.jsonl.\n")
    assert assert_replays(folder / "trace.jsonl", PORT).runs == 2


def test_typescript_that_becomes_commonjs(js_app):
    folder = js_app("")
    (folder / "app.cts").write_text(
        """
        import { Annotation, START, StateGraph } from "@langchain/langgraph";
        const State = Annotation.Root({ text: Annotation<string>, log: Annotation<string[]> });
        const builder = new StateGraph(State).addNode("echo", ({ text }) => ({ log: [text] }));
        builder.addEdge(START, "echo").compile().invoke({ text: "hi" });
        """
    )
    assert record(folder, "node_modules/.bin/tsx", "app.cts").returncode == 0
    assert_replays(folder / "trace.jsonl", PORT)


def test_an_app_that_crashes_keeps_the_runs_that_it_made(js_app):
    folder = js_app(ONE_RUN + 'throw new Error("boom");')
    done = record(folder)
    assert done.returncode == 1
    assert "boom" in done.stderr
    assert "Recorded 1 run in trace.jsonl, but the app then exited with status 1." in done.stderr
    assert_replays(folder / "trace.jsonl", PORT)


def test_a_server_is_recorded_until_it_is_stopped(js_app):
    folder = js_app(ONE_RUN + 'console.log("listening"); setTimeout(() => {}, 60e3);')
    with subprocess.Popen([*RECORD, "node", "app.mjs"], cwd=folder, stdout=subprocess.PIPE) as recorder:
        assert recorder.stdout.readline() == b"listening\n"
        recorder.send_signal(signal.SIGTERM)
    assert recorder.returncode == 0
    assert_replays(folder / "trace.jsonl", PORT)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["node", "-e", "1"], "The app ran no graph"),
        (["node", "-e", "process.exit(3)"], "exited with status 3 before it ran a graph"),
        (["no-such-node"], 'Cannot find the command "no-such-node"'),
    ],
)
def test_without_a_run_the_earlier_trace_stays(tmp_path, command, cause):
    service("SHAREDGRAPH_TEST_NODE")
    (tmp_path / "trace.jsonl").write_text("earlier")
    done = record(tmp_path, *command)
    assert done.returncode == 2
    assert cause in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("trace.jsonl", "earlier")]


@pytest.mark.parametrize("version", ["0.1.9", "2.0.0"])
def test_an_unknown_version_is_refused_before_the_app_goes_on(tmp_path, version):
    service("SHAREDGRAPH_TEST_NODE")
    package = tmp_path / "node_modules" / "@langchain" / "langgraph"
    (package / "dist" / "pregel").mkdir(parents=True)
    (package / "package.json").write_text(json.dumps({"name": "@langchain/langgraph", "version": version}))
    (package / "dist" / "pregel" / "index.cjs").write_text("exports.Pregel = class {};")
    done = record(
        tmp_path, "node", "-e", 'require("@langchain/langgraph/dist/pregel/index.cjs"); console.log(1)'
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert f"knows @langchain/langgraph 0.2.5 to 1.7.5, but the app uses {version}" in done.stderr


def test_keys_and_tokens_never_reach_the_trace(js_app):
    # Each is made up here. The port gets a placeholder for those in its input, and knows the others.
    secrets = {
        "environment": 'quiet"river/stone',
        "config": "plain-words-in-config",
        "model": "the-models-own-value",
        "field": "hunter2",
        "header": "opaque.header.value",
        "form": "sk-" + "a1" * 12,
        "url": "pa55-in-url",
    }
    folder = js_app(
        f"const secrets = {json.dumps(secrets)};"
        """
        const model = Object.assign(new Scripted(() => "fine"), { apiKey: secrets.model });
        const ask = async ({ text }, { configurable }) => {
          const quoted = JSON.stringify(process.env.SERVICE_SECRET);
          const prompt = `${quoted} ${configurable.searchKey} ${model.apiKey} ${text}`;
          return { text: (await model.invoke(prompt)).content };
        };
        const log = [
          { password: secrets.field, headers: { Authorization: `Bearer ${secrets.header}` }, token: "ETH" },
        ];
        const text = `${secrets.form} postgres://app:${secrets.url}@db/x`;
        const config = thread("t", { searchKey: secrets.config, deps: { model } });
        await chain({ ask }, { checkpointer: new MemorySaver() }).invoke({ text, log }, config);
        """
    )
    assert record(folder, SERVICE_SECRET=secrets["environment"]).returncode == 0
    trace = (folder / "trace.jsonl").read_text()
    assert [name for name, secret in secrets.items() if secret[-7:] in trace] == []
    assert '"token":"ETH"' in trace

    def ask(state, config):
        own = json.dumps(secrets["environment"]), config["configurable"]["search_key"], secrets["model"]
        return {"text": ScriptedModel([]).invoke(" ".join([*own, state["text"]])).text}

    assert_replays(folder / "trace.jsonl", chain(State, ask, checkpointer=MemorySaver()))


def test_secrets_in_lists_objects_pairs_and_json_text(js_app):
    folder = js_app(
        """
        const log = [
          { apiKeys: ["SECRET-in-a-list"], credentials: { prod: { value: "SECRET-further-down" } } },
          [["x-api-key", "SECRET-in-a-pair"]],
          JSON.stringify({ access_token: "SECRET-in-json-text", password: "SECRET", city: "Oslo" }, null, 1),
          "curl -H 'Authorization: Basic SECRETdXNlcjpwdw=='",
          { password: { description: "What they sign in with" }, tokens: ["internationally"] },
        ];
        await chain({ echo: ({ text }) => ({ log: [text] }) }).invoke({ text: "Basic understanding", log });
        """
    )
    assert record(folder).returncode == 0
    trace = (folder / "trace.jsonl").read_text()
    assert "SECRET" not in trace
    assert all(text in trace for text in ("Oslo", "sign in with", "internationally", "Basic understanding"))
    assert_replays(folder / "trace.jsonl", PORT)
