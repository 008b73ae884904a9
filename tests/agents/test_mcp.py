"""`mcp_tools` against a real MCP server, over stdio and HTTP."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from mcp import Client

from sharedgraph import ConfigError, MemorySaver, ToolServerError, amcp_tools, create_agent, mcp_tools
from tests.agents.support import HI, calling, results
from tests.models.wire import MODELS, Reply, Server
from tests.support import thread

COMMAND = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
ORDER = ("total", {"lines": [{"item": "kettle", "count": 2}]})


@contextmanager
def serving(listener):
    with subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()]) as process:
        try:
            yield url_of(listener)
        finally:
            process.kill()


def url_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener, serving(listener) as url:
        yield url


@pytest.fixture(scope="module", params=["stdio", "http"])
def tools(request, url):
    if request.param == "stdio":
        opened = mcp_tools(COMMAND, env={"shop": "north"})
    else:
        opened = mcp_tools(url, headers={"shop": "north"})
    with opened:
        yield opened


def use(tools, tool_name, **args):
    [tool] = [each for each in tools if each.name == tool_name]
    return tool.invoke(args)


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def test_an_agent_gets_text_images_and_errors(tools, through):
    model = calling(ORDER, ("photo", {}), (tools[2].name, {}), ("total", {"lines": 3}))
    state = through(create_agent(model, tools, checkpointer=MemorySaver())).invoke(HI, thread())
    total, photo, refund, misfit = state["messages"][2:-1]
    assert (total.content, total.artifact) == ("60", {"structured_content": {"result": 60}})
    assert photo.content[:2] == [
        {"type": "text", "text": "The kettle."},
        {"type": "image", "base64": "iVBORw==", "mime_type": "image/png"},
    ]
    assert "audio" in photo.content[2]["text"] and photo.artifact["blocks"][0]["data"] == "AAAA"
    assert refund.status == misfit.status == "error"
    assert "The till is locked." in refund.text and "lines" in misfit.text
    shown = model.calls[0].tools
    assert (shown[0]["description"], shown[0]["parameters"]["required"]) == ("Price an order.", ["lines"])
    assert shown[2]["name"].startswith("till_refund_")


@pytest.mark.parametrize("kind", MODELS)
def test_each_provider_takes_the_tools_and_their_results(url, kind, through):
    with Server() as provider, mcp_tools(url) as tools:
        asked = [("total", json.dumps(ORDER[1])), ("photo", "{}"), (tools[2].name, "{}")]
        provider.replies = [Reply(calls=asked), Reply("Done.")]
        state = through(create_agent(provider.model(kind), tools)).invoke(HI)
    assert (results(state)[0], state["messages"][-1].text) == ("60", "Done.")
    sent = json.dumps(provider.bodies[1])
    assert "The till is locked." in sent and "iVBORw==" in sent


def test_the_server_gets_its_settings_and_not_the_programs(tools):
    assert use(tools, "setting", name="shop") == "north"
    if use(tools, "setting", name="host") == "unset":
        assert use(tools, "setting", name="PYTEST_VERSION") == "unset"


def test_a_failure_can_be_raised_instead(tools):
    with pytest.raises(ToolServerError, match="The till is locked"):
        create_agent(calling((tools[2].name, {})), tools, handle_tool_errors=False).invoke(HI)


def test_cancelling_a_run_cancels_its_calls_on_the_server(tools):
    async def main():
        run = asyncio.create_task(create_agent(calling(("hang", {}), ("hang", {})), tools).ainvoke(HI))
        await asyncio.to_thread(use, tools, "until_waiting", count=2)
        run.cancel()
        await asyncio.wait([run])

    asyncio.run(main())
    assert use(tools, "until_waiting", count=0) == "ok"


def test_a_slow_call_times_out_and_the_agent_goes_on(url, through):
    with mcp_tools(url, timeout=0.1, prefix="shop_") as tools:
        state = through(create_agent(calling(("shop_hang", {})), tools)).invoke(HI)
    assert (
        "timed out. The call may have taken effect" in results(state)[0]
        and state["messages"][-1].text == "done"
    )


def test_a_server_that_died_is_started_again_and_closing_stops_it():
    threads = set(threading.enumerate())
    with ThreadPoolExecutor() as pool, mcp_tools(COMMAND) as tools:
        first = use(tools, "pid")
        with pytest.raises(ToolServerError, match="closed"):
            use(tools, "crash")
        second = use(tools, "pid")
        assert first != second and is_running(second)
        unfinished = pool.submit(use, tools, "hang")
        use(tools, "until_waiting", count=1)
    assert isinstance(unfinished.exception(), ToolServerError)
    assert not is_running(first) and not is_running(second)
    assert "sharedgraph-mcp" not in [each.name for each in set(threading.enumerate()) - threads]
    with pytest.raises(ConfigError, match="was closed"):
        create_agent(calling(ORDER), tools).invoke(HI)


def test_an_http_server_may_restart_and_forget_its_sessions():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with serving(listener) as url:
            modern = mcp_tools(url)
            with_sessions = mcp_tools(lambda: Client(url, mode="legacy"))
            first = use(with_sessions, "pid")
        with serving(listener), modern, with_sessions:
            assert use(modern, "pid") == use(with_sessions, "pid") != first


FORKS_AND_EXITS = """
import os, sys
from sharedgraph import mcp_tools
[pid] = [tool for tool in mcp_tools(sys.argv[1:]) if tool.name == "pid"]
if os.fork():
    os.wait()
print(pid())
"""


def test_a_forked_worker_has_its_own_server_and_exiting_stops_both():
    output = subprocess.check_output(
        [sys.executable, "-c", FORKS_AND_EXITS, *COMMAND], text=True, timeout=120
    )
    assert len(set(output.split())) == 2 and not any(map(is_running, output.split()))


def test_async_code_can_open_and_close_it(url):
    async def main():
        async with await amcp_tools(url) as tools:
            return await create_agent(calling(ORDER), tools).ainvoke(HI)

    assert results(asyncio.run(main())) == ["60"]


@pytest.mark.parametrize(
    ("command", "error"),
    [
        (["./no-such-server"], "No such file"),
        ([sys.executable, "-c", "pass"], "closed"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], "did not answer in 1 seconds"),
    ],
)
def test_a_server_that_does_not_start_is_named(command, error):
    with pytest.raises(ToolServerError, match=error) as raised:
        mcp_tools(command, connect_timeout=1 if "answer" in error else 60)
    assert command[0] in str(raised.value)


def test_an_error_does_not_quote_a_key(url):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in url_of(unused), url + "/wrong":
            with pytest.raises(ToolServerError, match=r"127\.0\.0\.1") as raised:
                mcp_tools(address + "?key=hunter2", headers={"Authorization": "Bearer hunter2"})
            assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("server", "options", "error"),
    [("python server.py", {}, "as a list"), ([], {}, "as a list"), (COMMAND, {"headers": {}}, '"headers"')],
)
def test_a_wrong_address_is_refused(server, options, error):
    with pytest.raises(ConfigError, match=error):
        mcp_tools(server, **options)
