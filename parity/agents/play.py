"""Builds a scenario's agent on sharedgraph, and makes its recorded calls. `play.mjs` is its twin."""

from typing_extensions import TypedDict

import sharedgraph as sg
from sharedgraph.porting.wording import in_common_words

_PLANNED = (RuntimeError, sg.ModelCallLimitExceededError, sg.ToolCallLimitExceededError, sg.PIIDetectionError)


class Total(TypedDict):
    value: float


class Refusal(TypedDict):
    why: str


class Counts(TypedDict):
    _turns: int
    seen: int


class Counter(sg.AgentMiddleware):
    state_schema = Counts

    def before_agent(self, state, runtime):
        return {"_turns": state.get("_turns", 0) + 1}

    def wrap_model_call(self, request, handler):
        handler(request)
        return sg.Command(update={"seen": len(request.messages)})


def brief(message):
    return {
        "type": message.type,
        "text": message.text,
        "name": message.name,
        "calls": [[call["name"], call["args"], call["id"]] for call in getattr(message, "tool_calls", ())],
        "answers": getattr(message, "tool_call_id", None),
    }


class Scripted(sg.ChatModel):
    """Gives the scenario's replies in turn. All of a scenario's models share one `world`."""

    def __init__(self, world, role):
        self.world = world
        self.role = role

    def generate(self, call):
        world = self.world
        tools = [] if self.role == "selector" else [tool["name"] for tool in call.tools]
        world.prompts.append({"role": self.role, "messages": list(map(brief, call.messages)), "tools": tools})
        if self.role == "writer":
            return "In short."
        if self.role == "selector":
            return sg.AIMessage(
                tool_calls=[{"name": call.tools[0]["name"], "args": {"tools": ["pay", "add"]}}]
            )
        turn = world.turn
        world.turn += 1
        reply = world.replies[turn] if turn < len(world.replies) else "done"
        if isinstance(reply, dict):
            raise RuntimeError(reply["error"])
        if isinstance(reply, str):
            return reply
        calls = [{"name": name, "args": args, "id": f"c{turn}_{i}"} for i, (name, args) in enumerate(reply)]
        return sg.AIMessage(tool_calls=calls)


class World:
    """One scenario's agent, and what its models and tools have seen."""

    def __init__(self, scenario, checkpointer=None):
        self.replies = scenario["replies"]
        self.ignore = scenario.get("ignore", ())
        self.turn = 0
        self.prompts = []
        self.ran = []
        self.config = {
            "configurable": {"thread_id": scenario["id"]},
            "recursion_limit": scenario.get("limit", 200),
        }
        self.agent = self._build(scenario, checkpointer or sg.MemorySaver())

    def _tools(self):
        def add(a: float, b: float):
            self.ran.append("add")
            return f"Sum: {a + b:g}"

        def pay(to: str):
            self.ran.append("pay")
            return f"Paid {to}."

        def quote():
            self.ran.append("quote")
            return "30 euros"

        def fail():
            self.ran.append("fail")
            raise RuntimeError("Out of order.")

        def file(runtime: sg.ToolRuntime):
            self.ran.append("file")
            return sg.Command(update={"messages": [sg.ToolMessage("Filed.", runtime.tool_call_id)]})

        return [
            sg.tool(each, description=f"The {each.__name__} tool.", return_direct=each is quote)
            for each in (add, pay, quote, fail, file)
        ]

    def _middleware(self, kind, options):
        makers = {
            "approval": sg.HumanInTheLoopMiddleware,
            "model_limit": sg.ModelCallLimitMiddleware,
            "tool_limit": sg.ToolCallLimitMiddleware,
            "model_retry": lambda **given: sg.ModelRetryMiddleware(initial_delay=0, **given),
            "tool_retry": lambda **given: sg.ToolRetryMiddleware(initial_delay=0, **given),
            "fallback": lambda: sg.ModelFallbackMiddleware(Scripted(self, "spare")),
            "summary": lambda **given: sg.SummarizationMiddleware(Scripted(self, "writer"), **given),
            "editing": lambda **given: sg.ContextEditingMiddleware(edits=[sg.ClearToolUsesEdit(**given)]),
            "pii": lambda kind, **given: sg.PIIMiddleware(kind, **given),
            "todos": sg.TodoListMiddleware,
            "selector": lambda **given: sg.LLMToolSelectorMiddleware(
                model=Scripted(self, "selector"), **given
            ),
            "caching": lambda: sg.AnthropicPromptCachingMiddleware(unsupported_model_behavior="ignore"),
            "counter": Counter,
        }
        return makers[kind](**options)

    def _build(self, scenario, checkpointer):
        model = Scripted(self, "main")
        options = {"name": scenario.get("name"), "checkpointer": checkpointer}
        if scenario.get("react"):
            if scenario.get("hooks"):
                options["pre_model_hook"] = lambda state: {"llm_input_messages": state["messages"][:1]}
                options["post_model_hook"] = lambda state: {}
            version = scenario.get("version", "v1")
            return sg.create_react_agent(
                model, self._tools(), prompt=scenario.get("prompt"), version=version, **options
            )
        if shapes := [{"Total": Total, "Refusal": Refusal}[name] for name in scenario.get("answer", ())]:
            options["response_format"] = sg.ProviderStrategy(shapes[0]) if scenario.get("native") else shapes
        middleware = [self._middleware(*each) for each in scenario["middleware"]]
        return sg.create_agent(
            model, self._tools(), system_prompt=scenario.get("prompt"), middleware=middleware, **options
        )

    def _open(self):
        interrupts = self.agent.get_state(self.config).interrupts
        return sorted(interrupts, key=lambda each: each.value.get("tool_call_id", ""))

    def call(self, recorded, stream):
        """Make a recorded call through `stream(input, config)`, and return what it did."""
        self.turn = recorded["turn"]
        self.prompts = []
        self.ran = []
        if "text" in recorded:
            input = {"messages": recorded["text"]}
        else:
            answers = zip(self._open(), recorded["answers"], strict=True)
            input = sg.Command(resume={each.id: answer for each, answer in answers})
        seen = {"nodes": [], "failed": False, "answer": None}
        try:
            for chunk in stream(input, self.config):
                seen["nodes"] += [name for name in chunk if not name.startswith("__")]
                if isinstance(update := chunk.get("model"), dict):
                    seen["answer"] = update.get("structured_response") or seen["answer"]
        except _PLANNED:
            seen["failed"] = True
        keys = dict(self.agent.get_state(self.config).values)
        seen["messages"] = list(map(brief, keys.pop("messages")))
        seen["keys"] = {
            name: value
            for name, value in keys.items()
            if name not in ("structured_response", "llm_input_messages")
        }
        interrupts = [each.value for each in self._open()]
        return {**seen, "interrupts": interrupts, "prompts": self.prompts, "ran": sorted(self.ran)}


def comparable(seen, ignore=()):
    """What a call did, without each side's own wording and its name for the model's node."""
    seen = _reworded({key: value for key, value in seen.items() if key not in ignore})
    nodes = ["model" if name == "model_request" else name for name in seen.get("nodes", ())]
    # What a failed call had streamed may be lost, in JS and in a test that collects a stream.
    return {**seen, "nodes": None if seen["failed"] else nodes}


def _reworded(value):
    if isinstance(value, dict):
        return {key: _reworded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_reworded, value))
    return in_common_words(value) if isinstance(value, str) else value
