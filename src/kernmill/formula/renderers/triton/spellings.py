"""How Triton spells each operation and constant."""

import keyword
import math
import re

from kernmill_runtime.dtypes import DTYPES

from ...operations import COMPARISONS, FUNCTIONS, ROUNDINGS, SHIFTS, converted
from ...ops import Arithmetic, Program
from ..texts import OPERATORS, SHORT_INTEGERS, literal
from .functions import NAMES

_BUILT_IN = ("sqrt", "exp", "exp2", "log", "log2", "sin", "cos", "erf", "floor", "ceil")
_DIVISIONS, _EXTREMES = ("floor_divide", "remainder"), ("minimum", "maximum")
_SPELLINGS = {
    **OPERATORS,
    **{name: f"tl.{name}({{0}})" for name in _BUILT_IN},
    **{name: f"{name}({{0}}, {{1}})" for name in (*_DIVISIONS, *SHIFTS, "power")},
    **{f"{name} uint": f"unsigned_{name}({{0}}, {{1}})" for name in _DIVISIONS},
    **{f"{name} float": f"float_{name}({{0}}, {{1}})" for name in _DIVISIONS},
    **{name: f"tl.{name}({{0}}, {{1}})" for name in _EXTREMES},
    **{f"{name} float": f"tl.{name}({{0}}, {{1}}, tl.PropagateNan.ALL)" for name in _EXTREMES},
    "power integer": "integer_power({0}, {1})",
    "absolute": "tl.abs({0})",
    "rint": "rint({0})",
    "tanh": "tanh({0})",
    "sqrt float32": "sqrt({0}, False)",
    "exp2 float32": "exp2({0})",
    "negative float": "-1.0 * {0}",  # Triton's own minus loses the sign of a zero
    "where": "tl.where({0}, {1}, {2})",
    "cast": "{0}.to($T)",
    "cast index": "tl.cast({0}, $T)",
    **{f"cast float to {name}": "{0}.to(tl.int32).to($T)" for name in SHORT_INTEGERS},
    "cast float to uint32": "{0}.to(tl.int64).to($T)",
    "cast float to float8_e4m3fn": "to_float8_e4m3fn({0})",
    "cast float to uint64": "to_uint64({0})",
}
ROUNDED_DIVISION, SHARED_DIVISION = "divide({0}, {1})", "divide_by_shared({0}, {1})"
_ROUNDED = {"divide float32": ROUNDED_DIVISION, "sqrt float32": "sqrt({0}, True)"}
# These come out right even where libdevice flushes subnormal numbers, which makes it quicker.
_RIGHT_WHEN_FLUSHED = ("sqrt", "exp", "exp2", "tanh", "rint")
FOLDS = {"add": "tl.sum", "minimum": "tl.min", "maximum": "tl.max"}
RESERVED = re.compile("|".join([*keyword.kwlist, *NAMES, "tl|triton|range|min|float"]))


def spellings_for(program: Program) -> dict[str, str]:
    """Uses correctly rounded forms if one ulp could change a comparison or a rounding."""
    for op in (each for each in program.ops if isinstance(each, Arithmetic)):
        truncates = op.operation == "cast" and DTYPES[op.dtype].is_integer
        if truncates or op.operation in (*COMPARISONS, *ROUNDINGS, *_DIVISIONS):
            return _SPELLINGS | _ROUNDED
    return _SPELLINGS


def needs_subnormals_in_libdevice(program: Program) -> bool:
    """On NVIDIA, Triton's functions come from libdevice, which flushes subnormals by default."""
    used = {op.operation for op in program.ops if isinstance(op, Arithmetic)}
    return not used.difference(_RIGHT_WHEN_FLUSHED).isdisjoint([*FUNCTIONS, *ROUNDINGS, "power"])


def spell_number(value: float, dtype: str) -> str:
    number = converted(value, dtype)
    if not DTYPES[dtype].is_float:
        return str(number)
    return literal(number, dtype) if math.isfinite(number) else f'float("{number}")'
