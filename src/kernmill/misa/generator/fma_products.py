"""Multiplies a block without MFMA: each lane adds the outer product of its rows and its columns.

In a lane group on RDNA, each lane reads only some of the group's rows of a, and gets the others
from its neighbours through DPP8. So an 8 x 8 tile takes two reads for eight instructions.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from .code import AsmInstruction, Code, Register
from .fma import LANE_GROUP, Fma
from .gpus import MAX_ACCESS_BYTES
from .products import ResultLayout
from .staging import Fragments, LdsStage
from .thread_layouts import operand_layout
from .tiling import Tiling


def _result_layout(tiling: Tiling, fma: Fma) -> ResultLayout:
    """In NCHWc a slot has the rows that one store writes, and otherwise it has one."""
    a, b = tiling.a, tiling.b
    slot = math.gcd(a.tile, tiling.vector_c, 8 * MAX_ACCESS_BYTES // tiling.types.stored_bits)
    digits = [
        (fma.group, 0, 1),
        (b.step, 0, b.tile),
        (a.step, 1, 0),
        (b.waves, 0, b.step * b.tile),
        (a.waves, a.step, 0),
    ]
    row_groups = a.step * a.waves
    row_weights = [
        (slot, 1),
        (row_groups, a.tile),
        (a.tile // slot, slot),
        (a.repeat, a.block // a.repeat),
    ]
    return ResultLayout(slot, digits, row_groups, row_weights, b.tile if fma.group == 1 else 1)


class FmaProducts:
    def __init__(self, code: Code, tiling: Tiling, fma: Fma) -> None:
        self._code, self._tiling, self._fma = code, tiling, fma
        self.layout = _result_layout(tiling, fma)
        self._columns = operand_layout(tiling, tiling.b).rows
        self._sums = [
            [code.vector(f"sum{m}_{n}") for n in range(len(self._columns))]
            for m in range(tiling.a.tile * tiling.a.repeat)
        ]

    def clear(self) -> None:
        for register in itertools.chain(*self._sums):
            self._code("v_mov_b32", register, 0)

    def _multiply_row(self, m: int, left: Register, columns: Fragments) -> None:
        code, fma, source = self._code, self._fma, ""
        if fma.sharers > 1:
            source = f"dpp8:[{','.join([str(m % fma.sharers)] * LANE_GROUP)}]"
        if source and not fma.is_in_place:
            code("v_mov_b32", shared := code.vector(f"shared{m % 2}"), left, modifiers=source)
            left = shared
        for n, right in columns.items():
            total = self._sums[m][n]
            if fma.is_in_place:
                code(fma.name, total, left, right, modifiers=source)
            else:
                code(fma.name, total, left, right, total)

    def _multiply_fragments(self, a: Fragments, b: Fragments) -> None:
        sharers = self._fma.sharers
        self._code.wait_for_all([*a.values(), *b.values()])
        for word in range(self._tiling.pack * self._tiling.element_size // 4):
            columns = {n: fragment.part(word) for n, fragment in b.items()}
            for place, fragment in a.items():
                left = fragment.part(word)
                for m in range(place * sharers, (place + 1) * sharers):
                    self._multiply_row(m, left, columns)

    def multiply(self, stages: Sequence[LdsStage], loads: Sequence[AsmInstruction]) -> None:
        """One operand is held for a whole step along gemm_k. The other, which is the larger one,
        is streamed one part at a time to save registers. Both are read ahead of their use."""
        self._code.body += loads
        a, b = stages
        # A row of a that has to be copied from another lane should be copied only once.
        is_copied = self._fma.sharers > 1 and not self._fma.is_in_place
        streamed, held = (a, b) if is_copied or a.parts >= b.parts else (b, a)
        order = list(itertools.product(range(held.steps), range(streamed.parts)))
        whole, part = held.read(0), streamed.read_parts(0, {0: "stream0"})
        for turn, (step, number) in enumerate(order, 1):
            operands = part, whole
            if turn < len(order):
                next_step, next_number = order[turn]
                part = streamed.read_parts(next_step, {next_number: f"stream{turn % 2}"})
                if number == streamed.parts - 1:
                    whole = held.read(step + 1)
            self._multiply_fragments(*(operands if streamed is a else operands[::-1]))

    def columns(self, slot: int) -> Iterator[tuple[int, list[Register]]]:
        rows = self._sums[slot * self.layout.slot : (slot + 1) * self.layout.slot]
        for n, column in enumerate(self._columns):
            yield column, [row[n] for row in rows]
