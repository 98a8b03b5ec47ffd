"""Makes the loads, stores and atomics of one launch, and checks their bounds and their order."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....errors import StandInLimitError
from ...emulation import Extent
from .faults import KernelFaultError, current_place
from .races import ATOMIC, LOAD, STORE, Indices, RaceDetector, RaceError, Shadow

Array = NDArray[Any]

_LANES_PER_STEP = 4096


class _Tensor:
    def __init__(self, extent: Extent) -> None:
        self.extent, self.start, self.stop = extent, extent.address, extent.address + extent.size
        self._bytes = memoryview((ctypes.c_char * extent.size).from_address(extent.address))
        self._shadow: Shadow | None = None

    def read(self, offsets: Indices, dtype: np.dtype[Any]) -> Array:
        return self._view(dtype)[offsets]

    def write(self, offsets: Indices, values: Array) -> None:
        self._view(values.dtype)[offsets] = values

    def _view(self, dtype: np.dtype[Any]) -> Array:
        """Has an element at the offset of each byte."""
        return np.ndarray(self.extent.size - dtype.itemsize + 1, dtype, self._bytes, 0, (1,))

    def shadow(self, offsets: Indices, width: int) -> tuple[Shadow, Indices]:
        self._shadow = self._shadow or Shadow(self.extent.size, width)
        return self._shadow, self._shadow.units(offsets, width)


class TensorRaceError(Exception):
    def __init__(self, race: RaceError, element: str) -> None:
        self.earlier, self.later, self.element = race.earlier, race.later, element


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


class Memory:
    """Each method takes flat arrays of the lanes that are not masked."""

    def __init__(self, extents: Sequence[Extent], programs: int, max_steps: float) -> None:
        # An output comes before the input that it overwrites in place, so it is found first.
        ordered = sorted(extents, key=lambda each: not each.is_writable)
        self._tensors = [_Tensor(each) for each in ordered]
        self._races = RaceDetector(programs)
        self._may_race = programs > 1
        self.program = 0
        self.steps = 0  # a measure of the work so far that is the same on every machine
        self._max_steps = max_steps
        self.has_polled = False  # set by an access that may be waiting for another program

    def _out_of_bounds(self, address: int, width: int, kind: str) -> KernelFaultError:
        def distance(tensor: _Tensor) -> int:
            return max(tensor.start - address, address + width - tensor.stop)

        tensor = min(self._tensors, key=distance)
        side = "before the start of" if address < tensor.start else "past the end of"
        elements = -(-distance(tensor) // width)
        return KernelFaultError(f"{kind} {elements:,} element(s) {side} {tensor.extent.name}")

    def _by_tensor(
        self, addresses: Indices, width: int, kind: str
    ) -> Iterator[tuple[_Tensor, Any, Indices]]:
        """Yields each tensor that is accessed, with its lanes and their offsets in bytes."""
        self.steps += 1 + addresses.size // _LANES_PER_STEP
        if self.steps > self._max_steps:
            raise StandInLimitError(
                "a launch is too long for the interpreter; cases=full allows more"
            )
        if not addresses.size:
            return
        if np.bitwise_or.reduce(addresses) % width:
            raise KernelFaultError(
                f"{kind} {width} bytes at an address that is not aligned to that"
            )
        low, high = int(addresses.min()), int(addresses.max())
        for tensor in self._tensors:
            if tensor.start <= low and high + width <= tensor.stop:
                yield tensor, slice(None), addresses - tensor.start
                return
        left = np.ones(addresses.size, bool)
        for tensor in self._tensors:
            lanes = left & (tensor.start <= addresses) & (addresses <= tensor.stop - width)
            if lanes.any():
                left &= ~lanes
                yield tensor, lanes, addresses[lanes] - tensor.start
        if left.any():
            raise self._out_of_bounds(int(addresses[left][0]), width, kind)

    def _track(
        self, tensor: _Tensor, offsets: Indices, width: int, step: Callable[[Shadow, Indices], None]
    ) -> None:
        """Inputs are left out, since verification reports any change to them."""
        if self._may_race and tensor.extent.is_writable:
            try:
                step(*tensor.shadow(offsets, width))
            except RaceError as race:
                names = [each.extent.name for each in self._tensors if each.start == tensor.start]
                element = f"element {race.offset // width:,} of {' and '.join(names)}"
                raise TensorRaceError(race, element) from None

    def load(self, addresses: Indices, dtype: np.dtype[Any], is_volatile: bool) -> Array:
        def track(shadow: Shadow, units: Indices) -> None:
            if is_volatile:
                self._races.poll(shadow, units, self.program)
            else:
                self._races.load(shadow, units, self.program, current_place())

        self.has_polled |= is_volatile
        values = np.empty(addresses.size, dtype)
        for tensor, lanes, offsets in self._by_tensor(addresses, dtype.itemsize, LOAD):
            self._track(tensor, offsets, dtype.itemsize, track)
            values[lanes] = tensor.read(offsets, dtype)
        return values

    def store(self, addresses: Indices, values: Array) -> None:
        def track(shadow: Shadow, units: Indices) -> None:
            changed = units[is_changed.repeat(units.size // is_changed.size)]
            self._races.store(shadow, units, changed, self.program, current_place())

        for tensor, lanes, offsets in self._by_tensor(addresses, values.itemsize, STORE):
            bits = _bits(values[lanes])
            is_changed = tensor.read(offsets, bits.dtype) != bits
            self._track(tensor, offsets, values.itemsize, track)
            tensor.write(offsets, bits)

    def atomic(
        self,
        addresses: Indices,
        dtype: np.dtype[Any],
        update: Callable[[Array, Indices], Array],
        *,
        acquires: bool,
        releases: bool,
    ) -> Array:
        """`update` gets the old values and their lanes, and returns the new values."""

        def track(shadow: Shadow, units: Indices) -> None:
            place = current_place()
            self._races.atomic(
                shadow, units, self.program, place, acquires=acquires, releases=releases
            )

        self.has_polled = True
        old = np.empty(addresses.size, dtype)
        for tensor, selected, offsets in self._by_tensor(addresses, dtype.itemsize, ATOMIC):
            self._track(tensor, offsets, dtype.itemsize, track)
            # Lanes with the same address take turns: first each address's first lane, and so on.
            order = np.argsort(offsets, kind="stable")
            offsets, lanes = offsets[order], np.arange(addresses.size)[selected][order]
            turns = np.arange(offsets.size) - np.searchsorted(offsets, offsets)
            for turn in range(turns.max() + 1):
                at, now = offsets[turns == turn], lanes[turns == turn]
                old[now] = tensor.read(at, dtype)
                tensor.write(at, update(old[now], now).astype(dtype))
        return old
