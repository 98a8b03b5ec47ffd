"""Multiplies a block with MFMAs, which leave each lane with its sums in slots of four rows."""

import itertools
from collections.abc import Iterator, Sequence

from .code import MATRIX, AsmInstruction, Code, Register
from .mfma import LANES, Mfma
from .products import ResultLayout
from .staging import LdsStage
from .tiling import Tiling

_SLOT = 4


def _result_layout(tiling: Tiling, mfma: Mfma) -> ResultLayout:
    a, b, side = tiling.a, tiling.b, mfma.side
    span = min(_SLOT * LANES // side, a.tile)  # the rows of one slot, over all lanes of a wave
    below = span // _SLOT  # groups of lanes below each other
    digits = [
        (side, 0, 1),
        (below, 1, 0),
        (LANES // (side * below), 0, side),
        (b.waves, 0, b.step * b.tile),
        (a.waves, below, 0),
    ]
    row_weights = [
        (span, 1),
        (a.waves, a.step * a.tile),
        (a.step * a.tile // span, span),
        (a.repeat, a.block // a.repeat),
    ]
    return ResultLayout(_SLOT, digits, below * a.waves, row_weights)


def _interleave(
    products: Sequence[AsmInstruction], loads: Sequence[AsmInstruction]
) -> list[AsmInstruction]:
    """Spreads the loads and their arithmetic over the first half of the MFMAs, which hide them."""
    gaps = max(sum(each.unit == MATRIX for each in products) // 2, 1)
    share, interleaved, done = -(-len(loads) // gaps), [], 0
    for instruction in products:
        interleaved.append(instruction)
        if instruction.unit == MATRIX:
            interleaved += loads[done : (done := done + share)]
    return interleaved


class MfmaProducts:
    def __init__(self, code: Code, tiling: Tiling, mfma: Mfma) -> None:
        self._code, self._tiling, self._mfma = code, tiling, mfma
        self._words = mfma.per_lane * tiling.element_size // 4  # of an operand
        self.layout = _result_layout(tiling, mfma)
        tiles = itertools.product(*(range(len(side.tiles)) for side in (tiling.a, tiling.b)))
        self._sums = {(m, n): code.accumulator(f"sum{m}_{n}", mfma.results) for m, n in tiles}

    def clear(self) -> None:
        code, mfma = self._code, self._mfma
        if self._tiling.target == "gfx908":  # its MFMAs take no constant
            for tile, item in itertools.product(self._sums.values(), range(mfma.results)):
                code("v_accvgpr_write_b32", tile.part(item), 0)
            return
        zero = code.vector("zero", self._words)
        for word in range(zero.size):
            code("v_mov_b32", zero.part(word), 0)
        for tile in self._sums.values():
            code(mfma.name, tile, zero, zero, 0)

    def _emit_mfmas(self, stages: Sequence[LdsStage]) -> None:
        """Each step's LDS reads are issued one step ahead."""
        code, words, steps = self._code, self._words, stages[0].steps
        ahead = [stage.read(0) for stage in stages]
        for step in range(steps):
            a, b = (list(fragments.values()) for fragments in ahead)
            if step + 1 < steps:
                ahead = [stage.read(step + 1) for stage in stages]
            code.wait_for_all([*a, *b])
            for word in range(0, a[0].size, words):
                left, right = ([each.part(word, words) for each in side] for side in (a, b))
                for (m, n), tile in self._sums.items():
                    code(self._mfma.name, tile, left[m], right[n], tile)

    def multiply(self, stages: Sequence[LdsStage], loads: Sequence[AsmInstruction]) -> None:
        with self._code.redirect(products := list[AsmInstruction]()):
            self._emit_mfmas(stages)
        self._code.body += _interleave(products, loads)

    def columns(self, slot: int) -> Iterator[tuple[int, list[Register]]]:
        a, mfma = self._tiling.a, self._mfma
        in_a_tile = a.block // (_SLOT * self.layout.row_groups * len(a.tiles))
        m, first = divmod(slot, in_a_tile)
        for n, start in enumerate(self._tiling.b.tiles):
            for block, quad in enumerate(range(first, mfma.results // _SLOT, in_a_tile)):
                sums = [self._sums[m, n].part(_SLOT * quad + row) for row in range(_SLOT)]
                yield start + block * mfma.side, sums
