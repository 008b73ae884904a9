"""The modules of the generated package. Their imports are worked out from the names that they use."""

import ast
import builtins
import keyword
import re
from itertools import count, groupby

from sharedgraph.porting.scaffold.syntax import WIDTH, Brackets, lay_out

PACKAGE = "app"

_STANDARD = ("__future__", "operator", "os", "typing")
_LIBRARIES = {
    "": ["operator", "os"],
    "typing": ["Annotated", "Any", "Literal", "TypedDict"],
    "pydantic": ["BaseModel", "ConfigDict", "Field"],
}
_PARAMETERS = ("state", "config", "store", "writer", "runtime", "request", "handler", "graph", "builder")
_SHARED = {
    "state": "The state of each graph. Keys are spelled as in JS, for clients and saved threads.",
    "schemas": "The arguments of tools and the shapes of answers. Models read their descriptions.",
    "prompts": "Prompts, and other constants of the JS app.",
    "models": "The models, and what each node binds to them.",
    "tools": "The tools.",
    "helpers": "Functions that nodes and tools call.",
    "auth": "Who may use the server.",
}


class Module:
    """One generated file."""

    def __init__(self, name: str, summary: str) -> None:
        self.name = name
        self.summary = summary
        self.names: set[str] = set()  # Those that no other module imports.
        self.is_postponed = False  # Whether an annotation names a class before it is defined.
        self.blocks: list[str] = []

    def add(self, *lines: str) -> None:
        self.blocks.append("\n".join(lines))


class Package:
    """The generated modules. A name that modules share means one thing in all of them."""

    def __init__(self) -> None:
        import sharedgraph

        self._modules = {name: Module(name, summary) for name, summary in _SHARED.items()}
        self._origins = dict.fromkeys(dir(sharedgraph), "sharedgraph")
        self._origins |= {name: origin for origin, names in _LIBRARIES.items() for name in names}
        self._spellings: dict[str, str] = {}  # For the names that are imported under another.
        self._reserved = {*keyword.kwlist, *dir(builtins), *_PARAMETERS, *_SHARED, "l", "I", "O"}

    def __getitem__(self, name: str) -> Module:
        return self._modules[name]

    def new_module(self, wanted: str, summary: str) -> Module:
        name = _first_free(wanted, {*self._modules, *keyword.kwlist})
        self._modules[name] = Module(name, summary)
        return self._modules[name]

    def shared_name(self, module: str, wanted: str) -> str:
        """A free name for something that other modules may import from this one."""
        local = [name for each in self._modules.values() for name in each.names]
        name = _first_free(wanted, {*self._reserved, *self._origins, *local})
        self._origins[name] = f"{PACKAGE}.{module}"
        return name

    def graph_name(self, module: Module) -> str:
        """The name under which other modules import this one's `graph`."""
        name = self.shared_name(module.name, f"{module.name}_graph")
        self._spellings[name] = f"graph as {name}"
        return name

    def local_name(self, module: Module, wanted: str) -> str:
        name = _first_free(wanted, {*self._reserved, *self._origins, *module.names})
        module.names.add(name)
        return name

    def is_imported(self, name: str) -> bool:
        return name in self._origins

    def files(self) -> dict[str, str]:
        modules = [module for module in self._modules.values() if module.blocks]
        return {f"{PACKAGE}/{module.name}.py": self._source(module) for module in modules}

    def _source(self, module: Module) -> str:
        text = "\n\n".join([f'"""{module.summary}"""', *self._imports(module)])
        follows_definition = False
        for block in module.blocks:
            is_definition = isinstance(ast.parse(block).body[0], (ast.FunctionDef, ast.ClassDef))
            text += "\n" * (3 if is_definition or follows_definition else 2) + block
            follows_definition = is_definition
        return text + "\n"

    def _imports(self, module: Module) -> list[str]:
        """The sections of imports, in isort's order."""
        nodes = ast.walk(ast.parse("\n".join(module.blocks)))
        used = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        origins: dict[str, list[str]] = {"__future__": ["annotations"]} if module.is_postponed else {}
        for name in sorted(used & self._origins.keys(), key=_by_kind):
            origins.setdefault(self._origins[name], []).append(self._spellings.get(name, name))
        origins.pop(f"{PACKAGE}.{module.name}", None)
        ordered = sorted(origins, key=lambda origin: (_section(origin), _natural(origin)))
        return [
            "\n".join(_import(origin, origins[origin]) for origin in section)
            for _, section in groupby(ordered, _section)
        ]


def _first_free(wanted: str, taken: set[str]) -> str:
    if wanted not in taken:
        return wanted
    joint = "" if wanted[0].isupper() and not wanted.isupper() else "_"
    return next(name for number in count(2) if (name := f"{wanted}{joint}{number}") not in taken)


def _section(origin: str) -> int:
    return [origin == "__future__", origin in ("", *_STANDARD), "." not in origin, True].index(True)


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.lower())]


def _by_kind(name: str) -> tuple[bool, bool, list[str]]:
    """Constants, then classes, then the rest."""
    return not (name.isupper() and len(name) > 1), not name[0].isupper(), _natural(name)


def _import(origin: str, names: list[str]) -> str:
    if not origin:
        return "\n".join(f"import {name}" for name in names)
    line = f"from {origin} import {', '.join(names)}"
    return line if len(line) <= WIDTH else lay_out(Brackets(f"from {origin} import (", [*names], ")"))
