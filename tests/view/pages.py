"""Runs `sharedgraph view`, and reads what it wrote."""

import re
import sys
import types
from html import unescape
from pathlib import Path

from sharedgraph.cli import main


def view(*arguments):
    """The page that the command writes in the current folder."""
    assert main(["view", *map(str, arguments), "-o", "page.html"]) == 0
    return Path("page.html").read_text(encoding="utf-8")


def view_graph(graph, *arguments):
    module = types.ModuleType("viewed")
    module.graph = graph
    sys.modules["viewed"] = module
    try:
        return view("viewed:graph", *(arguments or ["t"]))
    finally:
        del sys.modules["viewed"]


def text_of(page, tag="main"):
    """What a reader sees in that element, without the steps' times."""
    inner = re.search(rf"<{tag}>(.*)</{tag}>", page, re.S)[1]
    text = unescape(re.sub(r"<[^>]*>", " ", inner))
    return " ".join(re.sub(r"\d\d:\d\d:\d\d\.\d+", "", text).split())
