"""A type checker accepts an agent as the manual writes it, and catches the usual slips."""

import subprocess
import sys

PROGRAM = """
from collections.abc import Callable
from typing import Any

from sharedgraph import *

Handler = Callable[[ModelRequest], AIMessage]

class Turns(AgentState):
    turns: int

class Counts(AgentMiddleware[Turns]):
    def before_model(self, state: Turns, runtime: Runtime[Any]) -> dict[str, int]:
        return {"turns": state["turns"] + 1}

    def wrap_model_call(self, request: ModelRequest, handler: Handler) -> AIMessage:
        return handler(request.override(system_prompt="Be brief."))

@after_model(can_jump_to=["end"])
async def stop(state: Turns, runtime: Runtime[Any]) -> None: ...

approval = HumanInTheLoopMiddleware({"pay": True, "ship": {"allowed_decisions": ["approve"]}})
summary = SummarizationMiddleware("gpt-6", trigger=[("tokens", 4000), {"messages": 50}])
create_agent("gpt-6", middleware=[Counts(), stop, approval, summary, ModelRetryMiddleware(max_retries=1)])

create_agent("gpt-6", checkpointr=MemorySaver())  # wrong
create_react_agent("gpt-6", [], promt="Be brief.")  # wrong
AgentMiddleware(before_modle=lambda state, runtime: None)  # wrong
before_model(can_jump_to=["exit"])  # wrong
tool(return_directly=True)  # wrong

class Slips(AgentMiddleware):
    def after_model(self, state: Any) -> None: ...  # wrong

    def wrap_model_call(self, request: ModelRequest, handler: Handler) -> AIMessage:
        return handler(request.override(mesages=[]))  # wrong
"""


def test_mypy_reports_the_wrong_lines_and_no_others(tmp_path, request):
    (tmp_path / "app.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", str(tmp_path / "app.py")]
    report = subprocess.run(command, capture_output=True, text=True, cwd=request.config.rootpath).stdout
    reported = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert reported == wrong, report
