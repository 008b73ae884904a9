"""`debug=True`: prints what each node is given and what it returns."""

from collections.abc import Iterator
from contextlib import contextmanager

from sharedgraph.control import START
from sharedgraph.engine.context import without_secrets
from sharedgraph.engine.instruments import Instrument
from sharedgraph.engine.signals import Paused
from sharedgraph.engine.views import TaskView


class Printer(Instrument):
    """Writes two lines for each node's task to standard output."""

    @contextmanager
    def task(self, task: TaskView) -> Iterator[None]:
        if task.is_subtask or task.node.name == START:
            yield
            return
        callers = [run.caller.node.name for run in task.run.lineage() if run.caller]
        label = f"[{task.step}:{'|'.join([*reversed(callers), task.node.name])}]"
        print(f"{label} input {task.input()!r}")
        try:
            yield
        except Paused as pause:
            print(f"{label} paused {[each.value for each in pause.interrupts]!r}")
            raise
        except Exception as error:
            print(f"{label} raised {without_secrets(error)!r}")
            raise
        print(f"{label} update {dict(task.update())!r}")


PRINTER = Printer()
