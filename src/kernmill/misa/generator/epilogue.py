"""Stores a workgroup's accumulators, so that neighbouring lanes write neighbouring bytes.

An MFMA leaves each lane with one column, in slots of four rows. Stores of single elements go
straight from those registers. For wider stores, a few slots at a time are transposed through the
LDS. One thread computes each row's offset, and shares it through a table in the LDS.
"""

import math
from collections.abc import Iterator, Sequence

from .arithmetic import weighted_digits
from .code import Code, Register, Scalar, words
from .main_loop import Accumulators, barrier, loop_bytes
from .swizzle import AccessPattern, LdsMatrix, LdsPointer, swizzled
from .tensors import ROLES, element_size
from .tiling import MAX_ACCESS_BYTES, Tiling
from .views import Digit, Gemm, locate, mask_from, open_buffer
from .workgroup import Workgroup

_SLOT = 4
_FREE_LDS_BYTES = 32  # for each thread; this much LDS still allows eight waves on a SIMD
_ROUNDING = 0x7FFF


def narrow(code: Code, into: Register, value: Register, dtype: str) -> None:
    """Rounds to the nearest. A float16 ends up in the lower half, and a bfloat16 in the upper."""
    if dtype == "float16":
        code("v_cvt_f16_f32", into, value)
    else:
        code("v_bfe_u32", odd := code.vector("digit"), value, 16, 1)
        code("v_add3_u32", into, value, odd, code.constant("rounding", _ROUNDING))


def store_width(tiling: Tiling, gemm: Gemm, b_width: int) -> int:
    """The elements in one store. By default it needs no more alignment than the loads do."""
    if tiling.layout == "nchw":
        usual = 1 if tiling.direction == "wrw" else 0
    else:
        usual = 1 if tiling.types.stored_size == 4 else b_width
    most = MAX_ACCESS_BYTES // tiling.types.stored_size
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
        reach = 256 // side  # the rows that one slot covers over all lanes and MFMA blocks
        self._lane_groups = min(reach, a.tile) // _SLOT  # groups of lanes below each other
        self._row_groups = self._lane_groups * a.waves  # sets of lanes that have different rows
        self._slots = a.block // (_SLOT * self._row_groups)
        beside = 64 // (side * self._lane_groups)
        radices = side, self._lane_groups, beside, b.waves, a.waves
        self._row_group_digits = list(zip(radices, (0, 1, 0, 0, self._lane_groups), strict=True))
        self._column_digits = list(zip(radices, (1, 0, side, b.step * b.tile, 0), strict=True))
        self._pitch = b.block * self._size  # of a row in the LDS
        self._table = 0

    def _columns(self, slot: int) -> Iterator[tuple[int, Register]]:
        """Yields a lane's columns, counted from its first, each with this slot's four sums."""
        tiling = self._tiling
        in_a_tile = self._slots // len(tiling.a.tiles)
        m, first = divmod(slot, in_a_tile)
        for n, start in enumerate(tiling.b.tiles):
            for block, quad in enumerate(range(first, tiling.mfma.results // _SLOT, in_a_tile)):
                yield start + block * tiling.mfma.side, self._sums[m, n].part(_SLOT * quad, _SLOT)

    def _offset(
        self, name: str, digits: Sequence[Digit], index: Register, bound: Scalar
    ) -> Register:
        code, window = self._code, self._gemm.c.window
        place = locate(code, name, digits, index)
        mask_from(code, place.offset, index, bound)
        if window:
            for axis, coordinate in place.coordinates.items():
                mask_from(code, place.offset, coordinate, window[axis])
        return place.offset

    def _write_table(self) -> None:
        """Writes each row's offset, ordered by slot, row group and row, as the passes read them."""
        code, tiling, a = self._code, self._tiling, self._tiling.a
        span = _SLOT * self._lane_groups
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
            weighted_digits(code, row, entry, weights, self._workgroup.first["a"])
            bound = code.argument("gemm_m", self._gemm.m)
            row_offset = self._offset("c_row", self._gemm.c.rows, row, bound)
            code("v_lshlrev_b32", entry, 2, entry)
            code.lds("ds_write_b32", entry, row_offset, offset=self._table)

    def _column_offset(self, name: str, column: Register) -> Register:
        bound = self._code.argument("gemm_n", self._gemm.n)
        return self._offset(name, self._gemm.c.across, column, bound)

    def _values(self, sums: Register) -> tuple[list[Register], str]:
        """The sums converted to the stored type, and the suffix for the store instruction."""
        code, tiling = self._code, self._tiling
        values = [sums.part(row) for row in range(_SLOT)]
        if self._size < 4 or tiling.target == "gfx908":
            copies = [code.vector(f"value{row}") for row in range(_SLOT)]
            for copy, value in zip(copies, values, strict=True):
                code("v_accvgpr_read_b32", copy, value)
            values = copies
        for value in values if self._size < 4 else ():
            narrow(code, value, value, tiling.types.stored)
        is_in_upper_half = self._size < 4 and tiling.types.stored == "bfloat16"
        return values, "_d16_hi" if is_in_upper_half else ""

    def _store(self, name: str, data: Register, row: Register, column: Register) -> None:
        code, offset = self._code, self._code.vector("offset")
        code("v_add_u32", offset, row, column, modifiers="clamp")  # OUTSIDE + OUTSIDE must not wrap
        code(name, data, offset, self._buffer, 0, modifiers="offen")

    def _store_directly(self) -> None:
        code, tiling = self._code, self._tiling
        name = f"buffer_store_{'short' if self._size == 2 else 'dword'}"
        if tiling.is_split:
            is_float = tiling.types.summed == "float32"
            name = "buffer_atomic_add_f32" if is_float else "buffer_atomic_add"
        first = code.vector("first_column")
        weighted_digits(code, first, code.thread, self._column_digits, self._workgroup.first["b"])
        offsets = {}
        for column, _ in self._columns(0):
            code("v_add_u32", index := code.vector("index"), column, first)
            offsets[column] = self._column_offset(f"c_column{column}", index)
        weights = ((radix, 16 * weight) for radix, weight in self._row_group_digits)
        entry = weighted_digits(code, code.vector("entry"), code.thread, weights)
        rows = code.vector("c_rows", _SLOT)
        barrier(code, tiling)
        for slot in range(self._slots):
            code.lds("ds_read_b128", rows, entry, offset=16 * self._row_groups * slot)
            for column, sums in self._columns(slot):
                values, suffix = self._values(sums)
                for row, value in enumerate(values):
                    self._store(name + suffix, value, rows.part(row), offsets[column])

    def _slots_per_pass(self, width: int) -> int:
        """How many slots go through the LDS at once, or 0 if this width cannot be stored so."""
        tiling, rows = self._tiling, _SLOT * self._row_groups
        sweep, rest = divmod(tiling.threads * width, tiling.b.block)
        if width == 1 or rest or tiling.is_split:
            return 0
        room = max(loop_bytes(tiling), _FREE_LDS_BYTES * tiling.threads) - 4 * tiling.a.block
        divisors = (n for n in range(1, self._slots + 1) if not self._slots % n)
        whole = [n for n in divisors if not n * rows % sweep]
        fitting = (n for n in whole if n * rows * self._pitch <= room)
        return max(fitting, default=min(whole, default=0))

    def _transposer(self, width: int, slots: int) -> tuple[LdsMatrix, LdsPointer, LdsPointer]:
        """The rows of one pass in the LDS, where a lane writes them, and where it reads them."""
        code, tiling, size = self._code, self._tiling, self._size
        in_a_row, height = tiling.b.block // width, _SLOT * self._row_groups
        sweep, matrix = (
            tiling.threads // in_a_row,
            LdsMatrix(height * slots, self._pitch, width * size),
        )
        pairs = zip(self._row_group_digits, self._column_digits, strict=True)
        lanes = (
            (n, matrix.index_of(_SLOT * down, size * across)) for (n, down), (_, across) in pairs
        )
        writes = AccessPattern(tuple(lanes), size, is_read=False)
        reads = AccessPattern(
            ((in_a_row, width * size), (sweep, matrix.span)), width * size, is_read=True
        )
        matrix = swizzled(matrix, writes, reads)
        rows = (height * slot + row for slot in range(slots) for row in range(_SLOT))
        columns = [size * start for start, _ in self._columns(0)]
        written = (matrix.index_of(row, column) for row in rows for column in columns)
        read = (matrix.index_of(row, 0) for row in range(0, matrix.lines, sweep))
        write = LdsPointer(code, "c_write", matrix, writes, written)
        return matrix, write, LdsPointer(code, "c_read", matrix, reads, read)

    def _store_through_lds(self, width: int, slots: int) -> None:
        code, tiling, size = self._code, self._tiling, self._size
        in_a_row = tiling.b.block // width
        sweep, rows = tiling.threads // in_a_row, _SLOT * self._row_groups * slots
        matrix, write, read = self._transposer(width, slots)
        entry, column = code.vector("entry"), code.vector("index")
        weighted_digits(code, entry, code.thread, [(in_a_row, 0), (sweep, 4)])
        weighted_digits(code, column, code.thread, [(in_a_row, width)], self._workgroup.first["b"])
        offset = self._column_offset("c_column", column)
        for first in range(0, self._slots, slots):
            code.comment(f"Slots {first} to {first + slots - 1}.")
            if first:
                barrier(code, tiling)
            for slot in range(slots):
                for start, sums in self._columns(first + slot):
                    values, suffix = self._values(sums)
                    for row, value in enumerate(values):
                        line = _SLOT * self._row_groups * slot + row
                        address, place = write.at(matrix.index_of(line, start * size))
                        code.lds(f"ds_write_b{8 * size}{suffix}", address, value, offset=place)
            barrier(code, tiling)
            table = self._table + 4 * _SLOT * self._row_groups * first
            for batch in range(0, rows, _SLOT * sweep):
                taken = []
                for turn, row in enumerate(range(batch, min(batch + _SLOT * sweep, rows), sweep)):
                    data = code.vector(f"c_data{turn}", width * size // 4)
                    taken.append((data, row_offset := code.vector(f"c_row{turn}")))
                    code.lds("ds_read_b32", row_offset, entry, offset=table + 4 * row)
                    address, place = read.at(matrix.index_of(row, 0))
                    code.lds(f"ds_read_b{32 * data.size}", data, address, offset=place)
                code.wait_for_all([register for pair in taken for register in pair])
                for _, row_offset in taken:
                    code("v_add_u32", row_offset, row_offset, offset, modifiers="clamp")
                for data, row_offset in taken:
                    name = f"buffer_store_{words(4 * data.size)}"
                    code(name, data, row_offset, self._buffer, 0, modifiers="offen")

    def write(self, width: int) -> tuple[int, int]:
        """Returns the width that the stores have, and the bytes of LDS that they need."""
        code, view, slots = self._code, self._gemm.c, self._slots_per_pass(width)
        self._table = _SLOT * self._row_groups * slots * self._pitch
        code.comment("Where the block's rows and columns lie in the result.")
        self._buffer = open_buffer(code, view.tensor, self._workgroup.group, view.group_stride)
        if loop_bytes(self._tiling):
            barrier(code, self._tiling)
        self._write_table()
        if slots:
            self._store_through_lds(width, slots)
        else:
            self._store_directly()
        return width if slots else 1, self._table + 4 * self._tiling.a.block
