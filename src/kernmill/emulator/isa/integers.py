"""Integer and bit operations of the vector ALU. Under `clamp`, sources arrive as int64."""

import operator
from typing import Any

import numpy as np

from ..memory import Array
from . import bits
from .alu import Function, alu, reverse
from .bits import shift_left, shift_right, sum_and_carry, wide


def _difference(a: Array, *others: Array) -> tuple[Array, Array]:
    return sum_and_carry(a, *(-wide(each) for each in others))


def _low24(values: Array, is_signed: bool) -> Any:
    return wide(values) << 40 >> 40 if is_signed else wide(values) & 0xFFFFFF


def _product24(is_signed: bool, shift: int = 0) -> Function:
    return lambda a, b, c=0: (_low24(a, is_signed) * _low24(b, is_signed) >> shift) + c


def _wide_mad(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """The second result is bit 64 of the exact sum."""
    product = a.astype(c.dtype) * b.astype(c.dtype)
    total = product + c
    if c.dtype.kind == "u":
        return total, total < c
    return total, np.where((product < 0) == (c < 0), c < 0, total < 0)


def _joined(high: Array, low: Array) -> Any:
    return wide(high) << 32 | low


def _permute_bytes(high: Array, low: Array, selectors: Array) -> Any:
    """Selectors 8 to 11 repeat the sign of a 16-bit part, 12 gives zeros, and the rest ones."""
    same = int(selectors[0, 0])
    if not same & 0xF8F8F8F8 and (selectors == same).all():  # as compilers use it, and much faster
        places = ((same >> shift & 7, shift) for shift in (0, 8, 16, 24))
        return sum(((low, high)[n // 4] >> n % 4 * 8 & 255) << shift for n, shift in places)
    both, result = _joined(high, low), wide(selectors) * 0
    for shift in (0, 8, 16, 24):
        chosen = wide(selectors) >> shift & 255
        sign = -(both >> (chosen & 3) * 16 + 15 & 1)
        other = np.where(chosen < 12, sign, -(chosen > 12).astype(np.int64))
        result = result | (np.where(chosen < 8, both >> (chosen & 7) * 8, other) & 255) << shift
    return result


def _distances(width: int, shift: int = 0) -> Function:
    def part(values: Array, low: int) -> Any:
        return wide(values) >> low & (1 << width) - 1

    lows = range(0, 32, width)
    return lambda a, b, c: (sum(abs(part(a, low) - part(b, low)) for low in lows) << shift) + c


def _ones_below(first_lane: int) -> Function:
    def count(mask: Array, start: Array, lane: Array) -> Any:
        below = bits.low_ones((wide(lane) - first_lane).clip(0, 32), np.uint32)
        return bits.count_ones(mask.astype(np.uint32) & below) + start

    return count


def median(a: Array, b: Array, c: Array) -> Any:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def multiply_add(a: Array, b: Array, c: Array) -> Any:
    return wide(a) * b + c


THREE = "b32 = b32 b32 b32"

alu("v_mov_b32", "b32 = b32", np.copy)
alu("v_mov_b64", "b64 = b64", np.copy)
alu("v_cndmask_b32", "b32 = b32 b32 mask", lambda a, b, mask: np.where(mask, b, a))
alu("v_not_b32", "b32 = b32", operator.invert)
alu("v_and_b32", "b32 = b32 b32", operator.and_)
alu("v_or_b32", "b32 = b32 b32", operator.or_)
alu("v_xor_b32", "b32 = b32 b32", operator.xor)
alu("v_xnor_b32", "b32 = b32 b32", lambda a, b: ~(a ^ b))
alu("v_or3_b32", THREE, lambda a, b, c: a | b | c)
alu("v_xor3_b32", THREE, lambda a, b, c: a ^ b ^ c)
alu("v_and_or_b32", THREE, lambda a, b, c: a & b | c)
alu("v_lshl_or_b32", THREE, lambda a, b, c: shift_left(a, b) | c)
alu("v_lshl_add_u32", THREE, lambda a, b, c: shift_left(a, b) + c)
alu("v_lshl_add_u64", "u64 = u64 u32 u64", lambda a, b, c: shift_left(a, b & 7) + c)
alu("v_add_lshl_u32", THREE, lambda a, b, c: shift_left(a + b, c))
alu("v_add3_u32", THREE, lambda a, b, c: a + b + c)
alu("v_xad_u32", THREE, lambda a, b, c: (a ^ b) + c)
alu("v_bfi_b32", THREE, lambda mask, a, b: mask & a | ~mask & b)
alu("v_bfm_b32", "b32 = u32 u32", lambda n, low: shift_left(bits.low_ones(n & 31, np.uint32), low))
alu("v_bfrev_b32", "b32 = b32", bits.reverse_bits)
alu("v_ffbl_b32", "i32 = b32", bits.lowest_one)
alu("v_bcnt_u32_b32", "b32 = b32 b32", lambda a, b: bits.count_ones(a) + b)
alu("v_mbcnt_lo_u32_b32", "b32 = b32 b32", _ones_below(0), "takes the lane")
alu("v_mbcnt_hi_u32_b32", "b32 = b32 b32", _ones_below(32), "takes the lane")
alu("v_alignbit_b32", THREE, lambda a, b, c: _joined(a, b) >> (c & 31))
alu("v_alignbyte_b32", THREE, lambda a, b, c: _joined(a, b) >> (c & 3) * 8)
alu("v_perm_b32", THREE, _permute_bytes)
alu("v_sad_u8", "u32 = u32 u32 u32", _distances(8))
alu("v_sad_hi_u8", "u32 = u32 u32 u32", _distances(8, 16))
alu("v_sad_u16", "u32 = u32 u32 u32", _distances(16))
alu("v_sad_u32", "u32 = u32 u32 u32", _distances(32))
alu("v_mul_lo_u32", "u32 = u32 u32", operator.mul)
alu("v_mul_lo_u16", "u16 = u16 u16", operator.mul)
alu("v_add_co_u32", "u32 mask = u32 u32", sum_and_carry)
alu("v_sub_co_u32", "u32 mask = u32 u32", _difference)
alu("v_subrev_co_u32", "u32 mask = u32 u32", reverse(_difference))
# Of two names, the second is GFX10's.
alu("v_addc_co_u32 v_add_co_ci_u32", "u32 mask = u32 u32 mask", sum_and_carry)
alu("v_subb_co_u32 v_sub_co_ci_u32", "u32 mask = u32 u32 mask", _difference)
alu("v_subbrev_co_u32 v_subrev_co_ci_u32", "u32 mask = u32 u32 mask", reverse(_difference))

for n in (16, 32, 64):
    amount = "u16" if n == 16 else "u32"
    alu(f"v_lshlrev_b{n}", f"b{n} = {amount} b{n}", reverse(shift_left))
    alu(f"v_lshrrev_b{n}", f"b{n} = {amount} b{n}", reverse(shift_right))
    alu(f"v_ashrrev_i{n}", f"i{n} = {amount} i{n}", reverse(shift_right))

for t in ("u16", "i16", "u32", "i32"):
    halves = ["selects halves"] if t.endswith("16") else []
    alu(f"v_add_{t} v_add_nc_{t}", f"{t} = {t} {t}", operator.add, *(halves if t == "i16" else []))
    alu(f"v_sub_{t} v_sub_nc_{t}", f"{t} = {t} {t}", operator.sub, *(halves if t == "i16" else []))
    alu(f"v_min_{t}", f"{t} = {t} {t}", np.minimum)
    alu(f"v_max_{t}", f"{t} = {t} {t}", np.maximum)
    three = f"{t} = {t} {t} {t}"
    alu(f"v_min3_{t}", three, lambda a, b, c: np.minimum(np.minimum(a, b), c), *halves)
    alu(f"v_max3_{t}", three, lambda a, b, c: np.maximum(np.maximum(a, b), c), *halves)
    alu(f"v_med3_{t}", three, median, *halves)

for s in "ui":
    t, half = f"{s}32", f"{s}16"
    alu(f"v_ffbh_{t}", f"i32 = {t}", bits.highest_one)
    alu(f"v_bfe_{t}", f"{t} = {t} u32 u32", lambda a, low, n: bits.extract(a, low, n & 31))
    alu(f"v_mul_hi_{t}", f"{t} = {t} {t}", bits.product_high)
    alu(f"v_mul_{t}_{s}24", f"{t} = {t} {t}", _product24(s == "i"))
    alu(f"v_mul_hi_{t}_{s}24", f"{t} = {t} {t}", _product24(s == "i", 32))
    alu(f"v_mad_{t}_{s}24", f"{t} = {t} {t} {t}", _product24(s == "i"))
    alu(f"v_mad_{s}64_{t}", f"{s}64 mask = {t} {t} {s}64", _wide_mad)
    alu(f"v_mad_{t}_{half}", f"{t} = {half} {half} {t}", multiply_add, "selects halves")
    alu(f"v_mad_{half}", f"{half} = {half} {half} {half}", multiply_add, "selects halves")
    alu(f"v_mad_legacy_{half}", f"{half} = {half} {half} {half}", multiply_add)

alu("v_subrev_u16", "u16 = u16 u16", reverse(operator.sub))
alu("v_subrev_u32 v_subrev_nc_u32", "u32 = u32 u32", reverse(operator.sub))
