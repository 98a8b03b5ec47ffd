"""The kinds of array that kernels take. A framework is touched only once its array is seen."""

import ctypes
import functools
import importlib
import math
import sys
from typing import Any

from .cpu import cpu
from .device import Device, Tensor
from .dtypes import DTYPES
from .errors import ArgumentTypeError, ArgumentValueError
from .expressions import MAX_ALIGNMENT

# NumPy aligns to 16 bytes, where most stores of a wide vector would straddle two cache lines.
_WORTH_ALIGNING = 1 << 16


def _gpu(ordinal: int) -> Device:
    from .cuda import gpu

    return gpu(ordinal)


@functools.cache
def _dtype_name(dtype: Any) -> str:
    """Spells a byte-swapped dtype as `>f4`, so that no variant matches it."""
    return str(dtype).removeprefix("torch.")


@functools.cache
def numpy_dtype(name: str) -> Any:
    import numpy as np

    if hasattr(np, name) or name == "bool":
        return np.dtype(name)
    try:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except ImportError:
        raise ArgumentTypeError(f"{name} arrays need: pip install ml_dtypes") from None


class ArrayKind:
    """How one framework's arrays are read, made and copied. This base serves `Tensor`."""

    def view(self, array: Any) -> Tensor:
        tensor: Tensor = array
        return tensor

    def is_plain(self, array: Any) -> bool:
        """Whether the array's memory is laid out as kernels expect."""
        return True

    def is_writable(self, array: Any) -> bool:
        return True

    def plain_copy(self, array: Any) -> Any:
        return array.copy(order="C")

    def assign(self, array: Any, source: Any) -> None:
        array[...] = source

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any, aligned: bool) -> Any:
        raise ArgumentTypeError("outputs must be passed when the inputs are bare Tensors")

    def stream(self, like: Any) -> int:
        return 0


def _address(array: Any) -> int:
    try:  # three times as fast, but only for a writable, contiguous array of a standard dtype
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (BufferError, TypeError, ValueError):
        return int(array.ctypes.data)


class _NumPy(ArrayKind):
    def __init__(self) -> None:
        import numpy

        self._empty, self._array = numpy.empty, numpy.ndarray

    def view(self, array: Any) -> Tensor:
        return Tensor(_address(array), _dtype_name(array.dtype), array.shape, cpu())

    def is_plain(self, array: Any) -> bool:
        flags = array.flags
        return bool(flags.c_contiguous and flags.aligned)

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any, aligned: bool) -> Any:
        size = math.prod(shape) * DTYPES[dtype].size
        if not aligned and size < _WORTH_ALIGNING:
            return self._empty(shape, numpy_dtype(dtype))
        memory = self._empty(size + MAX_ALIGNMENT, "uint8")
        return self._array(shape, numpy_dtype(dtype), memory, -_address(memory) % MAX_ALIGNMENT)


class _Torch(ArrayKind):
    def __init__(self) -> None:
        self._torch = sys.modules["torch"]

    def view(self, array: Any) -> Tensor:
        if array.layout != self._torch.strided:
            raise ArgumentTypeError(f"has the layout {array.layout}; kernels take dense tensors")
        device: Device
        if array.is_cuda and self._torch.version.hip is None:
            device = _gpu(array.get_device())
        elif array.is_cpu:
            device = cpu()
        else:
            raise ArgumentValueError(f"is on {array.device}, which is no CPU and no NVIDIA GPU")
        return Tensor(array.data_ptr(), _dtype_name(array.dtype), tuple(array.shape), device)

    def is_plain(self, array: Any) -> bool:
        return bool(array.is_contiguous() and not array.is_neg())

    def is_writable(self, array: Any) -> bool:
        if array.is_contiguous():
            return True
        return not any(n > 1 and step == 0 for n, step in zip(array.shape, array.stride()))  # noqa: B905

    def plain_copy(self, array: Any) -> Any:
        return array.detach().resolve_neg().contiguous()

    def assign(self, array: Any, source: Any) -> None:
        array.detach().copy_(source)

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any, aligned: bool) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=like.device)

    def stream(self, like: Any) -> int:
        return int(self._torch.cuda.current_stream(like.device).cuda_stream) if like.is_cuda else 0


class _CuPy(ArrayKind):
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    def view(self, array: Any) -> Tensor:
        return Tensor(array.data.ptr, _dtype_name(array.dtype), array.shape, _gpu(array.device.id))

    def is_plain(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous and array.data.ptr % array.itemsize == 0)

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any, aligned: bool) -> Any:
        with like.device:
            return self._cupy.empty(shape, numpy_dtype(dtype))

    def stream(self, like: Any) -> int:
        return int(self._cupy.cuda.get_current_stream(like.device.id).ptr)


_KINDS = (("numpy", "ndarray", _NumPy), ("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy))


def kind_of(array: Any) -> ArrayKind:
    return _kind_of_type(array.__class__)


@functools.cache
def _kind_of_type(array_type: type) -> ArrayKind:
    if array_type is Tensor:
        return ArrayKind()
    for module, name, kind in _KINDS:
        if issubclass(array_type, getattr(sys.modules.get(module), name, ())):
            return kind()
    raise ArgumentTypeError(f"must be a NumPy, torch or CuPy array, not {array_type.__name__}")


@functools.cache
def default_kind() -> ArrayKind:
    """The kind of the outputs of a call that passes no array."""
    return _NumPy()
