"""Spells and parses checkpoint ids, task keys and namespaces."""

import re
from functools import lru_cache
from time import gmtime, strftime

from sharedgraph.errors import CheckpointNotFoundError


def checkpoint_text(checkpoint: int) -> str:
    return checkpoint.to_bytes(8, "big").hex()


def checkpoint_time(checkpoint: int) -> str:
    """When it was made, as ISO text."""
    return f"{_second(checkpoint // 1_000_000_000)}.{str(checkpoint // 1000 % 1_000_000).zfill(6)}+00:00"


@lru_cache(1)  # Neighbours in a history mostly share their second.
def _second(seconds: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(seconds))


def checkpoint_number(text: object) -> int:
    if isinstance(text, str) and re.fullmatch("[0-7][0-9a-f]{15}", text):
        return int(text, 16)
    if isinstance(text, str) and re.fullmatch(
        r"[\da-f]{8}-[\da-f]{4}-6[\da-f]{3}-[\da-f]{4}-[\da-f]{12}", text
    ):
        # The id that LangGraph.js gave an imported checkpoint: a UUID that counts 100 ns ticks from 1582.
        # Steps within one tick differ in its clock sequence, which is the step, counted from -2.
        ticks = int(text[:8] + text[9:13] + text[15:18], 16) - 0x01B21DD213814000
        number = ticks * 100 + (int(text[19:23], 16) + 2) % 0x4000 % 100
        if 0 < number < 2**63:
            return number
    raise CheckpointNotFoundError(f"{text!r} is not a checkpoint id. Take one from get_state_history.")
