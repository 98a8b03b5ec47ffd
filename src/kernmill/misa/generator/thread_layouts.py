"""Which elements of an operand's block each thread loads, and which each lane multiplies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .fma import Fma
from .gpus import MAX_ACCESS_BYTES
from .mfma import Mfma
from .tiling import Side, Tiling
from .views import Contiguity


class ThreadLayout(NamedTuple):
    # The digits of a thread's number: radix, and what one is worth along gemm_k and along the rows.
    digits: Sequence[tuple[int, int, int]]
    ks: Sequence[int]  # of the first thread's elements
    rows: Sequence[int]
    k_width: int = 1  # the elements of one load; at most one of the two is above 1
    row_width: int = 1

    @property
    def k_weights(self) -> list[tuple[int, int]]:
        return [(radix, k) for radix, k, _ in self.digits]

    @property
    def row_weights(self) -> list[tuple[int, int]]:
        return [(radix, row) for radix, _, row in self.digits]

    @property
    def width(self) -> int:
        return self.k_width * self.row_width


def _mfma_layout(tiling: Tiling, side: Side, mfma: Mfma) -> ThreadLayout:
    """Each group of lanes has one contiguous range of gemm_k."""
    a, b = tiling.a, tiling.b
    stretch, is_a = tiling.depth // mfma.groups, side.name == "a"
    digits = [
        (mfma.side, 0, 1),
        (a.tile // mfma.side, 0, mfma.side if is_a else 0),
        (b.tile // mfma.side, 0, 0 if is_a else mfma.side),
        (mfma.groups, stretch, 0),
        (b.waves, 0, 0 if is_a else b.step * b.tile),
        (a.waves, 0, a.step * a.tile if is_a else 0),
    ]
    return ThreadLayout(digits, range(stretch), side.tiles)


def _fma_layout(tiling: Tiling, side: Side, fma: Fma) -> ThreadLayout:
    """Each lane has all of gemm_k. The lanes of a group take turns along the rows of their tile."""
    turns = fma.sharers if side.name == "a" else fma.group
    digits = [(turns, 0, 1), (fma.group // turns, 0, 0)]
    digits += [(each.step, 0, each.tile if each is side else 0) for each in (tiling.b, tiling.a)]
    for each in (tiling.b, tiling.a):
        digits.append((each.waves, 0, each.step * each.tile if each is side else 0))
    starts = range(0, side.block, side.block // side.repeat)
    rows = [start + row for start in starts for row in range(0, side.tile, turns)]
    most = MAX_ACCESS_BYTES // (tiling.pack * tiling.element_size)
    row_width = math.gcd(side.tile, most) if turns == 1 else 1
    return ThreadLayout(digits, range(tiling.depth), rows, row_width=row_width)


def operand_layout(tiling: Tiling, side: Side) -> ThreadLayout:
    """The elements that each lane multiplies. One read from the LDS spans `row_width` rows."""
    if isinstance(tiling.instruction, Mfma):
        return _mfma_layout(tiling, side, tiling.instruction)
    return _fma_layout(tiling, side, tiling.instruction)


def _along(
    thread: Sequence[int], cluster: Sequence[int]
) -> tuple[list[tuple[int, int]], list[int]]:
    """The cluster's digits, and a thread's own elements. The second length is the inner one."""
    inner = thread[1] * cluster[1]
    digits = [(cluster[1], thread[1]), (cluster[0], thread[0] * inner)]
    return digits, [i * inner + j for i in range(thread[0]) for j in range(thread[1])]


def load_layout(tiling: Tiling, side: Side, run: Contiguity) -> ThreadLayout:
    """The coalesced layout of global loads: neighbouring threads load neighbouring data."""
    most = math.gcd(MAX_ACCESS_BYTES // tiling.element_size, run.most)
    k_width = math.gcd(side.thread[1], most) if run.is_across else 1
    if side.passes_through:
        share = operand_layout(tiling, side)
        return share._replace(k_width=math.gcd(k_width, len(share.ks)), row_width=1)
    k_digits, ks = _along(side.thread[:2], side.cluster[:2])
    row_digits, rows = _along(side.thread[2:], side.cluster[2:])
    deep = [(radix, weight, 0) for radix, weight in k_digits]
    wide = [(radix, 0, weight) for radix, weight in row_digits]
    if run.is_across:
        return ThreadLayout(deep + wide, ks, rows, k_width=k_width)
    return ThreadLayout(wide + deep, ks, rows, row_width=math.gcd(side.thread[3], most))
