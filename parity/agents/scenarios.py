"""The scenarios: an app for each feature, and seeded mixtures of the built-in middleware.

A reply is text, a list of calls, or an error. Options have Python's names. No scenario enters one of the
cases in which sharedgraph departs from JS; tests/agents has those.
"""

from random import Random

ADD = ["add", {"a": 1, "b": 2}]
PAY = ["pay", {"to": "bo@shop.org"}]
PAY_MANY = ["pay", {"to": "bo, " * 100}]
QUOTE = ["quote", {}]
FAIL = ["fail", {}]
FILE = ["file", {}]
PLAN = ["write_todos", {"todos": [{"content": "Pay", "status": "in_progress"}]}]
TOTAL = ["Total", {"value": 3}]
DOWN = {"error": "Down."}
APPROVAL = ["approval", {"interrupt_on": {"pay": True, "add": False}}]
PER_CALL = ["approval", {"interrupt_on": {"pay": True}, "interrupt_mode": "per_call"}]
SUMMARY = ["summary", {"trigger": {"messages": 5}, "keep": {"messages": 2}}]
EDITING = ["editing", {"trigger": {"tokens": 20}, "keep": {"messages": 1}}]
SPARING = ["editing", {"trigger": {"tokens": 700}, "keep": {"messages": 1}, "clear_tool_inputs": True}]
DECISIONS = ["edit", "reject", "approve", "respond"]
PERSONAL = "I am ann@shop.org at 10.0.0.1 (00:1b:44:11:3a:b7), card 4111 1111 1111 1111, see https://a.org/b"


def app(replies, *middleware, inputs=("hi", "again"), decisions=DECISIONS, **options):
    return {"replies": replies, "middleware": middleware, "inputs": inputs, "decisions": decisions, **options}


def hiding(strategy, **options):
    kinds = ("email", "ip", "mac_address", "credit_card", "url")
    return [["pii", {"kind": kind, "strategy": strategy, **options}] for kind in kinds]


APPS = {
    "plain": app([[ADD, FILE, FAIL], "ok", [QUOTE, ADD], [QUOTE]], prompt="Be brief."),
    "direct-last": app([[ADD, QUOTE], "ok"], ignore=["nodes"]),  # JS runs the model's node once more, idly.
    "named": app([[ADD]], name="clerk"),
    "own-hooks": app([[ADD]], ["counter", {}]),
    "steps": app([[ADD]] * 9, ["model_limit", {"run_limit": 50}], limit=10, inputs=["hi"]),
    "answer": app([[ADD], [TOTAL], [TOTAL]], answer=["Total"]),
    "union": app([[["Refusal", {"why": "no"}]], [TOTAL]], answer=["Total", "Refusal"]),
    "native": app([[ADD], '{"value": 3}', '{"value": 4}'], answer=["Total"], native=True),
    "react": app([[ADD, FAIL], "ok", [QUOTE, ADD]], react=True, prompt="Be brief."),
    "react-hooks": app([[ADD, PAY]], react=True, hooks=True, version="v2", name="clerk"),
    "approval": app([[PAY, ADD, PAY], [PAY], [PAY], "ok"], APPROVAL),
    "per-call": app([[PAY, PAY], [PAY], [PAY], "ok"], PER_CALL),
    "model-limit": app([[ADD], "ok", [ADD]], ["model_limit", {"thread_limit": 3}]),
    "tool-limit": app([[ADD, PAY, ADD], [ADD], [PAY]], ["tool_limit", {"tool_name": "add", "run_limit": 1}]),
    "tool-limit-end": app([[ADD], [ADD]], ["tool_limit", {"thread_limit": 1, "exit_behavior": "end"}]),
    "retries": app([DOWN, [FAIL], DOWN, DOWN], ["model_retry", {"max_retries": 1}], ["tool_retry", {}]),
    "fallback": app([DOWN, [ADD], "ok"], ["fallback", {}], ["caching", {}]),
    "summary": app([[ADD, PAY], [ADD], "ok", [ADD]], SUMMARY),
    # JS shows the writer only the last 4,000 tokens.
    "summary-long": app([[ADD], "ok"], SUMMARY, inputs=["A line.\n" * 3000, "again"], ignore=["prompts"]),
    "summary-tokens": app([[ADD]] * 4, ["summary", {"trigger": {"tokens": 50}, "keep": {"tokens": 30}}]),
    # JS also clears the results in the state, which loses them.
    "editing": app([[ADD, PAY], [ADD]], EDITING, inputs=["hi"], ignore=["messages"]),
    # What has been cleared no longer counts, so the trigger is met only now and then.
    "editing-long": app([[PAY_MANY]] * 8, SPARING, inputs=["hi"], ignore=["messages"]),
    "redact": app([[PAY]], *hiding("redact", apply_to_tool_results=True), inputs=[PERSONAL]),
    "mask": app([PERSONAL], *hiding("mask", apply_to_output=True), inputs=[PERSONAL]),
    "hash": app([], *hiding("hash"), inputs=[PERSONAL]),
    "block": app([], *hiding("block"), inputs=[PERSONAL]),
    "todos": app([[PLAN, ADD]], ["todos", {}], prompt="Be brief."),
    "todos-alone": app([[PLAN]], ["todos", {}]),
    "selector": app([[PAY]], ["selector", {"max_tools": 1, "always_include": ["file"]}]),
    "help-desk": app(
        [[PLAN], [PAY, ADD], [PAY], "ok", [PAY]],
        APPROVAL,
        ["pii", {"kind": "email"}],
        SUMMARY,
        ["todos", {}],
        ["model_limit", {"thread_limit": 20}],
        ["tool_limit", {"run_limit": 20}],
        inputs=[PERSONAL, "again"],
    ),
}


def mixture(seed):
    random = Random(seed)
    options = [
        APPROVAL,
        ["model_limit", {"thread_limit": random.randint(2, 6)}],
        ["tool_limit", {"tool_name": "add", "thread_limit": random.randint(1, 4)}],
        ["tool_limit", {"run_limit": random.randint(2, 6), "exit_behavior": "continue"}],
        [
            "summary",
            {"trigger": {"messages": random.randint(4, 8)}, "keep": {"messages": random.randint(1, 3)}},
        ],
        ["pii", {"kind": "email", "strategy": random.choice(["redact", "mask", "hash"])}],
        ["model_retry", {}],
        ["tool_retry", {}],
        ["todos", {}],
        ["counter", {}],
    ]
    middleware = random.sample(options, random.randint(1, 4))
    # Where two of these refuse one call, JS gives it two results.
    refusing = [each for each in middleware if each[0] in ("approval", "tool_limit")]
    middleware = [each for each in middleware if each not in refusing[1:]]
    if "model_limit" in dict(middleware):
        # After a run that this limit has ended, JS carries the other's run count into the next.
        middleware = [each for each in middleware if "run_limit" not in each[1]]
    replies = [
        random.choices([ADD, PAY, FILE], k=random.randint(1, 3)) if random.random() < 0.7 else "ok"
        for _ in range(6)
    ]
    return app(replies, *middleware, inputs=[PERSONAL, "again"], decisions=random.sample(DECISIONS, 3))


def all_scenarios():
    mixtures = {f"mix-{seed}": mixture(seed) for seed in range(120)}
    return [{"id": id, **scenario} for id, scenario in {**APPS, **mixtures}.items()]
