"""Moves an operand from its loaded registers, through the LDS, to those that the MFMAs read.

In the LDS a block is [gemm_k / run][rows][run], with a swizzle against bank conflicts. A run is a
lane's whole pack of gemm_k, unless threads write such small parts of it that they would conflict.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...emulator.banks import BANK_BYTES, BYTES_PER_CYCLE, lane_groups
from .code import Code, Register
from .global_loads import GlobalLoader
from .mfma import LANES
from .swizzle import AccessPattern, LdsMatrix, LdsPointer, conflict_ways, swizzled
from .thread_layouts import ThreadLayout, mfma_layout
from .tiling import Side, Tiling

Byte = tuple[int, int]  # a loaded register, and a place in it

_MAX_WAYS = 2  # of a bank conflict
_CYCLES_PER_INSTRUCTION = 2  # what one more instruction is taken to cost, in LDS cycles
_ZERO_BYTE = 0x0C  # in a selector of v_perm_b32


def lds_bytes(tiling: Tiling, side: Side) -> int:
    """Rounded up, so that the step to a second buffer leaves the swizzled bits as they are."""
    size = 0 if side.passes_through else side.block * tiling.depth * tiling.types.size
    return size + -size % BYTES_PER_CYCLE


class _BlockLayout(NamedTuple):
    """An operand's block in the LDS. Each line of the matrix has one run of every row."""

    matrix: LdsMatrix
    run: int  # elements of gemm_k
    size: int  # bytes of an element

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
        size = math.gcd(side.thread[1], self.run) * self.size
        return AccessPattern(tuple(self._weights(share)), size, is_read=False)

    def reads(self, share: ThreadLayout) -> AccessPattern:
        return AccessPattern(tuple(self._weights(share)), self.run * self.size, is_read=True)


def _cost(share: ThreadLayout, pattern: AccessPattern, size: int, ways: int) -> int:
    """What it costs a wave to access its share of a block, in LDS cycles."""
    instructions = len(share.ks) * len(share.rows) * size // pattern.size
    groups = len(lane_groups(LANES, pattern.size, pattern.is_read))
    return instructions * (groups * ways + _CYCLES_PER_INSTRUCTION)


def _choose_layout(
    tiling: Tiling, side: Side, written: ThreadLayout, read: ThreadLayout
) -> _BlockLayout:
    """The cheapest layout among those whose conflicts stay within `_MAX_WAYS`.

    A swizzle moves whole runs. So if all lanes write the same quarter of their runs, they reach
    only a quarter of the banks. Shorter runs cure that, but take more instructions to read.
    """
    size, run, tried = tiling.types.size, tiling.pack, []
    while True:
        matrix = LdsMatrix(tiling.depth // run, side.block * run * size, run * size)
        layout = _BlockLayout(matrix, run, size)
        patterns = layout.writes(side, written), layout.reads(read)
        layout = layout._replace(matrix=swizzled(matrix, *patterns))
        ways = [conflict_ways(layout.matrix, pattern) for pattern in patterns]
        cost = sum(map(_cost, (written, read), patterns, (size, size), ways))
        tried.append((max(*ways, _MAX_WAYS), cost, layout))
        if max(ways) == 1 or run * size <= BANK_BYTES:
            return min(tried, key=lambda each: each[:2])[2]
        run //= 2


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
        self._start, self._size = start, tiling.types.size
        self._words = tiling.pack * self._size // 4  # of a fragment
        self.addresses: list[Register] = []
        if not side.passes_through:
            written, read = loader.share, mfma_layout(tiling, side)
            self._layout = layout = _choose_layout(tiling, side, written, read)
            self._write = self._pointer("write", written, layout.writes(side, written))
            self._read = self._pointer("read", read, layout.reads(read))

    def _pointer(self, name: str, share: ThreadLayout, pattern: AccessPattern) -> LdsPointer:
        layout, ks = self._layout, share.ks[:: pattern.size // self._size]
        steps = (layout.index_of(k, row) for k in ks for row in share.rows)
        pointer = LdsPointer(self._code, f"{self._side.name}_{name}", layout.matrix, pattern, steps)
        self.addresses += pointer.registers
        return pointer

    def _bytes(self, k: int, count: int, row: int) -> list[Byte]:
        elements = (self._loader.element(k + n, row) for n in range(count))
        return [(register, byte + n) for register, byte in elements for n in range(self._size)]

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

    def _fragment(self, step: int, tile: int) -> Register:
        """A tile's operand registers. They are double buffered, unless it bypasses the LDS."""
        turn = step if self._side.passes_through else step % 2
        return self._code.vector(f"{self._side.name}_tile{tile}_{turn}", self._words)

    def put(self) -> None:
        """Writes the loaded block to the LDS in the order of the loads, freeing its registers."""
        share, side, pack = self._loader.share, self._side, self._tiling.pack
        count = pack if side.passes_through else math.gcd(side.thread[1], self._layout.run)
        for k in range(0, len(share.ks), count):
            for row in range(len(share.rows)):
                wanted = self._bytes(k, count, row)
                if side.passes_through:
                    fragment = self._fragment(k // pack, row)
                    _gather(self._code, fragment, self._loader.registers, wanted)
                else:
                    self._store(wanted, self._layout.index_of(share.ks[k], share.rows[row]))
        if not side.passes_through:
            self._write.rewind()

    def read(self, step: int) -> list[Register]:
        """Reads a lane's pack of gemm_k for each of the wave's tiles."""
        rows = self._side.tiles
        fragments = [self._fragment(step, tile) for tile in range(len(rows))]
        if self._side.passes_through:
            return fragments
        layout, pack = self._layout, self._tiling.pack
        words = layout.run * self._size // 4
        parts = {
            layout.index_of(step * pack + n * layout.run, row): fragment.part(n * words, words)
            for fragment, row in zip(fragments, rows, strict=True)
            for n in range(pack // layout.run)
        }
        for index in self._read.in_order(parts):
            address, offset = self._read.at(index)
            name = f"ds_read_b{32 * words}"
            self._code.lds(name, parts[index], address, offset=self._start + offset)
        if (step + 1) * pack * self._tiling.mfma.groups == self._tiling.depth:
            self._read.rewind()
        return fragments
