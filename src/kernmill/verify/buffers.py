"""Allocates tensors between red zones and guard pages, which reveal out-of-bounds accesses."""

import contextlib
import ctypes
import enum
import functools
import itertools
import math
import mmap
import weakref
from typing import NamedTuple

import numpy as np

from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.cpu import cpu
from kernmill_runtime.cuda import Gpu
from kernmill_runtime.device import BareTensor, Device
from kernmill_runtime.dtypes import DType
from kernmill_runtime.expressions import MAX_ALIGNMENT, contiguous_strides
from kernmill_runtime.hip import AmdGpu
from kernmill_runtime.ranks import Shape

from ..backends.emulation import Emulator
from ..util.text import count
from .array_layouts import StridedArray
from .data import Array, pack, unpack
from .gpu_memory import Region, gpu_memory

_GUARD_BYTES = 16 << 20  # only address space, so it can be wide enough to catch a whole row
_MAX_REUSED_BYTES = 64 << 20
_MAP_NORESERVE = 0x4000  # Linux's
# Gaps of up to this many bytes are poisoned. A wider view costs only the pages of its elements.
_MAX_POISONED_GAPS = 1 << 28
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Placement(enum.Enum):
    BETWEEN_RED_ZONES = ""  # with no more alignment than the guards require
    BEFORE_GUARD_PAGE = "with a guard page after each tensor, "
    AFTER_GUARD_PAGE = "with a guard page before each tensor, "


class RunSetup(NamedTuple):
    """How one run lays out its tensors."""

    placement: Placement
    red_zone: int
    poison: int  # which of two fill patterns; a result can match one by chance, but not both
    in_place: tuple[tuple[str, str], ...] = ()  # each output, with the input that it overwrites
    threads: int = 0  # the OpenMP thread count; 0 leaves it unchanged
    arrays: tuple[StridedArray, ...] = ()  # those that are views, or have other leading axes

    def __str__(self) -> str:
        shared = (f"with {output} in place of {input}, " for output, input in self.in_place)
        return self.placement.value + self.layout_note + "".join(shared)

    @property
    def layout_note(self) -> str:
        threads = f"on {count(self.threads, 'thread')}, " if self.threads else ""
        return threads + (f"with {', '.join(map(str, self.arrays))}, " if self.arrays else "")


class NoAddressSpaceError(Exception):
    """This process may not map as much as a view with huge strides spans."""


class _Arena:
    """Memory between two guard regions, which fault on any access."""

    def __init__(self, size: int, emulator: Emulator | None, is_sparse: bool = False) -> None:
        size = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        if emulator:
            shared, self.address = emulator.allocate(size, _GUARD_BYTES)
            self.bytes = np.frombuffer(shared, np.uint8)
            return
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | (_MAP_NORESERVE if is_sparse else 0)
        width = size if is_sparse else _GUARD_BYTES  # an offset that wraps around lands there
        mapping = mmap.mmap(-1, size + 2 * width, flags)
        if is_sparse:
            with contextlib.suppress(OSError):  # this system has no huge pages
                mapping.madvise(mmap.MADV_NOHUGEPAGE)
        self.bytes = np.frombuffer(mapping, np.uint8)[width : width + size]
        self.address = self.bytes.ctypes.data
        for guard in (self.address - width, self.address + size):
            if _libc.mprotect(guard, width, 0):
                raise OSError(ctypes.get_errno(), "cannot protect a guard page")


def _sparse_arena(size: int) -> _Arena:
    try:
        return _Arena(size, None, is_sparse=True)
    except OSError as error:
        raise NoAddressSpaceError from error


_arenas: dict[int, _Arena] = {}  # by tensor position; reused, since new pages cost page faults
_emulated: weakref.WeakKeyDictionary[Emulator, dict[int, _Arena]] = weakref.WeakKeyDictionary()


def _arena(device: Device, slot: int, size: int) -> _Arena:
    emulator = device if isinstance(device, Emulator) else None
    if size > _MAX_REUSED_BYTES and not emulator:  # an emulator frees nothing until it closes
        return _Arena(size, None)
    kept = _emulated.setdefault(emulator, {}) if emulator else _arenas
    if slot not in kept or kept[slot].bytes.size < size:
        kept[slot] = _Arena(max(size, 1 << 20), emulator)
    return kept[slot]


@functools.lru_cache(maxsize=4096)
def _geometry(
    shape: Shape, steps: Shape | None, itemsize: int, is_transposed: bool
) -> tuple[int, int, int, Shape | None]:
    """The bytes that an array spans, those before its first element, the elements in its gaps,
    and its strides in bytes unless it is contiguous. `steps` are a view's strides in elements."""
    view = StridedArray("", shape, steps or contiguous_strides(shape, 1, is_transposed))
    span, strides = view.span, tuple([itemsize * each for each in view.strides])
    gaps = span - math.prod(itertools.compress(shape, view.strides))
    is_contiguous = view.strides == contiguous_strides(shape)
    return span * itemsize, view.first * itemsize, gaps, None if is_contiguous else strides


class Buffer:
    """One tensor and its red zones, filled with poison: for floats, NaN or a huge number."""

    def __init__(
        self,
        device: Device,
        slot: int,
        dtype: DType,
        shape: tuple[int, ...],
        alignment: int,
        setup: RunSetup,
        is_transposed: bool = False,
        view: StridedArray | None = None,
        shift: int = 0,
    ) -> None:
        """Its address is `shift` bytes past one with the `alignment`, which must be larger."""
        self._fill = ((0xFF, 0x7B) if dtype.is_float else (0xA5, 0x5A))[setup.poison]
        self._packed_length = shape[-1] if dtype.is_packed else None
        self._shape, shape = shape, dtype.held_shape(view.shape if view else shape)
        steps, itemsize = None if not view or dtype.is_packed else view.strides, dtype.size
        size, first, gaps, strides = _geometry(shape, steps, itemsize, is_transposed)
        zone = setup.red_zone
        is_sparse = gaps * itemsize > _MAX_POISONED_GAPS and device is cpu()
        self._has_poisoned_gaps = gaps > 0 and not is_sparse
        room = size + 2 * zone + 3 * MAX_ALIGNMENT
        arena: _Arena | Region
        if not isinstance(device, Gpu | AmdGpu):
            arena = _sparse_arena(room) if is_sparse else _arena(device, slot, room)
        elif zone:
            arena = gpu_memory(device).take(room)
        else:
            arena = gpu_memory(device).take_exactly(-first % alignment + shift + size)
        if setup.placement is Placement.BEFORE_GUARD_PAGE:
            start = (arena.bytes.size - size + first) // alignment * alignment - first
        elif setup.placement is Placement.AFTER_GUARD_PAGE or zone == 0:
            start = -first % alignment
        else:
            start = zone + (alignment - first - 1) % (2 * alignment) + 1
        start += shift
        low = max(start - zone, 0) // MAX_ALIGNMENT * MAX_ALIGNMENT
        self._bytes = arena.bytes[low : start + size + zone]
        self._start, self._stop = start - low, start - low + size
        for part in self._red_zones() if is_sparse else (self._bytes,):
            part[...] = self._fill
        element = numpy_dtype(dtype.held_in)
        self.held: Array = np.ndarray(shape, element, self._bytes, self._start + first, strides)
        if is_sparse:
            self.held[...] = self.poison[0]
        self.lowest_address, self.span = arena.address + start, size  # in bytes
        self.tensor = BareTensor(self.lowest_address + first, dtype.held_in, shape, device, strides)

    @property
    def poison(self) -> Array:
        return np.frombuffer(bytes([self._fill]) * self.held.itemsize, self.held.dtype)

    def _red_zones(self) -> tuple[Array, Array]:
        return self._bytes[: self._start], self._bytes[self._stop :]

    @property
    def array(self) -> Array:
        """The elements in the tensor's own shape."""
        held = self.held if self._packed_length is None else unpack(self.held, self._packed_length)
        return held.reshape(self._shape)

    def fill(self, content: Array | None) -> None:
        if content is not None and self._packed_length is not None:
            pack(content.reshape(*self.held.shape[:-1], self._packed_length), self.held)
        elif content is not None:
            self.held[...] = content.reshape(self.held.shape)

    def _gap_write(self) -> str | None:
        """The gaps are intact if only elements differ from the poison. To find a changed gap, the
        elements are covered with poison for a moment."""
        bits = f"u{self.held.itemsize}"
        span, poison = self._bytes[self._start : self._stop], self.poison.view(bits)[0]
        elements = self.held.view(bits)[tuple([slice(None if n else 1) for n in self.held.strides])]
        if np.count_nonzero(span.view(bits) != poison) == np.count_nonzero(elements != poison):
            return None
        kept, elements[...] = elements.copy(), poison
        changed = span != self._fill
        elements[...] = kept
        address = self.lowest_address + int(changed.argmax())
        offset = (address - self.tensor.address) // elements.itemsize
        return f"at offset {offset:,}, in a gap between the elements of"

    def out_of_bounds_write(self) -> str | None:
        before, after = self._red_zones()
        for zone, step, where in (
            (after, 1, "past the end of"),
            (before, -1, "before the start of"),
        ):
            if zone.tobytes() != bytes([self._fill]) * zone.size:
                nearest = int(np.argmax(zone[::step] != self._fill))
                return f"{nearest // self.held.itemsize + 1} element(s) {where}"
        return self._gap_write() if self._has_poisoned_gaps else None
