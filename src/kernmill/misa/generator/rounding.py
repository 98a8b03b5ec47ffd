"""Converts 32-bit sums to the stored type, and packs them into registers."""

from collections.abc import Sequence

from kernmill_runtime.dtypes import DTYPES

from .code import Code, Register, words

_ROUNDING = 0x7FFF
_HALVES = {"float16": 0x05040100, "bfloat16": 0x07060302}  # selectors of v_perm_b32


def narrow(code: Code, value: Register, dtype: str) -> str:
    """Rounds a sum in place to the nearest. An integer needs nothing, since it keeps its low bits.

    Returns the suffix for a store of this one value, since a bfloat16 ends up in the upper half.
    """
    if dtype == "float16":
        code("v_cvt_f16_f32", value, value)
    elif dtype == "bfloat16":
        code("v_bfe_u32", odd := code.vector("digit"), value, 16, 1)
        code("v_add3_u32", value, value, odd, code.constant("rounding", _ROUNDING))
        return "_d16_hi"
    return ""


def pack(code: Code, into: Register, values: Sequence[Register], dtype: str) -> None:
    """Packs values that `narrow` has rounded, the first into the lowest bits."""
    bits = DTYPES[dtype].bits
    for word in range(into.size):
        result, own = into.part(word), values[word * 32 // bits : (word + 1) * 32 // bits]
        if bits == 32:
            code("v_mov_b32", result, own[0])
        elif bits == 16:
            code("v_perm_b32", result, own[1], own[0], code.constant("halves", _HALVES[dtype]))
        else:  # each value is shifted in from the top
            code("v_lshlrev_b32", result, 32 - bits, own[0])
            for value in own[1:]:
                code("v_alignbit_b32", result, value, result, bits)
            if unused := 32 - bits * len(own):
                code("v_lshrrev_b32", result, unused, result)


def store_name(size: int) -> str:
    """The instruction that stores so many bytes."""
    return f"buffer_store_{({1: 'byte', 2: 'short'}).get(size) or words(size)}"
