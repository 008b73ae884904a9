"""What a model's name says about it. Each rule is a floor on the version, so later models are covered."""

import re


def provider_of(name: str) -> str | None:
    """The provider that a model's name gives away."""
    families = {
        "openai": r"gpt-|chatgpt|o\d|ft:gpt-|text-embedding-(3|ada)",
        "anthropic": "claude",
        "google_genai": "gemini",
        "deepseek": "deepseek",
    }
    return next((provider for provider, start in families.items() if re.match(start, name)), None)


def gpt_version(name: str) -> int:
    """The major version of a GPT model, or 0. Azure calls GPT-3.5 "gpt-35"."""
    found = re.match(r"(?:ft:)?gpt-(?!35)(\d+)", name)
    return int(found[1]) if found else 0


def is_reasoning_gpt(name: str) -> bool:
    return bool(re.match(r"(ft:)?o\d", name)) or (gpt_version(name) >= 5 and "-chat" not in name)


def is_bound_claude(name: str) -> bool:
    """Claude from 5.1 on refuses a forced call, and binds its thinking to all that came before it."""
    found = re.search(r"claude-[a-z]+-(\d+)(?:[-.](\d\d?)\b)?", name)
    return found is not None and (int(found[1]), int(found[2] or 0)) >= (5, 1)
