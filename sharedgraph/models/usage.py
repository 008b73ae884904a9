"""Token counts, under LangChain's names."""

from collections.abc import Mapping
from typing import Any


def usage(input: int | None, output: int | None, **details: int | None) -> dict[str, Any]:
    """A reply's `usage_metadata`. `input` includes the tokens that came from a cache."""
    counts: dict[str, Any] = {"input_tokens": input or 0, "output_tokens": output or 0}
    counts["total_tokens"] = sum(counts.values())
    for name, count in details.items():
        if count:
            side = "output" if name == "reasoning" else "input"
            counts.setdefault(f"{side}_token_details", {})[name] = count
    return counts


def add_usage(first: Mapping[str, Any], second: Mapping[str, Any], times: int = 1) -> dict[str, Any]:
    """`first + second * times`, count by count."""
    total = dict(first)
    for name, value in second.items():
        if isinstance(value, Mapping):
            total[name] = add_usage(total.get(name) or {}, value, times)
        elif isinstance(value, (int, float)):
            total[name] = (total.get(name) or 0) + value * times
        else:
            total.setdefault(name, value)
    return total
