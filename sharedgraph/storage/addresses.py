"""The one place that spells and parses checkpoint ids, task keys and namespaces.

| Address | Example | Means |
|---|---|---|
| Task key | `.draft` | The node "draft", due by an edge |
| | `-3` | The fourth `Send` |
| | `.tools:0.2` | The third sub-task of the first round that `.tools` started |
| | the empty key | A pause at a breakpoint |
| | `+0` | The shared writes of an edit, while they wait for a store in another database |
| Task id | `18a3...f0.draft` | The checkpoint's id, and the task's key |
| Namespace | the empty name | The thread's own graph |
| | `draft:<task id>` | The first graph that this task called. The second has `|1` behind it |
| | `draft` | A subgraph that keeps its state between calls |

A subgraph's namespace follows that of the graph around it, after a `|`.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from time import gmtime, strftime

from sharedgraph.errors import CheckpointNotFoundError

BREAKPOINT_KEY = ""
CALLED_ROUND = "f"  # The round of the tasks of the functional API.
RESERVED_CHARACTERS = frozenset("|:")  # No node's name may have them.


@lru_cache(8)  # A snapshot names its checkpoint several times, and the next one names it as its parent.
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


def node_key(node: str) -> str:
    return "." + node


def send_key(index: int) -> str:
    return f"-{index}"


def send_index(key: str) -> int | None:
    """Which `Send` this task is for, or None if it is due by an edge."""
    return int(key[1:]) if key.startswith("-") else None


def task_name(key: str) -> str:
    """A task's key as people read it."""
    return key.removeprefix(".")


@lru_cache(256)
def task_path(key: str) -> tuple[str, str | int]:
    """The `path` that JS gives a task."""
    index = send_index(key)
    if index is None:
        return "__pregel_pull", task_name(key)
    return "__pregel_push", index


def pending_write_key(number: int) -> str:
    return f"+{number}"


def is_pending_write_key(key: str) -> bool:
    return key.startswith("+")


def round_key(parent_key: str, round: int | str) -> str:
    """What the keys of one round of sub-tasks begin with."""
    return f"{parent_key}:{round}"


def subtask_key(round_key: str, place: int, duplicate: int = 0) -> str:
    """`duplicate` makes room if an edit has left a row under the plain key."""
    key = f"{round_key}.{place}"
    return f"{key}-{duplicate}" if duplicate else key


def is_subtask_key(key: str) -> bool:
    return ":" in key


def round_of(subtask_key: str) -> str:
    return subtask_key.rpartition(".")[0]


def is_called_key(subtask_key: str) -> bool:
    """Whether this sub-task is a task of the functional API."""
    return round_of(subtask_key).endswith(f":{CALLED_ROUND}")


def node_task_of(key: str) -> str:
    """The key of the node's task that a sub-task is part of."""
    return key.partition(":")[0]


def enclosing_keys(key: str) -> list[str]:
    """The keys of the task and the sub-tasks that a sub-task is part of."""
    parts = key.split(":")
    return [":".join(parts[:count]) for count in range(1, len(parts))]


def task_id(origin: int, key: str) -> str:
    return checkpoint_text(origin) + key


def inner_ns(ns: str, part: str) -> str:
    return f"{ns}|{part}" if ns else part


def task_ns(ns: str, node: str, task_id: str) -> str:
    return inner_ns(ns, f"{node}:{task_id}")


def call_ns(task_ns: str, count: int) -> str:
    """The namespace of a task's call to a graph, after `count` earlier ones."""
    return f"{task_ns}|{count}" if count else task_ns


def ns_path(ns: str) -> tuple[str, ...]:
    return tuple(ns.split("|")) if ns else ()


def node_of(part: str) -> str:
    """The node that one part of a namespace's path names."""
    return part.partition(":")[0]


def lasting_ns(ns: str) -> str:
    """The one namespace for all the calls of a subgraph that keeps its state."""
    return "|".join(map(node_of, ns_path(ns)))


def is_lasting(ns: str) -> bool:
    """Whether this is the thread's own graph, or a subgraph that keeps its state."""
    return ":" not in ns


def is_inside(ns: str, outer: str) -> bool:
    return ns != outer and ns.startswith(inner_ns(outer, ""))


def gate_name(sources: Iterable[str], target: str) -> str:
    """The name of a join or, without sources, of the gate before a deferred node."""
    return f"{'+'.join(sources)}:{target}"


def gate_target(name: str) -> str:
    return name.rpartition(":")[2]


def gate_sources(name: str) -> str:
    """A gate's sources, for a message. It is empty for the gate before a deferred node."""
    return name.rpartition(":")[0]
