"""The dtypes that a C compiler may lack: a storage type for each, and its conversions."""

import string
from collections.abc import Collection

from kernmill_runtime.dtypes import DTYPES, DType

from ...model.variants import Variant

# These use no header's types, since a source's feature test macros must precede all headers.
_BITS = """\
static inline unsigned kernmill_bits(float value) {
    union { float value; unsigned bits; } both = {value};
    return both.bits;
}
static inline float kernmill_float(unsigned bits) {
    union { unsigned bits; float value; } both = {bits};
    return both.value;
}"""

_BFLOAT16 = """\
typedef unsigned short kernmill_bfloat16;
static inline float kernmill_bfloat16_to_float(kernmill_bfloat16 stored) {
    return kernmill_float((unsigned)stored << 16);
}
static inline kernmill_bfloat16 kernmill_bfloat16_from_float(float value) {
    unsigned bits = kernmill_bits(value), rounded = bits + 0x7fff + (bits >> 16 & 1);
    int is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return (kernmill_bfloat16)((is_nan ? bits | 0x400000 : rounded) >> 16);
}"""

_NARROW_FLOAT = string.Template("""\
typedef unsigned $storage $type;
static inline float ${type}_to_float($type stored) {
    unsigned sign = (stored & ${sign}u) << $sign_shift, magnitude = stored & ~${sign}u;
    if (magnitude > $largest)
        return kernmill_float(sign | ($is_infinite ? 0x7f800000 : 0x7fc00000));
    if (magnitude < $least_normal)
        return kernmill_float(sign | kernmill_bits((float)magnitude * 0x1p${last_place}f));
    return kernmill_float(sign | ((magnitude << $shift) + $rebias));
}
static inline $type ${type}_from_float(float value) {
    unsigned bits = kernmill_bits(value) & 0x7fffffff, magnitude;
    if (bits < $rebias + 0x800000) /* adding 2^23 last places rounds to a whole number of them */
        magnitude = kernmill_bits(kernmill_float(bits) + 0x1p${rounder}f) & 0x7fffff;
    else
        magnitude = (bits - $rebias + $below_half + (bits >> $shift & 1)) >> $shift;
    if (magnitude > $largest)
        magnitude = bits > 0x7f800000 ? $nan : $largest + 1;
    return ($type)((kernmill_bits(value) >> $sign_shift & $sign) | magnitude);
}""")

_NATIVE_FLOAT16 = """\
#ifdef __FLT16_MANT_DIG__
#define kernmill_float16_to_float(stored) ((float)(stored))
#define kernmill_float16_from_float(value) ((_Float16)(value))
#else
#define _Float16 kernmill_float16
{}
#endif"""

_INT4 = """\
typedef unsigned char kernmill_int4; /* two of them, the first in the low half */
static inline int kernmill_int4_get(const kernmill_int4 *row, long long i) {
    return ((row[i / 2] >> i % 2 * 4 & 15) ^ 8) - 8;
}
static inline void kernmill_int4_set(kernmill_int4 *row, long long i, int value) {
    row[i / 2] = (kernmill_int4)((row[i / 2] & 0xf0 >> i % 2 * 4) | (value & 15) << i % 2 * 4);
}"""


def is_storage_type(dtype: DType) -> bool:
    return dtype.is_packed or (dtype.is_float and dtype.bits < 32)


def _narrow_float(dtype: DType) -> str:
    shift, last_place = 23 - dtype.fraction_bits, dtype.least_exponent - dtype.fraction_bits
    return _NARROW_FLOAT.substitute(
        type=f"kernmill_{dtype.name}",
        storage="short" if dtype.size == 2 else "char",
        sign=hex(1 << dtype.bits - 1),
        sign_shift=32 - dtype.bits,
        largest=hex(dtype.largest_encoding),
        is_infinite=f"magnitude == {dtype.largest_encoding + 1:#x}" if dtype.has_infinity else 0,
        nan=hex(dtype.encode(float("nan"))),
        least_normal=hex(1 << dtype.fraction_bits),
        last_place=last_place,
        rounder=last_place + 23,
        shift=shift,
        below_half=hex((1 << shift - 1) - 1),
        rebias=hex(126 + dtype.least_exponent << 23),
    )


def _definition(dtype: DType) -> str:
    if dtype.name == "float16":
        return _NATIVE_FLOAT16.format(_narrow_float(dtype))
    return {"int4": _INT4, "bfloat16": _BFLOAT16}.get(dtype.name) or _narrow_float(dtype)


def types_used_in(text: str) -> list[str]:
    return [d.name for d in DTYPES.values() if is_storage_type(d) and f"kernmill_{d.name}" in text]


def _parts(used: Collection[str]) -> dict[str, str]:
    wanted = [dtype for dtype in DTYPES.values() if is_storage_type(dtype) and dtype.name in used]
    helpers = {"bits": _BITS} if any(dtype.is_float for dtype in wanted) else {}
    return helpers | {dtype.name: _definition(dtype) for dtype in wanted}


def definitions(used: Collection[str], text: str) -> list[str]:
    """The lines for the dtypes that a variant has, or that its source mentions."""
    parts = _parts({*used, *types_used_in(text)})
    return [line for part in parts.values() for line in part.split("\n")]


def guarded_definitions(used: Collection[str]) -> list[str]:
    """The lines for these dtypes inside include guards, since a unit may get them twice."""
    lines = []
    for name, part in _parts(used).items():
        guard = f"KERNMILL_HAS_{name.upper()}"
        lines += [f"#ifndef {guard}", f"#define {guard}", *part.split("\n"), "#endif"]
    return lines


def conversions(dtype: DType) -> dict[str, str]:
    """The prefixes that convert a parenthesized value. Other types are used as they are."""
    if dtype.is_float and is_storage_type(dtype):
        return {way: f"kernmill_{dtype.name}_{way}" for way in ("to_float", "from_float")}
    return {"to_float": "", "from_float": f"({dtype.c})"}


def macros(variant: Variant) -> dict[str, str]:
    """T_to_float and T_from_float, for each type variable that can be a narrow float."""
    return {
        f"{variable}_{way}": spelling
        for variable, name in variant.types.items()
        if any(is_storage_type(DTYPES[types[variable]]) for types in variant.kernel.types)
        for way, spelling in conversions(DTYPES[name]).items()
    }
