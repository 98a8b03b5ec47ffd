"""CuPy's arrays."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from ..native import extension
from .kind import (
    Allocator,
    ArrayKind,
    Shape,
    View,
    dtype_name,
    find_gpu,
    numpy_dtype,
)

cupy: Any = sys.modules["cupy"]

_ALIGNMENT = 256  # of CuPy's allocations


def _empty(shape: Shape, dtype: Any, ordinal: int, alignment: int) -> Any:
    if cupy.cuda.runtime.getDevice() != ordinal:
        with cupy.cuda.Device(ordinal):
            return _empty(shape, dtype, ordinal, alignment)
    if alignment <= _ALIGNMENT:
        return cupy.ndarray(shape, dtype)
    memory = cupy.cuda.alloc(math.prod(shape) * dtype.itemsize + alignment)
    return cupy.ndarray(shape, dtype, memory + -memory.ptr % alignment)


def _read(array: Any) -> tuple[int, int, Shape, Shape | None] | None:
    memory, dtype = array.data, array.dtype
    if not dtype.isnative:
        return None
    traits = dtype.num << 16 | memory.device_id
    if array.flags.c_contiguous:
        return memory.ptr, traits, array.shape, None
    size, strides = dtype.itemsize, array.strides
    if math.gcd(size, *strides) != size:
        return None
    return memory.ptr, traits, array.shape, tuple([step // size for step in strides])


class CupyKind(ArrayKind):
    def view(self, array: Any) -> View:
        address, device = array.data.ptr, find_gpu(array.device.id, cupy.cuda.runtime.is_hip)
        is_plain = array.flags.c_contiguous and address % array.itemsize == 0
        strides = None if is_plain else array.strides
        return View(address, dtype_name(array.dtype), array.shape, device, strides)

    def allocator(self, shape: Shape, dtype: str, like: Any, alignment: int) -> Allocator:
        return functools.partial(_empty, shape, numpy_dtype(dtype), like.device.id, alignment)

    def assign(self, array: Any, source: Any) -> None:
        # As integers, since CuPy has no kernels for some narrow floats.
        bits = f"u{array.itemsize}"
        with array.device:
            array.view(bits)[...] = source.view(bits)

    def clear(self, array: Any, view: View) -> None:
        with array.device:
            array.view(f"u{array.itemsize}")[...] = 0

    def stream_getter(self, device: Any) -> Callable[[], int]:
        current, ordinal = cupy.cuda.get_current_stream, device.ordinal
        return lambda: current(ordinal).ptr

    def register_with_extension(self, array_type: type) -> bool:
        return all(extension.add_described_type(t, _read) for t in (cupy.ndarray, array_type))
