"""Chooses the FMA or dot instruction for a tiling without MFMA."""

import math
from typing import NamedTuple

from .gpus import Gpu
from .tunables import UnfitError

LANE_GROUP = 8  # the lanes among which DPP8 moves data
# Each multiplies the elements of two registers in pairs, and adds the products to a 32-bit sum.
_NAMES = {
    "fp32": "v_fmac_f32",
    "fp16": "v_dot2_f32_f16",
    "int8": "v_dot4_i32_i8",
    "int4": "v_dot8_i32_i4",
}
_IN_PLACE_ON_RDNA = {"fp16": "v_dot2c_f32_f16", "int8": "v_dot4c_i32_i8"}


class Fma(NamedTuple):
    name: str
    group: int  # the lanes that compute one tile: a lane group, or a single thread
    sharers: int  # lanes of a group that each read another row of a, and share it through DPP8

    @property
    def is_in_place(self) -> bool:
        """Whether it adds to its destination. Only those instructions take DPP8."""
        return self.name in (_NAMES["fp32"], *_IN_PLACE_ON_RDNA.values())


def choose_fma(tile_m: int, group: int, precision: str, gpu: Gpu) -> Fma:
    if precision not in _NAMES:
        raise UnfitError(f"has a tiling without MFMA, and {precision} has no dot instruction")
    if not gpu.is_rdna:
        return Fma(_NAMES[precision], group, 1)
    return Fma(_IN_PLACE_ON_RDNA.get(precision, _NAMES[precision]), group, math.gcd(tile_m, group))
