"""The kinds of memory that a lane can address, each behind the same three operations."""

from typing import Any

import numpy as np

from ..code_object import LANES
from ..errors import KernelFaultError, UnsupportedError
from ..lds import READ, UPDATED, WRITTEN, LdsAccess
from ..memory import Array, BadAccessError
from ..waves import LANE
from .transfers import Atomic, Lanes, update


class GlobalMemory:
    """Global memory, as some lanes address it."""

    def __init__(self, lanes: Lanes, addresses: Array) -> None:
        self.lanes, self._addresses = lanes, lanes.of(addresses)
        self._memory = lanes.waves.batch.memory

    def load(self, size: int) -> Array:
        return self._memory.load(self._addresses, size)

    def store(self, values: Array) -> None:
        self._memory.store(self._addresses, values)

    def update(self, atomic: Atomic, operands: Array) -> Array:
        size = operands.shape[1] // atomic.operands
        if (is_misaligned := self._addresses % np.uint64(size) != 0).any():
            cause = f"updates {size} bytes at an address that is not a multiple of {size}"
            raise BadAccessError(cause, int(is_misaligned.argmax()))
        self._memory.load(self._addresses, size, for_a_store=True)
        return update(atomic, self._addresses, operands, self._memory.load, self._memory.store)


class LocalMemory:
    def __init__(self, lanes: Lanes, addresses: Array) -> None:
        waves = lanes.waves
        self.lanes, self._lds = lanes, waves.batch.lds
        self._addresses = lanes.of(addresses).astype(np.uint32).astype(np.int64)
        self._workgroups = lanes.of(waves.workgroup[:, None])
        self._waves = lanes.of(waves.number[:, None])

    def _access(self, kind: int, size: int) -> LdsAccess:
        verb = ("reads", "writes", "updates")[kind]
        offsets = self._lds.locate(self._workgroups, self._addresses, size, verb)
        access = LdsAccess(kind, offsets, self._waves, size)
        self.lanes.waves.counters.accesses.append(access)
        return access

    def load(self, size: int) -> Array:
        return self._lds.read(self._access(READ, size).offsets, self._waves, size)

    def store(self, values: Array) -> None:
        self._lds.write(self._access(WRITTEN, values.shape[1]).offsets, self._waves, values)

    def update(self, atomic: Atomic, operands: Array) -> Array:
        _, offsets, waves, size = self._access(UPDATED, operands.shape[1] // atomic.operands)
        self._lds.note_atomic(offsets, waves, size)
        return update(atomic, offsets, operands, self._lds.peek, self._lds.poke)


class ScratchMemory:
    """Each lane's private memory. A wave's lanes are interleaved in it, four bytes at a time."""

    def __init__(self, lanes: Lanes, base: Array, offsets: Array) -> None:
        self.lanes, self._memory = lanes, lanes.waves.batch.memory
        self._own = lanes.of(base + 4 * LANE.astype(np.uint64))
        self._offsets = lanes.of(offsets).astype(np.uint32).astype(np.uint64)

    def _pieces(self, size: int) -> list[tuple[Array, slice]]:
        if not self.lanes.waves.scratch.any():
            raise KernelFaultError("uses scratch memory, but its kernel descriptor requests none")
        step = min(size, 4) if not (self._offsets % np.uint64(min(size, 4))).any() else 1
        pieces = []
        for start in range(0, size, step):
            word, byte = divmod(self._offsets + np.uint64(start), np.uint64(4))
            addresses = self._own + word * np.uint64(4 * LANES) + byte
            pieces.append((addresses, slice(start, start + step)))
        return pieces

    def load(self, size: int) -> Array:
        pieces = self._pieces(size)
        return np.hstack([self._memory.load(at, part.stop - part.start) for at, part in pieces])

    def store(self, values: Array) -> None:
        for addresses, part in self._pieces(values.shape[1]):
            self._memory.store(addresses, values[:, part])

    def update(self, atomic: Atomic, operands: Array) -> Any:
        raise UnsupportedError("is an atomic on scratch memory, which the emulator lacks")


Space = GlobalMemory | LocalMemory | ScratchMemory
