"""The elementwise operations, under NumPy's names, and their values on constants."""

import math
import operator
from collections.abc import Callable
from typing import Any

from kernmill_runtime.dtypes import DTYPES

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
SHIFTS = ("left_shift", "right_shift")
ROUNDINGS = ("floor", "ceil", "rint")
FUNCTIONS = ("sqrt", "exp", "exp2", "log", "log2", "sin", "cos", "tanh", "erf")
ON_FLOATS = ("divide", *ROUNDINGS, *FUNCTIONS)
_MAX_BITS = 1100


def _power(base: float, exponent: float) -> float:
    if isinstance(base, float) or isinstance(exponent, float) or exponent < 0:
        return math.pow(base, exponent)
    return base ** min(exponent, _MAX_BITS + exponent % 2)  # already too large for any float


def _or_nan(choose: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: math.nan if a != a or b != b else choose(a, b)


# With the number of operands. Python's own functions give the same bits on every CPU.
_ON_NUMBERS: dict[str, tuple[int, Callable[..., Any]]] = {
    "add": (2, operator.add),
    "subtract": (2, operator.sub),
    "multiply": (2, operator.mul),
    "divide": (2, operator.truediv),
    "floor_divide": (2, operator.floordiv),
    "remainder": (2, operator.mod),
    "power": (2, _power),
    "minimum": (2, _or_nan(min)),
    "maximum": (2, _or_nan(max)),
    "less": (2, operator.lt),
    "less_equal": (2, operator.le),
    "greater": (2, operator.gt),
    "greater_equal": (2, operator.ge),
    "equal": (2, operator.eq),
    "not_equal": (2, operator.ne),
    "bitwise_and": (2, operator.and_),
    "bitwise_or": (2, operator.or_),
    "bitwise_xor": (2, operator.xor),
    "left_shift": (2, lambda a, b: a << min(b, _MAX_BITS)),
    "right_shift": (2, operator.rshift),
    "negative": (1, operator.neg),
    "invert": (1, lambda a: not a if isinstance(a, bool) else ~a),
    "absolute": (1, abs),
    "floor": (1, lambda a: type(a)(math.floor(a))),
    "ceil": (1, lambda a: type(a)(math.ceil(a))),
    "rint": (1, lambda a: type(a)(round(a))),
    **{name: (1, getattr(math, name)) for name in FUNCTIONS},
}
ARITY = {name: count for name, (count, _) in _ON_NUMBERS.items()} | {"where": 3, "cast": 1}


def fold(operation: str, *numbers: float) -> float | None:
    """The result on constants, or None where Python raises an error, as for log(0)."""
    try:
        result: float = _ON_NUMBERS[operation][1](*numbers)
    except (ArithmeticError, ValueError, TypeError):
        return None
    return result


def is_narrow(dtype: str) -> bool:
    """Whether it is a float of fewer than 32 bits, which is only stored and never computed in."""
    return dtype in DTYPES and DTYPES[dtype].is_float and DTYPES[dtype].size < 4


def converted(number: float, dtype: str) -> float:
    """The number cast to `dtype`: integers wrap, and floats round or overflow to infinity."""
    kind = DTYPES[dtype]
    if dtype == "bool":
        return bool(number)
    if kind.is_float:
        try:
            return kind.convert(number)
        except OverflowError:
            return math.copysign(math.inf, number) if kind.has_infinity else math.nan
    least = kind.bounds[0]
    return (int(number) - least) % (1 << kind.bits) + least if math.isfinite(number) else 0
