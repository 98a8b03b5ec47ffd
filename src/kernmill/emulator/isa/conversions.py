"""Conversions between types."""

from typing import Any

import numpy as np

from ..access import bits_of, dtype_of, reader, writer
from ..instruction import Instruction, Step, define
from ..memory import Array
from ..operands import BYTE_FLOATS
from ..waves import CLAMPS_OVERFLOW, Waves
from .alu import Function, alu, within
from .rounding import TOWARD_ZERO, Rounded, narrowed

_LARGEST = {"fp8": 240, "bf8": 57344}
# Float64 holds every source exactly, and the result is rounded as it is written.
_convert = Rounded(np.copy, lambda direction, a: a.astype(np.float64))


def _saturated(values: Array, type_name: str) -> Array:
    limits = np.iinfo(dtype_of(type_name))
    within = np.nan_to_num(values.astype(np.float64)).clip(limits.min, limits.max)
    return within.astype(np.int64)


def _to_integer(type_name: str, rounding: Function = np.trunc) -> Function:
    return lambda a: _saturated(rounding(a.astype(np.float64)), type_name)


def _pair(convert: Function) -> Function:
    def both(low: Array, high: Array) -> Any:
        halves = [convert(each).astype(np.uint16).astype(np.uint32) for each in (low, high)]
        return halves[0] | halves[1] << 16

    return both


def _half_toward_zero(values: Array) -> Any:
    return bits_of(narrowed(values, np.float16, TOWARD_ZERO))


def _byte(shift: int) -> Function:
    return lambda a: a >> shift & 255


def _insert_byte(value: Array, place: Array, old: Array) -> Any:
    shift = (place & 3) * 8
    return old & ~(np.uint32(255) << shift) | _saturated(np.rint(value), "u8") << shift


def _from_byte_float(name: str) -> Function:
    return lambda a: a.astype(np.uint8).view(dtype_of(name)).astype(np.float32)


def _two_from_byte_floats(name: str) -> Function:
    def convert(a: Array) -> Any:
        low, high = (bits_of(_from_byte_float(name)(a >> n)).astype(np.uint64) for n in (0, 8))
        return low | high << np.uint64(32)

    return convert


def _two_to_byte_floats(instruction: Instruction) -> Step:
    readers, write = [*map(reader, instruction.sources)], writer(instruction.results[0])

    def step(waves: Waves) -> None:
        values, name = [read(waves) for read in readers], instruction.function
        if waves.mode >> CLAMPS_OVERFLOW & 1:
            values = [within(each, _LARGEST[name]) for each in values]
        low, high = (bits_of(each.astype(dtype_of(name))).astype(np.uint16) for each in values)
        write(waves, low | high << 8, waves.active)

    return step


for wide, narrow in (("f64", "f32"), ("f32", "f16")):
    alu(f"v_cvt_{wide}_{narrow}", f"{wide} = {narrow}", np.copy)
alu("v_cvt_f16_f32", "f16 = f32", _convert)
# LLVM sets float64's mode for this one, while every other instruction follows its result's type.
alu("v_cvt_f32_f64", "f32 = f64", _convert, "needs equal rounding modes")

for real, width in (("f16", 16), ("f32", 32), ("f64", 32)):
    for t in (f"i{width}", f"u{width}"):
        alu(f"v_cvt_{real}_{t}", f"{real} = {t}", _convert)
        alu(f"v_cvt_{t}_{real}", f"{t} = {real}", _to_integer(t))

for place in range(4):
    alu(f"v_cvt_f32_ubyte{place}", "f32 = u32", _byte(8 * place))

for name in BYTE_FLOATS:
    alu(f"v_cvt_f32_{name}", "f32 = u32", _from_byte_float(name))
    alu(f"v_cvt_pk_f32_{name}", "b64 = u32", _two_from_byte_floats(name))
    define(f"v_cvt_pk_{name}_f32", "b16 = f32 f32", name, _two_to_byte_floats, "selects halves")

alu("v_cvt_flr_i32_f32", "i32 = f32", _to_integer("i32", np.floor))
alu("v_cvt_rpi_i32_f32", "i32 = f32", _to_integer("i32", lambda a: np.floor(a + 0.5)))
alu("v_cvt_off_f32_i4", "f32 = i32", lambda a: (a.astype(np.int32) << 28 >> 28) / 16)
alu("v_cvt_pkrtz_f16_f32", "b32 = f32 f32", _pair(_half_toward_zero))
alu("v_cvt_pk_u16_u32", "b32 = u32 u32", _pair(lambda a: _saturated(a, "u16")))
alu("v_cvt_pk_i16_i32", "b32 = i32 i32", _pair(lambda a: _saturated(a, "i16")))
alu("v_cvt_pk_u8_f32", "b32 = f32 u32 u32", _insert_byte)
alu("v_pack_b32_f16", "b32 = f16 f16", _pair(bits_of), "selects halves")
