"""What providers refuse: a request that does not fit their SDK's types, or breaks a rule of their docs.

The model's name picks the provider. Any other name, such as "m", is a lenient local server.
"""

import hashlib
import json
import os
import re
from copy import deepcopy

from tests.models.sdk_types import misfit

# The lowest SDKs that we allow do not describe today's requests and replies.
CHECK_TYPES = not os.environ.get("SHAREDGRAPH_TEST_LOWEST_SDKS")

CURRENT_CLAUDE = r"claude-\w+-5-\d"
CURRENT_GPT = r"gpt-[56]"
BINDING_BETA = "thinking-binding-controls-2026-08-01"

# The fields that servers take beside those of the SDK, in a request, a message or a call.
EXTENSIONS = {
    "gpt|claude": [],
    "deepseek": ["thinking", "reasoning_content"],
    "(google/)?gemini": ["extra_content"],
    "": ["temperature", "top_k", "reasoning_content", "reasoning", "reasoning_details", "extra_content"],
}


class Refusal(Exception):
    """The server answers with this status and text."""

    def __init__(self, text, status=400):
        super().__init__(text)
        self.status = status


def require(condition, text):
    if not condition:
        raise Refusal(text)


def check_types(body, params):
    if not CHECK_TYPES:
        return
    extensions = next(names for start, names in EXTENSIONS.items() if re.match(start, body["model"]))
    body = deepcopy(body)
    messages = body.get("messages", [])
    for part in [body, *messages, *[call for m in messages for call in m.get("tool_calls", ())]]:
        for name in extensions:
            part.pop(name, None)
    problem = misfit(body, params)
    require(not problem, problem)


def check_name(name):
    require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"Invalid name {name!r}")


def check_function(function, key="parameters"):
    check_name(function["name"])
    if function.get("strict"):
        check_strict(function[key])


def check_strict(schema):
    for keyword in "oneOf", "allOf", "default", "discriminator", "uniqueItems", "prefixItems":
        require(keyword not in schema, f"Invalid schema: {keyword!r} is not permitted")
    require("$ref" not in schema or len(schema) == 1, "Invalid schema: $ref cannot have keywords")
    if schema.get("type") == "object":
        require(schema.get("additionalProperties") is False, "'additionalProperties' must be false")
        require(set(schema["required"]) == set(schema["properties"]), "Every property must be required")
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    children += schema.get("anyOf", [])
    if schema.get("type") == "array":
        children.append(schema["items"])
    for child in children:
        check_strict(child)


def check_completions(body, headers):
    from openai.types.chat import CompletionCreateParams

    check_types(body, CompletionCreateParams)
    model = body["model"]
    for tool in body.get("tools", ()):
        check_function(tool["function"])
    if wanted := body.get("response_format", {}).get("json_schema"):
        check_function(wanted, "schema")
    waiting = []
    for message in body["messages"]:
        if message["role"] == "tool":
            require(message["tool_call_id"] in waiting, "A tool message must answer a call")
            waiting.remove(message["tool_call_id"])
            continue
        require(not waiting, "Each call must be followed by its result")
        calls = message.get("tool_calls", [])
        waiting = [call["id"] for call in calls]
        for call in calls:
            check_name(call["function"]["name"])
        if calls and "gemini" in model:
            require("extra_content" in calls[0], "Function call is missing a thought_signature")
        if calls and model.startswith("deepseek"):
            require("reasoning_content" in message, "The reasoning_content must be passed back to the API")
    if re.match(CURRENT_GPT, model):
        require("max_tokens" not in body, "Unsupported parameter: 'max_tokens'")
    if model.startswith("gpt-6"):
        require("tools" not in body, "Function tools are not supported here; use /v1/responses")
    if model.startswith("deepseek") and body.get("thinking") != {"type": "disabled"}:
        unforced = body.get("tool_choice", "auto") in ("auto", "none")
        require(unforced, "Thinking mode does not support this tool_choice")


def check_responses(body, headers):
    from openai.types.responses import ResponseCreateParams

    check_types(body, ResponseCreateParams)
    for tool in body.get("tools", ()):
        if tool["type"] == "function":
            check_function(tool)
    wanted = body.get("text", {}).get("format", {})
    if wanted.get("type") == "json_schema":
        check_function(wanted, "schema")
    items = body["input"]
    calls = [item for item in items if item.get("type") == "function_call"]
    results = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    require(sorted(call["call_id"] for call in calls) == sorted(results), "No tool output found for a call")
    for call in calls:
        check_name(call["name"])
        require(len(call["call_id"]) <= 64, "Invalid 'call_id': string too long")
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning":
            require("id" in following, "A reasoning item was provided without its required following item")
            require(body.get("store", True) or item.get("encrypted_content"), "Item not found")
    if re.match(CURRENT_GPT, body["model"]):
        require("temperature" not in body, "Unsupported parameter: 'temperature'")
    require(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': below the minimum of 16")


def signature(body):
    """A current Claude binds a thinking block to the system prompt and the tools that it was made under."""
    if not re.match(CURRENT_CLAUDE, body["model"]):
        return "signed"
    return hashlib.sha256(json.dumps([body.get("system"), body.get("tools")]).encode()).hexdigest()


def check_messages(body, headers):
    from anthropic.types import MessageCreateParams
    from anthropic.types.beta import MessageCreateParams as BetaParams

    betas = headers.get("anthropic-beta", "")
    check_types(body, BetaParams if betas else MessageCreateParams)
    for tool in body.get("tools", ()):
        check_name(tool["name"])
    turns = body["messages"]
    require(turns, "At least one message is required")
    waiting = []
    for turn in turns:
        require(turn["content"], "A message must have non-empty content")
        results = [block.get("tool_use_id") for block in turn["content"][: len(waiting)]]
        require(set(results) == set(waiting), "Each tool_use must have a tool_result right after it")
        waiting = [block["id"] for block in turn["content"] if block["type"] == "tool_use"]
    blocks = [block for turn in turns for block in turn["content"]]
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    require(all(re.fullmatch(r"[A-Za-z0-9_-]+", id) for id in ids), "Invalid tool_use id")
    require(all(b["text"].strip() for b in blocks if b["type"] == "text"), "Text must not be blank")

    thinking = body.get("thinking", {})
    forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    require(thinking.get("budget_tokens", 0) < body["max_tokens"], "max_tokens must exceed budget_tokens")
    require(not (forced and thinking.get("type") == "enabled"), "Thinking may not be used with a forced tool")
    require("block_binding" not in thinking or BINDING_BETA in betas, "block_binding needs its beta header")
    if not re.match(CURRENT_CLAUDE, body["model"]):
        return
    require(not forced, "A forced tool_choice is not supported for this model")
    require(len(set(ids)) == len(ids), "tool_use ids must be unique")
    paused = turns[-1]["content"][-1]["type"] == "server_tool_use"
    require(turns[-1]["role"] != "assistant" or paused, "This model does not support assistant prefill")
    if thinking.get("block_binding") != {"prefix_mismatch_behavior": "drop_block"}:
        signatures = {block["signature"] for block in blocks if block["type"] == "thinking"}
        require(signatures <= {signature(body)}, "The thinking block is bound to a different conversation")


def check_embeddings(body, headers):
    from openai.types import EmbeddingCreateParams

    check_types(body, EmbeddingCreateParams)
    require(0 < len(body["input"]) <= (100 if "gemini" in body["model"] else 2048), "Too many inputs")
    require(sum(len(text.split()) for text in body["input"]) <= 300_000, "Too many tokens in one request")
