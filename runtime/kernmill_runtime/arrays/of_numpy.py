"""NumPy's arrays."""

import ctypes
import functools
import math
from typing import Any

import numpy as np

from ..cpu import cpu
from ..native import extension
from .kind import Allocator, ArrayKind, Shape, View, dtype_name, numpy_dtype

_WRITEABLE = 0x400  # `flags.writeable` would warn about what broadcast_arrays returns
_MALLOC_ALIGNMENT = 16
_CACHE_LINE = 64
# From this size it pays to keep the stores of a wide vector from straddling two cache lines.
_MIN_BYTES_TO_ALIGN = 1 << 16


def _address(array: Any) -> int:
    try:  # three times as fast, but only for a writable, contiguous array of a standard dtype
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (BufferError, TypeError, ValueError):
        return int(array.ctypes.data)


def _aligned_empty(shape: Shape, dtype: Any, size: int, alignment: int) -> Any:
    memory = np.empty(size + alignment, np.uint8)
    return np.ndarray(shape, dtype, memory, -_address(memory) % alignment)


class NumpyKind(ArrayKind):
    def view(self, array: Any) -> View:
        flags = array.flags
        strides = None if flags.c_contiguous and flags.aligned else array.strides
        dtype = dtype_name(array.dtype)
        is_writable = flags.num & _WRITEABLE != 0
        return View(_address(array), dtype, array.shape, cpu(), strides, is_writable)

    def swapped(self, array: Any) -> Any:
        return np.asarray(array).swapaxes(-1, -2)

    def allocator(self, shape: Shape, dtype: str, like: Any, alignment: int) -> Allocator:
        element = numpy_dtype(dtype)
        size = math.prod(shape) * element.itemsize
        if alignment <= _MALLOC_ALIGNMENT and size < _MIN_BYTES_TO_ALIGN:
            return functools.partial(np.empty, shape, element)
        return functools.partial(_aligned_empty, shape, element, size, max(alignment, _CACHE_LINE))

    def assign(self, array: Any, source: Any) -> None:
        np.copyto(np.asarray(array), np.asarray(source))

    def clear(self, array: Any, view: View) -> None:
        view.as_numpy()[...] = 0

    def native_allocator(self, dtype: str, like: Any) -> Any:
        return numpy_dtype(dtype)

    def register_with_extension(self, array_type: type) -> bool:
        # The extension reads NumPy's structures, whose layout is fixed within these versions.
        version = int(np.__version__.partition(".")[0])
        is_known = version in (1, 2)
        is_known &= issubclass(array_type, np.ndarray)  # a proxy may fake `__class__`
        extension.add_scalar_types(np.integer, np.floating)
        api = np.empty.__self__._ARRAY_API if is_known else None  # type: ignore[attr-defined]
        classes = (np.ndarray, array_type)
        return is_known and all(extension.add_numpy_type(each, version, api) for each in classes)
