"""mypy and pyright accept the manual's examples and `examples/`, and both catch a misspelt keyword.

Each page becomes one module with the page's own line numbers. A line that ends in `# wrong` must be
reported, and no other.
"""

import json
import os
import subprocess
import sys

import pytest

from tests.test_docs import BLOCK, PAGES, ROOT, read

SLIPS = """
import sharedgraph as sg

builder = sg.StateGraph(sg.MessagesState).add_node("a", lambda state: {})
graph = builder.compile(sg.MemorySaver())
model = sg.ChatOpenAI("gpt-6", temperature=0, extra_body={"top_k": 5})
graph.invoke({}, durability="exit")["__interrupt__"]

builder.add_node("b", lambda state: {}, retry_polcy=None)  # wrong
builder.compile(stor=None)  # wrong
graph.invoke({}, durabilty="exit")  # wrong
graph.stream({}, stream_modes="values")  # wrong
graph.astream({}, stream_mode="value")  # wrong
graph.astream_events({}, include_name=["a"])  # wrong
graph.batch([{}], contxt=1)  # wrong
graph.with_config(recursion_limt=5)  # wrong
sg.entrypoint(checkpointr=None)  # wrong
sg.task(retry_polcy=None)  # wrong
sg.ChatOpenAI("gpt-6", temprature=0)  # wrong
sg.AzureChatOpenAI("mine", azure_endpont="")  # wrong
sg.ChatAnthropic("claude", reasoning_effort="low")  # wrong
sg.OpenAIEmbeddings("small", dimension=3)  # wrong
sg.init_chat_model("gpt-6", max_token=5)  # wrong
sg.init_embeddings("small", baseurl="")  # wrong
model.invoke("hi", max_token=5)  # wrong
model.bind_tools([], stict=True)  # wrong
model.with_config(tag=["a"])  # wrong
sg.AIMessage("hi", toolcalls=[])  # wrong
sg.ToolMessage("hi", "1", artefact=1)  # wrong
sg.SqliteSaver("a.db", readonly=True)  # wrong
sg.PostgresStore("url", indx=None)  # wrong
sg.create_agent(model, checkpointr=None)  # wrong
sg.mcp_tools("url", header={})  # wrong

def use(runtime: sg.ToolRuntime) -> None:
    runtime.store.put(("a",), "b", {})
    runtime.store.put(("a",), "b", {}, tll=1)  # wrong
"""


def modules_of(page):
    """A page's module, and the files that it tells its reader to save."""
    text = read(page)
    module = ""
    files = {}
    for block in BLOCK.finditer(text):
        note = block[1] or ""
        line = text.count("\n", 0, block.start(2))
        if note.startswith("file: "):
            name = note.removeprefix("file: ")
            if name in files:
                files[f"earlier_{line}_{name}"] = files[name]
            files[name] = "\n" * line + block[2]
        elif note != "fragment":
            module += "\n" * (line - module.count("\n")) + block[2]
    return {**files, f"page_{page.stem.replace('-', '_')}.py": module}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("types")
    sources = {"slips.py": SLIPS}
    for page in PAGES:
        sources |= modules_of(page)
    for path in (ROOT / "examples").rglob("*.py"):
        sources["_".join(path.relative_to(ROOT).parts)] = read(path)
    for name, source in sources.items():
        (folder / name).write_text(source, encoding="utf-8")
    return folder


def output_of(folder, *command):
    env = {**os.environ, "MYPYPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-m", *command], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


def mypy(folder):
    # A page's examples use one name, such as `graph`, for several things in turn.
    options = ["--check-untyped-defs", "--allow-redefinition", "--follow-imports=silent", "--output=json"]
    for error in map(json.loads, output_of(folder, "mypy", *options, ".").splitlines()):
        if error["severity"] == "error":
            yield error["file"], error["line"], error["message"]


def pyright(folder):
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    report = json.loads(output_of(folder, "pyright", "--outputjson", "--pythonpath", sys.executable))
    for error in report["generalDiagnostics"]:
        if error["severity"] == "error":
            yield os.path.basename(error["file"]), error["range"]["start"]["line"] + 1, error["message"]


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_checker_reports_the_slips_and_nothing_else(checker, folder):
    errors = {(name, line): message for name, line, message in checker(folder)}
    lines = enumerate(SLIPS.splitlines(), 1)
    wrong = {("slips.py", number): line for number, line in lines if line.endswith("# wrong")}
    assert {place: message for place, message in errors.items() if place not in wrong} == {}
    assert [line for place, line in wrong.items() if place not in errors] == []
