"""How C spells each operation and constant."""

import math
import re

from kernmill_runtime.dtypes import DTYPES

from ...operations import FUNCTIONS, converted
from ..texts import OPERATORS, SHORT_INTEGERS, literal
from .functions import SUFFIX

_BUILT_IN = {"absolute": "fabs", "floor": "floor", "ceil": "ceil", "rint": "rint", "sqrt": "sqrt"}
_ON_TWO = ("minimum", "maximum", "floor_divide", "remainder", "power", "left_shift", "right_shift")
_SUPPLIED = [d.name for d in DTYPES.values() if d.is_float and d.c.startswith("kernmill_")]
SPELLINGS = {
    **OPERATORS,
    **{name: f"{name}_$t({{0}})" for name in (*FUNCTIONS, "absolute")},
    **{name: f"{name}_$t({{0}}, {{1}})" for name in _ON_TWO},
    **{f"{name} float32": f"__builtin_{own}f({{0}})" for name, own in _BUILT_IN.items()},
    **{f"{name} float64": f"__builtin_{own}({{0}})" for name, own in _BUILT_IN.items()},
    "sin float64": "__builtin_sin({0})",
    "cos float64": "__builtin_cos({0})",
    "power float64": "__builtin_pow({0}, {1})",
    "absolute uint": "{0}",
    "invert bool": "!{0}",
    "where": "where_$t({0}, {1}, {2})",
    "cast": "($T){0}",
    # gcc vectorises no conversion of its own _Float16.
    "cast float16": "from_float16_f32({0})",
    "cast float to float16": "to_float16_f32({0})",
    **{f"cast {name}": f"kernmill_{name}_to_float({{0}})" for name in _SUPPLIED},
    **{f"cast float to {name}": f"kernmill_{name}_from_float({{0}})" for name in _SUPPLIED},
    # A float that does not fit wraps, as NumPy has it on x86.
    **{f"cast float to {name}": "($T)(int32_t){0}" for name in SHORT_INTEGERS},
    "cast float to uint32": "($T)(int64_t){0}",
    "cast float to uint64": "to_uint64_$t({0})",
}
_SUFFIXES = {"float32": "f", "uint32": "u", "int64": "LL", "uint64": "uLL"}
_WORDS = (
    "alignas alignof asm auto bool break case char const constexpr continue default defined do "
    "double else enum extern false float for goto i386 if inline int linux long nullptr offsetof "
    "register restrict return short signed sizeof static static_assert struct switch thread_local "
    "true typedef typeof union unix unsigned void volatile while INLINE NULL"
)
RESERVED = re.compile(rf"{_WORDS.replace(' ', '|')}|_\w+|kernmill\w*|\w+(_t|_MIN|_MAX|{SUFFIX})")


def spell_number(value: float, name: str) -> str:
    dtype, number, suffix = DTYPES[name], converted(value, name), _SUFFIXES.get(name, "")
    if not dtype.is_float:
        if dtype.size >= 4 and 0 > number == dtype.bounds[0]:
            return f"INT{dtype.bits}_MIN"
        return f"{int(number)}{suffix}"
    if dtype.size < 4:
        return hex(dtype.encode(number))
    if math.isnan(number):
        return f'__builtin_nan{suffix}("")'
    if math.isinf(number):
        return f"{'-' if number < 0 else ''}__builtin_inf{suffix}()"
    return literal(number, name) + suffix
