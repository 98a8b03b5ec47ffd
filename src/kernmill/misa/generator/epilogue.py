"""Stores a workgroup's sums, so that neighbouring lanes write neighbouring bytes.

An MFMA leaves each lane with one column, in slots of four rows. Single elements go straight from
there. For wider stores a few slots at a time pass through the LDS, which turns them into rows.
Each row's offset is worked out once, by one thread, and shared through a table in the LDS.
"""

import math
from collections.abc import Iterator

from .arithmetic import weigh
from .code import Code, Scalar, words
from .main_loop import Accumulators, barrier, loop_bytes
from .registers import Register
from .tensors import ROLES, element_size
from .tiling import WIDEST, Tiling
from .views import Digit, Gemm, drop_from, locate, open_buffer
from .workgroup import Workgroup

_SLOT = 4
_AT_LEAST_BYTES = 8192  # of the LDS, which costs no occupancy
_ROUNDING = 0x7FFF


def narrow(code: Code, into: Register, value: Register, dtype: str) -> None:
    """Rounds to the nearest. A float16 ends up in the lower half, and a bfloat16 in the upper."""
    if dtype == "float16":
        code("v_cvt_f16_f32", into, value)
    else:
        code("v_bfe_u32", odd := code.vector("digit"), value, 16, 1)
        code("v_add3_u32", into, value, odd, code.constant("rounding", _ROUNDING))


def store_width(tiling: Tiling, gemm: Gemm, b_width: int) -> int:
    """In elements. If vector_store leaves it open, it asks for no more than the loads do."""
    if tiling.layout == "nchw":
        usual = 1 if tiling.direction == "wrw" else 0
    else:
        usual = 1 if tiling.types.stored_size == 4 else b_width
    most = WIDEST // tiling.types.stored_size
    return math.gcd(
        tiling.vector_store or usual, most, gemm.c.run.most, tiling.b.block, tiling.accumulators
    )


class Epilogue:
    def __init__(
        self, code: Code, tiling: Tiling, gemm: Gemm, workgroup: Workgroup, sums: Accumulators
    ) -> None:
        self._code, self._tiling, self._gemm = code, tiling, gemm
        self._workgroup, self._sums = workgroup, sums
        self._size = element_size(tiling, ROLES[tiling.direction][2])
        a, b, side = tiling.a, tiling.b, tiling.mfma.side
        reach = 256 // side  # the rows that one slot has over all lanes, counting on by blocks
        self._stacked = min(reach, a.tile) // _SLOT  # groups of lanes below each other
        self._holders = self._stacked * a.waves  # sets of lanes that have different rows
        self._slots = a.block // (_SLOT * self._holders)
        beside = 64 // (side * self._stacked)
        radices = side, self._stacked, beside, b.waves, a.waves
        self._holder = list(zip(radices, (0, 1, 0, 0, self._stacked), strict=True))
        self._column = list(zip(radices, (1, 0, side, b.step * b.tile, 0), strict=True))
        self._table = 0

    def _columns(self, slot: int) -> Iterator[tuple[int, Register]]:
        """A lane's columns, counted from its first, each with the four sums of this slot."""
        tiling = self._tiling
        in_a_tile = self._slots // len(tiling.a.tiles)
        m, first = divmod(slot, in_a_tile)
        for n, start in enumerate(tiling.b.tiles):
            for block, quad in enumerate(range(first, tiling.mfma.results // _SLOT, in_a_tile)):
                yield start + block * tiling.mfma.side, self._sums[m, n].part(_SLOT * quad, _SLOT)

    def _offset(self, name: str, digits: list[Digit], index: Register, bound: Scalar) -> Register:
        code, window = self._code, self._gemm.c.window
        place = locate(code, name, digits, index)
        drop_from(code, place.offset, index, bound)
        for axis, coordinate in place.coordinates.items() if window else ():
            drop_from(code, place.offset, coordinate, (window or {})[axis])
        return place.offset

    def _write_table(self) -> None:
        """In the order of slots, holders and rows, so that each pass has one stretch of it."""
        code, tiling, a = self._code, self._tiling, self._tiling.a
        span = _SLOT * self._stacked
        weights = [
            (span, 1),
            (a.waves, a.step * a.tile),
            (a.step * a.tile // span, span),
            (a.repeat, a.block // a.repeat),
        ]
        entry, row = code.vector("entry"), code.vector("index")
        for first in range(0, a.block, tiling.threads):
            code("v_add_u32", entry, first, code.thread)
            if first + tiling.threads > a.block:
                code("v_min_u32", entry, a.block - 1, entry)
            weigh(code, row, entry, weights, self._workgroup.first["a"])
            bound = code.argument("gemm_m", self._gemm.m)
            offset = self._offset("c_row", list(self._gemm.c.rows), row, bound)
            code("v_lshlrev_b32", entry, 2, entry)
            code("ds_write_b32", entry, offset, then=f"offset:{self._table}")

    def _column_offset(self, name: str, column: Register) -> Register:
        bound = self._code.argument("gemm_n", self._gemm.n)
        return self._offset(name, list(self._gemm.c.across), column, bound)

    def _values(self, sums: Register) -> tuple[list[Register], str]:
        """As they are stored, and the suffix of the instruction that does it."""
        code, tiling = self._code, self._tiling
        values = [sums.part(row) for row in range(_SLOT)]
        if self._size < 4 or tiling.target == "gfx908":
            copies = [code.vector(f"value{row}") for row in range(_SLOT)]
            for copy, value in zip(copies, values, strict=True):
                code("v_accvgpr_read_b32", copy, value)
            values = copies
        for value in values if self._size < 4 else ():
            narrow(code, value, value, tiling.types.stored)
        return values, "_d16_hi" * (self._size < 4 and tiling.types.stored == "bfloat16")

    def _store(self, name: str, data: Register, row: Register, column: Register) -> None:
        code, offset = self._code, self._code.vector("offset")
        code("v_add_u32", offset, row, column, then="clamp")  # so that two OUTSIDE stay outside
        code(name, data, offset, self._buffer, 0, then="offen")

    def _directly(self) -> None:
        code, tiling = self._code, self._tiling
        name = f"buffer_store_{'short' if self._size == 2 else 'dword'}"
        if tiling.is_split:
            name = "buffer_atomic_add" + "_f32" * (tiling.types.summed == "float32")
        first = code.vector("first_column")
        weigh(code, first, code.thread, self._column, self._workgroup.first["b"])
        offsets = {}
        for column, _ in self._columns(0):
            code("v_add_u32", index := code.vector("index"), column, first)
            offsets[column] = self._column_offset(f"c_column{column}", index)
        entry = weigh(
            code, code.vector("entry"), code.thread, ((r, 16 * w) for r, w in self._holder)
        )
        rows = code.vector("c_rows", _SLOT)
        barrier(code, tiling)
        for slot in range(self._slots):
            code("ds_read_b128", rows, entry, then=f"offset:{16 * self._holders * slot}")
            for column, sums in self._columns(slot):
                values, suffix = self._values(sums)
                for row, value in enumerate(values):
                    self._store(name + suffix, value, rows.part(row), offsets[column])

    def _slots_of_a_pass(self, width: int) -> int:
        """0 if the threads cannot share rows in stores of that width."""
        tiling, rows = self._tiling, _SLOT * self._holders
        sweep, rest = divmod(tiling.threads * width, tiling.b.block)
        if width == 1 or rest or tiling.is_split:
            return 0
        room = max(loop_bytes(tiling), _AT_LEAST_BYTES) - 4 * tiling.a.block
        whole = [
            n for n in range(1, self._slots + 1) if not self._slots % n and not n * rows % sweep
        ]
        return max(
            (n for n in whole if n * rows * self._pitch <= room), default=min(whole, default=0)
        )

    @property
    def _pitch(self) -> int:
        return self._tiling.b.block * self._size + WIDEST

    def _through_the_lds(self, width: int, slots: int) -> None:
        code, tiling, pitch, size = self._code, self._tiling, self._pitch, self._size
        in_a_row = tiling.b.block // width
        sweep, rows = tiling.threads // in_a_row, _SLOT * self._holders * slots
        pairs = zip(self._holder, self._column, strict=True)
        lanes = (
            (radix, _SLOT * pitch * down + size * across) for (radix, down), (_, across) in pairs
        )
        write, read, entry, column = map(code.vector, ("c_write", "c_read", "entry", "index"))
        weigh(code, write, code.thread, lanes)
        weigh(code, read, code.thread, [(in_a_row, width * size), (sweep, pitch)])
        weigh(code, entry, code.thread, [(in_a_row, 0), (sweep, 4)])
        weigh(code, column, code.thread, [(in_a_row, width)], self._workgroup.first["b"])
        offset = self._column_offset("c_column", column)
        for first in range(0, self._slots, slots):
            code.comment(f"Slots {first} to {first + slots - 1}.")
            if first:
                barrier(code, tiling)
            for slot in range(slots):
                for start, sums in self._columns(first + slot):
                    values, suffix = self._values(sums)
                    for row, value in enumerate(values):
                        place = (_SLOT * self._holders * slot + row) * pitch + start * size
                        code(f"ds_write_b{8 * size}{suffix}", write, value, then=f"offset:{place}")
            barrier(code, tiling)
            table = self._table + 4 * _SLOT * self._holders * first
            for batch in range(0, rows, _SLOT * sweep):
                taken = []
                for turn, row in enumerate(range(batch, min(batch + _SLOT * sweep, rows), sweep)):
                    data = code.vector(f"c_data{turn}", width * size // 4)
                    taken.append((data, row_offset := code.vector(f"c_row{turn}")))
                    code("ds_read_b32", row_offset, entry, then=f"offset:{table + 4 * row}")
                    code(f"ds_read_b{32 * data.size}", data, read, then=f"offset:{row * pitch}")
                code.need([register for pair in taken for register in pair])
                for _, row_offset in taken:
                    code("v_add_u32", row_offset, row_offset, offset, then="clamp")
                for data, row_offset in taken:
                    name = f"buffer_store_{words(4 * data.size)}"
                    code(name, data, row_offset, self._buffer, 0, then="offen")

    def write(self, width: int) -> tuple[int, int]:
        """Returns the width that the stores have, and the bytes of LDS that they need."""
        code, view, slots = self._code, self._gemm.c, self._slots_of_a_pass(width)
        self._table = _SLOT * self._holders * slots * self._pitch
        code.comment("Where the block's rows and columns lie in the result.")
        self._buffer = open_buffer(code, view.tensor, self._workgroup.group, view.group_stride)
        if loop_bytes(self._tiling):
            barrier(code, self._tiling)
        self._write_table()
        if slots:
            self._through_the_lds(width, slots)
        else:
            self._directly()
        return width if slots else 1, self._table + 4 * self._tiling.a.block
