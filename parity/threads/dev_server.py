"""Runs the real JS dev server on loopback, and leaves the threads of cases.mjs on it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx2

from parity.threads.releases import HERE, NEWEST, install

API_KEY = "a-key-for-the-loopback-server"


def make_project(cache, folder, names):
    """Fill a folder with an app that serves these graphs of cases.mjs."""
    (folder / "node_modules").symlink_to(install(cache, NEWEST) / "node_modules")
    for script in ("cases.mjs", "served.mjs"):
        shutil.copy(HERE / script, folder)
    exports = [f'export const {name} = compiled("{name}");' for name in names]
    (folder / "app.mjs").write_text("\n".join(['import { compiled } from "./served.mjs";', *exports]))
    graphs = {name: f"./app.mjs:{name}" for name in names} | {"breaker": "./served.mjs:breaker"}
    (folder / "langgraph.json").write_text(
        json.dumps({"graphs": graphs, "auth": {"path": "./served.mjs:auth"}})
    )


@contextmanager
def serving(folder, prefix=()):
    """Run `langgraphjs dev` in the folder, after the words of `prefix`, and give a client of it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--no-browser", "--no-reload", "--host", "127.0.0.1", "--port", str(port)]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("LANG")}
    settings = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGSMITH_TRACING": "false", "API_KEY": API_KEY}
    server = subprocess.Popen(
        [*prefix, "node_modules/.bin/langgraphjs", "dev", *options],
        cwd=folder,
        env=inherited | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    # The output ends when the last of its processes does, so none outlives the block.
    reader = ThreadPoolExecutor(1)
    output = reader.submit(server.communicate)
    try:
        with httpx2.Client(
            base_url=f"http://127.0.0.1:{port}", headers={"x-api-key": API_KEY}, timeout=60, trust_env=False
        ) as client:
            while not _is_up(client):
                assert not output.done(), output.result()[0].decode()
                time.sleep(0.1)
            yield client
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGINT)  # As Ctrl-C does.
        reader.shutdown()


def _is_up(client):
    try:
        return client.get("/ok").is_success
    except httpx2.TransportError:
        return False


def wait_until_saved(client, folder):
    """The server writes each file after three idle seconds, and not reliably when it is stopped."""
    [thread] = client.post("/threads/search", json={"limit": 1, "status": "idle"}).json()
    client.get(f"/threads/{thread['thread_id']}/state")
    client.post("/store/namespaces", json={})
    began = time.time()
    while True:
        files = [file for file in (folder / ".langgraph_api").iterdir() if file.stat().st_mtime > began]
        if len(files) == 3 and all(file.read_bytes().endswith(b"}") for file in files):
            return
        time.sleep(0.1)


def cases(folder):
    """The table of threads in cases.mjs."""
    script = 'console.log(JSON.stringify((await import("./cases.mjs")).threads))'
    return json.loads(subprocess.check_output(["node", "--input-type=module", "-e", script], cwd=folder))


def thread_id(name):
    """The server takes only UUIDs."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def leave_thread(client, name, graph, steps, metadata=None, configurable=None):
    """Make the calls that a case of cases.mjs makes before the import."""
    path = f"/threads/{thread_id(name)}"
    client.post(
        "/threads", json={"thread_id": thread_id(name), "metadata": metadata or {}}
    ).raise_for_status()
    for step in steps:
        if "update" in step:
            body = {"values": step["update"], **({"as_node": step["as"]} if "as" in step else {})}
            client.post(f"{path}/state", json=body).raise_for_status()
            continue
        body = {"assistant_id": graph, "config": {"configurable": configurable or {}}}
        if "answer" in step:
            tasks = client.get(f"{path}/state").json()["tasks"]
            asked = [each for task in tasks if task["result"] is None for each in task["interrupts"]]
            asked.sort(key=lambda each: json.dumps(each["value"]))
            answers = {asked[int(place)]["id"]: answer for place, answer in step["answer"].items()}
            body["command"] = {"resume": answers}
        elif "resume" in step:
            body["command"] = {"resume": step["resume"]}
        else:
            body["input"] = step["input"]
        if "durability" in step:
            body["durability"] = step["durability"]
        if "broken" in step:
            _break(client, step["broken"])
        client.post(f"{path}/runs/wait", json=body).raise_for_status()
        if "broken" in step:
            _break(client, [])


def _break(client, nodes):
    client.post("/runs/wait", json={"assistant_id": "breaker", "input": {"broken": nodes}}).raise_for_status()
