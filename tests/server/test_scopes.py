"""A client cannot name another's scope by a side door, or inherit what another has left."""

from uuid import uuid4

import pytest

from tests.backends import DATABASES, fresh_place
from tests.server.app import scoped
from tests.server.support import APP, Server, database_options, write_project

FORGED = dict.fromkeys(("user_id", "userId", "org_id", "orgId", "langgraph_auth_user_id"), "forged")


@pytest.fixture(scope="module", params=DATABASES)
def place(request):
    with fresh_place(request.param) as made:
        yield made


@pytest.fixture(scope="module")
def server(place, tmp_path_factory):
    names = {"undeclared": "undeclared", "renamed": "undeclared", "pads": "pads", "org_pads": "org_pads"}
    project = write_project(
        tmp_path_factory.mktemp("scopes"),
        auth="logins.py:plain",
        graphs={name: f"{APP}/scoped.py:{graph}" for name, graph in names.items()},
        renames={"renamed": {"config": {"userId": "customer", "orgId": "tenant"}}},
    )
    with Server(project, *database_options(place)) as started:
        yield started


def seen_by(client, graph, **places):
    return client.run(client.thread(), graph, {}, **places)["seen"]


def test_no_way_into_a_run_carries_a_clients_user_or_org(server):
    given = {**FORGED, "colour": "red"}
    trusted = {"user_id": "bob", "userId": "bob", "org_id": "bolt", "colour": "red"}
    config = {"configurable": given}
    for places in {"config": config, "metadata": given}, {"config": {**config, "metadata": given}}:
        assert seen_by(server.client("bob"), "undeclared", context=given, **places) == {
            "config": {**trusted, "langgraph_auth_user_id": "bob"},
            "context": trusted,
            "metadata": trusted,
        }


def test_a_renamed_key_is_still_authentications(server):
    bob = server.client("bob")
    settings = {"config": {"configurable": FORGED}, "context": FORGED}
    assistant = bob.ask("POST /assistants", graph_id="renamed", **settings)["assistant_id"]
    for seen in seen_by(bob, "renamed", **settings), seen_by(bob, assistant):
        assert seen["context"] == {"user_id": "bob", "customer": "bob", "org_id": "bolt"}
        assert seen["config"] == {**seen["context"], "langgraph_auth_user_id": "bob"}


@pytest.mark.parametrize("graph", ["pads", "org_pads"])
def test_a_threads_entries_do_not_pass_to_whoever_takes_its_id(server, graph):
    ann, bob = server.client("ann"), server.client("bob")
    thread_id = str(uuid4())
    thread = ann.thread(thread_id=thread_id)
    assert [ann.run(thread, graph, {})["seen"] for _ in range(2)] == [[], ["ann"]]
    assert server.client("amy").ask("POST /store/items/search")["items"] == []  # She is Ann's colleague.
    assert ann.status("POST /threads", thread_id=thread_id, if_exists="do_nothing") == 200
    ann.ask(f"DELETE {thread}")
    assert bob.status("POST /threads", thread_id=thread_id, if_exists="do_nothing") == 409
    assert bob.status(f"POST {thread}/runs", assistant_id=graph, input={}, if_not_exists="create") == 409


def test_export_and_forget_cover_the_entries_of_a_users_threads_and_assistants(server, place):
    amy, bob = (server.client(f"{name}-{uuid4()}") for name in ("amy", "bob"))
    for user in amy, bob:
        user.run(user.thread(), user.ask("POST /assistants", graph_id="pads")["assistant_id"], {})
    with place.saver() as saver, place.store() as store:
        graph = scoped.pads.with_storage(checkpointer=saver, store=store)
        assert len(graph.export_scope(user_id=amy.user)["entries"]) == 2
        graph.forget_scope(user_id=amy.user)
        left = [item.key for item in store.search(("scoped",), limit=100)]
    assert (left.count(amy.user), left.count(bob.user)) == (0, 2)


def test_a_user_finds_their_entries_under_every_shape_of_scope(server, place):
    amy = server.client(f"amy-{uuid4()}")
    own = [
        ["scoped", "assistant_id", "user_id", "notes", "any", amy.user],
        ["scoped", "org_id", "user_id", "notes", "acme", amy.user],
        ["scoped", "userId", "notes", amy.user],
        ["scoped", "user_id", "assistant_id", "notes", amy.user, "any"],
        ["scoped", "user_id", "notes", amy.user],
        ["scoped", "user_id", "org_id", amy.user],  # A shared key with the name of a scope key.
    ]
    others = [[label.replace(amy.user, f"{amy.user}2") for label in namespace] for namespace in own]
    others += [["scoped", "org_id", "user_id", "notes", "bolt", amy.user], ["notes", amy.user]]
    with place.store() as store:
        for namespace in own + others:
            store.put(tuple(namespace), "key", {})
    assert sorted(item["namespace"] for item in amy.ask("POST /store/items/search")["items"]) == own
    assert amy.ask("POST /store/namespaces")["namespaces"] == own
    narrowed = amy.ask("POST /store/namespaces", prefix=["*", "user_id"], suffix=["notes", "*"])
    assert narrowed["namespaces"] == [own[4]]


@pytest.mark.parametrize("thread_id", ["x" * 257, "a%00b"], ids=["long", "control"])
def test_a_run_cannot_make_a_thread_with_an_id_that_is_refused_elsewhere(server, thread_id):
    ann = server.client(f"ann-{uuid4()}")
    assert ann.status(f"POST /threads/{thread_id}/runs", assistant_id="pads", if_not_exists="create") == 422
    assert ann.ask("POST /threads/count") == 0
