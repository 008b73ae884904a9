"""Writes docs/api.md from the signatures and docstrings of the public names.

python scripts/api_reference.py
"""

import ast
import re
from contextlib import suppress
from pathlib import Path
from textwrap import indent

import griffe

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "api.md"

# A name's topic is the one with the longest prefix of its module. Names are in the order of these prefixes.
TOPICS = {
    "Graphs": ["graph", "control", "program", "concurrency"],
    "State": ["state", "codec"],
    "Inside a run": ["engine"],
    "Messages": ["messages", "models.chunks"],
    "Models": ["models"],
    "Agents and tools": ["agents"],
    "Middleware": ["agents.middleware"],
    "Savers and stores": ["storage"],
    "Your own backend": ["storage.rows", "storage.serialize", "storage.testing"],
    "Porting": ["porting"],
    "Serving and tracing": ["server", "deploy", "runs"],
    "Errors": ["errors", "models.errors", "runs.failures"],
}
OPENING = """\
# API reference

Every name here imports from `sharedgraph`. This page is written from the docstrings, by
`python scripts/api_reference.py`. [Keywords](#keywords) lists what each `**` parameter takes.
"""
# What takes one of these types, or comes from one of these bases, is not for users.
ENGINE_TYPES = re.compile(r"\b(Host|LazyEntries|NodeContext|Program|RunHandle|Workers)\b")
ENGINE_BASES = {"Native", "ChainStep"}


def render():
    package = griffe.load("sharedgraph", search_paths=[ROOT], allow_inspection=False)
    reference = Reference(package)
    sections = {topic: [] for topic in TOPICS}
    for name, target in sorted(reference.public.items(), key=lambda item: (place(item[1]), item[0].lower())):
        sections[place(target)[0]].append(reference.entry(name, target))
    sections["Keywords"] = reference.keyword_entries()
    parts = [OPENING, " · ".join(f"[{topic}](#{topic.lower().replace(' ', '-')})" for topic in sections)]
    for topic, entries in sections.items():
        parts += [f"## {topic}", *entries]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def place(target):
    """A name's topic, and the place of its module in that."""
    module = target.module.path.removeprefix("sharedgraph.")
    prefixes = {prefix: topic for topic in TOPICS for prefix in TOPICS[topic] if module.startswith(prefix)}
    if not prefixes:
        raise SystemExit(f"Add the module {module} to TOPICS in {__file__}.")
    prefix = max(prefixes, key=len)
    return prefixes[prefix], TOPICS[prefixes[prefix]].index(prefix), module


class Reference:
    """The entries of the page. It collects the `TypedDict`s of keywords that their signatures name."""

    def __init__(self, package):
        self.package = package
        self.public = {
            name: member.final_target
            for name, member in package.members.items()
            if member.is_alias and not member.runtime
        }
        self.paths = {target.path for target in self.public.values()}
        self.keywords = {}

    def entry(self, name, target):
        if not target.docstring:
            raise SystemExit(f"Give {target.path} a docstring.")
        parts = [f"### {name}"]
        if target.is_function:
            parts += self.signatures(name, target)
        elif target.is_class:
            parts += self.constructor(name, target)
        parts.append(description(target))
        if target.is_class:
            parts.append("\n".join(self.members(target)))
        return "\n\n".join(filter(None, parts))

    def constructor(self, name, cls):
        parts = []
        init = cls.all_members.get("__init__")
        if init and len(init.parameters) > 1:
            parts += self.signatures(name, init.final_target if init.is_alias else init)
            parts = [each for each in parts if not ENGINE_TYPES.search(each)]
        if base := next((each for each in cls.mro() if each.path in self.paths), None):
            parts.append(f"Extends [`{base.name}`](#{base.name.lower()}).")
        return parts

    def members(self, cls):
        """A line for each method and documented attribute, then one for the other attributes."""
        bases = [base for base in cls.mro() if base.path in self.paths or base.name in ENGINE_BASES]
        inherited = {name for base in bases for name in base.all_members}
        async_forms = {f"a{name}" for name in cls.all_members} & cls.all_members.keys()
        init = cls.all_members.get("__init__")
        attributes = []
        # What only a backend needs comes after what users call.
        for_backends = {name for base in cls.mro() if base.name == "StoreBackend" for name in base.members}
        for name, member in sorted(cls.all_members.items(), key=lambda item: item[0] in for_backends):
            if member.is_alias:
                member = member.final_target
            if name.startswith("_") or name in inherited or name in async_forms:
                continue
            if member.is_function:
                shown = " or ".join(self.signatures(name, member))
            elif member.is_attribute and member.annotation:
                shown = f"`{name}: {member.annotation}`"
            else:
                shown = f"`{name}`"
            if ENGINE_TYPES.search(shown):
                continue
            if f"a{name}" in async_forms:
                shown += f" (async: `a{name}`)"
            if member.docstring:
                summary = member.docstring.value.partition("\n\n")[0]
                yield f"- {shown}: {' '.join(summary.split())}"
            elif member.is_function:
                yield f"- {shown}"
            elif ":" in shown and not (init and name in init.parameters):
                attributes.append(shown)
        if attributes:
            yield f"- {', '.join(attributes)}"

    def signatures(self, name, function):
        """A function's own signature, or its overloads if only they name its keywords."""
        forms = [function]
        if function.overloads and any(is_open(each) for each in function.parameters):
            forms = function.overloads
        return [self.signature(name, each) for each in forms]

    def signature(self, name, function):
        parts = []
        parameters = list(function.parameters)
        if function.parent.is_class and "staticmethod" not in function.labels:
            del parameters[0]
        for each in parameters:
            text = each.name
            if each.kind is griffe.ParameterKind.var_keyword:
                text = f"**{text}"
            elif each.kind is griffe.ParameterKind.var_positional:
                text = f"*{text}"
            elif each.kind is griffe.ParameterKind.keyword_only and not any(p[0] == "*" for p in parts):
                parts.append("*")
            if str(each.annotation).startswith("Unpack["):
                text += f": {self.keywords_of(each.annotation.slice)}"
            elif each.annotation and str(each.annotation) != "Any":
                text += f": {each.annotation}"
            if each.default and text[0] != "*":
                text += f" = {each.default}"
            parts.append(text)
        text = f"{name}({', '.join(parts)})"
        if "async" in function.labels:
            text = f"async {text}"
        if function.returns and str(function.returns) != "None":
            text += f" -> {function.returns}"
        return f"`{text}`"

    def keywords_of(self, expression):
        """Note a `TypedDict` of keywords for the last section, and return its name."""
        cls = self.package.modules_collection[expression.canonical_path]
        if cls.is_alias:
            cls = cls.final_target
        if self.keywords.setdefault(cls.name, cls).path != cls.path:
            raise SystemExit(f"Rename {cls.path}, as other keywords have that name.")
        return cls.name

    def keyword_entries(self):
        lines = []
        for name, cls in sorted(self.keywords.items()):
            bases = [base for base in cls.mro() if base.name in self.keywords]
            known = {key for base in bases for key in base.all_members}
            nearest = [base for base in bases if not any(base in other.mro() for other in bases)]
            keys = [f"those of {base.name}" for base in nearest]
            keys += [f"`{key}`" for key in sorted(cls.all_members.keys() - known)]
            lines.append(f"- **{name}**: {', '.join(keys)}")
        return ["What the `**` parameters above take.", "\n".join(lines)]


def is_open(parameter):
    return parameter.kind is griffe.ParameterKind.var_keyword and str(parameter.annotation) == "Any"


def description(target):
    """A docstring as Markdown. Not all its examples are indented, since the formatter may unindent them."""
    paragraphs = []
    for paragraph in target.docstring.value.split("\n\n"):
        with suppress(SyntaxError):
            ast.parse(paragraph)
            paragraph = indent(paragraph, "    ")
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
