"""Tells from a reducer's bytecode whether a step can do without copying and encoding the whole value.

A reducer that is not recognised gives the same result, more slowly. So it is safe for a new Python to bring
instructions that are not listed here.
"""

import dis
import operator
from functools import lru_cache
from types import CodeType, FunctionType

_JOINING_BODIES = {fn.__code__.co_code for fn in (lambda a, b: a + b, lambda a, b: [*a, *b])}
_MERGING_BODIES = {fn.__code__.co_code for fn in (lambda a, b: a | b, lambda a, b: {**a, **b})}

# How the names begin of the instructions that move values about, test them, or build new lists and dicts.
_HARMLESS = (
    *("RESUME", "RETURN_", "NOP", "NOT_TAKEN", "PRECALL", "COPY", "POP_TOP", "STORE_FAST", "LOAD_FAST"),
    *("LOAD_CONST", "LOAD_COMMON_CONSTANT", "LOAD_SMALL_INT", "LOAD_GLOBAL"),
    *("JUMP_FORWARD", "JUMP_IF_", "POP_JUMP_", "TO_BOOL", "IS_OP", "UNARY_NOT"),
    *("BUILD_LIST", "BUILD_MAP", "BUILD_SLICE", "LIST_APPEND", "LIST_EXTEND", "DICT_UPDATE"),
    *("BINARY_ADD", "BINARY_OR", "BINARY_SLICE"),
)
_BUILTINS = frozenset({"isinstance", "list", "dict"})


def joins_lists(reducer: object) -> bool:
    """Whether this reducer, given two lists, does nothing but put one after the other.

    Such a step needs no copies, and can be saved by encoding the new items alone.
    """
    return reducer in (operator.add, operator.concat, operator.iadd) or _body_of(reducer) in _JOINING_BODIES


def merges_dicts(reducer: object) -> bool:
    """Whether this reducer, given two dicts, does nothing but lay the second over the first."""
    return reducer in (operator.or_, operator.ior) or _body_of(reducer) in _MERGING_BODIES


def only_reads(reducer: object) -> bool:
    """Whether this reducer, given plain lists, dicts or atoms, can neither edit them nor keep them.

    That is so of JS's `(a, b) => b ?? a`, `a.concat(b)` and `[...a, ...b].slice(-10)` as a port spells them.
    """
    if not isinstance(reducer, FunctionType) or reducer.__closure__ or reducer.__defaults__:
        return False
    return reducer.__globals__.keys().isdisjoint(_BUILTINS) and _code_only_reads(reducer.__code__)


@lru_cache(256)
def _code_only_reads(code: CodeType) -> bool:
    """It may slice its arguments but not take an item out, so no code of their items can run."""
    if code.co_kwonlyargcount or not _BUILTINS.issuperset(code.co_names):
        return False
    calls_left = 0  # It may call nothing but `isinstance`.
    follows_slice = False
    for each in dis.get_instructions(code):
        symbol = each.argrepr if each.opname == "BINARY_OP" else None
        if each.opname in ("CALL", "CALL_FUNCTION") and calls_left:
            calls_left -= 1
        elif each.opname == "BINARY_SUBSCR" or symbol == "[]":
            if not follows_slice:
                return False
        elif not (each.opname.startswith(_HARMLESS) or symbol in ("+", "|")):
            return False
        calls_left += each.opname == "LOAD_GLOBAL" and each.argval == "isinstance"
        follows_slice = each.opname == "BUILD_SLICE" or type(each.argval) is slice
    return True


def _body_of(reducer: object) -> bytes | None:
    """Its bytecode, by which a lambda is known. That is how a port spells JS's `(a, b) => a.concat(b)`."""
    if not isinstance(reducer, FunctionType):
        return None
    # Bytecode names its variables by number, so it means the same only with the same two parameters.
    code = reducer.__code__
    return code.co_code if code.co_argcount == code.co_nlocals == 2 else None
