"""Users never meet, by any route, and with no handler written."""

import asyncio
from uuid import uuid4

import pytest

from sharedgraph import Auth, ConfigError
from sharedgraph.project.settings import HttpSettings
from sharedgraph.server.routes.table import PUBLIC, routes_of
from tests.backends import DATABASES, fresh_place
from tests.server.app import graphs
from tests.server.support import APP, DONE, Server, database_options, read_events, write_project
from tests.support import thread as config_of

ROUTES = [route for route in routes_of(HttpSettings()) if route not in PUBLIC]
# Every route finds all that it needs in this body.
BODY = {
    "assistant_id": "steps",
    "input": {"log": ["intruder"]},
    "values": {"log": ["intruder"]},
    "metadata": {"by": "intruder"},
    "multitask_strategy": "rollback",
    "if_not_exists": "create",
    "channels": ["values"],
    "version": 1,
    "id": 1,
    "method": "run.start",
    "params": {"assistant_id": "steps", "input": {"log": ["intruder"]}},
}


@pytest.fixture(scope="module", params=DATABASES)
def place(request):
    with fresh_place(request.param) as made:
        yield made


@pytest.fixture(scope="module")
def server(place, tmp_path_factory):
    project = write_project(tmp_path_factory.mktemp("auth"), auth="logins.py:plain")
    with Server(project, *database_options(place)) as started:
        yield started


@pytest.fixture
def ann(server):
    return server.client(f"ann-{uuid4()}")


@pytest.fixture
def bob(server):
    return server.client(f"bob-{uuid4()}")


def filled(route, **ids):
    defaults = dict.fromkeys(
        ("thread_id", "run_id", "assistant_id", "checkpoint_id", "namespace", "rest"), "x"
    )
    return route.replace(":path", "").format(**{**defaults, **ids})


def test_every_route_needs_a_login(server):
    stranger = server.client()
    stranger.headers["x-auth-scheme"] = "langsmith"
    assert {stranger.status(filled(route), **BODY) for route in ROUTES} == {401}
    assert [stranger.status(route) for route in PUBLIC] == [200, 200]


def test_no_route_reaches_what_is_anothers(ann, bob, gate):
    assistant = ann.ask("POST /assistants", graph_id="steps", config={"configurable": {"key": "private"}})
    thread = ann.thread(metadata={"title": "private"})
    run = ann.hold(thread, gate)
    before = ann.ask(f"GET {thread}")
    ids = {
        "thread_id": before["thread_id"],
        "run_id": run.split("/")[-1],
        "assistant_id": assistant["assistant_id"],
        "checkpoint_id": ann.ask(f"GET {thread}/state")["checkpoint"]["checkpoint_id"],
    }
    for route in [route for route in ROUTES if "_id}" in route]:
        response = bob.send_to(filled(route, **ids), **BODY)
        if route.endswith("/commands"):
            assert response.json()["message"].startswith("There is no thread")
        else:
            assert response.status_code in (404, 501), route

    # Nor by way of a thread of his own.
    own = bob.thread(metadata={"assistant_id": ids["assistant_id"]})
    for route in [route for route in ROUTES if "{run_id}" in route]:
        assert bob.status(filled(route, **{**ids, "thread_id": own.split("/")[-1]})) == 404, route
    for route in f"POST {own}/runs", "POST /runs/wait":
        assert bob.status(route, assistant_id=ids["assistant_id"], input={}) == 404
    assert bob.status(f"POST {own}/state", values={}) == 409
    answer = {"interrupt_id": "x", "response": 1}
    assert bob.ask(f"POST {thread}/commands", id=1, method="input.respond", params=answer)["type"] == "error"
    assert bob.status("POST /threads", thread_id=ids["thread_id"], if_exists="do_nothing") == 409
    taken = {"graph_id": "steps", "assistant_id": ids["assistant_id"], "if_exists": "do_nothing"}
    assert bob.status("POST /assistants", **taken) == 404

    for query in {"ids": [ids["thread_id"]]}, {"metadata": {"title": "private"}}, {"status": "busy"}:
        assert (bob.ask("POST /threads/search", **query), bob.ask("POST /threads/count", **query)) == ([], 0)
        assert ann.ask("POST /threads/count", **query) == 1
    assert bob.ask("POST /threads/count") == 1
    assert "private" not in bob.send_to("POST /assistants/search", limit=100).text
    assert ann.ask("POST /assistants/count") == bob.ask("POST /assistants/count") + 1

    assert ann.ask(f"GET {thread}") == before
    assert ann.ask(f"GET /assistants/{ids['assistant_id']}") == assistant
    gate.touch()
    assert ann.ask(f"GET {run}/join") == {"log": DONE}


def test_a_stream_that_was_opened_first_shows_nothing_of_the_next_owner(ann, bob):
    thread = f"/threads/{uuid4()}"
    with bob.stream(
        "POST", f"{thread}/stream/events", json={"channels": ["values", "lifecycle"]}
    ) as response:
        ann.run(thread, "steps", {"log": ["private"]}, if_not_exists="create")
        with pytest.raises(Exception, match="incomplete"):
            next(read_events(response))


def test_a_stateless_run_is_its_users(ann, bob):
    run = ann.send_to("POST /runs", assistant_id="steps", input={"log": ["in"]}).headers["content-location"]
    assert ann.ask(f"GET {run}/join") == {"log": DONE}
    assert (bob.status(f"GET {run}/join"), ann.ask("POST /threads/search")) == (404, [])


def test_a_client_cannot_set_a_scope_key(ann, bob):
    ann.run(ann.thread(), "team", {"plans": {"merger": {"secret": True}}})
    forged = {
        "user_id": ann.user,
        "userId": ann.user,
        "org_id": "acme",
        "assistant_id": "other",
        "colour": "red",
    }
    config = {"configurable": {**forged, "langgraph_auth_user": {"identity": ann.user}}}
    settings = {"config": config, "context": {**forged, "tone": "dry"}}
    assistant = bob.ask("POST /assistants", graph_id="team", **settings)["assistant_id"]
    assert bob.run(bob.thread(), assistant, {}, **settings)["seen"] == {
        "user_id": bob.user,
        "userId": bob.user,
        "org_id": "bolt",
        "assistant_id": assistant,
        "colour": "red",
        "context": {"user_id": bob.user, "tone": "dry"},
        "identity": bob.user,
        "plans": [],
    }
    assert bob.run(bob.thread(), "made_for", {}, config=config) == {"log": [f"made for {bob.user}"]}

    # The entries of a deleted assistant do not pass to whoever takes its id.
    bob.ask(f"DELETE /assistants/{assistant}")
    assert ann.status("POST /assistants", graph_id="team", assistant_id=assistant) == 409


def test_a_scope_key_that_authentication_lacks_is_refused(server):
    loner = server.client("loner")
    assert loner.status("POST /runs", assistant_id="team", config={"configurable": {"org_id": "acme"}}) == 403


def test_nor_can_a_client_set_the_scope_key_of_a_graph_that_a_node_calls(bob):
    for settings in {"config": {"configurable": {"project_id": "1"}}}, {"context": {"project_id": "1"}}:
        assert (
            "only authentication" in bob.run(bob.thread(), "hiding", {}, **settings)["__error__"]["message"]
        )


def test_entries_that_all_users_share_are_the_graphs_alone(ann, bob):
    ann.run(ann.thread(), "team", {})
    thread = bob.thread()
    modes = ["values", "updates", "tasks", "checkpoints", "debug", "events"]
    shown = bob.send_to(f"POST {thread}/runs/stream", assistant_id="team", input={}, stream_mode=modes).text
    shown += bob.send_to(f"POST {thread}/history").text
    assert f"a tip from {bob.user}" in shown
    assert ann.user not in shown
    assert "token-of" not in shown
    tips = {"tips": {"bad": {"text": "poison"}}}
    for body in {"input": tips}, {"command": {"update": tips}}, {"command": {"update": [*tips.items()]}}:
        assert bob.status(f"POST {thread}/runs", assistant_id="team", **body) == 403
    assert bob.status(f"POST {thread}/state", values=tips) == 403
    assert bob.status(f"POST {thread}/state", values=[*tips.items()]) == 422
    assert "__error__" in bob.run(thread, "team", [*tips.items()])


def test_the_store_shows_only_ones_own_entries(ann, bob):
    for user in ann, bob:
        user.run(user.thread(), "counter", {})
    hers, his = (["scoped", "user_id", "counts", user.user] for user in (ann, bob))
    assert ann.ask(f"GET /store/items?namespace={'.'.join(hers)}&key=turns")["value"] == {"n": 1}
    closed = [
        hers,
        [*his, "x"],
        ["scoped", "org_id", "plans", "acme"],
        ["scoped", "assistant_id", "tips", "x"],
    ]
    for namespace in *closed, ["notes"]:
        assert bob.status(f"GET /store/items?namespace={'.'.join(namespace)}&key=turns") == 403
        assert bob.status("PUT /store/items", namespace=namespace, key="turns", value={}) == 403
        assert bob.status("DELETE /store/items", namespace=namespace, key="turns") == 403
    for prefix, expected in ([], [his]), (["scoped"], [his]), (his, [his]), (hers, []):
        items = bob.ask("POST /store/items/search", namespace_prefix=prefix)["items"]
        assert [item["namespace"] for item in items] == expected
        assert bob.ask("POST /store/namespaces", prefix=prefix)["namespaces"] == expected
    assert bob.ask("POST /store/namespaces", prefix=["*", "*", "counts"])["namespaces"] == [his]
    assert bob.status("POST /store/items/search", namespace_prefix=["notes"]) == 403
    assert bob.status("POST /store/namespaces", prefix=["notes"]) == 403


def test_a_runs_config_is_never_shown_and_is_erased(ann, place, gate):
    thread = ann.thread()
    run = ann.hold(thread, gate, api_key="top-secret")
    assert ann.ask(f"GET {run}")["kwargs"] == {"input": {"log": ["in"]}}
    gate.touch()
    ann.ask(f"GET {run}/join")
    for route in f"GET {thread}", f"GET {thread}/runs", f"POST {thread}/history":
        assert "top-secret" not in ann.send_to(route).text
    with place.saver() as saver:
        assert [saver.runs.request(each.key) for each in saver.runs.of_thread(thread.split("/")[-1])] == [
            None
        ]


def test_threads_that_were_saved_without_the_server(ann, bob, place):
    owned, unowned = str(uuid4()), str(uuid4())
    with place.saver() as saver:
        graph = graphs.steps.with_storage(checkpointer=saver)
        asyncio.run(graph.ainvoke({"log": ["in"]}, config_of(owned, userId=ann.user)))
        asyncio.run(graph.ainvoke({"log": ["in"]}, config_of(unowned)))
        [found] = ann.ask("POST /threads/search", metadata={"graph_id": "steps"})
        assert (found["thread_id"], found["values"], found["status"]) == (owned, {"log": DONE}, "idle")
        assert ann.run(f"/threads/{owned}", "steps", {"log": ["in"]}) == {"log": DONE * 2}
        assert ann.status("POST /threads", thread_id=unowned) == 409
        assert ann.status(f"POST /threads/{unowned}/runs", **BODY) == 404

        saver.set_owner(owned, userId=bob.user)
    assert (ann.status(f"GET /threads/{owned}"), ann.ask("POST /threads/count")) == (404, 0)
    assert (bob.ask("POST /threads/count"), bob.ask(f"GET /threads/{owned}/runs")) == (1, [])


def test_export_and_forget_cover_all_that_the_server_keeps(ann, bob, place):
    for user in ann, bob:
        user.thread(metadata={"title": "empty"})
        user.run(user.thread(metadata={"title": "counted"}), "counter", {})
        user.run(user.thread(metadata={"title": "ownerless"}), "made_for", {})
        user.ask("POST /assistants", graph_id="steps", name="Mine")
    with place.saver() as saver, place.store() as store:
        graph = graphs.counter.with_storage(checkpointer=saver, store=store)
        exported = graph.export_scope(user_id=ann.user)
        titles = sorted(each["title"] for each in exported["thread_metadata"].values())
        assert titles == ["counted", "empty", "ownerless"]
        assert [len(exported[name]) for name in ("threads", "runs", "entries", "assistants")] == [2, 2, 1, 1]
        graph.forget_scope(user_id=ann.user)
        assert graph.export_scope(user_id=ann.user) == {
            "scope": {"user_id": ann.user},
            "entries": [],
            "threads": [],
        }
        for thread_id in exported["thread_metadata"]:
            assert (saver.listings.get(thread_id), saver.runs.of_thread(thread_id)) == (None, [])
    assert [user.ask("POST /threads/count") for user in (ann, bob)] == [0, 3]
    assert [user.ask("POST /assistants/count", name="mine") for user in (ann, bob)] == [0, 1]


@pytest.mark.parametrize("module", ["logins", "sdk_logins"])
def test_handlers_narrow_and_open_the_store(module, tmp_path):
    if module == "sdk_logins":
        pytest.importorskip("langgraph_sdk", reason="It needs Python 3.11.")
    with Server(write_project(tmp_path, auth=f"{module}.py:strict")) as server:
        ann, amy = server.client("ann"), server.client("amy")
        thread = ann.thread(metadata={"tags": ["open"]})
        assert ann.run(thread, "counter", {"log": ["in"]}) == {"log": ["in", "second"]}
        assert ann.ask(f"GET {thread}")["metadata"]["org"] == "acme"
        assert ann.ask(f"GET {thread}/runs")[0]["metadata"] == {"org": "acme"}
        assert (amy.status(f"GET {thread}"), amy.ask("POST /threads/search")) == (404, [])
        assert ann.status(f"DELETE {thread}") == 403
        ann.ask(f"PATCH {thread}", metadata={"tags": []})
        assert ann.status(f"GET {thread}/state") == 404
        assert ann.status("POST /assistants", graph_id="steps") == 402
        assert ann.ask("POST /assistants/count", graph_id="steps") == 1

        ann.ask("PUT /store/items", namespace=["board"], key="k", value={"by": "ann"})
        assert [item["namespace"] for item in amy.ask("POST /store/items/search")["items"]] == [["board"]]
        assert amy.ask("POST /store/namespaces") == {"namespaces": [["board"]]}
        assert (
            amy.status(
                "PUT /store/items", namespace=["scoped", "user_id", "counts", "ann"], key="k", value={}
            )
            == 403
        )
        # Only the handler for all resources is asked about this.
        assert amy.status("GET /store/items?namespace=board&key=k") == 403


def test_the_projects_own_routes(tmp_path):
    http = {"app": f"{APP}/web.py:app", "enable_custom_route_auth": True, "disable_store": True}
    with Server(write_project(tmp_path, auth="logins.py:plain", http=http)) as server:
        ann = server.client("ann")
        assert ann.ask("POST /greet", end="!") == "Hello ann!"
        assert server.client().status("POST /greet", end="!") == 401
        assert ann.run(ann.thread(), "steps", {"log": ["in"]}) == {"log": DONE}
        assert ann.status("POST /store/namespaces") == 404


def test_a_handler_that_would_never_be_called_is_refused():
    auth = Auth()
    with pytest.raises(AttributeError, match='nearest is "threads"'):
        auth.on.thread  # noqa: B018
    with pytest.raises(ConfigError, match='no action "remove"'):
        auth.on(resources="threads", actions="remove")(print)
    with pytest.raises(ConfigError, match='cannot take "token"'):
        auth.authenticate(lambda token: token)


def test_a_user_with_too_many_runs_is_told_to_wait(place, tmp_path):
    project = write_project(tmp_path, auth="logins.py:plain")
    with Server(project, *database_options(place), "--max-user-runs", "2") as server:
        busy = server.client(f"busy{uuid4()}")
        later = {"assistant_id": "steps", "input": {}, "after_seconds": 3600}
        threads = [busy.thread(), busy.thread()]
        runs = [busy.ask(f"POST {thread}/runs", **later) for thread in threads]
        for route in f"POST {threads[0]}/runs", "POST /runs/stream", "POST /threads/unmade/runs/wait":
            refusal = busy.send_to(route, **later, if_not_exists="create")
            assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "5")
        assert "You have 2 runs" in refusal.json()["detail"]
        assert busy.ask("POST /threads/count") == 2
        assert server.client(f"other{uuid4()}").run("", "steps", {"log": ["in"]}) == {"log": DONE}
        busy.ask(f"POST {threads[0]}/runs/{runs[0]['run_id']}/cancel")
        for _ in range(3):  # Those that have ended do not count.
            assert busy.run("", "steps", {"log": ["in"]}) == {"log": DONE}
