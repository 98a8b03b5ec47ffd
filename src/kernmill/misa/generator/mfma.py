"""Chooses the matrix instruction for a wave's tile."""

from typing import NamedTuple

from .tunables import PRECISIONS, UnfitError

LANES = 64
# For an MFMA with several blocks: the side of each block, by the wave tile's area.
_SIDES = {2048: 32, 1024: 16, 256: 4}
_SPELLINGS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16", "int8": "i8"}


class Mfma(NamedTuple):
    name: str
    side: int  # of each of its square blocks
    blocks: int
    per_lane: int  # consecutive elements of gemm_k, of each operand

    @property
    def groups(self) -> int:
        """The number of lane groups, each of which holds a different part of gemm_k."""
        return LANES // (self.side * self.blocks)

    @property
    def depth(self) -> int:
        return self.groups * self.per_lane

    @property
    def results(self) -> int:
        """The number of result registers."""
        return self.blocks * self.side**2 // LANES


def _mfma(side: int, blocks: int, precision: str, target: str) -> Mfma:
    kind, per_lane = _SPELLINGS[precision], 1 if precision == "fp32" else 4
    if target == "gfx942":
        per_lane = 8 if precision == "int8" and blocks == 1 else per_lane
        kind = f"_{blocks}b_{kind}" if blocks > 1 else f"_{kind}"
    elif precision == "bf16":
        per_lane, kind = (2, kind) if target == "gfx908" else (4, f"{kind}_1k")
    result, depth = "i32" if precision == "int8" else "f32", LANES // (side * blocks) * per_lane
    return Mfma(f"v_mfma_{result}_{side}x{side}x{depth}{kind}", side, blocks, per_lane)


def shallow_depth(precision: str) -> int:
    """The wave_tile_k of the instructions that have several blocks."""
    return 1 if PRECISIONS[precision].size == 4 else 4


def choose_mfma(m: int, n: int, k: int, depth: int, precision: str, target: str) -> Mfma:
    """The MFMA for a wave tile of m x n x k, in a block whose gemm_k is `depth`.

    MISA's configs give k as gfx90a has it. Where the target's instruction for that tile has another
    k, that instruction is used.
    """
    side = _SIDES.get(m * n, 0)
    several = _mfma(side, m * n // side**2, precision, target) if side else None
    if several and not m % side and not n % side:
        if k in (shallow_depth(precision), several.depth):
            return several
        if m == n:
            single = _mfma(m, 1, precision, target)
            if k in (single.groups * shallow_depth(precision), single.depth):
                return single if single.depth <= depth or k > depth else several
    raise UnfitError(f"has a wave tile of {m} x {n} x {k}, for which {precision} has no MFMA")
