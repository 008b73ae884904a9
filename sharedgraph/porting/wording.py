"""Wording: what the kit's reports share, and the built-in texts that JS and sharedgraph word differently."""

import re
from functools import cache

# How each of JS's default texts starts and ends.
_JS_SUMMARY = r"<role>\nContext Extraction Assistant.*?Messages to summarize:\n"
_JS_TODO_PROMPT = (
    r"## `write_todos`\n\nYou have access.*?that are irrelevant\.(?:\n\n## Fin.*?work is done\.)?"
)
_JS_TODO_DESCRIPTION = r"\AUse this tool to create and manage a structured task list.*"
_JS_SELECTION = r"\AYour goal is to select the most relevant tools[^\n]*"
_JS_SELECTION_LIMIT = r"\nIMPORTANT: List the tool names in order.*?only the first (\d+) will be used\."
_JS_EDIT_NOTICE = r"Note: a human reviewer replaced this tool call.*?your original call\."
# JS's exception has another class than the port's.
_FAILURE = r"(\A(?:Model call|Tool '[^']*') failed after \d+ attempts? with )\w+"
_JS_ANSWER_TOOL = re.compile(r"extract-\d+")  # Its name for the tool of a schema that has no title.


def count_of(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def is_same_wording(js: str, python: str) -> bool:
    """Whether two texts differ only in what each side's agents and middleware write by default."""
    if _JS_ANSWER_TOOL.fullmatch(js):
        return True
    theirs = in_common_words(js)
    ours = in_common_words(python)
    if theirs == ours:
        return True
    # JS shows the writer of a summary only the end of a long conversation, from within some message.
    if not re.match(_JS_SUMMARY, js, re.DOTALL):
        return False
    prompt, _, transcript = theirs.partition("<messages>\n")
    return ours.startswith(prompt) and ours.endswith(transcript.partition(": ")[2])


def in_common_words(text: str) -> str:
    """The text with either side's built-in wording in one form. What a user wrote stays as it is."""
    for pattern, replacement in _rules():
        text = pattern.sub(replacement, text)
    return text


@cache
def _rules() -> list[tuple[re.Pattern[str], str]]:
    from sharedgraph.agents.middleware import approval, summarization, todos, tool_selection

    rules = [
        (_JS_SUMMARY, summarization.SUMMARY_PROMPT.partition("{messages}")[0]),
        (_JS_TODO_PROMPT, todos.TODO_PROMPT),
        (_JS_TODO_DESCRIPTION, todos.TODO_DESCRIPTION),
        (_JS_SELECTION, tool_selection.SELECTION_PROMPT),
        (_JS_SELECTION_LIMIT, tool_selection.SELECTION_LIMIT.format(count=r"\1")),
        (re.escape(tool_selection.SELECTION_TOOLS) + "- .*", ""),  # JS shows the selector only their names.
        (_JS_EDIT_NOTICE, approval.EDIT_NOTICE),
        (_FAILURE, r"\1Error"),
        (r"(<\w+_hash:)[0-9a-f]{8}>", r"\1>"),  # JS's `sha256` gives other digits than SHA-256.
        (r'"type":"tool_call",|,"type":"tool_call"', ""),  # In a transcript, its place varies.
    ]
    return [(re.compile(pattern, re.DOTALL), replacement) for pattern, replacement in rules]
