"""Operations on two halves at once, on mixed precisions, and dot products."""

import operator
from functools import partial
from typing import Any

import numpy as np

from ..access import writer
from ..instruction import Instruction, Step, define
from ..memory import Array
from ..operands import HALVES, INTEGERS, Operand
from ..waves import Waves
from .alu import Function, alu, finisher, reverse, rounding, source
from .bits import shift_left, shift_right
from .floats import add, fused, maximum, minimum, multiply
from .integers import multiply_add
from .rounding import direction_of

_ZERO = next(code for code, value in INTEGERS.items() if value == 0)


def _half(operand: Operand, which: int, is_negated: int = 0) -> Operand:
    half = operand._replace(type=operand.type[2:], is_negated=bool(is_negated))
    if half.type.endswith("16"):
        return half._replace(field=HALVES[which])
    if half.is_register:
        return half._replace(code=half.code + which)
    return half._replace(code=_ZERO) if which else half


def _per_half(instruction: Instruction) -> Step:
    modifiers, sources = instruction.modifiers, list(enumerate(instruction.sources))
    lows, highs = (
        [
            _half(each, modifiers.get(select, usual) >> n & 1, modifiers.get(negate, 0) >> n & 1)
            for n, each in sources
        ]
        for select, usual, negate in (("op_sel", 0, "neg_lo"), ("op_sel_hi", 7, "neg_hi"))
    )
    if instruction.name == "v_pk_mov_b32":  # both of its halves follow op_sel
        lows, highs = lows[:1], lows[1:]
    readers = [[source(instruction, each) for each in half] for half in (lows, highs)]
    results = [_half(instruction.results[0], which)._replace(preserves=True) for which in (0, 1)]
    finish, writers = finisher(instruction, results[0].type), [*map(writer, results)]
    function, get_direction = instruction.function, rounding(instruction, results[0].type)

    def step(waves: Waves) -> None:
        direction = get_direction(waves)
        compute = partial(function.directed, direction) if direction else function
        made = [compute(*(read(waves) for read in half)) for half in readers]
        for write, values in zip(writers, made, strict=True):
            write(waves, finish(waves, values, direction), None if waves.is_full else waves.active)

    return step


def _mixed(instruction: Instruction) -> Step:
    """op_sel_hi says which sources are float16, and the function where a float16 result goes."""
    is_half, is_high = instruction.modifiers["op_sel_hi"], instruction.modifiers["op_sel"]
    sources = (
        each._replace(type="f16", field=HALVES[is_high >> n & 1]) if is_half >> n & 1 else each
        for n, each in enumerate(instruction.sources)
    )
    readers = [source(instruction, each) for each in sources]
    result = instruction.results[0]._replace(field=instruction.function, preserves=True)
    finish, write = finisher(instruction, result.type), writer(result)

    def step(waves: Waves) -> None:
        values = [read(waves).astype(np.float32) for read in readers]
        direction = direction_of(waves.mode, result.type)
        made = fused.directed(direction, *values) if direction else fused(*values).astype("f4")
        write(waves, finish(waves, made, direction), waves.active)

    return step


def _integer_dot(width: int, is_signed: bool) -> Function:
    word = np.int32 if is_signed else np.uint32
    total = np.int64 if width == 16 else word  # narrower products cannot overflow a word
    to_the_top = np.arange(0, 32, width, dtype=word)[:, None, None]

    def parts(values: Array) -> Any:
        return values.astype(word) << to_the_top >> 32 - width

    return lambda a, b, c: np.add.reduce(parts(a) * parts(b), 0, total) + c


def _half_dot(a: Array, b: Array, c: Array) -> Any:
    """The product of two float16 is exact in float32."""
    a, b = (np.ascontiguousarray(x)[..., None].view(np.float16).astype(np.float32) for x in (a, b))
    products = a * b
    return products[..., 0].astype(np.float64) + products[..., 1] + c


def _define(name: str, count: int, function: Function) -> None:
    pair = f"v2{name.rpartition('_')[2]}"
    define(f"v_pk_{name}", f"{pair} = {f'{pair} ' * count}", function, _per_half)


for t in ("f16", "f32"):
    _define(f"add_{t}", 2, add)
    _define(f"mul_{t}", 2, multiply)
    _define(f"fma_{t}", 3, fused)
for t in ("i16", "u16"):
    _define(f"add_{t}", 2, operator.add)
    _define(f"sub_{t}", 2, operator.sub)
    _define(f"min_{t}", 2, np.minimum)
    _define(f"max_{t}", 2, np.maximum)
    _define(f"mad_{t}", 3, multiply_add)
_define("min_f16", 2, minimum)
_define("max_f16", 2, maximum)
_define("mul_lo_u16", 2, operator.mul)
_define("lshlrev_b16", 2, reverse(shift_left))
_define("lshrrev_b16", 2, reverse(shift_right))
_define("ashrrev_i16", 2, reverse(shift_right))
_define("mov_b32", 2, np.copy)
define("v_pk_fmac_f16", "v2f16 = v2f16 v2f16 self", fused, _per_half, "is plain")
define("v_fma_mix_f32", "f32 = f32 f32 f32", "DWORD", _mixed)
define("v_fma_mixlo_f16", "f16 = f32 f32 f32", "WORD_0", _mixed)
define("v_fma_mixhi_f16", "f16 = f32 f32 f32", "WORD_1", _mixed)

alu("v_dot2_f32_f16", "f32 = v2f16 v2f16 f32", _half_dot)
alu("v_dot2c_f32_f16", "f32 = v2f16 v2f16 self", _half_dot)
for width in (16, 8, 4):
    name = f"v_dot{32 // width}"
    alu(f"{name}_u32_u{width}", "u32 = b32 b32 u32", _integer_dot(width, False))
    alu(f"{name}_i32_i{width}", "i32 = b32 b32 i32", _integer_dot(width, True))
    alu(f"{name}c_i32_i{width}", "i32 = b32 b32 self", _integer_dot(width, True))
