"""The scalar ALU."""

import operator
from typing import Any

import numpy as np

from ..memory import Array
from . import bits
from .alu import Function, alu
from .bits import sum_and_carry, wide

_LOGIC: dict[str, Function] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}
_ON_EXEC = _LOGIC | {"andn1": lambda a, b: ~a & b, "orn1": lambda a, b: ~a | b}
_TESTS = {
    "eq": operator.eq, "lg": operator.ne, "gt": operator.gt,
    "ge": operator.ge, "lt": operator.lt, "le": operator.le,
}  # fmt: skip


def _setting_scc(function: Function) -> Function:
    """SCC says whether the result is other than zero."""
    return lambda *values: (function(*values),) * 2


def _overflowing(total: Array) -> tuple[Array, Array]:
    return total, total != total.astype(np.int32)


def _saving_exec(function: Function) -> Function:
    return lambda a, mask: (mask, new := function(a, mask), new)


def _bit(like: Array, place: Array) -> Any:
    return bits.shift_left(np.ones_like(like), place)


def _field_mask(dtype: Any) -> Function:
    most = 8 * np.dtype(dtype).itemsize - 1
    return lambda width, offset: bits.shift_left(bits.low_ones(width & most, dtype), offset)


def _scaled_sum(shift: int) -> Function:
    return lambda a, b: sum_and_carry(wide(a) << shift, b)


alu("s_add_u32", "u32 scc = u32 u32", sum_and_carry)
alu("s_addc_u32", "u32 scc = u32 u32 scc", sum_and_carry)
alu("s_sub_u32", "u32 scc = u32 u32", lambda a, b: sum_and_carry(a, -wide(b)))
alu("s_subb_u32", "u32 scc = u32 u32 scc", lambda a, b, c: sum_and_carry(a, -wide(b) - c))
alu("s_add_i32", "i32 scc = i32 i32", lambda a, b: _overflowing(wide(a) + b))
alu("s_addk_i32", "i32 scc = self i32", lambda a, b: _overflowing(wide(a) + b))
alu("s_sub_i32", "i32 scc = i32 i32", lambda a, b: _overflowing(wide(a) - b))
alu("s_mul_i32", "i32 = i32 i32", operator.mul)
alu("s_mulk_i32", "i32 = self i32", operator.mul)
alu("s_abs_i32", "i32 scc = i32", _setting_scc(abs))
alu("s_absdiff_i32", "i32 scc = i32 i32", _setting_scc(lambda a, b: abs(a - b)))
alu("s_movk_i32", "i32 = i32", np.copy)
alu("s_cmovk_i32", "i32 = scc i32 self", np.where)
alu("s_sext_i32_i8", "i32 = i32", lambda a: a.astype(np.int8))
alu("s_sext_i32_i16", "i32 = i32", lambda a: a.astype(np.int16))
alu("s_pack_ll_b32_b16", "b32 = b32 b32", lambda a, b: a & 0xFFFF | b << 16)
alu("s_pack_lh_b32_b16", "b32 = b32 b32", lambda a, b: a & 0xFFFF | b >> 16 << 16)
alu("s_pack_hh_b32_b16", "b32 = b32 b32", lambda a, b: a >> 16 | b >> 16 << 16)
alu("s_flbit_i32", "i32 = i32", bits.highest_one)
alu("s_flbit_i32_i64", "i32 = i64", bits.highest_one)
alu("s_cmp_eq_u64", "scc = u64 u64", operator.eq)
alu("s_cmp_lg_u64", "scc = u64 u64", operator.ne)

for shift in (1, 2, 3, 4):
    alu(f"s_lshl{shift}_add_u32", "u32 scc = u32 u32", _scaled_sum(shift))

for t in ("i32", "u32"):
    alu(f"s_min_{t}", f"{t} scc = {t} {t}", lambda a, b: (np.minimum(a, b), a < b))
    alu(f"s_max_{t}", f"{t} scc = {t} {t}", lambda a, b: (np.maximum(a, b), a > b))
    alu(f"s_mul_hi_{t}", f"{t} = {t} {t}", bits.product_high)
    for name, test in _TESTS.items():
        alu(f"s_cmp_{name}_{t} s_cmpk_{name}_{t}", f"scc = {t} {t}", test)

for t in ("i32", "u32", "i64", "u64"):
    extract = _setting_scc(lambda a, b: bits.extract(a, b, b >> 16 & 127))
    alu(f"s_bfe_{t}", f"{t} scc = {t} u32", extract)

for t, signed in (("b32", "i32"), ("b64", "i64")):
    alu(f"s_mov_{t}", f"{t} = {t}", np.copy)
    alu(f"s_cmov_{t}", f"{t} = scc {t} self", np.where)
    alu(f"s_cselect_{t}", f"{t} = scc {t} {t}", np.where)
    alu(f"s_not_{t}", f"{t} scc = {t}", _setting_scc(operator.invert))
    alu(f"s_lshl_{t}", f"{t} scc = {t} u32", _setting_scc(bits.shift_left))
    alu(f"s_lshr_{t}", f"{t} scc = {t} u32", _setting_scc(bits.shift_right))
    alu(f"s_ashr_{signed}", f"{signed} scc = {signed} u32", _setting_scc(bits.shift_right))
    alu(f"s_bfm_{t}", f"{t} = u32 u32", _field_mask(np.uint32 if t == "b32" else np.uint64))
    alu(f"s_brev_{t}", f"{t} = {t}", bits.reverse_bits)
    alu(f"s_bcnt0_i32_{t}", f"i32 scc = {t}", _setting_scc(lambda a: bits.count_ones(~a)))
    alu(f"s_bcnt1_i32_{t}", f"i32 scc = {t}", _setting_scc(bits.count_ones))
    alu(f"s_ff0_i32_{t}", f"i32 = {t}", lambda a: bits.lowest_one(~a))
    alu(f"s_ff1_i32_{t}", f"i32 = {t}", bits.lowest_one)
    alu(f"s_flbit_i32_{t}", f"i32 = {t}", bits.highest_one)
    alu(f"s_bitset0_{t}", f"{t} = self u32", lambda a, place: a & ~_bit(a, place))
    alu(f"s_bitset1_{t}", f"{t} = self u32", lambda a, place: a | _bit(a, place))
    alu(f"s_bitcmp0_{t}", f"scc = {t} u32", lambda a, place: ~a & _bit(a, place))
    alu(f"s_bitcmp1_{t}", f"scc = {t} u32", lambda a, place: a & _bit(a, place))
    for name, function in _LOGIC.items():
        alu(f"s_{name}_{t}", f"{t} scc = {t} {t}", _setting_scc(function))

for t, mask_name in (("b32", "exec_lo"), ("b64", "exec")):
    signature = f"{t} {mask_name} scc = {t} {mask_name}"
    for name, function in _ON_EXEC.items():
        alu(f"s_{name}_saveexec_{t}", signature, _saving_exec(function))
    alu(f"s_andn1_wrexec_{t}", signature, lambda a, mask: (~a & mask,) * 3)
    alu(f"s_andn2_wrexec_{t}", signature, lambda a, mask: (a & ~mask,) * 3)
