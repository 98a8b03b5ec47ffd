"""Which elements of an operand's block each thread loads, and which each lane multiplies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .tiling import MAX_ACCESS_BYTES, Side, Tiling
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


def mfma_layout(tiling: Tiling, side: Side) -> ThreadLayout:
    """The layout that the MFMAs read. Each group of lanes has one contiguous range of gemm_k."""
    a, b, mfma = tiling.a, tiling.b, tiling.mfma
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


def _along(
    thread: Sequence[int], cluster: Sequence[int]
) -> tuple[list[tuple[int, int]], list[int]]:
    """The cluster's digits, and a thread's own elements. The second length is the inner one."""
    inner = thread[1] * cluster[1]
    digits = [(cluster[1], thread[1]), (cluster[0], thread[0] * inner)]
    return digits, [i * inner + j for i in range(thread[0]) for j in range(thread[1])]


def load_layout(tiling: Tiling, side: Side, run: Contiguity) -> ThreadLayout:
    """The coalesced layout of global loads: neighbouring threads load neighbouring data."""
    most = math.gcd(MAX_ACCESS_BYTES // tiling.types.size, run.most)
    k_width = math.gcd(side.thread[1], most) if run.is_across else 1
    if side.passes_through:
        share = mfma_layout(tiling, side)
        return share._replace(k_width=math.gcd(k_width, len(share.ks)))
    k_digits, ks = _along(side.thread[:2], side.cluster[:2])
    row_digits, rows = _along(side.thread[2:], side.cluster[2:])
    deep = [(radix, weight, 0) for radix, weight in k_digits]
    wide = [(radix, 0, weight) for radix, weight in row_digits]
    if run.is_across:
        return ThreadLayout(deep + wide, ks, rows, k_width=k_width)
    return ThreadLayout(wide + deep, ks, rows, row_width=math.gcd(side.thread[3], most))
