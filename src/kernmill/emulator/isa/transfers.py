"""What all loads, stores and atomics share: they move bytes between lanes and a memory space."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..access import dtype_of
from ..errors import KernelFaultError, UnsupportedError
from ..instruction import no_op
from ..lds import READ, UPDATED, WRITTEN, LdsAccess
from ..memory import Array, BadAccessError
from ..operands import Operand
from ..waves import Waves


class Transfer(NamedTuple):
    size: int  # bytes
    is_signed: bool = False
    half: int | None = None  # for d16, the half of the register

    @property
    def type(self) -> str:
        return f"b{max(8 * self.size, 32)}"


class Atomic(NamedTuple):
    type: str
    function: Callable[..., Any]  # from the old value and the operands to the new one
    operands: int = 1


class Lanes:
    """A flat selection of the waves' lanes. By default, the active ones."""

    def __init__(self, waves: Waves, chosen: Array | None = None) -> None:
        self.waves, is_all = waves, chosen is None and waves.is_full
        self._which: Any = slice(None)
        self.mask = waves.active if chosen is None else chosen
        self.count = waves.active.size
        if not is_all:
            self._which = np.flatnonzero(self.mask)
            self.count = len(self._which)

    def of(self, values: Array) -> Array:
        whole = np.empty(self.waves.active.shape, values.dtype)
        whole[...] = values
        chosen: Array = whole.reshape(-1)[self._which]
        return chosen

    @contextlib.contextmanager
    def reporting_faults(self) -> Iterator[None]:
        try:
            yield
        except BadAccessError as error:
            place = np.arange(self.waves.active.size)[self._which][error.place]
            raise KernelFaultError(str(error), *divmod(int(place), self.waves.lanes)) from None

    def _rows(self, operand: Operand) -> Array:
        return self.waves.rows(operand.code, operand.words).reshape(operand.words, -1)

    def bytes_in(self, operand: Operand, transfer: Transfer | None = None) -> Array:
        whole = np.ascontiguousarray(self._rows(operand)[:, self._which].T).view(np.uint8)
        start = 2 * (transfer.half or 0) if transfer else 0
        return whole[:, start : start + transfer.size] if transfer else whole

    def deliver(self, operand: Operand, values: Array, transfer: Transfer | None = None) -> None:
        rows = self._rows(operand)
        if not transfer or transfer.size >= 4:
            rows[:, self._which] = values.view(np.uint32).T
            return
        narrow = f"{'i' if transfer.is_signed else 'u'}{transfer.size}"
        words: Array = values.view(narrow)[:, 0].astype(np.uint32)
        if transfer.half is not None:
            words = (words & 0xFFFF) << 16 * transfer.half
            if not self.waves.batch.code.has_ecc:
                words |= rows[0, self._which] & 0xFFFF << 16 * (1 - transfer.half)
        rows[0, self._which] = words


def _update(
    atomic: Atomic,
    addresses: Array,
    operands: Array,
    load: Callable[[Array, int], Array],
    store: Callable[[Array, Array], None],
) -> Array:
    """Applies the atomic as if lane after lane. Returns the old value that each lane saw."""
    dtype = dtype_of(atomic.type)
    found, operands = load(addresses, dtype.itemsize), operands.view(dtype)

    def applied(which: Array) -> Array:
        found[which] = load(addresses[which], dtype.itemsize)
        new = atomic.function(found[which].view(dtype)[:, 0], *operands[which].T)
        rows: Array = new.astype(dtype)[:, None].view(np.uint8)
        return rows

    left = np.argsort(addresses, kind="stable")
    for has_gone_once in (False, True):
        ordered = addresses[left]
        turns = np.arange(len(left)) - ordered.searchsorted(ordered)
        by_turn = np.split(left[turns.argsort(kind="stable")], np.bincount(turns).cumsum()[:-1])
        for which in by_turn if has_gone_once else by_turn[:1]:
            store(addresses[which], applied(which))
        # Lanes that would now change nothing, as after a lost compare-and-swap, all go at once.
        if has_gone_once or not len(left := left[turns > 0]):
            break
        if not len(left := left[(applied(left) != found[left]).any(axis=1)]):
            break
    return found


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
        return _update(atomic, self._addresses, operands, self._memory.load, self._memory.store)


class LocalMemory:
    def __init__(self, lanes: Lanes, addresses: Array) -> None:
        waves = lanes.waves
        self.lanes, self._lds = lanes, waves.batch.lds
        self._by_lane = np.empty(waves.active.shape, np.uint32)
        self._by_lane[...] = addresses
        self._addresses = lanes.of(self._by_lane).astype(np.int64)
        self._workgroups = lanes.of(waves.workgroup[:, None])
        self._waves = lanes.of(waves.number[:, None])

    def _access(self, kind: int, size: int) -> LdsAccess:
        offsets = self._lds.locate(self._workgroups, self._addresses, size, kind)
        if self._lds.count_cycles:
            self._lds.count_cycles(self._by_lane, self.lanes.mask, size, kind)
        access = LdsAccess(kind, offsets, self._waves, size)
        self.lanes.waves.counters.accesses.append(access)
        return access

    def load(self, size: int) -> Array:
        return self._lds.peek(self._lds.record(self._access(READ, size)), size)

    def store(self, values: Array) -> None:
        self._lds.write(self._access(WRITTEN, values.shape[1]), values)

    def update(self, atomic: Atomic, operands: Array) -> Array:
        offsets = self._lds.record(self._access(UPDATED, operands.shape[1] // atomic.operands))
        return _update(atomic, offsets, operands, self._lds.peek, self._lds.poke)


class ScratchMemory:
    """Each lane's private memory. A wave's lanes are interleaved in it, four bytes at a time."""

    def __init__(self, lanes: Lanes, base: Array, offsets: Array) -> None:
        self.lanes, self._memory = lanes, lanes.waves.batch.memory
        self._own = lanes.of(base + 4 * lanes.waves.lane.astype(np.uint64))
        self._offsets = lanes.of(offsets).astype(np.uint32).astype(np.uint64)

    def _pieces(self, size: int) -> list[tuple[Array, slice]]:
        if not self.lanes.waves.scratch.any():
            raise KernelFaultError("uses scratch memory, but its kernel descriptor requests none")
        step = min(size, 4) if not (self._offsets % np.uint64(min(size, 4))).any() else 1
        pieces = []
        for start in range(0, size, step):
            word, byte = divmod(self._offsets + np.uint64(start), np.uint64(4))
            addresses = self._own + word * np.uint64(4 * self.lanes.waves.lanes) + byte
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


def move(
    space: Space, what: Transfer | Atomic, result: Operand | None, *data: Operand
) -> Callable[[], None]:
    """Does the access. Returns a function that writes the result, once all inputs are read."""
    lanes = space.lanes
    if not lanes.count:
        return no_op
    with lanes.reporting_faults():
        if isinstance(what, Atomic):
            found = space.update(what, np.hstack([lanes.bytes_in(each) for each in data]))
            return (lambda: lanes.deliver(result, found)) if result else no_op
        if result:
            loaded = space.load(what.size)
            return lambda: lanes.deliver(result, loaded, what)
        space.store(lanes.bytes_in(data[0], what))
        return no_op
