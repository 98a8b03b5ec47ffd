"""The memory that a kernel may access: regions of host memory, at their host addresses."""

import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]

_MAX_NEAR_DISTANCE = 1 << 32


class Region(NamedTuple):
    name: str
    address: int
    size: int
    is_writable: bool = True
    period: int = 0  # if set, only the first half of each period belongs to it

    @classmethod
    def of(cls, name: str, array: Array, is_writable: bool = True) -> "Region":
        """The caller keeps the array alive."""
        return cls(name, array.ctypes.data, array.nbytes, is_writable)


class BadAccessError(Exception):
    """An invalid access. `place` is the index of the offending address."""

    def __init__(self, cause: str, place: int) -> None:
        super().__init__(cause)
        self.place = place


def windows(content: Any, size: int) -> Array:
    """A view with an element of `size` bytes at every byte offset, for unaligned gathers."""
    return np.ndarray((max(len(content) - size + 1, 0),), f"V{size}", content, strides=(1,))


def as_windows(values: Array) -> Array:
    """Rows of bytes as elements of `windows`."""
    return np.ascontiguousarray(values).view(f"V{values.shape[1]}")[:, 0]


def content_of(region: Region) -> Any:
    return (ctypes.c_char * region.size).from_address(region.address)


@functools.lru_cache(maxsize=256)
def _windows_in(region: Region, size: int) -> Array:
    return windows(content_of(region), size)


class Memory:
    def __init__(self, regions: Sequence[Region]) -> None:
        # If an output shares its address with an input, the writable region takes precedence.
        self._regions = sorted(
            (each for each in regions if each.size), key=lambda r: (r.address, r.is_writable)
        )
        self._starts = np.array([each.address for each in self._regions], np.uint64)

    def _describe_fault(self, address: int, size: int, is_store: bool) -> str:
        def distance(region: Region) -> int:
            return max(region.address - address, address - region.address - region.size + 1, 0)

        region = min(reversed(self._regions), key=distance)
        access = f"{'writes' if is_store else 'reads'} {size} bytes"
        offset = address - region.address
        if distance(region) > _MAX_NEAR_DISTANCE:
            return f"{access} at {address:#x}, which is in no tensor"
        if offset < 0:
            return f"{access}, starting {-offset:,} before the start of {region.name}"
        if region.period:
            return f"{access} outside its {region.name}"
        if offset + size > region.size:
            return (
                f"{access} at byte {offset:,}, past the end of {region.name}, "
                f"which has {region.size:,}"
            )
        return f"{access} at byte {offset:,} of {region.name}, which it may only read"

    def _parts(self, addresses: Array, size: int, is_store: bool) -> Iterator[tuple[Any, ...]]:
        """For each region: its windows, which addresses lie in it, and their offsets."""
        ends = self._starts.searchsorted([addresses.min(), addresses.max()], "right") - 1
        parts: list[tuple[int, Any]] = [(ends[0], slice(None))]
        if ends[0] != ends[1]:
            owners = self._starts.searchsorted(addresses, "right") - 1
            parts = [(owner, owners == owner) for owner in np.unique(owners)]
        for owner, chosen in parts:
            region = self._regions[owner]
            offsets = (addresses[chosen] - np.uint64(region.address)).view(np.int64)
            is_bad = (offsets < 0) | (offsets > region.size - size)
            if region.period:
                is_bad |= offsets % region.period + size > region.period // 2
            if is_bad.any() or (is_store and not region.is_writable):
                place = int(np.arange(len(addresses))[chosen][is_bad.argmax()])
                raise BadAccessError(
                    self._describe_fault(int(addresses[place]), size, is_store), place
                )
            yield _windows_in(region, size), chosen, offsets

    def load(self, addresses: Array, size: int, for_a_store: bool = False) -> Array:
        """A row of bytes for each address."""
        values = np.empty(len(addresses), f"V{size}")
        for content, chosen, offsets in self._parts(addresses, size, for_a_store):
            values[chosen] = content[offsets]
        return values.view(np.uint8).reshape(-1, size)

    def store(self, addresses: Array, values: Array) -> None:
        for content, chosen, offsets in self._parts(addresses, values.shape[1], True):
            content[offsets] = as_windows(values)[chosen]

    def load_padded(self, address: int, size: int) -> Array:
        """A scalar load that starts in a tensor may run past its end, since compilers widen aligned
        loads. The bytes past the end must not matter, so they read as all ones."""
        region = self._regions[self._starts.searchsorted(np.uint64(address), "right") - 1]
        length = region.address + region.size - address
        if not 0 < length < size or address % size:
            length = size
        loaded = self.load(np.array([address], np.uint64), length)[0]
        return np.pad(loaded, (0, size - length), constant_values=0xFF)
