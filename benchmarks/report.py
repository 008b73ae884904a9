"""Turns measurements into a Markdown table and a chart."""

from math import log10
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.workloads import WORKLOADS

OTHERS = ("burr", "pydantic-graph")


class Row(NamedTuple):
    name: str
    size: int
    results: dict[str, tuple[float, float]]  # Milliseconds and peak megabytes, by library.

    def ratio(self, *peers):
        """How many times longer the fastest of these peers took, if any ran."""
        times = [self.results[peer][0] for peer in peers if peer in self.results]
        return min(times) / self.results["sharedgraph"][0] if times else None


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 10 else f"{value:.0f}"


def _times(ratio):
    return "" if ratio is None else f"{_number(ratio)}x"


def table(rows):
    columns = [("langgraph",), ("js",), OTHERS, ("delta",)]
    lines = [
        "| Workload | Size | ms | LangGraph Python | LangGraph.js | "
        "Burr or pydantic-graph | DeltaChannel | Peak MB: ours / LangGraph Python |",
        "|---|---|--:|--:|--:|--:|--:|--:|",
    ]
    for row in rows:
        memory = " / ".join(
            _number(row.results[lib][1]) for lib in ("sharedgraph", "langgraph") if lib in row.results
        )
        cells = [row.name, f"{row.size:,} {WORKLOADS[row.name][2]}", _number(row.results["sharedgraph"][0])]
        lines.append(f"| {' | '.join([*cells, *[_times(row.ratio(*peers)) for peers in columns], memory])} |")
    ratios = [[ratio for row in rows if (ratio := row.ratio(*peers))] for peers in columns]
    means = " | ".join(f"**{_times(geometric_mean(each))}**" if each else "" for each in ratios)
    return "\n".join([*lines, f"| **Geometric mean** | | | {means} | |"])


def _usual(rows):
    first = {}
    for row in rows:
        first.setdefault(row.name, row)
    return sorted(
        [row for row in first.values() if row.ratio("langgraph")], key=lambda row: -row.ratio("langgraph")
    )


def text_chart(rows):
    return "\n".join(
        f"{row.name:>24} {'#' * round(20 * log10(row.ratio('langgraph')))} {_times(row.ratio('langgraph'))}"
        for row in _usual(rows)
    )


def svg_chart(rows):
    """Bars on a log scale: how many times faster than LangGraph Python, at each workload's usual size."""
    rows = _usual(rows)
    bottom, scale = 40 + 20 * len(rows), 430 / log10(max(100, rows[0].ratio("langgraph")))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="180" y="24" font-weight="bold">Times faster than LangGraph Python (log scale)</text>',
    ]
    for mark in (1, 10, 20, 100):
        x = 180 + scale * log10(mark)
        parts.append(f'<path d="M{x:.0f} 36V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x:.0f}" y="{bottom + 16}" text-anchor="middle" fill="#555">{mark}x</text>')
    for index, row in enumerate(rows):
        y, width = 40 + 20 * index, max(1, scale * log10(row.ratio("langgraph")))
        parts.append(f'<text x="172" y="{y + 12}" text-anchor="end">{row.name}</text>')
        parts.append(f'<rect x="180" y="{y}" width="{width:.0f}" height="15" fill="#2b6cb0"/>')
        parts.append(f'<text x="{186 + width:.0f}" y="{y + 12}">{_times(row.ratio("langgraph"))}</text>')
    return "\n".join([*parts, "</svg>\n"])
