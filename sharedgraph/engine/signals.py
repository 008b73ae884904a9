"""What unwinds a node that has not failed. Neither is an `Exception`, so a node's handlers let them pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sharedgraph.control import Command, Interrupt
from sharedgraph.storage.deltas import Ref


class OpenInterrupt(NamedTuple):
    """An interrupt that waits for its answer, with its value encoded."""

    interrupt: Interrupt
    ref: Ref


class Paused(BaseException):
    """A task has to wait, for the answers to these interrupts or at a subgraph's breakpoint.

    `own` is the id of the one that the task raised itself, rather than its subgraphs or sub-tasks.
    """

    def __init__(self, open: Sequence[OpenInterrupt] = (), own: str | None = None) -> None:
        self.open = open
        self.own = own

    @property
    def interrupts(self) -> list[Interrupt]:
        return [each.interrupt for each in self.open]

    def refs(self) -> tuple[tuple[str, Ref], ...]:
        """The interrupts as a row holds them."""
        return tuple([(interrupt.id, ref) for interrupt, ref in self.open])


class HandedUp(list[Command[Any]]):
    """The commands of a `Handoff`, as the result of the function that called the graph."""


class Handoff(BaseException):
    """A subgraph's node has returned commands for the graph around it."""

    def __init__(self, commands: list[Command[Any]]) -> None:
        self.commands = commands
