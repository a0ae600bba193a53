"""Arithmetic and logic that a file states, in Python's notation. It is never run as Python."""

import ast
import math
import operator
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import simpleeval

from cksweep.errors import BadInput, unknown

MAX_LENGTH = 2000  # characters of an expression
MAX_RANGE = 10_000
MAX_BITS = 1024  # of a power or a shift
SYNTAX = (
    *(ast.Constant, ast.Name, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call),
    *(ast.List, ast.Tuple, ast.ListComp, ast.comprehension, ast.Subscript),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)


def _range(*bounds: int) -> list[int]:
    if len(range(*bounds)) > MAX_RANGE:
        raise ValueError(f"a range may have up to {MAX_RANGE:,} values")
    return list(range(*bounds))


def _power(base: float, exponent: float) -> Any:
    if base and abs(math.log2(abs(base)) * exponent) > MAX_BITS:
        raise OverflowError("the power is too large")
    return base**exponent


def _remainder(left: float, right: float) -> float:
    if isinstance(left, str):  # to Python that is formatting, which can fill the memory
        raise TypeError("a word has no remainder")
    return left % right


FUNCTIONS: dict[str, Any] = {
    f.__name__: f for f in (abs, min, max, int, float, list, math.ceil, math.floor, math.sqrt, math.log2)
}
FUNCTIONS |= {"range": _range, "pow": _power}
OPERATORS = simpleeval.DEFAULT_OPERATORS | {
    ast.Pow: _power,
    ast.Mod: _remainder,
    ast.LShift: lambda value, bits: operator.lshift(value, 0) * _power(2, bits),
}


@lru_cache(maxsize=1024)
def _parsed(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise BadInput(f"an expression may have up to {MAX_LENGTH:,} characters")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise BadInput(f"{text!r} is no expression: {getattr(error, 'msg', error)}") from None
    for node in ast.walk(tree):
        if not isinstance(node, SYNTAX):
            raise BadInput(
                f"{text!r} may hold only arithmetic, comparisons, lists and {', '.join(FUNCTIONS)}"
            )
        if isinstance(node, ast.Call) and ast.unparse(node.func) not in FUNCTIONS:
            raise unknown("function", ast.unparse(node.func), FUNCTIONS)
    return tree


def names_in(text: str) -> set[str]:
    """Returns the names whose values an expression needs. It refuses text that is no expression."""
    nodes = list(ast.walk(_parsed(text)))
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    names = [node for node in nodes if isinstance(node, ast.Name) and id(node) not in called]
    return {name.id for name in names} - {name.id for name in names if isinstance(name.ctx, ast.Store)}


def require_known_names(text: str, known: Collection[str]) -> None:
    """Refuses an expression that needs any other name than these."""
    for name in sorted(names_in(text).difference(known)):
        raise BadInput(f"{text!r}: {unknown('name', name, known)}")


def evaluate(text: str, names: Mapping[str, Any]) -> Any:
    """Computes an expression such as `WG * RUN <= width`, with these values for its names."""
    tree = _parsed(text)
    evaluator = simpleeval.EvalWithCompoundTypes(OPERATORS, dict(FUNCTIONS), dict(names))
    try:
        return evaluator.eval(text, previously_parsed=tree)
    except (
        simpleeval.InvalidExpression,
        ArithmeticError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        raise BadInput(f"{text!r} cannot be computed: {error}") from None
