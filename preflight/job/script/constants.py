"""Arithmetic, comparisons and text on values that are known."""

from __future__ import annotations

import ast
import operator
import os
from typing import Any, Callable, Mapping, Sequence

from preflight.job.script.values import Const, Ref, Symbol, Value, argument_of, is_none

_LONGEST_TEXT = 4096
_LARGEST_NUMBER = 2**63

_OPERATORS: Mapping[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Div: lambda one, other: os.path.join(one, other) if isinstance(one, str) else one / other,
    ast.FloorDiv: operator.floordiv,
    ast.Mult: lambda one, other: (one + 0) * (other + 0),  # numbers only: a repeated text can be any size
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "int": int,
    "float": float,
    "str": str,
    "bool": bool,
    "len": len,
    "min": min,
    "max": max,
    "list": tuple,
    "tuple": tuple,
    "os.path.join": os.path.join,
    "pathlib.Path": os.path.join,  # a path is its text
    "os.path.basename": os.path.basename,
    "os.path.dirname": os.path.dirname,
    "os.path.expanduser": os.path.expanduser,
    "os.path.abspath": os.path.normpath,  # it stays relative to where the job starts
}
PATH_PARTS: Mapping[str, Callable[[str], str]] = {"name": os.path.basename, "parent": os.path.dirname}
TEXT_METHODS = ("lower", "upper", "strip", "lstrip", "rstrip", "split", "startswith", "endswith")


def computed(function: Callable[..., Any], operands: Sequence[Value]) -> Value:
    constants = [operand.value for operand in operands if isinstance(operand, Const)]
    if len(constants) < len(operands):
        return None
    try:
        result = function(*constants)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None
    if isinstance(result, list):
        result = tuple(result)
    if isinstance(result, (str, tuple)) and len(result) > _LONGEST_TEXT:
        return None
    if isinstance(result, int) and abs(result) > _LARGEST_NUMBER:
        return None
    return Const(result, argument_of(*operands))


def operated(operation: ast.AST, *operands: Value) -> Value:
    function = _OPERATORS.get(type(operation))
    if isinstance(operation, (ast.Is, ast.IsNot, ast.Eq, ast.NotEq)):
        operands = _comparable(operands)
    return computed(function, operands) if function else None


def is_dtype(value: Value) -> bool:
    return isinstance(value, Symbol) and value.dotted in ("torch.float32", "torch.float16", "torch.bfloat16")


def _comparable(operands: tuple[Value, ...]) -> tuple[Value, ...]:
    """Return the operands as constants where they can be compared.

    A dtype equals only itself, and an object is never None.
    """
    if any(map(is_none, operands)) and any(isinstance(operand, Ref) for operand in operands):
        return (Const(None), Const(True))
    return tuple(
        Const(*operand) if isinstance(operand, Symbol) and is_dtype(operand) else operand for operand in operands
    )
