"""Moves an operand from its loaded registers, through the LDS, to those that are multiplied.

In the LDS a block is [gemm_k / run][rows][run], with a swizzle against bank conflicts. A run is a
lane's whole pack of gemm_k, unless threads write such small parts of it that they would conflict.
Where a run is short, one access may span the runs of several adjacent rows.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...emulator.banks import BANK_BYTES, BYTES_PER_CYCLE, lane_groups
from .code import Code, Register
from .global_loads import GlobalLoader
from .gpus import MAX_ACCESS_BYTES
from .swizzle import MAX_WAYS, AccessPattern, LdsMatrix, LdsPointer, conflict_ways, swizzled
from .thread_layouts import ThreadLayout, operand_layout
from .tiling import Side, Tiling

Byte = tuple[int, int]  # a loaded register, and a place in it
# A fragment is a pack of gemm_k in one row. The key is that row's place among those of the lane.
Fragments = dict[int, Register]

_CYCLES_PER_INSTRUCTION = 2  # what one more instruction is taken to cost, in LDS cycles
_ZERO_BYTE = 0x0C  # in a selector of v_perm_b32


def lds_bytes(tiling: Tiling, side: Side) -> int:
    """Rounded up, so that the step to a second buffer leaves the swizzled bits as they are."""
    size = 0 if side.passes_through else side.block * tiling.depth * tiling.element_size
    return size + -size % BYTES_PER_CYCLE


class _BlockLayout(NamedTuple):
    """An operand's block in the LDS. Each line of the matrix has one run of every row."""

    matrix: LdsMatrix
    run: int  # elements of gemm_k
    size: int  # bytes of an element
    rows: int  # the most that one access spans; the swizzle keeps them together

    def index_of(self, k: int, row: int) -> int:
        line, within = divmod(k, self.run)
        return self.matrix.index_of(line, (row * self.run + within) * self.size)

    def _weights(self, share: ThreadLayout) -> Iterator[tuple[int, int]]:
        """Weights along gemm_k are given for each bit, since a digit may span several runs."""
        for radix, k, row in share.digits:
            if k:
                yield from (
                    (2, self.index_of(k << bit, 0)) for bit in range(radix.bit_length() - 1)
                )
            elif radix > 1:
                yield radix, self.index_of(0, row)

    def writes(self, side: Side, share: ThreadLayout) -> AccessPattern:
        count = math.gcd(side.thread[1], self.run)
        count *= math.gcd(share.row_width, self.rows) if count == self.run else 1
        return AccessPattern(tuple(self._weights(share)), count * self.size, is_read=False)

    def reads(self, share: ThreadLayout) -> AccessPattern:
        count = self.run * math.gcd(share.row_width, self.rows)
        return AccessPattern(tuple(self._weights(share)), count * self.size, is_read=True)

    def extent(self, pattern: AccessPattern) -> tuple[int, int]:
        """The elements of gemm_k and the rows that one access spans."""
        count = pattern.size // self.size
        return min(count, self.run), max(count // self.run, 1)

    def steps(self, share: ThreadLayout, pattern: AccessPattern) -> Iterator[int]:
        """The indexes that the first thread accesses."""
        ks, rows = self.extent(pattern)
        return (self.index_of(k, row) for k in share.ks[::ks] for row in share.rows[::rows])


def _cost(share: ThreadLayout, pattern: AccessPattern, size: int, ways: int) -> int:
    """What it costs 64 lanes to access their share of a block, in LDS cycles."""
    instructions = len(share.ks) * len(share.rows) * size // pattern.size
    groups = len(lane_groups(64, pattern.size, pattern.is_read))
    return instructions * (groups * ways + _CYCLES_PER_INSTRUCTION)


def _choose_layout(
    tiling: Tiling, side: Side, written: ThreadLayout, read: ThreadLayout
) -> _BlockLayout:
    """The cheapest layout among those whose conflicts stay within `MAX_WAYS`.

    A swizzle moves whole runs. So if all lanes write the same quarter of their runs, they reach
    only a quarter of the banks. Fewer rows or shorter runs cure that, but take more instructions.
    """
    size, run, tried = tiling.element_size, tiling.pack, []
    writes_runs = not side.thread[1] % run
    rows = max(read.row_width, written.row_width if writes_runs else 1)
    rows = math.gcd(rows, MAX_ACCESS_BYTES // (run * size))
    while True:
        matrix = LdsMatrix(tiling.depth // run, side.block * run * size, rows * run * size)
        layout = _BlockLayout(matrix, run, size, rows)
        patterns = layout.writes(side, written), layout.reads(read)
        layout = layout._replace(matrix=swizzled(matrix, *patterns))
        ways = [conflict_ways(layout.matrix, pattern) for pattern in patterns]
        cost = sum(map(_cost, (written, read), patterns, (size, size), ways))
        tried.append((max(*ways, MAX_WAYS), cost, layout))
        if max(ways) == 1 or rows * run * size <= max(size, BANK_BYTES):
            return min(tried, key=lambda each: each[:2])[2]
        rows, run = (rows // 2, run) if rows > 1 else (1, run // 2)


def _permute(code: Code, into: Register, sources: Sequence[tuple[Register, int]]) -> None:
    """Gathers up to four bytes from at most two registers."""
    low, high = sources[0][0], sources[-1][0]
    places = [byte if register.mask == low.mask else byte + 4 for register, byte in sources]
    selector = int.from_bytes(bytes([*places, *[_ZERO_BYTE] * (4 - len(places))]), "little")
    code("v_perm_b32", into, high, low, code.constant(f"bytes_{selector:08x}", selector))


def _gather(code: Code, into: Register, loaded: Register, wanted: Sequence[Byte]) -> None:
    for word in range(into.size):
        result, own = into.part(word), wanted[4 * word : 4 * word + 4]
        sources = [(loaded.part(register), byte) for register, byte in own]
        if own == [(own[0][0], byte) for byte in range(4)]:
            code("v_mov_b32", result, sources[0][0])
        elif len({register for register, _ in own}) <= 2:
            _permute(code, result, sources)
        else:
            upper = code.vector("digit")
            _permute(code, result, sources[:2])
            _permute(code, upper, sources[2:])
            code("v_lshl_or_b32", result, upper, 16, result)


class LdsStage:
    def __init__(
        self, code: Code, tiling: Tiling, side: Side, loader: GlobalLoader, start: int
    ) -> None:
        """`start` is its offset in the LDS."""
        self._code, self._tiling, self._side, self._loader = code, tiling, side, loader
        self._start, self._size = start, tiling.element_size
        self._words = tiling.pack * self._size // 4  # of a fragment
        written, read = loader.share, operand_layout(tiling, side)
        self.addresses: list[Register] = []
        self._rows, self._rows_per_read = read.rows, 1
        self._put_extent = tiling.pack, 1
        if not side.passes_through:
            self._layout = layout = _choose_layout(tiling, side, written, read)
            writes, reads = layout.writes(side, written), layout.reads(read)
            self._put_extent, (_, self._rows_per_read) = layout.extent(writes), layout.extent(reads)
            self._write = self._pointer("write", written, writes)
            self._read = self._pointer("read", read, reads)
        self.steps = len(read.ks) // tiling.pack  # in which a lane goes through its gemm_k
        self.parts = len(read.rows) // self._rows_per_read  # that a lane reads in each step

    def _pointer(self, name: str, share: ThreadLayout, pattern: AccessPattern) -> LdsPointer:
        layout, steps = self._layout, self._layout.steps(share, pattern)
        pointer = LdsPointer(self._code, f"{self._side.name}_{name}", layout.matrix, pattern, steps)
        self.addresses += pointer.registers
        return pointer

    def _bytes(self, ks: range, rows: range) -> list[Byte]:
        elements = (self._loader.element(k, row) for row in rows for k in ks)
        starts = (4 * register + byte for register, byte in elements)
        return [divmod(start + n, 4) for start in starts for n in range(self._size)]

    def _store(self, wanted: Sequence[Byte], index: int) -> None:
        code, loaded, (first, byte) = self._code, self._loader.registers, wanted[0]
        size, suffix = len(wanted), ""
        count = max(size // 4, 1)
        is_in_a_row = wanted == [divmod(4 * first + byte + n, 4) for n in range(size)]
        if is_in_a_row and byte % 2 == 0:
            data, suffix = loaded.part(first, count), "_d16_hi" if byte else ""
        else:
            _gather(code, data := code.vector(f"packed{count}", count), loaded, wanted)
        address, offset = self._write.at(index)
        code.lds(f"ds_write_b{8 * size}{suffix}", address, data, offset=self._start + offset)

    def _kept(self, step: int, row: int) -> Register:
        """The registers that hold a fragment of an operand that bypasses the LDS."""
        return self._code.vector(f"{self._side.name}_tile{row}_{step}", self._words)

    def put(self) -> None:
        """Writes the loaded block to the LDS in the order of the loads, freeing its registers."""
        share, side, (count, rows) = self._loader.share, self._side, self._put_extent
        for k in range(0, len(share.ks), count):
            for row in range(0, len(share.rows), rows):
                wanted = self._bytes(range(k, k + count), range(row, row + rows))
                if side.passes_through:
                    _gather(self._code, self._kept(k // count, row), self._loader.registers, wanted)
                else:
                    self._store(wanted, self._layout.index_of(share.ks[k], share.rows[row]))
        if not side.passes_through:
            self._write.rewind()

    def read_parts(self, step: int, names: Mapping[int, str]) -> Fragments:
        """Reads some of a step's parts, by their numbers, into registers of the given names."""
        if self._side.passes_through:
            return {number: self._kept(step, number) for number in names}
        layout, pack, count = self._layout, self._tiling.pack, self._rows_per_read
        words = count * layout.run * self._size // 4
        fragments, runs = Fragments(), dict[int, Register]()
        for number, name in names.items():
            part = self._code.vector(f"{self._side.name}_{name}", count * self._words)
            for n in range(count):
                fragments[number * count + n] = part.part(n * self._words, self._words)
            for n in range(pack // layout.run):
                index = layout.index_of(step * pack + n * layout.run, self._rows[number * count])
                runs[index] = part.part(n * words, words)
        for index in self._read.in_order(runs):
            address, offset = self._read.at(index)
            name = f"ds_read_b{32 * words}"
            self._code.lds(name, runs[index], address, offset=self._start + offset)
        if step == self.steps - 1 and self.parts - 1 in names:
            self._read.rewind()
        return fragments

    def read(self, step: int) -> Fragments:
        """Reads all of a step's fragments. Their registers are double buffered."""
        return self.read_parts(step, {n: f"tile{n}_{step % 2}" for n in range(self.parts)})
