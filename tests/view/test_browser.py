"""The pages in Chromium."""

from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from sharedgraph import END, START, AIMessage, MemorySaver, MemoryStore, MessagesState, StateGraph
from tests.support import service, thread
from tests.view import hostile, travel
from tests.view.pages import view, view_graph


@pytest.fixture(scope="module")
def browser():
    program = service("SHAREDGRAPH_TEST_CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser):
    """Opens `page.html`. It must ask for nothing else, complain of nothing, and fit the window."""
    context = browser.new_context(offline=True)
    address = Path("page.html").absolute().as_uri()
    unexpected = []

    def open_page(width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("request", lambda request: request.url == address or unexpected.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: unexpected.append(str(happened)))
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        return page

    yield open_page
    context.close()
    assert unexpected == []


def titles(page):
    return page.locator(".step:visible > .head h3").all_text_contents()


def test_a_click_on_a_node_lists_its_steps(open_page):
    view_graph(travel.talk(MemorySaver(), MemoryStore())[0], "trip")
    page = open_page()
    page.locator(".box", has_text="assistant").click()
    assert titles(page) == ["assistant", "assistant"]
    page.locator(".box", has_text="approve").click()
    assert titles(page) == ["book", "approve"]
    page.get_by_text("Show all").click()
    assert len(titles(page)) == 7
    page.locator("h3", has_text="tools").hover()
    assert page.locator(".pointed").text_content().strip() == "tools"


@pytest.mark.parametrize("width", [1280, 360])
def test_users_text_stays_text(open_page, width):
    view_graph(hostile.make()[0], hostile.MARKUP)
    page = open_page(width)
    assert page.locator("img, #x").count() == 0
    assert page.locator("script").count() == 1
    assert page.title().startswith(f"thread {hostile.MARKUP}")
    assert titles(page)[1] == hostile.MARKUP
    assert page.locator(".human p").first.text_content() == hostile.MARKUP
    assert page.locator(".entries dt").text_content() == hostile.MARKUP
    assert page.locator(".notice.paused bdi").text_content() == hostile.MARKUP
    assert page.locator(".notice.failed pre").text_content() == f"ValueError: {hostile.MARKUP}"


def test_users_text_stays_text_in_a_notebook(open_page):
    graph, config = hostile.make()
    html = graph.get_state(config, subgraphs=True)._repr_mimebundle_()["text/html"]
    Path("page.html").write_text(html, encoding="utf-8")
    page = open_page()
    assert page.locator("img, #x, script").count() == 0
    assert page.locator(".human p").first.text_content() == hostile.MARKUP


def test_a_long_thread_lays_out_only_what_is_in_sight(open_page):
    builder = StateGraph(MessagesState).add_edge(START, "talk")
    builder.add_node("talk", lambda state: {"messages": AIMessage(f"Reply {len(state['messages'])}.")})
    builder.add_conditional_edges("talk", lambda state: "talk" if len(state["messages"]) < 2000 else END)
    graph = builder.compile(MemorySaver())
    graph.invoke({"messages": []}, thread(), recursion_limit=2100)
    assert len(view_graph(graph)) < 1_200_000
    page = open_page()
    is_laid_out = (
        "[...document.querySelectorAll('.ai p')].at(-1).checkVisibility({contentVisibilityAuto: true})"
    )
    assert not page.evaluate(is_laid_out)
    page.get_by_text("Go to the last").click()
    while not page.evaluate(is_laid_out):
        page.wait_for_timeout(20)


@pytest.mark.parametrize("width", [1280, 360])
def test_a_replay_has_its_sides_next_to_each_other(open_page, width):
    trace = Path(__file__).parents[2] / "parity" / "apps" / "research" / "trace.jsonl"
    view("parity.apps.research.port:graph", "--replay", trace)
    page = open_page(width)
    page.locator("summary").first.click()
    js, python = [side.bounding_box() for side in page.locator(".sides").first.locator("> div").all()]
    assert js["y"] == python["y"]
    assert js["x"] + js["width"] < python["x"]
