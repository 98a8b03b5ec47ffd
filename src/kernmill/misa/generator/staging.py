"""Moves an operand from its loaded registers, through the LDS, to those that the MFMAs read.

In the LDS a block is [gemm_k / pack][rows][pack], so a wave reads one contiguous range.
"""

import math
from collections.abc import Iterator, Sequence

from .arithmetic import weighted_digits
from .code import Code, Register
from .global_loads import GlobalLoader
from .thread_layouts import ThreadLayout, mfma_layout
from .tiling import LDS_BYTES, MAX_ACCESS_BYTES, Side, Tiling

Byte = tuple[int, int]  # a loaded register, and a place in it

_BANKS_BYTES = 128
_ZERO_BYTE = 0x0C  # in a selector of v_perm_b32


def _plane(tiling: Tiling, side: Side) -> int:
    """The bytes from one pack of gemm_k to the next. Its padding spreads writes over the banks."""
    unit, planes = tiling.pack * tiling.types.size, tiling.depth // tiling.pack
    padding = max(unit, _BANKS_BYTES // planes) if planes > 1 else 0
    has_room = tiling.staged_bytes + 2 * planes * padding <= LDS_BYTES
    return side.block * unit + (padding if has_room else 0)


def lds_bytes(tiling: Tiling, side: Side) -> int:
    size = 0 if side.passes_through else tiling.depth // tiling.pack * _plane(tiling, side)
    return size + -size % MAX_ACCESS_BYTES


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
            self._write = self._address("write", loader.share)
            self._read = self._address("read", mfma_layout(tiling, side))

    def _offset(self, k: int, row: int) -> int:
        tiling = self._tiling
        plane, within = divmod(k, tiling.pack)
        return plane * _plane(tiling, self._side) + (row * tiling.pack + within) * self._size

    def _weights(self, share: ThreadLayout) -> Iterator[tuple[int, int]]:
        """Weights along gemm_k are given for each bit, since a digit may span several packs."""
        for radix, k, row in share.digits:
            if k:
                yield from ((2, self._offset(k << bit, 0)) for bit in range(radix.bit_length() - 1))
            else:
                yield radix, self._offset(0, row)

    def _address(self, name: str, share: ThreadLayout) -> Register:
        code = self._code
        self.addresses.append(address := code.vector(f"{self._side.name}_{name}"))
        return weighted_digits(code, address, code.thread, self._weights(share))

    def _bytes(self, k: int, count: int, row: int) -> list[Byte]:
        elements = (self._loader.element(k + n, row) for n in range(count))
        return [(register, byte + n) for register, byte in elements for n in range(self._size)]

    def _store(self, wanted: Sequence[Byte], offset: int) -> None:
        code, loaded, (first, byte) = self._code, self._loader.registers, wanted[0]
        size, suffix = len(wanted), ""
        count = max(size // 4, 1)
        is_in_a_row = wanted == [divmod(4 * first + byte + n, 4) for n in range(size)]
        if is_in_a_row and byte % 2 == 0:
            data, suffix = loaded.part(first, count), "_d16_hi" if byte else ""
        else:
            _gather(code, data := code.vector(f"packed{count}", count), loaded, wanted)
        code.lds(f"ds_write_b{8 * size}{suffix}", self._write, data, offset=offset)

    def _fragment(self, step: int, tile: int) -> Register:
        """A tile's operand registers. They are double buffered, unless it bypasses the LDS."""
        turn = step if self._side.passes_through else step % 2
        return self._code.vector(f"{self._side.name}_tile{tile}_{turn}", self._words)

    def put(self) -> None:
        """Writes the loaded block to the LDS in the order of the loads, freeing its registers."""
        share, side, pack = self._loader.share, self._side, self._tiling.pack
        count = pack if side.passes_through else math.gcd(side.thread[1], pack)
        for k in range(0, len(share.ks), count):
            for row in range(len(share.rows)):
                wanted = self._bytes(k, count, row)
                if side.passes_through:
                    fragment = self._fragment(k // pack, row)
                    _gather(self._code, fragment, self._loader.registers, wanted)
                else:
                    self._store(wanted, self._start + self._offset(share.ks[k], share.rows[row]))

    def read(self, step: int) -> list[Register]:
        """Reads a lane's pack of gemm_k for each of the wave's tiles."""
        rows = self._side.tiles
        fragments = [self._fragment(step, tile) for tile in range(len(rows))]
        for fragment, row in () if self._side.passes_through else zip(fragments, rows, strict=True):
            offset = self._start + self._offset(step * self._tiling.pack, row)
            self._code.lds(f"ds_read_b{32 * self._words}", fragment, self._read, offset=offset)
        return fragments
