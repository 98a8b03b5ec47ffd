"""The MFMA family: D = A @ B + C, for one or several blocks, each spread over a wave's lanes.

The products are summed exactly and rounded once, so hardware may differ in the last bits.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from ..access import dtype_of, put, reader
from ..code_object import LANES
from ..instruction import Instruction, Step, define
from ..memory import Array
from ..operands import BYTE_FLOATS, Operand, width_of
from ..waves import LANE, Waves

_SMALLEST_NORMAL = {"f16": 2.0**-14, "bf16": 2.0**-126}
_XF32_BITS = np.uint32(0xFFFFE000)
# For each value of blgp, the lane whose part of B each lane takes.
_B_LANES = [LANE, LANE % 32, LANE % 32 + 32, (LANE + 16) % 64]
_B_LANES += (LANE % 16 + 16 * n for n in range(4))


class MfmaShape(NamedTuple):
    size: int  # the rows and the columns of a block
    depth: int
    blocks: int
    source: str
    second_source: str

    @property
    def is_double(self) -> bool:
        return self.source == "f64"

    @property
    def result(self) -> str:
        return {"f64": "f64", "i8": "i32"}.get(self.source, "f32")

    @property
    def per_lane(self) -> int:
        """How many elements of A, and of B, each lane holds."""
        return self.size * self.depth * self.blocks // LANES

    def passes(self, architecture: str) -> int:
        if self.is_double:
            return 4 if self.size == 4 else 8
        is_doubled = architecture == "gfx942" and self.blocks == 1 and self.source != "f32"
        return self.size // (4 if is_doubled else 2)

    def result_places(self) -> Array:
        """For each register and lane of D, its place among [block, row, column]."""
        size, lane = self.size, np.arange(LANES)
        item, group = np.arange(self.blocks * size * size // LANES)[:, None], lane // size
        if self.is_double:
            block, row = (group % 4, group // 4) if size == 4 else (0, 4 * item + group)
        else:  # four rows in a lane, then the next groups of lanes, then the next registers
            block, row = divmod((item // 4 * (LANES // size) + group) * 4 + item % 4, size)
        return np.broadcast_to((block * size + row) * size + lane % size, (len(item), LANES))


def _elements(waves: Waves, operand: Operand, dtype: Any) -> Any:
    """As [wave, lane, element]."""
    if operand.is_register:
        rows = np.broadcast_to(
            waves.rows(operand.code, operand.words), (operand.words, *waves.active.shape)
        )
        return np.ascontiguousarray(rows.transpose(1, 2, 0)).view(dtype)
    single = operand._replace(type="f64" if dtype == np.float64 else "b32")
    repeats = operand.words // single.words
    return np.tile(reader(single)(waves)[..., None], (*waves.active.shape, repeats)).view(dtype)


def _factor(waves: Waves, instruction: Instruction, place: int, lanes: Array) -> Any:
    """As [wave, block, row of A or column of B, depth]."""
    shape: MfmaShape = instruction.function
    kind = (shape.source, shape.second_source)[place]
    values = _elements(waves, instruction.sources[place], dtype_of(kind))[:, lanes]
    if kind == "xf32":
        values = (values.view(np.uint32) & _XF32_BITS).view(np.float32)
    values = values.astype(np.float64)
    if instruction.architecture == "gfx90a" and kind in _SMALLEST_NORMAL:
        values[abs(values) < _SMALLEST_NORMAL[kind]] = 0
    by_lane = values.reshape(len(waves), -1, shape.blocks, shape.size, shape.per_lane)
    return by_lane.transpose(0, 2, 3, 1, 4).reshape(len(waves), shape.blocks, shape.size, -1)


def _multiply(instruction: Instruction) -> Step:
    shape: MfmaShape = instruction.function
    modifiers, (result,) = instruction.modifiers, instruction.results
    places, dtype = shape.result_places().T, dtype_of(shape.result)
    # With cbsz and abid, a group of blocks shares the A operand of one of them.
    run = 1 if shape.is_double else min(1 << modifiers["cbsz"], shape.blocks)
    group = LANE // shape.size
    a_lanes = (group - group % run + modifiers["abid"] % run) * shape.size + LANE % shape.size
    signs = [-1 if modifiers["negated"] >> place & 1 else 1 for place in range(3)]

    def step(waves: Waves) -> None:
        a = _factor(waves, instruction, 0, a_lanes)
        b = _factor(waves, instruction, 1, _B_LANES[modifiers["blgp"]])
        total = (a @ b.swapaxes(2, 3)).reshape(len(waves), -1).take(places, axis=1)
        addend = _elements(waves, instruction.sources[2], dtype)
        if modifiers["negated"]:
            total, addend = total * (signs[0] * signs[1]), addend * signs[2]
        total += addend
        made = (total.astype(np.int64) if dtype.kind == "i" else total).astype(dtype)
        put(waves.rows(result.code, result.words), made.view(np.uint32).transpose(2, 0, 1), None)

    return step


def _define(size: int, depth: int, blocks: int, source: str, *spellings: str) -> None:
    """gfx942's mnemonics name the number of blocks. `spellings` end those of earlier GPUs."""
    first, _, second = source.partition("_")
    shape = MfmaShape(size, depth, blocks, first, second or first)
    stem = f"v_mfma_{shape.result}_{size}x{size}x{depth}"
    gfx942_name = f"{stem}_{blocks}b_{source}" if blocks > 1 else f"{stem}_{source}"
    names = [gfx942_name, *(stem + each for each in spellings)]
    factor = f"b{width_of(first) * shape.per_lane}"
    total = f"b{width_of(shape.result) * blocks * size * size // LANES}"
    define(" ".join(names), f"{total} = {factor} {factor} {total}", shape, _multiply)


# The size, the depth for each element in a lane, and the blocks.
for size, depth, blocks in ((32, 1, 2), (16, 1, 4), (4, 1, 16), (32, 2, 1), (16, 4, 1)):
    _define(size, depth, blocks, "f32", "f32")
    _define(size, 4 * depth, blocks, "f16", "f16")
    _define(size, 4 * depth, blocks, "i8", "i8")
    _define(size, 2 * depth, blocks, "bf16", "bf16")
    _define(size, 4 * depth, blocks, "bf16", "bf16_1k")
    if blocks == 1:
        _define(size, 2 * depth, 1, "xf32")
        for source in ("i8", *map("_".join, itertools.product(BYTE_FLOATS, repeat=2))):
            _define(size, 8 * depth, 1, source)
_define(16, 4, 1, "f64", "f64")
_define(4, 4, 4, "f64", "f64")
