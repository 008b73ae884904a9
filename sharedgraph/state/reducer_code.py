"""Tells from a reducer's bytecode whether a step can do without copying and encoding the whole value.

A reducer that is not recognised gives the same result, more slowly. So it is safe for a new Python to bring
instructions that are not listed here.
"""

import dis
import operator
import re
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType

_JOINING_BODIES = {fn.__code__.co_code for fn in (lambda a, b: a + b, lambda a, b: [*a, *b])}
_MERGING_BODIES = {fn.__code__.co_code for fn in (lambda a, b: a | b, lambda a, b: {**a, **b})}

# The instructions that move values about, test them, or build new lists and dicts, in any Python from 3.10.
_HARMLESS = r"""
    RESUME | NOP | NOT_TAKEN | PRECALL | COPY | POP_TOP | RETURN_(VALUE|CONST)
    | ((LOAD|STORE)_FAST(_BORROW|_CHECK)?_?)+ | LOAD_(CONST|COMMON_CONSTANT|SMALL_INT|GLOBAL)
    | JUMP_FORWARD | (POP_)?JUMP_(FORWARD_)?IF_(TRUE|FALSE|NONE|NOT_NONE)(_OR_POP)? | TO_BOOL | UNARY_NOT
    | BUILD_(LIST|MAP|SLICE) | LIST_(APPEND|EXTEND) | DICT_UPDATE | BINARY_(ADD|OR|SLICE)
"""
_CALLS = ("CALL", "CALL_FUNCTION")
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
    """It may slice its arguments and call `isinstance`. It takes no item out, so runs no item's code."""
    if code.co_kwonlyargcount or not _BUILTINS.issuperset(code.co_names):
        return False
    steps = list(dis.get_instructions(code))
    calls = [each for each in steps if each.opname in _CALLS]
    if len(calls) != sum(each.argval == "isinstance" for each in steps if each.opname == "LOAD_GLOBAL"):
        return False
    return all(_is_harmless(each, before) for before, each in pairwise([steps[0], *steps]))


def _is_harmless(step: dis.Instruction, before: dis.Instruction) -> bool:
    symbol = step.argrepr if step.opname == "BINARY_OP" else None
    if step.opname == "BINARY_SUBSCR" or symbol == "[]":
        return before.opname == "BUILD_SLICE" or type(before.argval) is slice
    if step.opname == "IS_OP":  # Whether two values are one object would depend on a pause.
        return before.opname in ("LOAD_CONST", "LOAD_COMMON_CONSTANT")
    if symbol:
        return symbol in ("+", "|")
    return step.opname in _CALLS or bool(re.fullmatch(_HARMLESS, step.opname, re.VERBOSE))


def _body_of(reducer: object) -> bytes | None:
    """Its bytecode, by which a lambda is known. That is how a port spells JS's `(a, b) => a.concat(b)`."""
    if not isinstance(reducer, FunctionType):
        return None
    # Bytecode names its variables by number, so it means the same only with the same two parameters.
    code = reducer.__code__
    return code.co_code if code.co_argcount == code.co_nlocals == 2 else None
