"""`TodoListMiddleware`: a plan that the model keeps in the state."""

from typing import Annotated, Any, Literal

from typing_extensions import TypedDict

from sharedgraph.agents.injection import InjectedToolCallId
from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.agents.middleware.decorators import hook_config
from sharedgraph.agents.middleware.hooks import Handler, native
from sharedgraph.agents.middleware.requests import ModelRequest
from sharedgraph.agents.tool_node import conversation_in, latest_turn, open_calls
from sharedgraph.agents.tools import tool
from sharedgraph.concurrency.host import Host
from sharedgraph.control import Command
from sharedgraph.messages import SystemMessage, ToolMessage
from sharedgraph.models.schemas import json_text
from sharedgraph.state.annotation import Annotation, Root

TODO_PROMPT = """\
For a task of several steps, keep a plan with the `write_todos` tool, and bring it up to date after each \
step. Do a short task without one. Call that tool at most once in a reply. The plan is not your answer: \
when the work is done, give the user the result in a message of its own."""
TODO_DESCRIPTION = """\
Replace your to-do list with a new one, so send every item each time. Mark an item "in_progress" before \
you start on it, and "completed" only when it has fully succeeded. Add items as you find more to do, and \
drop those that no longer matter."""
TODO_REFUSAL = "Error: call `write_todos` once in a reply, with the whole list."


class Todo(TypedDict):
    content: Annotated[str, "Content of the todo item"]
    status: Annotated[Literal["pending", "in_progress", "completed"], "Status of the todo"]


def write_todos(
    todos: Annotated[list[Todo], "List of todo items to update"], call_id: Annotated[str, InjectedToolCallId]
) -> Command[Any]:
    result = ToolMessage(f"Updated todo list to {json_text(todos)}", call_id, name="write_todos")
    return Command(update={"todos": todos, "messages": [result]})


class TodoListMiddleware(AgentMiddleware):
    """Gives the model the tool `write_todos`, which sets the state's `todos`, and tells it how to plan."""

    name = "todoListMiddleware"
    state_schema = Root({"todos": Annotation(default=list)})

    def __init__(self, *, system_prompt: str = TODO_PROMPT, tool_description: str = TODO_DESCRIPTION) -> None:
        self._addition = f"\n\n{system_prompt}"
        self.tools = [tool(write_todos, description=tool_description)]

    @native
    async def wrap_model_call(self, host: Host, request: ModelRequest, handler: Handler) -> Any:
        prompt = request.system_message or SystemMessage("")
        content = prompt.content
        if isinstance(content, str):
            content = content + self._addition
        else:
            content = [*content, {"type": "text", "text": self._addition}]
        longer = prompt.model_copy(update={"content": content})
        return await handler(host, request.override(system_prompt=longer))

    @native
    @hook_config(can_jump_to=[])
    async def after_model(self, host: Host, state: Any) -> Any:
        """Each call replaces the whole list, so two in one reply are both refused."""
        reply, results = latest_turn(conversation_in(state))
        calls = (
            [call for call in open_calls(reply, results) if call["name"] == "write_todos"] if reply else []
        )
        if len(calls) < 2:
            return None
        refusals = [
            ToolMessage(TODO_REFUSAL, call["id"], name=call["name"], status="error") for call in calls
        ]
        return {"messages": refusals}
