"""Stores a workgroup's accumulators, so that neighbouring lanes write neighbouring bytes.

Stores go straight from the registers where they are single elements, or where a lane holds all the
adjacent sums that one needs. Otherwise a few slots of rows at a time are transposed through the
LDS. One thread computes each row's offset, and shares it through a table in the LDS.
"""

import itertools
import math
from collections.abc import Sequence

from .arithmetic import weighted_digits
from .code import ACCUMULATOR, Code, Register, Scalar, words
from .gpus import MAX_ACCESS_BYTES
from .main_loop import barrier, loop_bytes
from .products import Products
from .rounding import narrow, pack, store_name
from .swizzle import AccessPattern, LdsMatrix, LdsPointer, swizzled
from .tensors import ROLES, value_bits
from .tiling import Tiling
from .tunables import UnfitError
from .views import Digit, Gemm, locate, mask_from, open_buffer
from .workgroup import Workgroup

_READS_AHEAD = 4  # of the stores, in a pass through the LDS
_FREE_LDS_BYTES = 32  # for each thread; this much LDS still allows eight waves on a SIMD


def store_width(tiling: Tiling, gemm: Gemm, products: Products, b_width: int) -> int:
    """The elements in one store. By default it needs no more alignment than the loads do."""
    if tiling.vector_c > 1:
        least = -(-8 // tiling.types.stored_bits)
        if products.layout.slot < least:
            raise UnfitError("stores two int4 in a byte, so it needs an even tile along gemm_m")
        return max(math.gcd(tiling.vector_store, products.layout.slot), least)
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
        self, code: Code, tiling: Tiling, gemm: Gemm, workgroup: Workgroup, products: Products
    ) -> None:
        self._code, self._tiling, self._gemm = code, tiling, gemm
        self._workgroup, self._products = workgroup, products
        self._bits = value_bits(tiling, ROLES[tiling.direction][2])
        self._size = self._bits // 8
        self._dtype = tiling.types.summed if tiling.is_split else tiling.types.stored
        layout = products.layout
        self._slot, self._row_groups = layout.slot, layout.row_groups
        self._slots = tiling.a.block // (layout.slot * layout.row_groups)
        self._row_group_digits = [(radix, down) for radix, down, _ in layout.digits]
        self._column_digits = [(radix, across) for radix, _, across in layout.digits]
        self._pitch = tiling.b.block * self._size  # of a row in the LDS
        self._table = 0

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
        weights = self._products.layout.row_weights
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

    def _values(self, sums: list[Register]) -> tuple[list[Register], str]:
        """The sums converted to the stored type, and the suffix for a store of one of them."""
        code, values = self._code, sums
        if sums[0].kind == ACCUMULATOR and (self._size < 4 or self._tiling.target == "gfx908"):
            values = [code.vector(f"value{row}") for row in range(len(sums))]
            for copy, value in zip(values, sums, strict=True):
                code("v_accvgpr_read_b32", copy, value)
        suffix, *_ = [narrow(code, value, self._dtype) for value in values]
        return values, suffix

    def _store(self, name: str, data: Register, row: Register, column: Register) -> None:
        code, offset = self._code, self._code.vector("offset")
        code("v_add_u32", offset, row, column, modifiers="clamp")  # OUTSIDE + OUTSIDE must not wrap
        code(name, data, offset, self._buffer, 0, modifiers="offen")

    def _store_values(
        self, values: list[Register], suffix: str, row: Register, column: Register
    ) -> None:
        """Emits one store for values that are adjacent in memory."""
        size = len(values) * self._bits // 8
        if self._tiling.is_split:
            name = "buffer_atomic_add_f32" if self._dtype == "float32" else "buffer_atomic_add"
            self._store(name, values[0], row, column)
        elif len(values) == 1:
            self._store(store_name(size) + suffix, values[0], row, column)
        else:
            data = self._code.vector("c_data", -(-size // 4))
            pack(self._code, data, values, self._dtype)
            self._store(store_name(size), data, row, column)

    def _row_offsets(self, entry: Register, slot: int, step: int) -> list[Register]:
        """Reads from the table the offset of every `step`-th row of a lane's slot."""
        code, start = self._code, 4 * self._slot * self._row_groups * slot
        rows = code.vector("c_rows", self._slot // step)
        count = min(rows.size, 4) if step == 1 else 1
        for first in range(0, rows.size, count):
            offset = start + 4 * first * step
            code.lds(f"ds_read_b{32 * count}", rows.part(first, count), entry, offset=offset)
        return [rows.part(row) for row in range(rows.size)]

    def _store_directly(self, width: int) -> None:
        code = self._code
        down, across = (1, width) if self._gemm.c.run.is_across else (width, 1)
        first = code.vector("first_column")
        weighted_digits(code, first, code.thread, self._column_digits, self._workgroup.first["b"])
        offsets = []
        for column, _ in list(self._products.columns(0))[::across]:
            code("v_add_u32", index := code.vector("index"), column, first)
            offsets.append(self._column_offset(f"c_column{column}", index))
        weights = ((radix, 4 * self._slot * weight) for radix, weight in self._row_group_digits)
        entry = weighted_digits(code, code.vector("entry"), code.thread, weights)
        barrier(code, self._tiling)
        for slot in range(self._slots):
            rows = self._row_offsets(entry, slot, down)
            columns = (self._values(sums) for _, sums in self._products.columns(slot))
            for offset in offsets:
                own, (suffix, *_) = zip(*itertools.islice(columns, across), strict=True)
                for m, row in enumerate(rows):
                    values = [each for column in own for each in column[m * down : (m + 1) * down]]
                    self._store_values(values, suffix, row, offset)

    def _slots_per_pass(self, width: int) -> int:
        """How many slots go through the LDS at once, or 0 if this width cannot be stored so."""
        tiling, rows = self._tiling, self._slot * self._row_groups
        sweep, rest = divmod(tiling.threads * width, tiling.b.block)
        if width * self._size < 4 or rest:
            return 0
        room = max(loop_bytes(tiling), _FREE_LDS_BYTES * tiling.threads) - 4 * tiling.a.block
        divisors = (n for n in range(1, self._slots + 1) if not self._slots % n)
        whole = [n for n in divisors if not n * rows % sweep]
        fitting = (n for n in whole if n * rows * self._pitch <= room)
        return max(fitting, default=min(whole, default=0))

    def _transposer(self, width: int, slots: int) -> tuple[LdsMatrix, LdsPointer, LdsPointer]:
        """The rows of one pass in the LDS, where a lane writes them, and where it reads them."""
        code, tiling, size = self._code, self._tiling, self._size
        in_a_row, height = tiling.b.block // width, self._slot * self._row_groups
        sweep, matrix = (
            tiling.threads // in_a_row,
            LdsMatrix(height * slots, self._pitch, width * size),
        )
        pairs = zip(self._row_group_digits, self._column_digits, strict=True)
        lanes = (
            (n, matrix.index_of(self._slot * down, size * across))
            for (n, down), (_, across) in pairs
        )
        writes = AccessPattern(tuple(lanes), size, is_read=False)
        reads = AccessPattern(
            ((in_a_row, width * size), (sweep, matrix.span)), width * size, is_read=True
        )
        matrix = swizzled(matrix, writes, reads)
        rows = (height * slot + row for slot in range(slots) for row in range(self._slot))
        columns = [size * start for start, _ in self._products.columns(0)]
        written = (matrix.index_of(row, column) for row in rows for column in columns)
        read = (matrix.index_of(row, 0) for row in range(0, matrix.lines, sweep))
        write = LdsPointer(code, "c_write", matrix, writes, written)
        return matrix, write, LdsPointer(code, "c_read", matrix, reads, read)

    def _store_through_lds(self, width: int, slots: int) -> None:
        code, tiling, size = self._code, self._tiling, self._size
        in_a_row = tiling.b.block // width
        sweep, rows = tiling.threads // in_a_row, self._slot * self._row_groups * slots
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
                for start, sums in self._products.columns(first + slot):
                    values, suffix = self._values(sums)
                    for row, value in enumerate(values):
                        line = self._slot * self._row_groups * slot + row
                        address, place = write.at(matrix.index_of(line, start * size))
                        code.lds(f"ds_write_b{8 * size}{suffix}", address, value, offset=place)
            barrier(code, tiling)
            table = self._table + 4 * self._slot * self._row_groups * first
            starts = range(0, rows, sweep)
            for batch in range(0, len(starts), _READS_AHEAD):
                taken = []
                for turn, row in enumerate(starts[batch : batch + _READS_AHEAD]):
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
        code, view, layout = self._code, self._gemm.c, self._products.layout
        adjacent = layout.adjacent_columns if view.run.is_across else layout.slot
        width = 1 if self._tiling.is_split else width
        slots = self._slots_per_pass(width) if adjacent % width else 0
        width = width if slots else math.gcd(width, adjacent)
        self._table = self._slot * self._row_groups * slots * self._pitch
        code.comment("Where the block's rows and columns lie in the result.")
        self._buffer = open_buffer(code, view.tensor, self._workgroup.group, view.group_stride)
        if loop_bytes(self._tiling):
            barrier(code, self._tiling)
        self._write_table()
        if slots:
            self._store_through_lds(width, slots)
        else:
            self._store_directly(width)
        return width, self._table + 4 * self._tiling.a.block
