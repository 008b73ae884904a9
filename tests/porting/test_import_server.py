"""Imports from the real JS dev server, by its URL and from its folder, and from servers that misbehave."""

import json
import shutil
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from parity.threads import dev_server, graphs
from parity.threads.dev_server import API_KEY, leave_thread, thread_id
from sharedgraph import ConfigError, ScopeMismatchError, SharedGraphError, SqliteSaver, import_js
from sharedgraph.cli import main
from sharedgraph.storage.sql.listings import Listing
from tests.porting.test_import_parity import RECORDED, assert_goes_on_like, assert_looks_like, in_memory
from tests.support import service, thread

pytestmark = pytest.mark.timeout(900)  # The first may have to install the server.

CASES = RECORDED["1.7.5"]
WHOLE = [
    *[
        "finished",
        "failed",
        "failed_with_siblings",
        "before",
        "after",
        "edited",
        "edited_as_node",
        "asked_by_id",
    ],
    *[
        "both_asked",
        "half_answered",
        "join_waiting",
        "join_spent",
        "deferred_waiting",
        "deferred_join_waiting",
    ],
    *[
        "nested_asked",
        "nested_half",
        "nested_before",
        "nested_second_turn",
        "keeping_asked",
        "keeping_finished",
    ],
    *["chat", "entrypoint", "delta_chat", "one_tool_call", "create_agent_asking"],
    *["create_agent_half_answered", "create_agent_finished"],
]
ONLY_IN_THE_FOLDER = {
    "asked_second": 'the answers that "ask_user" has had',
    "nested_deep": 'the answers that "ask_user" has had',
    "fan_out_all_asked": 'the argument of a Send to "do_work"',
    "entrypoint_task_asked": "the input of an entrypoint that is unfinished",
    "entrypoint_finished": "the `previous` of an entrypoint",
    "functional_task": 'the results of the tasks that "ask_user" has called',
    "goto_pending": 'where the finished task of "decide" leads',
}
SECRET = "sk-a-users-own-key"
START = {"input": {"topicName": "t"}}
MANY = 105  # More than a page.


def fill(client, folder):
    def leave(id):
        leave_thread(client, id, CASES[id]["graph"], before[id], configurable={"openai_key": SECRET})

    table = dev_server.cases(folder)
    before = {id: table[id][1] for id in [*WHOLE, *ONLY_IN_THE_FOLDER]}
    breaking = [id for id, steps in before.items() if any("broken" in step for step in steps)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(leave, before.keys() - breaking))
    for id in breaking:
        leave(id)
    leave_thread(client, "owned", "routed", [START], {"owner": "ann"})
    leave_thread(client, "configured", "routed", [START], configurable={"user_id": "bob"})
    leave_thread(client, "labelled", "routed", [START], {"user_id": "cy"})
    leave_thread(client, "deltas", "delta_channel", [START, {"resume": "yes"}] * 2 + [START])
    edits = [{"update": {"topicName": str(number)}, "as": "thirdStep"} for number in range(MANY)]
    leave_thread(client, "long", "line", [START, *edits])
    for number in range(MANY):
        leave_thread(client, f"unused {number}", None, [], {"user_id": "cy"})
        item = {
            "namespace": [f"user_{number or 10}", "facts"] if number < 2 else ["facts", f"user_{number % 2}"],
            "key": str(number),
            "value": {"n": number},
        }
        client.put("/store/items", json=item).raise_for_status()
    settings = {"graph_id": "line", "assistant_id": thread_id("terse"), "context": {"tone": "terse"}}
    client.post("/assistants", json={**settings, "metadata": {"owner": "ann"}}).raise_for_status()
    client.patch(f"/assistants/{thread_id('terse')}", json={"name": "Terse"}).raise_for_status()


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """The URL of a server, and a copy of its folder."""
    folder = tmp_path_factory.mktemp("project")
    names = {"routed", "delta_channel", *[CASES[id]["graph"] for id in [*WHOLE, *ONLY_IN_THE_FOLDER]]}
    dev_server.make_project(service("SHAREDGRAPH_TEST_NODE"), folder, names)
    with dev_server.serving(folder) as client:
        fill(client, folder)
        dev_server.wait_until_saved(client, folder)
        copy = shutil.copytree(folder / ".langgraph_api", tmp_path_factory.mktemp("copy") / ".langgraph_api")
        yield {"folder": copy, "url": str(client.base_url)}


@pytest.fixture(params=["folder", "url"])
def load(request, places):
    def load(graph, *ids, **options):
        key = API_KEY if request.param == "url" else None
        ids = [thread_id(id) for id in ids] or None
        return import_js(places[request.param], graph, ids, rename=graphs.RENAME, api_key=key, **options)

    load.kind = request.param
    return load


@pytest.mark.parametrize("id", [*WHOLE, *ONLY_IN_THE_FOLDER])
def test_a_thread_goes_on_as_in_js_or_says_what_the_protocol_lacks(load, id):
    case = CASES[id]
    graph = graphs.port(case["graph"], **in_memory())
    report = load(graph, id, items=False)
    if load.kind == "url" and id in ONLY_IN_THE_FOLDER:
        assert f"The server does not give {ONLY_IN_THE_FOLDER[id]}." in report.failed[thread_id(id)]
        return
    assert report.ok, report
    config = thread(thread_id(id), user_id="operator")
    assert_looks_like(case["left"], graph, config)
    assert_goes_on_like(case, graph, thread_id(id), {"user_id": "operator"})


def test_a_delta_channel_is_rebuilt_from_the_folder_as_the_server_shows_it(places):
    histories = []
    for source, key in [(places["folder"], None), (places["url"], API_KEY)]:
        graph = graphs.port("delta_channel", **in_memory())
        assert import_js(source, graph, graph_id="delta_channel", api_key=key, items=False).ok
        histories.append([each.values for each in graph.get_state_history(thread(thread_id("deltas")))])
    assert histories[0] == histories[1] and len(histories[0][0]["step_log"]) == 11


def test_a_thread_that_needs_more_than_the_protocol_gives_imports_once_js_has_ended_its_run(places):
    with httpx2.Client(base_url=places["url"], headers={"x-api-key": API_KEY}, trust_env=False) as client:
        steps = [START, {"resume": "one"}, {"update": None, "as": "__end__"}]
        leave_thread(client, "ended", "ask_thrice", steps)
    graph = graphs.port("ask_thrice", **in_memory())
    assert import_js(places["url"], graph, [thread_id("ended")], api_key=API_KEY, items=False).ok
    state = graph.get_state(thread(thread_id("ended")))
    assert (state.values["step_log"], state.next) == (["a"], ())


def test_no_key_reaches_the_port(load, tmp_path):
    with SqliteSaver(tmp_path / "port.db") as saver:
        graph = graphs.port("line", checkpointer=saver)
        assert load(graph, "finished", items=False).ok
        metadata = graph.get_state(thread(thread_id("finished"))).metadata
    assert metadata["graph_id"] == "line"
    saved = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"graph_id" in saved and SECRET.encode() not in saved and API_KEY.encode() not in saved


def test_everything_is_paged_through(load):
    graph = graphs.port("line", **in_memory())
    report = load(graph, graph_id="line")
    assert set(report.imported) == set(map(thread_id, ["finished", "failed", "edited_as_node", "long"]))
    assert len(list(graph.get_state_history(thread(thread_id("long"))))) == 5 + MANY
    assert report.ok and report.items == MANY
    assert graph.store.get(("facts", "user_1"), "7").value == {"n": 7}
    assert "need a SQLite or Postgres saver" in str(report)
    assert ("history of finished subgraphs" in str(report)) == (load.kind == "url")


def test_an_interrupted_import_goes_on(load):
    def stop(done, total):
        if len(graph.checkpointer.list_threads()) == 2:
            raise KeyboardInterrupt

    graph = graphs.port("line", **in_memory())
    with pytest.raises(KeyboardInterrupt):
        load(graph, graph_id="line", progress=stop)
    report = load(graph, graph_id="line")
    assert (len(report.unchanged), len(report.imported), report.items) == (2, 2, MANY)


def test_a_source_of_several_graphs_needs_one_named(load):
    graph = graphs.port("line", **in_memory())
    with pytest.raises(ConfigError, match=r"'ask_both'.*--graph-id"):
        load(graph)
    with pytest.raises(ConfigError, match='no thread of the graph "lime"'):
        load(graph, graph_id="lime")


def test_owners_come_from_runs_and_on_request_from_thread_metadata(load):
    graph = graphs.port("routed", **in_memory())
    report = load(graph, "configured", "labelled", items=False)
    assert graph.checkpointer.owner(thread_id("configured")) == {"user_id": "bob"}
    assert "--owner-from-metadata" in report.failed[thread_id("labelled")]
    assert load(graph, "labelled", owner_from_metadata={"user_id": "user_id"}).ok
    assert graph.checkpointer.owner(thread_id("labelled")) == {"user_id": "cy"}

    report = load(graph, "owned", "configured", owner_from_metadata={"team": "owner"})
    assert "Nothing says which team" in report.failed[thread_id("configured")]
    with pytest.raises(ScopeMismatchError):
        graph.get_state(thread(thread_id("owned"), team="bob"))


@pytest.fixture
def saver(tmp_path):
    with SqliteSaver(tmp_path / "port.db") as saver:
        yield saver


def test_assistants_keep_their_ids_and_versions_and_the_ports_changes(load, saver):
    graph = graphs.port("line", checkpointer=saver)
    options = {"items": False, "owner_from_metadata": {"user_id": "owner"}, "allow_unowned": True}
    assert load(graph, "finished", dry_run=True, **options).assistants == 1
    assert load(graphs.port("routed", checkpointer=saver), "owned", **options).assistants == 0
    assert saver.assistants.all() == []

    assert "with auth hides" in str(load(graph, "finished", items=False))
    assert "0 threads, 1 assistant and" in str(load(graph, "finished", **options))
    [made] = saver.assistants.all()
    assert (made.id, made.user, made.version) == (thread_id("terse"), "ann", 2)
    assert (made.current.name, made.current.context) == ("Terse", {"tone": "terse"})
    assert [each.version for each in made.versions] == [1, 2]

    first, second = made.versions
    for versions, written, fails in [
        ([first], 1, False),  # Only JS has changed it.
        ([first, second, replace(second, version=3)], 0, False),
        ([first, replace(second, created=1)], 0, True),
    ]:
        ports = replace(made, versions=versions, version=1)
        saver.assistants.update(made.id, lambda _, ports=ports: ports)
        report = load(graph, "finished", **options)
        assert (report.assistants, bool(report.failed_assistants)) == (written, fails)
        assert saver.assistants.get(made.id) == (made if written else ports)


def test_threads_keep_their_metadata_even_without_a_run(load, saver):
    graph = graphs.port("routed", checkpointer=saver)
    options = {"items": False, "owner_from_metadata": {"user_id": "user_id"}}
    assert len(load(graph, "labelled", "unused 1", dry_run=True, **options).imported) == 2
    assert list(saver.listings.search()) == []
    assert len(load(graph, "labelled", "unused 1", **options).imported) == 2
    unused, owned = saver.listings.search("cy")
    assert (unused.thread_id, unused.saved) == (thread_id("unused 1"), False)
    assert (owned.listing.metadata["user_id"], owned.listing.metadata["graph_id"]) == ("cy", "routed")

    saver.listings.update_metadata(owned.listing, {"graph_id": "edited"})
    assert len(load(graph, "labelled", "unused 1", **options).unchanged) == 2
    assert saver.listings.get(owned.thread_id).listing.metadata["graph_id"] == "edited"


def test_an_empty_thread_that_another_user_made_in_the_port_is_not_filled(load, saver):
    for id in ("finished", "unused 1"):
        saver.listings.add(Listing(thread_id(id), user="eve"))
    report = load(graphs.port("line", checkpointer=saver), "finished", "unused 1", items=False)
    assert ["is another one" in reason for reason in report.failed.values()] == [True, True]
    assert [(each.saved, each.listing.metadata) for each in saver.listings.search("eve")] == [(False, {})] * 2


def test_the_command_takes_its_key_from_the_environment(places, tmp_path, monkeypatch, capsys):
    (tmp_path / "served_port.py").write_text(
        "from parity.threads.graphs import port\nfrom sharedgraph import MemorySaver\n"
        "graph = port('routed', checkpointer=MemorySaver())"
    )
    monkeypatch.syspath_prepend(tmp_path)
    command = [
        "import-js",
        places["url"],
        "served_port:graph",
        "--graph-id=routed",
        "--dry-run",
        "--no-items",
    ]
    for key, option, status, says in [
        (f"{API_KEY}\r\n", "--key-env=JS_KEY", 1, "Would import 1 thread"),
        (SECRET, "--key-env=x-api-key=JS_KEY", 2, "refused the key (401)"),
        (f"{SECRET}\nmore", "--key-env=JS_KEY", 2, "no header can hold"),
        ("", f"--key-env={SECRET}", 2, "It is not set"),
        ("", "--json", 2, "needs a key"),
    ]:
        monkeypatch.setenv("JS_KEY", key)
        assert main([*command, option, "--owner-from-metadata=team=owner"]) == status
        printed = "".join(capsys.readouterr())
        assert says in printed and SECRET not in printed
    del sys.modules["served_port"]


def test_a_folder_that_is_not_whole_is_named(places, tmp_path):
    folder = shutil.copytree(places["folder"], tmp_path / ".langgraph_api")
    graph = graphs.port("line", **in_memory())
    assert import_js(tmp_path, graph, graph_id="line", dry_run=True).items == MANY
    for file in sorted(folder.iterdir(), key=lambda file: "store" not in file.name):
        whole = file.read_bytes()
        file.write_bytes(whole[:-100])
        with pytest.raises(SharedGraphError, match=f'{file.name}" is cut short'):
            import_js(folder, graph, graph_id="line", dry_run=True)
        file.write_bytes(whole)
    (folder / ".langgraphjs_ops.json").rename(folder / ".langgraph_ops.pckl")
    with pytest.raises(SharedGraphError, match="LangGraph Python wrote"):
        import_js(folder, graph)


@contextmanager
def answering(answer):
    """A server on loopback. `answer` gives a status, a body and headers for a path and a request's body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, text, headers = answer(self.path, body)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def relay(url, path, body):

    headers = {"x-api-key": API_KEY, "content-type": "application/json"}
    reply = httpx2.request(
        "POST" if body else "GET", url + path, content=body, headers=headers, trust_env=False
    )
    return reply.status_code, reply.text, {}


def test_a_busy_server_is_asked_again_and_a_repeat_reads_no_history(places):
    paths = []

    def answer(path, body):
        paths.append(path)
        if len(paths) % 3 == 0:
            return 429, "", {"retry-after": "0"}
        if path.startswith("/store"):
            return 403, "Forbidden", {}
        return relay(places["url"], path, body)

    graph = graphs.port("line", **in_memory())
    with answering(answer) as url:
        report = import_js(url, graph, [thread_id("finished"), thread_id("missing")])
        assert report.imported == [thread_id("finished")] and "404" in report.failed[thread_id("missing")]
        assert "403" in report.failed_items["the rest of the store"]
        paths.clear()
        assert import_js(url, graph, report.imported).unchanged == report.imported
    assert not [path for path in paths if path.endswith("/history")]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ((200, "<html>", {}), "does not list its threads as an Agent Server does.*not JSON"),
        ((200, '[{"id": 1}]', {}), "not as the protocol has it"),
        ((200, json.dumps([{"thread_id": "the same"}]), {}), "does not page"),
        ((404, f"No page for {SECRET}", {}), r"answered 404: 'No page for \[key\]'"),
        ((403, SECRET, {}), "refused the key"),
        ((503, SECRET, {}), "is unavailable"),
        ((307, "", {"location": "/login"}), "redirects elsewhere"),
    ],
)
def test_a_server_of_another_kind_is_named_and_the_key_is_not(reply, reason):
    with answering(lambda *_: reply) as url, pytest.raises(SharedGraphError, match=reason) as caught:
        import_js(url.replace("//", f"//me:{SECRET}@"), graphs.port("line", **in_memory()), api_key=SECRET)
    assert SECRET not in str(caught.value)


def test_a_server_that_cannot_be_reached_is_named():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))  # It does not listen.
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(SharedGraphError, match=f"Cannot reach {url}: "):
            import_js(f"{url}?key={SECRET}", graphs.port("line", **in_memory()))
