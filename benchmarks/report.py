"""Turns measurements into Markdown tables and a chart, and writes those into the docs."""

import re
from math import log10
from statistics import geometric_mean
from typing import NamedTuple


class Sample(NamedTuple):
    cpu: float  # Milliseconds.
    elapsed: float
    megabytes: float


class Column(NamedTuple):
    """A column of ratios, each against the fastest of `peers`."""

    title: str
    peers: tuple[str, ...]
    clock: str = "cpu"


class Row(NamedTuple):
    name: str
    size: int
    unit: str
    results: dict[str, Sample]  # By library.

    @property
    def ours(self):
        return self.results["sharedgraph"]

    def ratio(self, column):
        """How many times longer the fastest of the column's peers took, if any ran."""
        times = [getattr(self.results[peer], column.clock) for peer in column.peers if peer in self.results]
        return min(times) / getattr(self.ours, column.clock) if times else None


class Results(NamedTuple):
    services: list[Row]
    overhead: list[Row]
    chats: list[list[Row]]  # For each saver, a turn on a short thread and on a long one.


_LEAST_RATIO = 5  # The target for each service.

LANGGRAPH = Column("LangGraph Python", ("langgraph",))
JS = Column("LangGraph.js", ("js",))
SERVICE_COLUMNS = [
    LANGGRAPH,
    Column("The same, by elapsed time", ("langgraph",), "elapsed"),
    Column("Pydantic AI", ("pydantic-ai",)),
    Column("OpenAI Agents SDK", ("openai-agents",)),
]
OVERHEAD_COLUMNS = [
    LANGGRAPH,
    JS,
    Column("Burr or pydantic-graph", ("burr", "pydantic-graph")),
    Column("DeltaChannel", ("delta",)),
]


def number(value):
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.2g}"


def times(ratio):
    return "" if ratio is None else f"{number(ratio)}x"


def _mean(rows, column):
    ratios = [ratio for row in rows if (ratio := row.ratio(column))]
    return times(geometric_mean(ratios)) if ratios else ""


def markdown(titles, lines, words):
    """A table whose first columns hold `words`, and the others numbers."""
    rule = ["---"] * words + ["--:"] * (len(titles) - words)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (titles, rule, *lines))


def _ratios(rows, columns):
    lines = []
    for row in rows:
        peaks = [row.results[lib].megabytes for lib in ("sharedgraph", "langgraph") if lib in row.results]
        ratios = [times(row.ratio(column)) for column in columns]
        memory = " / ".join(map(number, peaks))
        lines.append([row.name, f"{row.size:,} {row.unit}", number(row.ours.cpu), *ratios, memory])
    means = [_mean(rows, column) for column in columns]
    lines.append(["**Geometric mean**", "", "", *[mean and f"**{mean}**" for mean in means], ""])
    titles = [column.title for column in columns]
    return markdown(["Workload", "Size", "ms", *titles, "Peak MB: ours / LangGraph Python"], lines, 2)


def _growth(chats):
    lines = [
        [short.name, number(short.ours.cpu), number(long.ours.cpu), times(long.ours.cpu / short.ours.cpu)]
        for short, long in chats
    ]
    sizes = [f"ms at {row.size:,} {row.unit}" for row in chats[0]]
    return markdown(["Workload", *sizes, "Growth"], lines, 1)


def _floors(rows):
    lines = []
    for row in rows:
        floor = row.results["floor"].cpu
        most = times(row.results["langgraph"].cpu / floor)
        figures = number(floor), number(row.ours.cpu), times(row.ratio(LANGGRAPH)), most
        lines.append([row.name, f"{row.size:,} {row.unit}", *figures])
    return markdown(["Workload", "Size", "Floor, ms", "Ours, ms", "Our ratio", "The floor's ratio"], lines, 2)


def _targets(results):
    """Each target, and how the rows stand against it."""
    others = Column("", ("burr", "pydantic-graph", "pydantic-ai", "openai-agents"))
    lines = []
    for what, rows, column, target, on_each in (
        ("Services: 10x LangGraph Python on the mean", results.services, LANGGRAPH, 10, False),
        ("Services: 5x LangGraph Python on each", results.services, LANGGRAPH, _LEAST_RATIO, True),
        ("Overhead: 20x LangGraph Python on the mean", results.overhead, LANGGRAPH, 20, False),
        ("2x the fastest other Python peer on each", results.services + results.overhead, others, 2, True),
    ):
        ratios = [(row.name, ratio) for row in rows if (ratio := row.ratio(column))]
        if on_each:
            missed = [name for name, ratio in ratios if ratio < target]
            found = f"{len(ratios) - len(missed)} of {len(ratios)} rows"
            if missed:
                found += f". Not {', '.join(dict.fromkeys(missed))}"
        else:
            missed = geometric_mean([ratio for _, ratio in ratios]) < target
            found = _mean(rows, column)
        lines.append([what, "Missed" if missed else "Met", found])
    growth = max(long.ours.cpu / short.ours.cpu for short, long in results.chats)
    what = "A turn on a long chat costs at most twice one on a short chat"
    lines.append([what, "Missed" if growth > 2 else "Met", f"{times(growth)} at most"])
    return markdown(["Target", "Result", "Measured"], lines, 3)


def sections(results):
    """The text of each part of the docs that holds figures, by the name that marks it there."""
    texts = {}
    if results.services:
        texts["services"] = _ratios(results.services, SERVICE_COLUMNS)
    usual = _usual(results.services)
    measured = [row for row in results.services if {"floor", "langgraph"} <= row.results.keys()]
    if floored := [row for row in measured if row in usual or row.ratio(LANGGRAPH) < _LEAST_RATIO]:
        texts["floors"] = _floors(floored)
    if results.chats:
        texts["chats"] = _growth(results.chats)
    if results.overhead:
        texts["overhead"] = _ratios(results.overhead, OVERHEAD_COLUMNS)
    return texts


def write_sections(path, texts):
    """Put each text between its `<!-- name -->` and the next `<!-- end -->` in a page."""
    page = path.read_text(encoding="utf-8")
    for name, text in texts.items():
        page = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1\n{text}\n\n\2", page)
    path.write_text(page, encoding="utf-8")


def publish(results, root):
    """Write the figures into the docs, and draw the chart."""
    texts = sections(results)
    texts["targets"] = _targets(results)
    texts["headline"] = (
        f"On work shaped like a service's, LangGraph Python takes {_mean(results.services, LANGGRAPH)} "
        "as much CPU time.\n"
        f"On the runtime's overhead alone it takes {_mean(results.overhead, LANGGRAPH)}, "
        f"and LangGraph.js {_mean(results.overhead, JS)}."
    )
    for path in root / "README.md", root / "docs" / "performance.md":
        write_sections(path, texts)
    (root / "docs" / "speed.svg").write_text(svg_chart(results.services), encoding="utf-8")


def _usual(rows):
    first = {}
    for row in rows:
        first.setdefault(row.name, row)
    return list(first.values())


def svg_chart(rows):
    """Bars on a log scale: how many times faster than LangGraph Python, at each service's usual size."""
    rows = sorted(_usual(rows), key=lambda row: -row.ratio(LANGGRAPH))
    bottom, scale = 40 + 20 * len(rows), 410 / log10(max(100, rows[0].ratio(LANGGRAPH)))
    left = 232  # Room for the longest name.
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + 480}" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="24" font-weight="bold">Times less CPU than LangGraph Python (log scale)</text>',
    ]
    for mark in (1, 10, 20, 100):
        x = left + scale * log10(mark)
        parts.append(f'<path d="M{x:.0f} 36V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x:.0f}" y="{bottom + 16}" text-anchor="middle" fill="#555">{mark}x</text>')
    for index, row in enumerate(rows):
        y, width = 40 + 20 * index, max(1, scale * log10(row.ratio(LANGGRAPH)))
        parts.append(f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{row.name}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{width:.0f}" height="15" fill="#2b6cb0"/>')
        parts.append(f'<text x="{left + 6 + width:.0f}" y="{y + 12}">{times(row.ratio(LANGGRAPH))}</text>')
    return "\n".join([*parts, "</svg>\n"])
